/* convolution_fused.c: a convolution of planes in float32, with any of batch norm in inference, a
 * residual and relu that follow it in that order. See Note [Finishing] in cpu/convolution.h. */
#include "fusion.h"
#include "layout.h"
#include "ops/convolution.h"
#include "running_norm.h"

typedef struct {
  const opd_tensor *input, *weight, *bias;
  opd_conv_outline outline;
  opd_running_norm norm; /* with no mean if there is none */
  const opd_tensor *residual;
  bool rectifies;
} chain;

static bool take_convolution(chain *c, const opd_stage *stage) {
  const opd_value *a = stage->args;
  opd_conv_options options =
      opd_stage_calls(stage, "aten::conv2d")
          ? (opd_conv_options){a[3].ints, a[4].ints,   a[5].ints, {(const int64_t[]){0}, 1},
                               false,     a[6].integer}
          : (opd_conv_options){a[3].ints, a[4].ints,    a[5].ints,
                               a[7].ints, a[6].boolean, a[8].integer};
  *c = (chain){a[0].tensor, a[1].tensor, opd_stage_tensor(stage, 2)};
  if (options.transposed || c->input->dtype != OPD_F32 || c->input->ndim != 4 ||
      c->input->numel == 0)
    return false;
  opd_error ignored;
  if (opd_conv_check(c->input, c->weight, c->bias, &options, &c->outline, &ignored) != OPD_OK)
    return false;
  /* A result with one channel or one pixel is in both formats, and later operators may switch. */
  const int64_t *size = c->outline.size;
  return size[1] > 1 && (size[2] > 1 || size[3] > 1);
}

static bool take_norm(chain *c, const opd_stage *stage) {
  const opd_value *a = stage->args;
  bool may_train = opd_stage_calls(stage, "aten::batch_norm");
  if (may_train ? a[5].boolean
                : !opd_stage_calls(stage, "aten::_native_batch_norm_legit_no_training"))
    return false;
  for (int i = 1; i <= 4; i++) {
    const opd_tensor *t = opd_stage_tensor(stage, i);
    if (t && (t->dtype != OPD_F32 || t->numel != c->outline.size[1])) return false;
  }
  opd_running_norm norm = {opd_stage_tensor(stage, 1), opd_stage_tensor(stage, 2),
                           opd_stage_tensor(stage, 3), opd_stage_tensor(stage, 4),
                           a[may_train ? 7 : 6].real};
  if (stage->chained != 0 || !norm.mean || !norm.variance) return false;
  c->norm = norm;
  return true;
}

static bool take_residual(chain *c, const opd_stage *stage) {
  if (!opd_stage_calls(stage, "aten::add.Tensor") && !opd_stage_calls(stage, "aten::add_.Tensor"))
    return false;
  const opd_tensor *other = opd_stage_tensor(stage, stage->chained == 0);
  opd_format format = c->outline.channels_last ? OPD_CHANNELS_LAST : OPD_CONTIGUOUS_FORMAT;
  if (!other || !opd_stage_is_one(stage, 2) || other->dtype != OPD_F32 || other->ndim != 4 ||
      memcmp(other->size, c->outline.size, 4 * sizeof *other->size) != 0 ||
      !opd_layout_is_in_format(other, format))
    return false;
  c->residual = other;
  return true;
}

static bool take_relu(chain *c, const opd_stage *stage) {
  return c->rectifies =
             opd_stage_calls(stage, "aten::relu") || opd_stage_calls(stage, "aten::relu_");
}

static opd_status compute(opd_ctx *cx, const chain *c, opd_tensor **out) {
  opd_conv_finish finish = {.residual = c->residual ? c->residual->data : NULL,
                            .rectifies = c->rectifies};
  OPD_NORM_TERMS terms = {0};
  if (c->norm.mean) {
    OPD_TRY(opd_running_norm_terms(cx, &c->norm, OPD_F32, &terms));
    finish.centre = terms.centre->data;
    finish.scale = terms.scale->data;
    finish.shift = terms.shift->data;
  }
  OPD_TRY(opd_conv_new_result(cx, c->input, &c->outline, out));
  return opd_convolve_and_finish(cx, &c->outline.conv, c->input, c->weight, c->bias, &finish, *out);
}

opd_status opd_fuse_convolution(opd_ctx *cx, const opd_stage *stages, size_t count, size_t *taken,
                                opd_tensor **out) {
  chain c;
  if (!take_convolution(&c, stages)) return OPD_OK;
  size_t next = 1;
  next += next < count && take_norm(&c, &stages[next]);
  next += next < count && take_residual(&c, &stages[next]);
  next += next < count && take_relu(&c, &stages[next]);
  if (next == 1) return OPD_OK;
  *taken = next;
  return compute(cx, &c, out);
}
