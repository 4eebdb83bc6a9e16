/* Draws a tensor: any that a client could send, or make as a view. */
#include "batched.h"
#include "draw.h"
#include "element.h"

enum { MOST_STORED = 1 << 15 }; /* elements; a larger tensor repeats some */

typedef struct {
  size_t ndim;
  int64_t size[OPD_MAX_DIMS + 1], stride[OPD_MAX_DIMS];
  int64_t offset;
  int64_t stored; /* the elements that its storage needs */
} geometry;

static void distort(fuzz_draw *d, geometry *g) {
  size_t at = g->ndim ? fuzz_below(d, (unsigned)g->ndim) : 0;
  int64_t odd = fuzz_odd_int(fuzz_below(d, 256));
  size_t added = 0;
  switch (fuzz_below(d, 8)) {
    case 0: g->size[at] = 0; break;
    case 1: g->size[at] = 1; break;
    case 2: g->size[at] = odd < 0 ? -(odd + 1) : odd; break;
    case 3: /* no elements, however long the other dimensions are */
      for (size_t i = 0; i < g->ndim; i++) g->size[i] = odd % 2 ? g->size[i] : 0;
      g->size[(at + 1) % (g->ndim + !g->ndim)] = 0;
      g->size[at] = odd < 0 ? -(odd + 1) : odd;
      break;
    case 4: g->ndim = 0; break;
    case 5:
      g->ndim -= g->ndim > 0;
      memmove(g->size, g->size + 1, g->ndim * sizeof *g->size);
      break;
    case 6: added = g->ndim < OPD_MAX_DIMS; break;
    default: added = OPD_MAX_DIMS - g->ndim - (g->ndim < OPD_MAX_DIMS && odd % 2); break;
  }
  memmove(g->size + added, g->size, g->ndim * sizeof *g->size);
  for (size_t i = 0; i < added; i++) g->size[i] = 1;
  g->ndim += added;
}

/* Row-major, or in another order, or with gaps; and oddly with repeats or overlaps. */
static void lay_out(fuzz_draw *d, geometry *g) {
  unsigned style = fuzz_below(d, 8);
  size_t order[OPD_MAX_DIMS] = {0}; /* from the innermost dimension */
  for (size_t i = 0; i < g->ndim; i++) {
    size_t place = style < 2 ? fuzz_below(d, (unsigned)i + 1) : i;
    if (style == 2 && i + 2 == g->ndim) place = 0; /* the channels */
    memmove(order + place + 1, order + place, (i - place) * sizeof *order);
    order[place] = g->ndim - 1 - i;
  }
  g->offset = style % 3 ? 0 : fuzz_below(d, 4);
  int64_t span = 1;
  bool empty = false;
  for (size_t i = 0; i < g->ndim; i++) {
    int64_t size = g->size[order[i]];
    int64_t stride = style == 1 || style == 3 ? span + fuzz_below(d, 3) : span;
    if (fuzz_is_odd(d)) stride = size < 2 ? fuzz_odd_int(fuzz_below(d, 96)) : fuzz_below(d, 3) / 2;
    if (stride < 0 || (size > 1 && stride > (MOST_STORED - span) / (size - 1))) stride = 0;
    g->stride[order[i]] = stride;
    span += size ? stride * (size - 1) : 0;
    empty |= !size;
  }
  g->stored = empty ? 0 : g->offset + span;
}

/* Indices suit any dimension of the call's shape. */
static int64_t index_bound(const fuzz_draw *d) {
  int64_t bound = d->letters['a'];
  for (size_t i = 1; i < (d->rank > 2 ? d->rank : 2); i++)
    if (d->letters['a' + i] < bound) bound = d->letters['a' + i];
  return bound ? bound : 1;
}

static void store(opd_tensor *all, int64_t i, uint64_t bits, bool odd) {
  opd_error ignored; /* a float that is too large becomes infinite */
  size_t width = opd_dtype_size(all->dtype);
  if (opd_dtype_is_float(all->dtype)) {
    opd_value x = opd_value_float(odd ? fuzz_odd_float(bits) : (double)(bits % 64) / 16 - 1);
    (void)opd_element_store(all, i, &x, &ignored);
    return;
  }
  int64_t x = odd ? fuzz_odd_int(bits) : (int64_t)bits;
  if (odd && x == INT64_MIN) x >>= 64 - 8 * width;
  memcpy((char *)all->data + (size_t)i * width, &x, width);
}

