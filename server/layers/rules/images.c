/* images.c: batching rules for convolution, pooling, resampling and padding. */
#include "sample.h"

/* Operators that treat each image alone. The option is the rank of one image with its channels,
 * which they take with a dimension of images before it or without. */
static opd_status each_image(opd_rule *r) {
  const opd_value *sample;
  OPD_TRY(opd_rule_rehearse(r, &sample));
  if (sample->tensor->numel == 0) return opd_rule_give_empty(r, sample);
  bool is_single = opd_logical_rank(r->args) <= r->option;
  for (size_t i = 0; i < r->schema->nargs; i++)
    OPD_TRY(is_single ? opd_rule_batch_first(r, &r->args[i]) : opd_rule_fold(r, &r->args[i], 0));
  OPD_TRY(opd_rule_run(r, is_single ? 0 : OPD_UNBATCHED));
  for (size_t i = 0; !is_single && i < r->schema->nreturns; i++)
    OPD_TRY(opd_rule_unfold(r, &r->results[i], 0, sample[i].tensor->size[0]));
  return OPD_OK;
}

/* Convolution */

enum { INPUT, WEIGHT, BIAS };
enum { FORWARD, TRANSPOSED, AS_ARGUMENT_SAYS };

static bool is_transposed(const opd_rule *r) {
  if (r->option != AS_ARGUMENT_SAYS) return r->option == TRANSPOSED;
  return opd_rule_argument(r, "transposed")->value.boolean;
}

/* Each sample gets groups of its own. A shared input in one group needs only more filters. */
static opd_status join_channels(opd_rule *r, int64_t channels) {
  int64_t *groups = &opd_rule_argument(r, "groups")->value.integer;
  if (!opd_is_batched(&r->args[INPUT]) && *groups == 1) {
    OPD_TRY(opd_rule_fold(r, &r->args[WEIGHT], is_transposed(r)));
  } else {
    OPD_TRY(opd_rule_fold(r, &r->args[INPUT], 1));
    OPD_TRY(opd_rule_fold(r, &r->args[WEIGHT], 0));
    *groups *= r->size; /* no more than the weight's first size */
  }
  OPD_TRY(opd_rule_fold(r, &r->args[BIAS], 0));
  OPD_TRY(opd_rule_run(r, OPD_UNBATCHED));
  return opd_rule_unfold(r, r->results, 1, channels);
}

static opd_status convolution(opd_rule *r) {
  const opd_value *sample;
  OPD_TRY(opd_rule_rehearse(r, &sample));
  if (r->size == 0 || sample->tensor->numel == 0) return opd_rule_give_empty(r, sample);
  opd_operand *input = &r->args[INPUT];
  bool is_single = opd_logical_rank(input) < opd_logical_rank(&r->args[WEIGHT]);
  bool shares_filters = !opd_is_batched(&r->args[WEIGHT]) && !opd_is_batched(&r->args[BIAS]);
  if (shares_filters && is_single) {
    OPD_TRY(opd_rule_move_batch(r, input, 0));
    return opd_rule_run(r, 0);
  }
  if (shares_filters) return opd_rule_run_on_images(r);
  if (is_single) OPD_TRY(opd_rule_unsqueeze(r, input, 0));
  OPD_TRY(join_channels(r, sample->tensor->size[!is_single]));
  return opd_rule_reshape_samples(r, r->results, opd_shape_of(sample));
}

const opd_rule_row opd_image_rules[] = {
    {"conv1d conv2d conv3d", convolution, FORWARD},
    {"conv_transpose1d conv_transpose2d.input conv_transpose3d.input", convolution, TRANSPOSED},
    {"convolution", convolution, AS_ARGUMENT_SAYS},
    {"avg_pool1d adaptive_avg_pool1d reflection_pad1d replication_pad1d col2im", each_image, 2},
    {"max_pool2d max_pool2d_with_indices avg_pool2d adaptive_avg_pool2d _adaptive_avg_pool2d "
     "max_pool2d_with_indices_backward avg_pool2d_backward _adaptive_avg_pool2d_backward "
     "reflection_pad2d replication_pad2d upsample_nearest2d.vec upsample_bilinear2d.vec "
     "grid_sampler_2d",
     each_image, 3},
    {"max_pool3d max_pool3d_with_indices avg_pool3d _adaptive_avg_pool3d reflection_pad3d "
     "replication_pad3d",
     each_image, 4},
    {"constant_pad_nd", each_image, OPD_MAX_DIMS},
    {0},
};
