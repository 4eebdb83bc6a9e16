#include "local.h"

#include "opd.h"

opd_status opd_local_allocate(opd_ctx *cx, size_t size, opd_storage **out) {
  return opd_storage_new(size, out, cx->err);
}

static opd_status run_whole(opd_ctx *cx, int64_t count, int64_t grain, opd_work *work, void *arg) {
  (void)cx;
  (void)grain;
  work(arg, 0, count, NULL);
  return OPD_OK;
}

opd_ctx opd_local_context(opd_error *err) {
  static const opd_runtime runtime = {.allocate = opd_local_allocate, .parallel = run_whole};
  return (opd_ctx){.runtime = &runtime, .err = err, .device = OPD_CPU, .threads = 1};
}

/* Copies one run of adjacent elements at a time, so a contiguous tensor takes a single memcpy. */
static void transfer(const opd_tensor *tensor, int64_t start, int64_t count, char *dense,
                     bool gathering) {
  if (count == 0) return;
  int outer = tensor->ndim;
  int64_t run = 1;
  while (outer && (tensor->size[outer - 1] == 1 || tensor->stride[outer - 1] == run))
    run *= tensor->size[--outer];
  size_t width = opd_dtype_size(tensor->dtype);
  int64_t index[OPD_MAX_DIMS] = {0};
  int64_t offset = 0;
  int64_t runs_before = start / run;
  for (int d = outer - 1; d >= 0; runs_before /= tensor->size[d--]) {
    index[d] = runs_before % tensor->size[d];
    offset += index[d] * tensor->stride[d];
  }
  for (int64_t done = 0, skip = start % run, len; done < count; done += len, skip = 0) {
    len = run - skip < count - done ? run - skip : count - done;
    char *strided = (char *)tensor->data + (size_t)(offset + skip) * width;
    char *packed = dense + (size_t)done * width;
    memcpy(gathering ? packed : strided, gathering ? strided : packed, (size_t)len * width);
    int d = outer - 1;
    for (; d >= 0 && index[d] == tensor->size[d] - 1; d--) {
      offset -= index[d] * tensor->stride[d];
      index[d] = 0;
    }
    if (d < 0) break;
    index[d]++;
    offset += tensor->stride[d];
  }
}

void opd_local_gather(const opd_tensor *tensor, void *elements) {
  transfer(tensor, 0, tensor->numel, elements, true);
}

void opd_local_gather_range(const opd_tensor *tensor, int64_t start, int64_t count,
                            void *elements) {
  transfer(tensor, start, count, elements, true);
}

void opd_local_scatter(opd_tensor *tensor, const void *elements) {
  transfer(tensor, 0, tensor->numel, (char *)elements, false);
}

opd_status opd_local_clone(const opd_tensor *tensor, opd_tensor **out, opd_error *err) {
  if (!tensor->data && tensor->numel && tensor->device != OPD_META)
    return opd_invalid(err, "the tensor has no elements in this process");
  opd_ctx cx = opd_local_context(err);
  OPD_TRY(opd_tensor_new_strided(&cx, tensor->dtype, tensor->device, (size_t)tensor->ndim,
                                 tensor->size, NULL, out));
  if (tensor->data && (*out)->data) opd_local_gather(tensor, (*out)->data);
  return OPD_OK;
}

opd_status opd_local_contiguous(const opd_tensor *tensor, opd_tensor **out, opd_error *err) {
  if (!tensor->data || !opd_tensor_is_contiguous(tensor)) return opd_local_clone(tensor, out, err);
  *out = opd_tensor_retain(tensor);
  return OPD_OK;
}

bool opd_local_same_shape(const opd_tensor *a, const opd_tensor *b) {
  return a->ndim == b->ndim && memcmp(a->size, b->size, (size_t)a->ndim * sizeof *a->size) == 0;
}

opd_status opd_tensor_from_array(opd_dtype dtype, size_t ndim, const int64_t *size,
                                 const void *elements, opd_tensor **out, opd_error *err) {
  opd_ctx cx = opd_local_context(err);
  *out = NULL;
  OPD_TRY(opd_tensor_new(&cx, dtype, ndim, size, out));
  if (elements) opd_local_scatter(*out, elements);
  return OPD_OK;
}
