/* convolve.c: sends a convolution the fastest way that suits it: as one matrix product, in blocks
 * by the loops of cpu/convolution.h, or by columns. */
#include "convolve.h"

#include "constant.h"
#include "convolve_panels.h"
#include "convolve_plan.h"
#include "iter.h"
#include "layout.h"
#include "product.h"

enum { NEAR_WEIGHT_BYTES = 256 << 10, SHORT_SUM = 64 };

typedef struct {
  opd_ctx *cx;
  opd_conv_plan plan;
  int64_t first; /* of the blocks under way */
  opd_tensor *temporaries[4];
  int temporary_count;
} job;

opd_tensor opd_conv_as_plane(const opd_tensor *t) {
  opd_tensor four = *t;
  four.ndim = 4;
  four.size[3] = t->size[t->ndim - 1];
  four.stride[3] = t->stride[t->ndim - 1];
  four.size[2] = t->ndim > 3 ? t->size[t->ndim - 2] : 1;
  four.stride[2] = t->ndim > 3 ? t->stride[t->ndim - 2]
                               : (int64_t)((uint64_t)four.size[3] * (uint64_t)four.stride[3]);
  return four;
}

/* Where a window of one tap skips pixels, drops them from the image. */
static void subsample(opd_conv_axis *a, opd_tensor *image, int d) {
  if (a->taps > 1 || a->padding > 0) return;
  if (a->grid > 1) image->stride[d] *= a->stride;
  image->numel = image->numel / a->image * a->grid;
  image->size[d] = a->image = a->grid;
  a->stride = 1;
}

static bool is_dense_as(const opd_tensor *t, bool channels_last) {
  return opd_layout_is_in_format(t, channels_last ? OPD_CHANNELS_LAST : OPD_CONTIGUOUS_FORMAT);
}

static opd_status copy_as(job *j, const opd_tensor *t, bool channels_last, char **elements) {
  int64_t stride[OPD_MAX_DIMS];
  opd_format format = channels_last ? OPD_CHANNELS_LAST : OPD_CONTIGUOUS_FORMAT;
  OPD_TRY(opd_layout_of_format(format, t->ndim, t->size, stride, j->cx->err));
  opd_tensor **copy = &j->temporaries[j->temporary_count++];
  OPD_TRY(opd_tensor_new_strided(j->cx, t->dtype, OPD_CPU, (size_t)t->ndim, t->size, stride, copy));
  *elements = (*copy)->data;
  return opd_copy_fresh(j->cx, *copy, t);
}

/* Describes `t` if it is dense either way, and else the copy that `bring` will make. */
static opd_planes planes_of(const opd_tensor *t, bool prefers_last) {
  bool last = prefers_last;
  if (!is_dense_as(t, last) && is_dense_as(t, !last)) last = !last;
  int64_t size = (int64_t)opd_dtype_size(t->dtype);
  int64_t plane = t->size[2] * t->size[3];
  int64_t pixel = last ? t->size[1] * size : size;
  return (opd_planes){
      t->data, t->size[1] * plane * size, last ? size : plane * size, t->size[3] * pixel, pixel,
      last};
}

static opd_status bring(job *j, const opd_tensor *t, opd_planes *p) {
  return is_dense_as(t, p->channels_last) ? OPD_OK : copy_as(j, t, p->channels_last, &p->data);
}

/* Whether a product does it with little waste. With channels first its vectors run along a plane,
 * and it adds the bias in a second pass, which short sums don't pay for. */
static bool is_product(const opd_conv_plan *p, bool has_bias) {
  const opd_conv2d *c = &p->conv;
  bool is_pointwise = c->y.taps * c->x.taps == 1 && c->y.padding == 0 && c->x.padding == 0;
  if (!is_pointwise || p->groups > 1) return false;
  if (c->grid.channels_last) return true;
  return c->y.grid * c->x.grid >= 8 * opd_cpu_convolution->lanes &&
         (!has_bias || c->ins > SHORT_SUM);
}

static opd_status multiply(opd_ctx *cx, const opd_conv_plan *plan, const opd_tensor *weights) {
  const opd_conv2d *c = &plan->conv;
  int64_t size = (int64_t)opd_dtype_size(c->dtype);
  opd_matrix weight = {c->weight.data, c->weight.n, size};
  opd_matrix image = {c->image.data, c->image.c, c->image.x};
  opd_matrix bias = {c->bias, size, 0};
  opd_product p = {c->dtype,
                   c->outs,
                   c->y.grid * c->x.grid,
                   c->ins,
                   weight,
                   image,
                   bias,
                   .alpha = {1, 1},
                   .beta = {1, 1},
                   .out = c->grid.data,
                   .batch_ndim = 1,
                   .batch = {{plan->batch, .b = c->image.n}}};
  if (c->grid.channels_last) {
    p.m = p.n;
    p.n = c->outs;
    p.a = opd_matrix_transposed(image);
    p.b = opd_matrix_transposed(weight);
    p.b_source = weight.data == weights->data ? weights : NULL;
    p.bias = opd_matrix_transposed(bias);
    p.batch[0] = (opd_product_dim){plan->batch, .a = c->image.n};
  }
  return opd_product_run(cx, &p);
}

