#include "overlap.h"

#include "layout.h"
#include "ops/checks.h"

static bool has_same_elements(const opd_tensor *out, const opd_tensor *in) {
  if (out->data != in->data || out->dtype != in->dtype) return false;
  for (int d = 0; d < out->ndim; d++) {
    if (out->size[d] > 1 && out->stride[d] != opd_broadcast_stride(in, out->ndim, out->size, d))
      return false;
  }
  return true;
}

opd_overlap opd_overlap_between(const opd_tensor *out, const opd_tensor *in) {
  if (!out->data || !in->data || out->numel == 0 || in->numel == 0) return OPD_APART;
  uintptr_t a = (uintptr_t)out->data;
  uintptr_t b = (uintptr_t)in->data;
  if (a < b ? b - a >= opd_tensor_span(out) : a - b >= opd_tensor_span(in)) return OPD_APART;
  return has_same_elements(out, in) ? OPD_SAME_ELEMENTS : OPD_ENTANGLED;
}

/* Whether each stride steps past all that the lesser ones reach. Slicing and permuting keep that.
 */
static bool is_nested(const opd_tensor *t) {
  for (int d = 0; d < t->ndim; d++) {
    if (t->size[d] == 1) continue;
    int64_t reach = 0;
    for (int e = 0; e < t->ndim; e++) {
      if (e != d && t->stride[e] <= t->stride[d]) reach += (t->size[e] - 1) * t->stride[e];
    }
    if (t->stride[d] <= reach) return false;
  }
  return true;
}

typedef struct {
  const opd_tensor *tensor;
  uint8_t *seen; /* a bit for each address */
  bool repeats;
} census;

static void clear_marks(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  memset(((census *)arg)->seen + begin, 0, (size_t)(end - begin));
}

static void mark_elements(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  census *c = arg;
  const opd_tensor *t = c->tensor;
  for (int64_t i = begin; i < end; i++) {
    int64_t at = 0;
    for (int64_t d = t->ndim - 1, rest = i; rest > 0; rest /= t->size[d--])
      at += rest % t->size[d] * t->stride[d];
    uint8_t bit = (uint8_t)(1U << at % 8);
    if (__atomic_fetch_or(&c->seen[at / 8], bit, __ATOMIC_RELAXED) & bit)
      __atomic_store_n(&c->repeats, true, __ATOMIC_RELAXED);
  }
}

/* Interleaved strides, such as [2, 3] for shape [3, 2], have no quick test. */
static opd_status find_repeats(opd_ctx *cx, const opd_tensor *t, int64_t addresses, bool *repeats) {
  int64_t bytes = addresses / 8 + 1;
  opd_storage *marks;
  OPD_TRY(cx->runtime->allocate(cx, (size_t)bytes, &marks));
  census c = {t, marks->data, false};
  opd_status status = opd_parallel(cx, bytes, 1 << 17, clear_marks, &c);
  if (status == OPD_OK) status = opd_parallel(cx, t->numel, 2048, mark_elements, &c);
  opd_storage_release(marks);
  *repeats = c.repeats;
  return status;
}

opd_status opd_overlap_refuse_internal(opd_ctx *cx, const char *name, const opd_tensor *t) {
  if (t->numel == 0 || is_nested(t)) return OPD_OK;
  int64_t addresses = (int64_t)(opd_tensor_span(t) / opd_dtype_size(t->dtype));
  bool repeats = t->numel > addresses;
  for (int d = 0; d < t->ndim; d++) repeats |= t->size[d] > 1 && t->stride[d] == 0;
  if (!repeats && t->data) OPD_TRY(find_repeats(cx, t, addresses, &repeats));
  if (!repeats) return OPD_OK;
  return opd_bad_argument(cx->err, name,
                          "cannot be written, as some of its elements share memory (shape %s, "
                          "strides %s): clone it first",
                          opd_shape(t).text, opd_sizes((size_t)t->ndim, t->stride).text);
}