static void fill(fuzz_draw *d, opd_storage *storage, opd_dtype dtype, char role) {
  enum { PERIOD = 61 }; /* then the elements repeat, which is quicker */
  uint64_t state = fuzz_below(d, 256);
  uint64_t odd_rate = fuzz_is_odd(d) ? 1 + fuzz_below(d, 8) : 0;
  size_t width = opd_dtype_size(dtype);
  opd_tensor all = {.dtype = dtype, .data = storage->data};
  uint64_t bound = role == '#' ? (uint64_t)index_bound(d) : dtype == OPD_BOOL ? 2 : 64;
  size_t done = 0;
  for (int64_t i = 0; i < PERIOD && done < storage->size; i++, done += width) {
    uint64_t bits = fuzz_random(&state);
    bool odd = (bits >> 32) % 8 < odd_rate;
    uint64_t offset = (uint64_t)i * (uint64_t)d->letters['c'] / ((uint64_t)d->letters['d'] + 1);
    store(&all, i, odd ? bits : role == '@' ? offset : bits % bound + (bound == 64), odd);
  }
  for (size_t len; done < storage->size; done += len) {
    len = done < storage->size - done ? done : storage->size - done;
    memcpy((char *)storage->data + done, storage->data, len);
  }
}

static opd_dtype draw_dtype(fuzz_draw *d, const opd_argument *arg, char role) {
  if (fuzz_is_odd(d)) return 1 + fuzz_below(d, OPD_DTYPE_END - 1);
  if (role == '#' || role == '@' || strcmp(arg->name, "indices") == 0) return OPD_I64;
  return role == '!' ? OPD_BOOL : d->dtype;
}

/* NULL if there can be no such tensor. */
static opd_tensor *make(fuzz_draw *d, const geometry *g, opd_dtype dtype, char role) {
  size_t size = (size_t)g->stored * opd_dtype_size(dtype);
  opd_storage *latest = d->latest && d->latest->dtype == dtype ? d->latest->storage : NULL;
  bool shares = fuzz_is_odd(d) && latest && latest->size >= size;
  opd_storage *storage = shares ? opd_storage_retain(latest) : fuzz_storage(size);
  if (!shares) fill(d, storage, dtype, role);
  if (fuzz_is_odd(d)) storage->foreign = true;
  opd_tensor *tensor;
  opd_status status = opd_tensor_wrap(storage, dtype, OPD_CPU, g->ndim, g->size, g->stride,
                                      g->offset, &tensor, &fuzz_err);
  opd_storage_release(storage);
  if (!fuzz_accepted(status)) return NULL;
  FUZZ_OK(opd_arena_own(d->arena, tensor, &fuzz_err));
  return tensor;
}

static opd_tensor *on_meta(const fuzz_draw *d, const opd_tensor *t) {
  opd_tensor *twin;
  FUZZ_OK(opd_tensor_wrap(NULL, t->dtype, OPD_META, (size_t)t->ndim, t->size, t->stride, t->offset,
                          &twin, &fuzz_err));
  FUZZ_OK(opd_arena_own(d->arena, twin, &fuzz_err));
  return twin;
}

/* Gives the place of the new dimension, or -1 if the tensor is not to be batched. */
static int add_batch(fuzz_draw *d, const opd_argument *arg, geometry *g) {
  if (!d->level || g->ndim == OPD_MAX_DIMS || !fuzz_below(d, arg->written ? 16 : 4)) return -1;
  size_t at = fuzz_below(d, (unsigned)g->ndim + 1);
  memmove(g->size + at + 1, g->size + at, (g->ndim++ - at) * sizeof *g->size);
  g->size[at] = d->batch_size;
  return (int)at;
}

opd_tensor *fuzz_draw_tensor(fuzz_draw *d, const opd_argument *arg, const char *hint) {
  bool is_out = arg->written && arg->keyword_only;
  if (!hint || (is_out && *hint != '!')) hint = is_out && fuzz_below(d, 2) ? "0" : "*";
  opd_tensor *tensor = fuzz_is_odd(d) && fuzz_below(d, 2) ? d->latest : NULL;
  int batch_dim = -1;
  for (; !tensor; hint = "") {
    geometry g = {0};
    g.ndim = fuzz_spell(d, hint, g.size);
    for (size_t i = 0; i < g.ndim; i++) g.size[i] = g.size[i] < 0 ? 1 : g.size[i];
    for (int i = 0; i < 3; i++)
      if (fuzz_is_odd(d)) distort(d, &g);
    batch_dim = add_batch(d, arg, &g);
    lay_out(d, &g);
    opd_dtype dtype = draw_dtype(d, arg, *hint);
    tensor = make(d, &g, dtype, *hint);
    if (tensor && !g.ndim && !g.offset && !arg->written && fuzz_below(d, 2))
      tensor->is_number = dtype == OPD_F64 || dtype == OPD_I64 || dtype == OPD_BOOL;
  }
  d->latest = tensor;
  if (d->on_meta && !tensor->is_number) tensor = on_meta(d, tensor);
  if (batch_dim < 0) return tensor;
  FUZZ_OK(opd_batched_wrap(tensor, batch_dim, d->level, &tensor, &fuzz_err));
  FUZZ_OK(opd_arena_own(d->arena, tensor, &fuzz_err));
  return tensor;
}
