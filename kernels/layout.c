#include "layout.h"

#include "ops/checks.h"

/* An order lists the dimensions from the innermost. */

void opd_layout_order(opd_format format, int ndim, int *order) {
  for (int i = 0; i < ndim; i++) order[i] = ndim - 1 - i;
  if (format != OPD_CHANNELS_LAST && format != OPD_CHANNELS_LAST_3D) return;
  for (int i = 0; i < ndim - 1; i++) order[i] = i == 0 ? 1 : ndim - i;
}

/* PyTorch counts a size of 0 as `least`, which differs from rule to rule. */
static void strides_in_order(const int *order, int ndim, const int64_t *size, int64_t least,
                             int64_t *stride) {
  uint64_t next = 1;
  for (int i = 0; i < ndim; i++) {
    int d = order[i];
    stride[d] = (int64_t)(next & INT64_MAX);
    next *= (uint64_t)(size[d] == 0 ? least : size[d]);
  }
}

static void strides_in_format(opd_format format, int ndim, const int64_t *size, int64_t *stride) {
  int order[OPD_MAX_DIMS];
  opd_layout_order(format, ndim, order);
  strides_in_order(order, ndim, size, format <= OPD_CONTIGUOUS_FORMAT, stride);
}

static bool suits(opd_format format, int ndim) {
  if (format == OPD_CHANNELS_LAST) return ndim == 4;
  return format != OPD_CHANNELS_LAST_3D || ndim == 5;
}

bool opd_layout_is_dense(const opd_tensor *t) {
  if (opd_tensor_is_contiguous(t)) return true;
  for (int64_t covered = 1; covered < t->numel;) {
    int d = 0;
    while (d < t->ndim && (t->size[d] == 1 || t->stride[d] != covered)) d++;
    if (d == t->ndim) return false;
    covered *= t->size[d];
  }
  return true;
}

bool opd_layout_is_in_format(const opd_tensor *t, opd_format format) {
  if (format <= OPD_PRESERVE_FORMAT) return opd_tensor_is_contiguous(t);
  if (!suits(format, t->ndim)) return false;
  int64_t stride[OPD_MAX_DIMS];
  strides_in_format(format, t->ndim, t->size, stride);
  for (int d = 0; d < t->ndim; d++) {
    if (t->size[d] != 1 && t->stride[d] != stride[d]) return false;
  }
  return true;
}

opd_format opd_layout_suggest_format(const opd_tensor *t) {
  opd_format format = t->ndim == 4 ? OPD_CHANNELS_LAST : OPD_CHANNELS_LAST_3D;
  if (!suits(format, t->ndim) || t->numel == 0 || t->stride[1] == 0) return OPD_CONTIGUOUS_FORMAT;
  int order[OPD_MAX_DIMS];
  opd_layout_order(format, t->ndim, order);
  uint64_t least = 0;
  for (int i = 0; i < t->ndim; i++) {
    int d = order[i];
    bool ambiguous = d == 0 && least == (uint64_t)t->stride[1]; /* as in shape [N, 1, 1, 1] */
    if ((uint64_t)t->stride[d] < least || ambiguous) return OPD_CONTIGUOUS_FORMAT;
    least = (uint64_t)t->stride[d] * (uint64_t)t->size[d];
  }
  return format;
}

opd_status opd_layout_of_format(opd_format format, int ndim, const int64_t *size, int64_t *stride,
                                opd_error *err) {
  if (format == OPD_PRESERVE_FORMAT)
    return opd_bad_argument(err, "memory_format", "preserve_format is not supported here");
  if (!suits(format, ndim))
    return opd_bad_argument(err, "memory_format", "%s needs %d dimensions, got shape %s",
                            opd_format_name(format), format == OPD_CHANNELS_LAST ? 4 : 5,
                            opd_sizes((size_t)ndim, size).text);
  strides_in_format(format, ndim, size, stride);
  return OPD_OK;
}

