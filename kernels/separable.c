#include "separable.h"

#include "iter.h"
#include "layout.h"
#include "pooling.h"
#include "sizes.h"

enum {
  PIECE = 1 << 15,    /* taps */
  MAX_TAPS = 1 << 11, /* of one span in one round: a longer span takes several */
  MAX_POSITIONS = 1 << 10,
  MAX_LANES = 1 << 11,
};

opd_format opd_windows_format(const opd_tensor *self, int dims) {
  return self->ndim == dims + 2 ? opd_layout_suggest_format(self) : OPD_CONTIGUOUS_FORMAT;
}

opd_status opd_expect_images(const char *name, const opd_tensor *t, int dims, opd_error *err) {
  if (t->ndim != dims + 1 && t->ndim != dims + 2)
    return opd_bad_argument(err, name, "expected %d or %d dimensions, got shape %s", dims + 1,
                            dims + 2, opd_shape(t).text);
  for (int d = t->ndim - dims - 1; d < t->ndim; d++) {
    if (t->size[d] == 0)
      return opd_bad_argument(err, name, "only a batch may be empty, got shape %s",
                              opd_shape(t).text);
  }
  return OPD_OK;
}

static opd_status new_in_format(opd_ctx *cx, opd_dtype dtype, opd_format format, int ndim,
                                const int64_t *size, opd_tensor **out) {
  int64_t stride[OPD_MAX_DIMS];
  OPD_TRY(opd_layout_of_format(format, ndim, size, stride, cx->err));
  return opd_tensor_new_strided(cx, dtype, cx->device, (size_t)ndim, size, stride, out);
}

opd_status opd_windows_result(opd_ctx *cx, const opd_windows *windows, const opd_tensor *self,
                              opd_dtype dtype, opd_tensor **out) {
  int64_t size[OPD_MAX_DIMS];
  memcpy(size, self->size, (size_t)self->ndim * sizeof *size);
  for (int a = 0; a < windows->dims; a++)
    size[self->ndim - windows->dims + a] = windows->axis[a].out;
  return new_in_format(cx, dtype, windows->format, self->ndim, size, out);
}

opd_status opd_windows_input(opd_ctx *cx, const opd_tensor *t, opd_dtype dtype, opd_format format,
                             opd_tensor **out) {
  if (t->dtype == dtype && opd_layout_is_in_format(t, format)) {
    *out = opd_tensor_retain(t);
    return OPD_OK;
  }
  OPD_TRY(new_in_format(cx, dtype, format, t->ndim, t->size, out));
  return opd_copy_fresh(cx, *out, t);
}

/* One round of a pass: the taps of each span from `done` on, MAX_TAPS at most. */
typedef struct {
  const opd_axis *axis;
  opd_pass_loop *loop;
  int64_t element_size;
  opd_pass_tile whole;
  int64_t rows, positions, lanes; /* of a tile */
  int64_t done;
} pass;

static void fold_tiles(void *arg, int64_t begin, int64_t end, void *scratch) {
  const pass *p = arg;
  int64_t across = opd_divide_up(p->whole.depth, p->lanes);
  int64_t along = opd_divide_up(p->axis->out, p->positions);
  opd_span *spans = scratch;
  for (int64_t item = begin; item < end; item++) {
    int64_t lane = item % across * p->lanes;
    int64_t position = item / across % along * p->positions;
    int64_t row = item / across / along * p->rows;
    opd_pass_tile t = p->whole;
    t.rows = opd_min(p->rows, t.rows - row);
    t.positions = opd_min(p->positions, t.out_length - position);
    t.lanes = opd_min(p->lanes, t.depth - lane);
    t.spans = spans;
    t.resumes = p->done > 0;
    for (int64_t i = 0; i < t.positions; i++) {
      opd_span *s = &spans[i];
      *s = opd_span_at(p->axis, position + i);
      int64_t skipped = opd_min(p->done, s->count);
      s->first += skipped * s->step;
      s->count = opd_min(s->count - skipped, MAX_TAPS);
      if (p->done + MAX_TAPS < p->axis->longest) s->divisor = 1;
    }
    int64_t from = row * t.in_length * t.depth + lane;
    int64_t to = (row * t.out_length + position) * t.depth + lane;
    t.in = (const char *)t.in + from * p->element_size;
    t.out = (char *)t.out + to * p->element_size;
    if (t.in_index) t.in_index += from;
    if (t.out_index) t.out_index += to;
    p->loop(&t);
  }
}

