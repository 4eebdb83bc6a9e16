/* offsets.c: from indices and masks to selections. See Note [Offsets are private]. */
#include <inttypes.h>

#include "fresh.h"
#include "iter.h"
#include "selection.h"
#include "sizes.h"
#include "transfer.h"

enum { GRAIN = 1 << 15 };

const opd_tensor *opd_at_least_1d(const opd_tensor *t, opd_tensor *room) {
  if (t->ndim > 0) return t;
  *room = *t;
  room->ndim = 1;
  room->size[0] = room->stride[0] = 1;
  return room;
}

opd_status opd_expect_index(const char *name, const opd_tensor *index, opd_error *err) {
  if (index->dtype == OPD_I64 || index->dtype == OPD_I32) return OPD_OK;
  return opd_bad_argument(err, name, "expected dtype int64 or int32, got %s",
                          opd_dtype_name(index->dtype));
}

/* Indices. */

typedef struct {
  const int64_t *from;
  int64_t *to; /* may be `from` */
  opd_bounds bounds;
  int64_t first_bad; /* a place in `to`, where the index itself is left */
} scaling;

static void note_bad(scaling *s, int64_t at) {
  int64_t seen = __atomic_load_n(&s->first_bad, __ATOMIC_RELAXED);
  while (at < seen && !__atomic_compare_exchange_n(&s->first_bad, &seen, at, true, __ATOMIC_RELAXED,
                                                   __ATOMIC_RELAXED))
    continue;
}

static void scale_indices(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  scaling *s = arg;
  begin += opd_cpu_transfer->to_offsets(end - begin, s->to + begin, s->from + begin, s->bounds);
  if (begin < end) note_bad(s, begin);
}

/* `offsets` is contiguous. */
static opd_status fill_offsets(opd_ctx *cx, opd_axis axis, const opd_tensor *index,
                               const opd_tensor *offsets) {
  int64_t length = axis.table->size[axis.dim];
  if (length == 0 && index->numel > 0 && !axis.is_idle)
    return opd_bad_argument(cx->err, axis.name, "no index is in range for dimension %d of size 0",
                            axis.dim);
  if (cx->device == OPD_META) return OPD_OK;
  if (axis.is_idle) return opd_fill(cx, offsets, opd_value_int(0));
  /* Nothing has checked the strides of an empty table, and nothing is read from it. */
  int64_t stride = axis.table->numel ? axis.table->stride[axis.dim] : 0;
  scaling s = {index->data, offsets->data, {length, stride, axis.wraps ? length : 0}, INT64_MAX};
  if (index->dtype != OPD_I64 || !opd_tensor_is_contiguous(index)) {
    OPD_TRY(opd_copy_fresh(cx, offsets, index));
    s.from = s.to;
  }
  OPD_TRY(opd_parallel(cx, offsets->numel, GRAIN, scale_indices, &s));
  if (s.first_bad == INT64_MAX) return OPD_OK;
  return opd_bad_argument(cx->err, axis.name,
                          "index %" PRId64 " is out of range for dimension %d of size %" PRId64,
                          s.to[s.first_bad], axis.dim, length);
}

opd_status opd_offsets_of_index(opd_ctx *cx, opd_axis axis, const opd_tensor *index,
                                opd_tensor **offsets) {
  opd_tensor distinct = *index;
  for (int d = 0; d < index->ndim && index->numel > 0; d++) {
    if (index->stride[d] != 0) continue;
    distinct.numel /= index->size[d];
    distinct.size[d] = 1;
  }
  OPD_TRY(opd_tensor_new(cx, OPD_I64, (size_t)index->ndim, distinct.size, offsets));
  opd_tensor *t = *offsets;
  OPD_TRY(fill_offsets(cx, axis, &distinct, t));
  t->numel = index->numel; /* it is not shared yet, so it can be expanded in place */
  for (int d = 0; d < index->ndim; d++) {
    if (t->size[d] != index->size[d]) t->stride[d] = 0;
    t->size[d] = index->size[d];
  }
  return OPD_OK;
}

/* Masks. Each block of a private copy is counted, and then listed from where the last one ends. */

enum { BLOCK = 1 << 14 };

typedef struct {
  const opd_tensor *mask; /* contiguous */
  int64_t *starts;        /* for each block: first its count, then the count before it */
  int64_t total;
  const int64_t *stride;
  int64_t *out;
} listing;

static void count_block(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const uint64_t ones = UINT64_MAX / 0xff;
  const listing *l = arg;
  const uint8_t *bytes = l->mask->data;
  int64_t count = 0;
  int64_t i = begin;
  for (; i + 8 <= end; i += 8) {
    uint64_t word;
    memcpy(&word, bytes + i, sizeof word);
    word = (word | ((word & 0x7f * ones) + 0x7f * ones)) >> 7 & ones; /* 1 in each byte not 0 */
    count += (int64_t)(word * ones >> 56);
  }
  for (; i < end; i++) count += bytes[i] != 0;
  l->starts[begin / BLOCK] = count;
}

