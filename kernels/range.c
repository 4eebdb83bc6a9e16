/* range.c: copies a run of a tensor's row-major elements, whatever its strides.
 * A run is a few whole blocks: at most two for each dimension, as it climbs from the first element
 * to coarser borders and comes down again to the last. */
#include "kernels.h"
#include "overlap.h"

/* The largest block of `tensor` that starts at element `at` and has no more than `most` elements.
 */
static opd_status block_at(const opd_tensor *tensor, int64_t at, int64_t most, opd_tensor **out,
                           opd_error *err) {
  if (tensor->ndim == 0) return opd_tensor_view(tensor, 0, NULL, NULL, tensor->offset, out, err);
  int64_t size[OPD_MAX_DIMS];
  int64_t offset = tensor->offset;
  int64_t inner = 1; /* the elements in one step of dimension `d` */
  int outermost = tensor->ndim - 1;
  bool grows = true;
  for (int d = tensor->ndim - 1; d >= 0; inner *= tensor->size[d--]) {
    int64_t index = at / inner % tensor->size[d];
    offset += index * tensor->stride[d];
    grows = grows && inner <= most;
    if (!grows) continue;
    outermost = d;
    size[d] = most / inner < tensor->size[d] - index ? most / inner : tensor->size[d] - index;
    grows = size[d] == tensor->size[d];
  }
  return opd_tensor_view(tensor, (size_t)(tensor->ndim - outermost), size + outermost,
                         tensor->stride + outermost, offset, out, err);
}

static opd_status copy_blocks(opd_ctx *cx, const opd_tensor *tensor, int64_t start,
                              const opd_tensor *run, bool into_run) {
  opd_status status = OPD_OK;
  for (int64_t done = 0; status == OPD_OK && done < run->numel;) {
    opd_tensor *block;
    opd_tensor *part = NULL;
    OPD_TRY(block_at(tensor, start + done, run->numel - done, &block, cx->err));
    status = opd_tensor_view(run, (size_t)block->ndim, block->size, NULL, run->offset + done, &part,
                             cx->err);
    if (status == OPD_OK) status = into_run ? opd_copy(cx, part, block) : opd_copy(cx, block, part);
    done += block->numel;
    opd_tensor_release(part);
    opd_tensor_release(block);
  }
  return status;
}

opd_status opd_copy_range(opd_ctx *cx, const opd_tensor *tensor, int64_t start,
                          const opd_tensor *run, bool into_run) {
  if (opd_overlap_between(tensor, run) == OPD_APART)
    return copy_blocks(cx, tensor, start, run, into_run);
  /* One block would overwrite what the next has yet to read. */
  opd_tensor *between;
  OPD_TRY(opd_tensor_new(cx, run->dtype, 1, &run->numel, &between));
  opd_status status = copy_blocks(cx, into_run ? tensor : run, into_run ? start : 0, between, true);
  if (status == OPD_OK)
    status = copy_blocks(cx, into_run ? run : tensor, into_run ? 0 : start, between, false);
  opd_tensor_release(between);
  return status;
}
