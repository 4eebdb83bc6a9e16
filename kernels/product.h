/* product.h: batches of matrix products, cut into blocks and shared among the threads. */
#ifndef OPD_PRODUCT_H
#define OPD_PRODUCT_H

#include "cpu/gemm.h"
#include "loops.h"
#include "opd/kernel.h"

/* One dimension of a batch. Strides count bytes. */
typedef struct {
  int64_t size;
  int64_t a, b, bias;
} opd_product_dim;

/* An elementwise loop, of the product's dtype, that is run on each block of the result in place. */
typedef struct {
  opd_loop *loop;
  const char *other; /* its other input, if it has two, laid out like the result */
  bool other_is_first;
  opd_scalar params[OPD_MAX_PARAMS];
} opd_product_step;

/* For each index of the batch, out = alpha * a b + beta * bias, where `a` is m by k and `b` is k by
 * n. Any stride may be 0, and of the sizes only k. */
typedef struct {
  opd_dtype dtype;
  int64_t m, n, k;
  opd_matrix a, b;
  opd_matrix bias; /* left out if it has no data */
  opd_scalar alpha, beta;
  char *out; /* contiguous, and apart from the operands */
  const opd_tensor
      *b_source; /* may be NULL; if it is a constant, `b` is all of it, and may be packed */
  const opd_product_step *steps;
  size_t step_count;
  int batch_ndim;
  opd_product_dim batch[OPD_MAX_DIMS];
} opd_product;

/* The result doesn't depend on the number of threads. It may rearrange `product`. */
opd_status opd_product_run(opd_ctx *cx, opd_product *product);

#endif