static opd_status run_pass(opd_ctx *cx, pass *p) {
  int64_t room = PIECE / (opd_min(p->axis->longest, MAX_TAPS) + 1);
  p->lanes = opd_min(opd_min(p->whole.depth, MAX_LANES), room);
  p->positions = opd_min(opd_min(p->axis->out, MAX_POSITIONS), room / p->lanes);
  p->rows = room / p->lanes / p->positions;
  int64_t tiles = opd_divide_up(p->whole.rows, p->rows) *
                  opd_divide_up(p->axis->out, p->positions) *
                  opd_divide_up(p->whole.depth, p->lanes);
  for (p->done = 0; p->done < p->axis->longest; p->done += MAX_TAPS)
    OPD_TRY(opd_parallel(cx, tiles, 1, fold_tiles, p));
  return OPD_OK;
}

/* What the passes so far have made of the input. */
typedef struct {
  opd_tensor *values, *indices;
} stage;

static void release_stage(stage s) {
  opd_tensor_release(s.values);
  opd_tensor_release(s.indices);
}

typedef struct {
  const opd_windows *windows;
  opd_taps taps;
  const opd_tensor *out, *indices;
  stage now;
} folding;

static int64_t lowest_of(opd_dtype dtype) {
  if (dtype == OPD_U8 || opd_dtype_is_float(dtype)) return 0;
  return -(INT64_MAX >> (64 - 8 * opd_dtype_size(dtype))) - 1;
}

/* The last pass writes to the results themselves, if they have its dtype. */
static opd_status next_stage(opd_ctx *cx, const folding *f, int a, bool is_last, stage *next) {
  const opd_tensor *in = f->now.values;
  opd_format format = f->windows->format;
  int64_t size[OPD_MAX_DIMS];
  memcpy(size, in->size, (size_t)in->ndim * sizeof *size);
  size[in->ndim - f->windows->dims + a] = f->windows->axis[a].out;
  if (is_last && in->dtype == f->out->dtype)
    next->values = opd_tensor_retain(f->out);
  else
    OPD_TRY(new_in_format(cx, in->dtype, format, in->ndim, size, &next->values));
  if (!f->indices) return OPD_OK;
  if (!is_last) return new_in_format(cx, OPD_I64, format, in->ndim, size, &next->indices);
  next->indices = opd_tensor_retain(f->indices);
  return OPD_OK;
}

static opd_status fold_axis(opd_ctx *cx, const folding *f, int a, stage next) {
  const opd_tensor *in = f->now.values;
  const opd_axis *axis = &f->windows->axis[a];
  opd_pass_tile whole = {
      .in = in->data,
      .out = next.values->data,
      .in_index = f->now.indices ? f->now.indices->data : NULL,
      .out_index = next.indices ? next.indices->data : NULL,
      .index_step = 1,
      .in_length = axis->in,
      .out_length = axis->out,
      .depth = opd_windows_depth(f->windows, in),
      .lowest = lowest_of(f->out->dtype),
  };
  for (int later = a + 1; later < f->windows->dims; later++) {
    whole.depth *= in->size[in->ndim - f->windows->dims + later];
    whole.index_step *= f->windows->axis[later].in;
  }
  whole.rows = in->numel / whole.depth / axis->in;
  pass p = {axis, opd_cpu_pooling_pass->of[f->taps][in->dtype], (int64_t)opd_dtype_size(in->dtype),
            whole};
  return run_pass(cx, &p);
}

/* Axes that shrink go first, so that no stage is larger than both input and result. The last axis,
 * which may have no lanes to vectorise over, then meets the smallest stage. Ties between maxima
 * need the axes from last to first. */
static void order_axes(const folding *f, int *order) {
  const opd_axis *axes = f->windows->axis;
  bool is_free = f->taps != OPD_TAPS_MAX;
  int n = 0;
  for (int a = 0; a < f->windows->dims; a++) {
    if (is_free && axes[a].out <= axes[a].in) order[n++] = a;
  }
  for (int a = f->windows->dims - 1; a >= 0; a--) {
    if (!is_free || axes[a].out > axes[a].in) order[n++] = a;
  }
}

