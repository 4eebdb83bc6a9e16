/* convolve_columns.c: any convolution and its gradients, as matrix products with one slab of
 * columns at a time. The operands are first brought to the sum type: the image and the weight
 * contiguous, and the grid with its channels outermost, so that a slab may span images. */
#include "fresh.h"
#include "iter.h"
#include "product.h"
#include "unfold.h"

enum {
  SLAB_ELEMENTS = 128 << 10, /* stays in the cache */
  LEAST_COLUMNS = 256,       /* that pay for reading the weight */
  MOST_ELEMENTS = 2 << 20,   /* unless one column has more */
  MOST_TEMPORARIES = 7,
};

typedef enum { CONTIGUOUS, CHANNELS_OUTERMOST } order;

typedef struct {
  opd_ctx *cx;
  opd_slab slab;
  int64_t size;             /* of a sum */
  int64_t positions, width; /* of all grids, and of a whole slab */
  int64_t outs, depth;      /* a group's rows in the grid, and in a slab */
  opd_tensor *temporaries[MOST_TEMPORARIES];
  int temporary_count;
} job;

static opd_status finish(job *j, opd_status status) {
  for (int i = 0; i < j->temporary_count; i++) opd_tensor_release(j->temporaries[i]);
  return status;
}

static opd_status temporary(job *j, size_t ndim, const int64_t *size, const int64_t *stride,
                            const opd_tensor **out) {
  opd_tensor **slot = &j->temporaries[j->temporary_count++];
  OPD_TRY(opd_tensor_new_strided(j->cx, j->slab.dtype, OPD_CPU, ndim, size, stride, slot));
  *out = *slot;
  return OPD_OK;
}

/* Gives `t` itself if it has the sum type and this order, and else room for it in that form. */
static opd_status room_for(job *j, const opd_tensor *t, order o, const opd_tensor **out) {
  int64_t stride[OPD_MAX_DIMS];
  bool suits = t->dtype == j->slab.dtype;
  int64_t extent = 1;
  for (int i = t->ndim - 1; i >= 0; i--) {
    int d = o == CHANNELS_OUTERMOST && i < 2 ? 1 - i : i;
    stride[d] = extent;
    extent *= t->size[d];
    if (t->size[d] > 1 && t->stride[d] != stride[d]) suits = false;
  }
  *out = t;
  return suits ? OPD_OK : temporary(j, (size_t)t->ndim, t->size, stride, out);
}

static opd_status copy_unless_same(job *j, const opd_tensor *to, const opd_tensor *from) {
  return to == from ? OPD_OK : opd_copy_fresh(j->cx, to, from);
}

static opd_status bring(job *j, const opd_tensor *t, order o, char **elements) {
  const opd_tensor *brought;
  OPD_TRY(room_for(j, t, o, &brought));
  *elements = brought->data;
  return copy_unless_same(j, brought, t);
}

static job job_for(opd_ctx *cx, const opd_conv *conv, const opd_tensor *image) {
  opd_dtype sum = opd_gemm_sum_type(image->dtype);
  return (job){cx, {conv, sum, .channels = image->size[1]}, (int64_t)opd_dtype_size(sum)};
}

static opd_status plan_slabs(job *j, const opd_tensor *weight, const opd_tensor *grid) {
  int64_t groups = j->slab.conv->groups;
  j->positions = grid->numel / grid->size[1];
  j->outs = weight->size[0] / groups;
  j->depth = weight->numel / weight->size[0];
  int64_t rows = groups * j->depth;
  int64_t least = opd_min(LEAST_COLUMNS, opd_divide_up(MOST_ELEMENTS, rows));
  int64_t slabs = opd_divide_up(j->positions, opd_max(least, SLAB_ELEMENTS / rows));
  j->width = opd_divide_up(j->positions, slabs);
  const opd_tensor *columns;
  OPD_TRY(temporary(j, 2, (int64_t[]){rows, j->width}, NULL, &columns));
  j->slab.columns = columns->data;
  return OPD_OK;
}

static bool next_slab(job *j) {
  j->slab.first += j->slab.count;
  j->slab.count = opd_min(j->width, j->positions - j->slab.first);
  return j->slab.count > 0;
}

/* The first group's matrix, and the bytes from each group's to the next. */
typedef struct {
  opd_matrix matrix;
  int64_t group;
} operand;

