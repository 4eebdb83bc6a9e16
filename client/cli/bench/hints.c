#include "hints.h"

const opctl_hints opctl_usual_hints = {
    .patterns =
        "dim=- dim0=0 dim1=- dims=< start=0 end=n size=* shape=* normalized_shape=k repeats=+ "
        "index=0 split_sizes=n pad=11 output_padding=0"};

static const opctl_hints known[] = {
    {"mm", 2, "mat2=km"},
    {"mv", 2, "vec=k"},
    {"bmm", 3, "mat2=bkm"},
    {"addmm", 2, "self=mm mat1=* mat2=km"},
    {"addmv", 2, "self=m mat=* vec=k"},
    {"baddbmm", 3, "self=bmm batch1=* batch2=bkm"},
    {"matmul", 1, "other=km"},
    {"linear", 1, "weight=mk"},
    {"conv1d conv_transpose1d", 2, "weight=mm3"},
    {"conv2d conv_transpose2d", 3, "weight=bb33"},
    {"conv3d conv_transpose3d", 5, "weight=cc333"},
    {"convolution convolution_backward", 4, "weight=cc33"},
    {"scaled_dot_product_attention _cdist_forward _pdist_forward tril triu diagonal", 2},
    {"_scaled_dot_product_flash_attention_for_cpu", 4},
    {"batch_norm _native_batch_norm_legit_no_training", 2,
     "weight=c bias=c running_mean=c running_var=c"},
    {"_native_batch_norm_legit", 2, "weight=c bias=c running_mean=c running_var=c training=1"},
    {"native_group_norm native_group_norm_backward", 4, "N=n C=c HxW=mk mean=n1 rstd=n1"},
    {"native_layer_norm_backward", 1,
     "normalized_shape=* mean=+ rstd=+ weight=* bias=* output_mask=1"},
    {"avg_pool1d", 2, "kernel_size=2"},
    {"avg_pool2d max_pool2d max_pool2d_with_indices", 3, "kernel_size=22"},
    {"avg_pool3d max_pool3d max_pool3d_with_indices", 4, "kernel_size=222"},
    {"adaptive_avg_pool1d reflection_pad1d replication_pad1d", 2},
    {"adaptive_avg_pool2d _adaptive_avg_pool2d reflection_pad2d replication_pad2d", 3},
    {"_adaptive_avg_pool3d reflection_pad3d replication_pad3d", 4},
    {"_adaptive_avg_pool2d_backward", 3},
    {"avg_pool2d_backward max_pool2d_with_indices_backward", 3, "padding=00"},
    {"upsample_bilinear2d upsample_nearest2d", 4, "output_size=mk"},
    {"grid_sampler_2d", 4, "grid=nmk2 interpolation_mode=0"},
    {"embedding embedding_dense_backward", 2, "indices=n num_weights=n"},
    {"_embedding_bag", 2, "indices=n offsets=1"},
    {"index index_put", 1, "indices=n"},
    {"index_select index_copy index_add", 1, "index=d"},
    {"nll_loss_forward", 2, "target=n"},
    {"nll_loss_backward", 2, "grad_output= target=n total_weight="},
    {"select_scatter", 2, "src=n"},
    {"col2im", 2, "output_size=1k padding=00"},
    {"as_strided empty_strided", 1, "stride=+"},
    {"clamp", 0, "min=1"},
    {"rand rand_like randn randn_like dropout native_dropout", .random = true},
    {"randint", 1, "high=9", true},
    {"scatter_reduce", 1, "reduce=sum"},
    {"_assert_scalar", 0, "assert_msg=failed"},
    {"randperm", 1, "n=*", true},
    {NULL}};

/* Finds the word that is `name`, or that starts with it and an '='. Returns what follows it. */
static const char *after_word(const char *words, const char *name, size_t len) {
  for (const char *at = words; at && *at; at += strcspn(at, " "), at += *at == ' ')
    if (strncmp(at, name, len) == 0 && strchr(" =", at[len])) return at + len;
  return NULL;
}

const opctl_hints *opctl_hints_find(const opd_schema *schema) {
  const char *name = strrchr(schema->name, ':') + 1;
  const opctl_hints *row = known;
  size_t len = strcspn(name, ".");
  if (len > 1 && name[len - 1] == '_') len--;
  while (row->ops && !after_word(row->ops, name, len)) row++;
  return row;
}

const char *opctl_hints_pattern(const opctl_hints *hints, const char *argument) {
  const char *equals = after_word(hints->patterns, argument, strlen(argument));
  return equals ? equals + 1 : NULL;
}

/* A dimension that the shape lacks has the first size. */
static int64_t size_at(const opctl_shape *shape, size_t dim) {
  return shape->ndim ? shape->size[dim < shape->ndim ? dim : 0] : 1;
}

static int64_t number_for(char letter, size_t item, const opctl_shape *from, int64_t indexed) {
  switch (letter) {
    case 'n': return size_at(from, 0);
    case 'c': return size_at(from, 1);
    case 'b': return size_at(from, from->ndim - 3);
    case 'm': return size_at(from, from->ndim - 2);
    case 'k': return size_at(from, from->ndim - 1);
    case 'd': return indexed;
    case '*': return from->size[item];
    case '+': return 1;
    case '<': return (int64_t)(from->ndim - 1 - item);
    case '-': return -1;
    default: return letter - '0';
  }
}

opctl_shape opctl_hints_expand(const char *pattern, const opctl_shape *from, int64_t indexed) {
  opctl_shape out = {0};
  for (const char *at = pattern; *at && *at != ' '; at++)
    for (size_t i = 0; i < (strchr("*+<", *at) ? from->ndim : 1); i++)
      out.size[out.ndim++] = number_for(*at, i, from, indexed);
  return out;
}