/* The index of a window in which nothing won is that of its corner. */
static void index_corners(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const folding *f = arg;
  int64_t *indices = f->indices->data;
  int64_t depth = opd_windows_depth(f->windows, f->out);
  for (int64_t i = begin; i < end; i++) {
    if (indices[i] >= 0) continue;
    int64_t rest = i / depth;
    uint64_t corner = 0;
    int64_t index_step = 1;
    for (int a = f->windows->dims - 1; a >= 0; a--) {
      const opd_axis *axis = &f->windows->axis[a];
      corner += (uint64_t)opd_span_at(axis, rest % axis->out).first * (uint64_t)index_step;
      rest /= axis->out;
      index_step *= axis->in;
    }
    indices[i] = (int64_t)corner;
  }
}

static inline int64_t quotient(int64_t sum, int64_t divisor) {
  if (divisor == 1) return sum;
  if (divisor == -1) return (int64_t)(0 - (uint64_t)sum);
  return sum / divisor;
}

/* The product of the divisors of all axes but the last. It saturates, as huge padding may ask. */
static int64_t line_divisor(const opd_windows *windows, int64_t line) {
  int64_t divisor = 1;
  for (int a = windows->dims - 2; a >= 0; line /= windows->axis[a--].out) {
    int64_t factor = opd_span_at(&windows->axis[a], line % windows->axis[a].out).divisor;
    if (__builtin_mul_overflow(divisor, factor, &divisor)) return INT64_MAX;
  }
  return divisor;
}

/* A sum of integers is divided once, when all axes have been folded. */
static void divide_sums(void *arg, int64_t begin, int64_t end, void *scratch) {
  const folding *f = arg;
  const opd_axis *x = &f->windows->axis[f->windows->dims - 1];
  int64_t *sums = f->out->data;
  int64_t depth = opd_windows_depth(f->windows, f->out);
  int64_t cell = begin / depth;
  int64_t *divisors = scratch; /* along x, from the first cell on */
  int64_t period = opd_min(x->out, (end - 1) / depth - cell + 1);
  for (int64_t k = 0; k < period; k++) divisors[k] = opd_span_at(x, (cell + k) % x->out).divisor;
  for (int64_t i = begin, k = 0; i < end;) {
    int64_t line = cell / x->out;
    int64_t outer = line_divisor(f->windows, line);
    for (; cell < (line + 1) * x->out && i < end; cell++, k = k + 1 < period ? k + 1 : 0) {
      int64_t divisor;
      if (__builtin_mul_overflow(outer, divisors[k], &divisor)) divisor = INT64_MAX;
      for (; i < opd_min((cell + 1) * depth, end); i++) sums[i] = quotient(sums[i], divisor);
    }
  }
}

/* See Note [Separable windows]. */
static opd_status fold_axes(opd_ctx *cx, folding *f) {
  int order[OPD_MAX_AXES] = {0};
  order_axes(f, order);
  for (int i = 0; i < f->windows->dims; i++) {
    stage next = {0};
    opd_status status = next_stage(cx, f, order[i], i == f->windows->dims - 1, &next);
    if (status == OPD_OK) status = fold_axis(cx, f, order[i], next);
    release_stage(f->now);
    f->now = next;
    OPD_TRY(status);
  }
  if (f->now.values != f->out) OPD_TRY(opd_copy_fresh(cx, f->out, f->now.values));
  if (f->indices) return opd_parallel(cx, f->out->numel, PIECE / 16, index_corners, f);
  if (f->taps != OPD_TAPS_AVERAGE || f->out->dtype != OPD_I64) return OPD_OK;
  for (int a = 0; a < f->windows->dims; a++) {
    if (f->windows->axis[a].divisor != 1)
      return opd_parallel(cx, f->out->numel, PIECE / 8, divide_sums, f);
  }
  return OPD_OK;
}

opd_status opd_windows_fold(opd_ctx *cx, const opd_windows *windows, opd_taps taps,
                            const opd_tensor *self, const opd_tensor *out,
                            const opd_tensor *indices) {
  if (cx->device == OPD_META || out->numel == 0) return OPD_OK;
  bool is_small = opd_pooling_suits(windows, taps, self, out);
  opd_dtype dtype = opd_dtype_is_float(self->dtype) ? OPD_F32 : OPD_I64;
  if (is_small || self->dtype == OPD_F64) dtype = self->dtype;
  folding f = {windows, taps, out, indices};
  opd_status status = opd_windows_input(cx, self, dtype, windows->format, &f.now.values);
  if (status == OPD_OK)
    status = is_small ? opd_pooling_run(cx, windows, taps, f.now.values, out, indices)
                      : fold_axes(cx, &f);
  release_stage(f.now);
  return status;
}