static operand rows_of(const job *j, const char *data, int64_t rows, int64_t pitch) {
  return (operand){{data, pitch * j->size, j->size}, rows * pitch * j->size};
}

static operand transposed(operand x) { return (operand){opd_matrix_transposed(x.matrix), x.group}; }

static operand slab_columns(const job *j) {
  return rows_of(j, j->slab.columns, j->depth, j->slab.count);
}

static operand slab_of_grid(const job *j, const char *grid) {
  return rows_of(j, grid + j->slab.first * j->size, j->outs, j->positions);
}

/* `p` has only its sizes and `out`. */
static opd_status multiply(const job *j, opd_product *p, operand a, operand b, operand bias) {
  p->dtype = j->slab.dtype;
  p->a = a.matrix;
  p->b = b.matrix;
  p->bias = bias.matrix;
  p->alpha = p->beta = (opd_scalar){1, 1};
  p->batch_ndim = 1;
  p->batch[0] = (opd_product_dim){j->slab.conv->groups, a.group, b.group, bias.group};
  return opd_product_run(j->cx, p);
}

/* Copies a slab's results, which are contiguous in `from`, to their place in the grid. */
static opd_status place_slab(const job *j, const opd_tensor *grid, const opd_tensor *from) {
  opd_tensor part = *from;
  part.size[1] = part.stride[0] = j->slab.count;
  part.numel = part.size[0] * part.size[1];
  opd_tensor place = part;
  place.storage = grid->storage;
  place.data = (char *)grid->data + j->slab.first * j->size;
  place.stride[0] = j->positions;
  return opd_copy_fresh(j->cx, &place, &part);
}

static opd_status to_grid(job *j, const opd_tensor *image, const opd_tensor *weight,
                          const opd_tensor *bias, const opd_tensor *grid) {
  char *weights;
  char *biases = NULL;
  const opd_tensor *sums;
  OPD_TRY(plan_slabs(j, weight, grid));
  OPD_TRY(bring(j, image, CONTIGUOUS, &j->slab.images));
  OPD_TRY(bring(j, weight, CONTIGUOUS, &weights));
  if (bias) OPD_TRY(bring(j, bias, CONTIGUOUS, &biases));
  OPD_TRY(room_for(j, grid, CHANNELS_OUTERMOST, &sums));
  const opd_tensor *part = sums;
  if (j->width < j->positions)
    OPD_TRY(temporary(j, 2, (int64_t[]){grid->size[1], j->width}, NULL, &part));
  operand addend = {{biases, j->size, 0}, j->outs * j->size};
  while (next_slab(j)) {
    OPD_TRY(opd_unfold(j->cx, &j->slab));
    opd_product p = {.m = j->outs, .n = j->slab.count, .k = j->depth, .out = part->data};
    OPD_TRY(multiply(j, &p, rows_of(j, weights, j->outs, j->depth), slab_columns(j),
                     bias ? addend : (operand){0}));
    if (part != sums) OPD_TRY(place_slab(j, sums, part));
  }
  return copy_unless_same(j, grid, sums);
}

static opd_status to_image(job *j, const opd_tensor *grid, const opd_tensor *weight,
                           const opd_tensor *bias, const opd_tensor *image) {
  char *weights;
  char *grids;
  const opd_tensor *sums;
  OPD_TRY(plan_slabs(j, weight, grid));
  OPD_TRY(bring(j, grid, CHANNELS_OUTERMOST, &grids));
  OPD_TRY(bring(j, weight, CONTIGUOUS, &weights));
  OPD_TRY(room_for(j, image, CONTIGUOUS, &sums));
  OPD_TRY(opd_convolve_fill(j->cx, sums, bias));
  j->slab.images = sums->data;
  while (next_slab(j)) {
    opd_product p = {.m = j->depth, .n = j->slab.count, .k = j->outs, .out = j->slab.columns};
    OPD_TRY(multiply(j, &p, transposed(rows_of(j, weights, j->outs, j->depth)),
                     slab_of_grid(j, grids), (operand){0}));
    OPD_TRY(opd_fold_slab(j->cx, &j->slab));
  }
  return copy_unless_same(j, image, sums);
}

