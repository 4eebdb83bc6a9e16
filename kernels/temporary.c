#include "temporary.h"

#include "fresh.h"
#include "iter.h"
#include "sizes.h"

opd_status opd_packed_copy(opd_ctx *cx, const opd_tensor *t, opd_dtype dtype, opd_tensor **out) {
  OPD_TRY(opd_tensor_new(cx, dtype, (size_t)t->ndim, t->size, out));
  return opd_copy_fresh(cx, *out, t);
}

opd_status opd_zeros(opd_ctx *cx, opd_dtype dtype, size_t ndim, const int64_t *size,
                     opd_tensor **out) {
  OPD_TRY(opd_tensor_new(cx, dtype, ndim, size, out));
  return opd_fill(cx, *out, opd_value_int(0));
}

typedef struct {
  const char *a, *b;
  bool differ;
} comparison;

static void compare_bytes(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  comparison *c = arg;
  if (memcmp(c->a + begin, c->b + begin, (size_t)(end - begin)) != 0)
    __atomic_store_n(&c->differ, true, __ATOMIC_RELAXED);
}

opd_status opd_same_bytes(opd_ctx *cx, const opd_tensor *a, const opd_tensor *b, bool *same) {
  comparison c = {a->data, b->data};
  OPD_TRY(opd_parallel(cx, (int64_t)opd_tensor_bytes(a), 1 << 17, compare_bytes, &c));
  *same = !c.differ;
  return OPD_OK;
}

typedef struct {
  opd_work *work;
  void *arg;
  int64_t start;
} turn;

static void take_turn(void *arg, int64_t begin, int64_t end, void *scratch) {
  const turn *t = arg;
  t->work(t->arg, t->start + begin, t->start + end, scratch);
}

opd_status opd_in_order(opd_ctx *cx, int64_t count, int64_t grain, opd_work *work, void *arg) {
  for (int64_t left = count; left > 0; left -= grain)
    OPD_TRY(
        opd_parallel(cx, opd_min(left, grain), grain, take_turn, &(turn){work, arg, count - left}));
  return OPD_OK;
}