static void compute_blocks(void *arg, int64_t begin, int64_t end, void *scratch) {
  const job *j = arg;
  for (int64_t i = begin; i < end; i++) {
    opd_conv_block block = opd_conv_plan_block(&j->plan, j->first + i);
    j->plan.loop(&j->plan.conv, &block, scratch);
  }
}

static void transform_channels(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)end;
  const job *j = arg;
  opd_conv_block block = opd_conv_plan_block(&j->plan, j->first);
  opd_cpu_convolution->transform_image(&j->plan.conv, &block, begin, scratch);
}

static opd_status compute_with_shared_points(job *j) {
  opd_conv_plan *p = &j->plan;
  opd_tensor **points = &j->temporaries[j->temporary_count++];
  OPD_TRY(opd_tensor_new(j->cx, OPD_F32, 1, &p->points_size, points));
  p->conv.points = (*points)->data;
  for (; j->first < p->blocks; j->first += p->c.count) {
    OPD_TRY(opd_parallel(j->cx, p->conv.ins, OPD_CONV_CHANNELS, transform_channels, j));
    OPD_TRY(opd_parallel(j->cx, p->c.count, p->grain, compute_blocks, j));
  }
  return OPD_OK;
}

static opd_status compute(job *j, const opd_tensor *image, const opd_tensor *weight,
                          const opd_tensor *bias) {
  opd_conv2d *c = &j->plan.conv;
  OPD_TRY(bring(j, image, &c->image));
  OPD_TRY(bring(j, weight, &c->weight));
  char *biases = bias ? bias->data : NULL;
  if (bias && !opd_tensor_is_contiguous(bias)) OPD_TRY(copy_as(j, bias, false, &biases));
  c->bias = biases;
  if (!j->plan.loop) return multiply(j->cx, &j->plan, weight);
  OPD_TRY(opd_conv_find_panels(j->cx, weight, &j->plan));
  if (j->plan.points_size) return compute_with_shared_points(j);
  return opd_parallel(j->cx, j->plan.blocks, j->plan.grain, compute_blocks, j);
}

static void finish_blocks(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const opd_conv_plan *p = arg;
  for (int64_t i = begin; i < end; i++) {
    opd_conv_block block = opd_conv_plan_block(p, i);
    opd_cpu_convolution->finish(&p->conv, &block);
  }
}

/* For the ways that know nothing of finishing. */
static opd_status finish_afterwards(opd_ctx *cx, opd_conv_plan *p) {
  opd_conv_plan_finishing(p);
  return opd_parallel(cx, p->blocks, p->grain, finish_blocks, p);
}

opd_status opd_convolve_and_finish(opd_ctx *cx, const opd_conv *conv, const opd_tensor *image,
                                   const opd_tensor *weight, const opd_tensor *bias,
                                   const opd_conv_finish *finish, const opd_tensor *grid) {
  job j = {cx,
           {{image->dtype, conv->axis[1], conv->axis[2], weight->size[1],
             weight->size[0] / conv->groups, .finish = finish},
            image->size[0],
            conv->groups,
            opd_is_constant(weight)}};
  opd_conv2d *c = &j.plan.conv;
  opd_tensor flat_image = opd_conv_as_plane(image);
  opd_tensor flat_weight = opd_conv_as_plane(weight);
  opd_tensor flat_grid = opd_conv_as_plane(grid);
  subsample(&c->y, &flat_image, 2);
  subsample(&c->x, &flat_image, 3);
  c->grid = planes_of(&flat_grid, grid->size[1] > 1);
  c->image = planes_of(&flat_image, c->grid.channels_last);
  c->weight = planes_of(&flat_weight, false);
  c->weight_is_far = opd_tensor_bytes(weight) > NEAR_WEIGHT_BYTES;
  bool multiplies = !opd_conv_suits_pointwise(&j.plan) && is_product(&j.plan, bias != NULL);
  bool has_blocks = !multiplies && opd_conv_plan_blocks(&j.plan, cx->threads);
  opd_status status = multiplies || has_blocks
                          ? compute(&j, &flat_image, &flat_weight, bias)
                          : opd_convolve_columns(cx, conv, image, weight, bias, grid);
  for (int i = 0; i < j.temporary_count; i++) opd_tensor_release(j.temporaries[i]);
  OPD_TRY(status);
  return finish && !has_blocks ? finish_afterwards(cx, &j.plan) : OPD_OK;
}

opd_status opd_convolve(opd_ctx *cx, const opd_conv *conv, const opd_tensor *image,
                        const opd_tensor *weight, const opd_tensor *bias, const opd_tensor *grid) {
  const opd_conv_axis *depth = &conv->axis[0];
  if (opd_gemm_sum_type(image->dtype) != OPD_F32 || depth->image > 1 || depth->padding > 0)
    return opd_convolve_columns(cx, conv, image, weight, bias, grid);
  return opd_convolve_and_finish(cx, conv, image, weight, bias, NULL, grid);
}
