/* attend.h: a batch of attentions, cut into blocks and shared among the threads. */
#ifndef OPD_ATTEND_H
#define OPD_ATTEND_H

#include "cpu/attention.h"
#include "opd/kernel.h"

/* One dimension that queries lie along. Strides count bytes. */
typedef struct {
  int64_t size;
  int64_t query, mask, out, logsumexp;
  int64_t key, value;
  int64_t key_repeats, value_repeats; /* how many neighbours share each, at least 1 */
} opd_attention_dim;

/* No size but the depth and the number of keys may be 0. */
typedef struct {
  opd_attention_form form;
  opd_attention_row first;
  opd_matrix keys, values;
  opd_attention_dim positions;
  int batch_ndim; /* at least 1; the last is the heads */
  opd_attention_dim batch[OPD_MAX_DIMS];
} opd_attention;

/* The result doesn't depend on the number of threads. It may rearrange `attention`. */
opd_status opd_attend(opd_ctx *cx, opd_attention *attention);

#endif