static void sum_counts(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  listing *l = arg;
  for (int64_t i = begin; i < end; i++) {
    int64_t count = l->starts[i];
    l->starts[i] = l->total;
    l->total += count;
  }
}

static int64_t find_true(const uint8_t *bytes, int64_t begin, int64_t end, int64_t *places) {
  int64_t count = 0;
  for (int64_t i = begin; i < end;) {
    int64_t stop = opd_min(i + 8, end);
    uint64_t word = 1;
    if (stop == i + 8) memcpy(&word, bytes + i, sizeof word);
    if (word == 0) i = stop;
    for (; i < stop; i++) {
      places[count] = i;
      count += bytes[i] != 0;
    }
  }
  return count;
}

/* Splits rising `places` into their quotients by `length`, which stay, and remainders. */
static void peel(int64_t count, int64_t *places, int64_t length, int64_t *remainders) {
  int64_t quotient = 0;
  for (int64_t i = 0; i < count; i++) {
    int64_t rest = places[i] - quotient * length;
    if (rest >= length) {
      quotient = rest - length < length ? quotient + 1 : places[i] / length;
      rest = places[i] - quotient * length;
    }
    remainders[i] = rest;
    places[i] = quotient;
  }
}

static void list_block(void *arg, int64_t begin, int64_t end, void *scratch) {
  const listing *l = arg;
  int64_t *places = scratch;
  int64_t *along = places + BLOCK;
  int64_t count = find_true(l->mask->data, begin, end, places);
  int64_t *out = l->out + l->starts[begin / BLOCK];
  if (l->stride) memset(out, 0, (size_t)count * sizeof *out);
  for (int d = l->mask->ndim - 1; d >= 0; d--) {
    int64_t *to = l->stride ? along : out + d * l->total;
    if (d > 0)
      peel(count, places, l->mask->size[d], to);
    else
      memcpy(to, places, (size_t)count * sizeof *to);
    for (int64_t i = 0; l->stride && i < count; i++) out[i] += along[i] * l->stride[d];
  }
}

opd_status opd_offsets_of_mask(opd_ctx *cx, const char *name, const opd_tensor *mask,
                               const int64_t *stride, opd_tensor **offsets) {
  if (cx->device == OPD_META)
    return opd_bad_argument(cx->err, name,
                            "the result's shape depends on data, which a meta tensor lacks");
  OPD_TEMPORARY opd_tensor *copy = NULL;
  OPD_TEMPORARY opd_tensor *starts = NULL;
  int64_t blocks = opd_divide_up(mask->numel, BLOCK);
  OPD_TRY(opd_packed_copy(cx, mask, OPD_BOOL, &copy));
  OPD_TRY(opd_tensor_new(cx, OPD_I64, 1, &blocks, &starts));
  listing l = {copy, starts->data, .stride = stride};
  OPD_TRY(opd_parallel(cx, mask->numel, BLOCK, count_block, &l));
  OPD_TRY(opd_in_order(cx, blocks, GRAIN, sum_counts, &l));
  OPD_TRY(opd_tensor_new_strided(cx, OPD_I64, cx->device, stride ? 1 : 2,
                                 (int64_t[]){l.total, mask->ndim}, (int64_t[]){1, l.total},
                                 offsets));
  l.out = (*offsets)->data;
  return (*offsets)->numel ? opd_parallel(cx, mask->numel, BLOCK, list_block, &l) : OPD_OK;
}

/* Selections. */

static void append(opd_selection *s, int64_t size, int64_t stride, int64_t offset_stride) {
  s->size[s->ndim] = size;
  s->stride[s->ndim] = stride;
  s->offset_stride[s->ndim++] = offset_stride;
}

void opd_select_slices(const opd_tensor *table, int dim, int count, const opd_tensor *offsets,
                       opd_selection *selection) {
  selection->ndim = 0;
  selection->offsets = offsets;
  for (int d = 0; d < dim; d++) append(selection, table->size[d], table->stride[d], 0);
  for (int d = 0; d < offsets->ndim; d++)
    append(selection, offsets->size[d], 0, offsets->stride[d]);
  for (int d = dim + count; d < table->ndim; d++)
    append(selection, table->size[d], table->stride[d], 0);
}

void opd_select_elements(const opd_tensor *table, int dim, const opd_tensor *offsets,
                         opd_selection *selection) {
  selection->ndim = 0;
  selection->offsets = offsets;
  for (int d = 0; d < offsets->ndim; d++)
    append(selection, offsets->size[d], d == dim ? 0 : table->stride[d], offsets->stride[d]);
}
