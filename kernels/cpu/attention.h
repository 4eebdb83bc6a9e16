/* attention.h: the loops that attend from a few queries to a span of keys, on one thread.
 *
 * Note [Partial attention]: a query's result is the sum of e^(score - top) * value, over the sum of
 * e^(score - top), for any `top`. A loop gives both sums for its span, with the highest score as
 * `top`. Two such parts merge by scaling them to the higher top, so no row of scores is ever whole.
 *
 * `top` starts from the lowest finite number and passes over NaN. So a query that sees no key has a
 * total of 0, and a score of NaN or plus infinity spoils the total and with it the whole row. */
#ifndef OPD_CPU_ATTENTION_H
#define OPD_CPU_ATTENTION_H

#include "cpu/gemm.h"
#include "opd/kernel.h"

/* What all blocks of a call have in common. Steps count bytes. */
typedef struct {
  opd_dtype dtype;
  opd_dtype mask_dtype; /* bool, float32 or `dtype`; 0 if there is no mask */
  int64_t key_count;
  int64_t depth, width;                    /* the lengths of a key and of a value */
  int64_t query_step, mask_step, out_step; /* from one element of a row to the next */
  double scale;
  bool is_causal;
  double dropout; /* a probability, which only the loop `rows` applies */
  opd_series series;
  const char *first_out; /* a row's distance from this chooses its counters in the series */
} opd_attention_form;

typedef struct {
  const char *query, *mask; /* the mask starts at the first key of all */
  char *out, *logsumexp;    /* the last is of the sum type, or NULL */
  int64_t position;         /* the last key that it sees if the attention is causal */
} opd_attention_row;

/* Queries that share their keys and values, in order of position. For the loop `rows` there may be
 * several such sets, of equal size, if keys and values have contiguous rows. */
typedef struct {
  const opd_attention_form *form;
  const opd_attention_row *rows;
  int64_t count;
  bool is_one_head;                   /* so the rows are evenly spaced */
  opd_matrix keys, values;            /* from `first_key` on */
  int64_t sets, key_step, value_step; /* the steps are from one set to the next */
  int64_t first_key, key_count;
} opd_attention_block;

typedef struct {
  double top, total;
} opd_attention_weight;

/* For each query, its weight and a row of the sum type. See Note [Partial attention]. */
typedef struct {
  opd_attention_weight *weights;
  char *sums;
  int64_t pitch; /* in bytes, and whole cache lines */
} opd_attention_part;

/* What a block may ask of each loop. A breadth is depth plus width. */
enum {
  OPD_ATTENTION_MAX_HEAD = 8192, /* for each of depth and width */
  OPD_ATTENTION_TILES_ROWS = 128,
  OPD_ATTENTION_TILES_BREADTH = 1024,
  OPD_ATTENTION_ROWS_ROWS = 32,
  OPD_ATTENTION_ROWS_KEYS = OPD_GEMM_RUN,
  OPD_ATTENTION_ROWS_ELEMENTS = 1 << 17, /* keys times breadth, in a set */
};

/* Fills `part`, which has room for its rows rounded up to a multiple of 16. */
typedef void opd_attention_loop(const opd_attention_block *block, opd_attention_part part,
                                char *scratch);

OPD_CPU_FAMILY(attention) {
  opd_attention_loop *tiles; /* for many queries: each has a lane */
  opd_attention_loop *rows;  /* for few: reads keys and values once, where they lie */
  void (*merge)(const opd_attention_block *block, opd_attention_part into, opd_attention_part from);
  /* Writes the rows' results, and spoils the part. */
  void (*finish)(const opd_attention_block *block, opd_attention_part part);
  int vector_bytes;
};

#endif
