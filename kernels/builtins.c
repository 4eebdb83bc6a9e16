/* builtins.c: the list of operator families. Family NAME is the table opd_NAME_impls, in ops/. */
#include "kernels.h"

/* clang-format off */
#define FAMILIES(X) \
  X(activations) \
  X(arange) \
  X(attention) \
  X(batch_norm) \
  X(binary) \
  X(choose) \
  X(closeness) \
  X(compare) \
  X(convolution) \
  X(convolution_forms) \
  X(copy) \
  X(distances) \
  X(division) \
  X(embedding) \
  X(embedding_bag) \
  X(factory) \
  X(gather) \
  X(group_norm) \
  X(join) \
  X(matmul) \
  X(nll_loss) \
  X(norm_gradients) \
  X(norms) \
  X(padding) \
  X(parts) \
  X(pooling) \
  X(pooling_backward) \
  X(query) \
  X(random) \
  X(rearrange) \
  X(reductions) \
  X(resample) \
  X(scans) \
  X(scatter) \
  X(softmax) \
  X(sorting) \
  X(subscript) \
  X(unary) \
  X(view) \
  /* one row each: X(NAME) */
/* clang-format on */

#define DECLARE(name) extern const opd_impl opd_##name##_impls[];
FAMILIES(DECLARE)

#define TABLE(name) opd_##name##_impls,
const opd_impl *const opd_builtin_families[] = {FAMILIES(TABLE) NULL};