/* Positive if dimension `a` belongs outside `b`, negative if inside, 0 if no input can tell. */
static int compare_dims(const opd_tensor *const *inputs, int ninputs, int ndim, const int64_t *size,
                        int a, int b) {
  for (int k = 0; k < ninputs; k++) {
    int64_t stride_a = opd_broadcast_stride(inputs[k], ndim, size, a);
    int64_t stride_b = opd_broadcast_stride(inputs[k], ndim, size, b);
    if (stride_a == 0 || stride_b == 0) continue;
    if (stride_a != stride_b) return stride_a > stride_b ? 1 : -1;
    if (size[a] > size[b]) return 1;
  }
  return 0;
}

/* The comparison is no total order, so this must be the very insertion sort that PyTorch uses.
 * True if it moved anything. */
static bool order_of_inputs(const opd_tensor *const *inputs, int ninputs, int ndim,
                            const int64_t *size, int *order) {
  bool moved = false;
  opd_layout_order(OPD_CONTIGUOUS_FORMAT, ndim, order);
  for (int i = 1; i < ndim; i++) {
    for (int at = i, before = i - 1; before >= 0; before--) {
      int comparison = compare_dims(inputs, ninputs, ndim, size, order[before], order[at]);
      if (comparison < 0) break;
      if (comparison == 0) continue;
      int d = order[at];
      order[at] = order[before];
      order[before] = d;
      at = before;
      moved = true;
    }
  }
  return moved;
}

void opd_layout_like(const opd_tensor *t, int64_t *stride) {
  if (opd_layout_is_dense(t)) {
    memcpy(stride, t->stride, (size_t)t->ndim * sizeof *stride);
    return;
  }
  int order[OPD_MAX_DIMS];
  order_of_inputs(&t, 1, t->ndim, t->size, order);
  strides_in_order(order, t->ndim, t->size, 1, stride);
}

static bool are_equal(const int64_t *a, const int64_t *b, int count) {
  for (int i = 0; i < count; i++) {
    if (a[i] != b[i]) return false;
  }
  return true;
}

/* The layout that inputs of one shape all have: a format, OPD_PRESERVE_FORMAT for other dense
 * strides, or OPD_NO_FORMAT if they don't agree. */
static opd_format shared_format(const opd_tensor *const *inputs, int ninputs) {
  const opd_tensor *first = inputs[0];
  bool contiguous = true;
  for (int k = 0; k < ninputs; k++) {
    const opd_tensor *t = inputs[k];
    if (t->ndim != first->ndim || !are_equal(t->size, first->size, t->ndim)) return OPD_NO_FORMAT;
    contiguous &= opd_tensor_is_contiguous(t);
  }
  if (contiguous) return OPD_CONTIGUOUS_FORMAT;
  bool channels_last = true;
  bool alike = opd_layout_is_dense(first);
  for (int k = 0; k < ninputs; k++) {
    channels_last &= opd_layout_is_in_format(inputs[k], OPD_CHANNELS_LAST);
    alike &= are_equal(inputs[k]->stride, first->stride, first->ndim);
  }
  if (channels_last) return OPD_CHANNELS_LAST;
  return alike ? OPD_PRESERVE_FORMAT : OPD_NO_FORMAT;
}

void opd_layout_of_result(const opd_tensor *const *inputs, int ninputs, int ndim,
                          const int64_t *size, int64_t *stride) {
  opd_format format = ndim > 1 ? shared_format(inputs, ninputs) : OPD_CONTIGUOUS_FORMAT;
  if (format == OPD_PRESERVE_FORMAT) {
    opd_layout_like(inputs[0], stride);
  } else if (format != OPD_NO_FORMAT) {
    strides_in_format(format, ndim, size, stride);
  } else {
    int order[OPD_MAX_DIMS];
    bool moved = order_of_inputs(inputs, ninputs, ndim, size, order);
    strides_in_order(order, ndim, size, !moved, stride);
  }
}