static opd_status to_weight(job *j, const opd_tensor *image, const opd_tensor *grid,
                            const opd_tensor *weight) {
  char *grids;
  const opd_tensor *sums;
  const opd_tensor *before = NULL; /* a product's addend must be apart from its result */
  OPD_TRY(plan_slabs(j, weight, grid));
  OPD_TRY(bring(j, image, CONTIGUOUS, &j->slab.images));
  OPD_TRY(bring(j, grid, CHANNELS_OUTERMOST, &grids));
  OPD_TRY(room_for(j, weight, CONTIGUOUS, &before));
  sums = before;
  if (j->width < j->positions)
    OPD_TRY(temporary(j, (size_t)weight->ndim, weight->size, NULL, &sums));
  while (next_slab(j)) {
    const opd_tensor *spare = before;
    before = sums;
    sums = spare;
    OPD_TRY(opd_unfold(j->cx, &j->slab));
    opd_product p = {.m = j->outs, .n = j->depth, .k = j->slab.count, .out = sums->data};
    OPD_TRY(multiply(j, &p, slab_of_grid(j, grids), transposed(slab_columns(j)),
                     j->slab.first ? rows_of(j, before->data, j->outs, j->depth) : (operand){0}));
  }
  return copy_unless_same(j, weight, sums);
}

/* All the images of a batch count as channels of one. */
static opd_status fold(job *j, const opd_tensor *columns, const opd_tensor *image) {
  const opd_tensor *sums;
  OPD_TRY(bring(j, columns, CONTIGUOUS, &j->slab.columns));
  OPD_TRY(room_for(j, image, CONTIGUOUS, &sums));
  OPD_TRY(opd_convolve_fill(j->cx, sums, NULL));
  j->slab.images = sums->data;
  j->slab.channels = image->ndim == 4 ? image->size[0] * image->size[1] : image->size[0];
  j->slab.count = columns->size[columns->ndim - 1];
  OPD_TRY(opd_fold_slab(j->cx, &j->slab));
  return copy_unless_same(j, image, sums);
}

opd_status opd_convolve_columns(opd_ctx *cx, const opd_conv *conv, const opd_tensor *image,
                                const opd_tensor *weight, const opd_tensor *bias,
                                const opd_tensor *grid) {
  if (opd_conv_suits_taps(conv, weight, OPD_CONV_GRID))
    return opd_convolve_taps(cx, conv, (const opd_tensor *[]){image, grid, weight}, bias,
                             OPD_CONV_GRID);
  job j = job_for(cx, conv, image);
  return finish(&j, to_grid(&j, image, weight, bias, grid));
}

opd_status opd_convolve_transposed(opd_ctx *cx, const opd_conv *conv, const opd_tensor *grid,
                                   const opd_tensor *weight, const opd_tensor *bias,
                                   const opd_tensor *image) {
  if (opd_conv_suits_taps(conv, weight, OPD_CONV_IMAGE))
    return opd_convolve_taps(cx, conv, (const opd_tensor *[]){image, grid, weight}, bias,
                             OPD_CONV_IMAGE);
  job j = job_for(cx, conv, image);
  return finish(&j, to_image(&j, grid, weight, bias, image));
}

opd_status opd_convolve_for_weight(opd_ctx *cx, const opd_conv *conv, const opd_tensor *image,
                                   const opd_tensor *grid, const opd_tensor *weight) {
  if (opd_conv_suits_taps(conv, weight, OPD_CONV_WEIGHT))
    return opd_convolve_taps(cx, conv, (const opd_tensor *[]){image, grid, weight}, NULL,
                             OPD_CONV_WEIGHT);
  job j = job_for(cx, conv, image);
  return finish(&j, to_weight(&j, image, grid, weight));
}

opd_status opd_convolve_fold(opd_ctx *cx, const opd_conv *conv, const opd_tensor *columns,
                             const opd_tensor *image) {
  job j = job_for(cx, conv, image);
  return finish(&j, fold(&j, columns, image));
}

opd_status opd_convolve_fill(opd_ctx *cx, const opd_tensor *t, const opd_tensor *bias) {
  if (!bias) return opd_fill(cx, t, opd_value_int(0));
  opd_tensor by_channel = *bias;
  for (; by_channel.ndim < t->ndim - 1; by_channel.ndim++) {
    by_channel.size[by_channel.ndim] = 1;
    by_channel.stride[by_channel.ndim] = 0;
  }
  return opd_copy_fresh(cx, t, &by_channel);
}
