#include "support.h"

#include <stdlib.h>

#include "allocator.h"
#include "pool.h"

typedef struct {
  opd_ctx cx; /* first, so that a context is its rig */
  opd_error err;
  opd_allocator *allocator;
  opd_pool *pool;
  uint64_t seed;
  opd_tensor **kept;
  size_t kept_count;
} rig;

static opd_status allocate(opd_ctx *cx, size_t size, opd_storage **out) {
  return opd_allocator_take(((rig *)cx)->allocator, size, out, cx->err);
}

static opd_status carry_on(opd_ctx *cx) {
  (void)cx;
  return OPD_OK;
}

static opd_status parallel(opd_ctx *cx, int64_t count, int64_t grain, opd_work *work, void *arg) {
  return opd_pool_run(((rig *)cx)->pool, count, grain, work, arg, carry_on, cx);
}

static opd_status reserve(opd_ctx *cx, opd_series *out) {
  (void)cx;
  *out = TEST_SERIES;
  return OPD_OK;
}

opd_ctx *test_ctx_new(int threads) {
  static const opd_runtime runtime = {
      .allocate = allocate, .parallel = parallel, .reserve = reserve};
  rig *r = calloc(1, sizeof *r);
  if (!r) abort();
  r->cx = (opd_ctx){&runtime, &r->err, "test", "CPU", .device = OPD_CPU, .threads = threads};
  assert_int_equal(opd_cpu_select(NULL, &r->err), OPD_OK);
  r->allocator = opd_allocator_new((size_t)4 << 30, "--max-memory");
  assert_non_null(r->allocator);
  assert_int_equal(opd_pool_new(threads, &r->pool, &r->err), OPD_OK);
  return &r->cx;
}

void test_ctx_free(opd_ctx *cx) {
  rig *r = (rig *)cx;
  test_release_all(cx);
  assert_int_equal(opd_allocator_used(r->allocator), 0);
  opd_pool_free(r->pool);
  opd_allocator_free(r->allocator);
  free(r->kept);
  free(r);
}

int test_ctx_setup(void **state) {
  *state = test_ctx_new(3);
  return 0;
}

int test_ctx_teardown(void **state) {
  test_ctx_free(*state);
  return 0;
}

opd_tensor *test_keep(opd_ctx *cx, opd_tensor *tensor) {
  rig *r = (rig *)cx;
  opd_tensor **kept = realloc(r->kept, (r->kept_count + 1) * sizeof(opd_tensor *));
  if (!kept) abort();
  r->kept = kept;
  return kept[r->kept_count++] = tensor;
}

void test_release_all(opd_ctx *cx) {
  rig *r = (rig *)cx;
  while (r->kept_count) opd_tensor_release(r->kept[--r->kept_count]);
}

bool test_select(int index) {
  const char *name = opd_cpu_supported(index);
  opd_error err;
  if (name) assert_int_equal(opd_cpu_select(name, &err), OPD_OK);
  return name != NULL;
}

static void *element(const opd_tensor *tensor, int64_t index) {
  int64_t at = 0;
  for (int d = tensor->ndim - 1; d >= 0; d--) {
    at += index % tensor->size[d] * tensor->stride[d];
    index /= tensor->size[d];
  }
  return (char *)tensor->data + (size_t)at * opd_dtype_size(tensor->dtype);
}

static void store(opd_dtype dtype, void *to, double value) {
  switch (dtype) {
    case OPD_BOOL: *(uint8_t *)to = value != 0; break;
    case OPD_F16: *(opd_f16 *)to = opd_f16_from_float((float)value); break;
    case OPD_BF16: *(opd_bf16 *)to = opd_bf16_from_float((float)value); break;
    case OPD_F32: *(float *)to = (float)value; break;
    case OPD_U8:
    case OPD_I8: *(uint8_t *)to = (uint8_t)(int64_t)value; break;
    case OPD_I16: *(uint16_t *)to = (uint16_t)(int64_t)value; break;
    case OPD_I32: *(uint32_t *)to = (uint32_t)(int64_t)value; break;
    case OPD_I64: *(int64_t *)to = (int64_t)value; break;
    default: *(double *)to = value;
  }
}

opd_tensor *test_random(opd_ctx *cx, opd_dtype dtype, size_t ndim, const int64_t *size,
                        const int64_t *stride) {
  uint64_t *seed = &((rig *)cx)->seed;
  opd_tensor *t = NULL;
  assert_int_equal(opd_tensor_new_strided(cx, dtype, cx->device, ndim, size, stride, &t), OPD_OK);
  char *bytes = t->storage->data;
  for (size_t at = 0; bytes && at < t->storage->size; at += opd_dtype_size(dtype)) {
    uint64_t bits = unit_random(seed);
    if (opd_dtype_is_float(dtype)) {
      store(dtype, bytes + at, (double)bits * 0x1p-31 - 1);
    } else {
      bits = dtype == OPD_BOOL ? bits >> 31 : bits << 32 | unit_random(seed);
      memcpy(bytes + at, &bits, opd_dtype_size(dtype));
    }
  }
  return test_keep(cx, t);
}

int64_t test_get_int(const opd_tensor *tensor, int64_t index) {
  const void *from = element(tensor, index);
  switch (tensor->dtype) {
    case OPD_BOOL: return *(const uint8_t *)from != 0;
    case OPD_U8: return *(const uint8_t *)from;
    case OPD_I8: return *(const int8_t *)from;
    case OPD_I16: return *(const int16_t *)from;
    case OPD_I32: return *(const int32_t *)from;
    default: assert_int_equal(tensor->dtype, OPD_I64); return *(const int64_t *)from;
  }
}

double test_get(const opd_tensor *tensor, int64_t index) {
  const void *from = element(tensor, index);
  switch (tensor->dtype) {
    case OPD_F16: return opd_f16_to_float(*(const opd_f16 *)from);
    case OPD_BF16: return opd_bf16_to_float(*(const opd_bf16 *)from);
    case OPD_F32: return *(const float *)from;
    case OPD_F64: return *(const double *)from;
    default: return (double)test_get_int(tensor, index);
  }
}

void test_set(opd_tensor *tensor, int64_t index, double value) {
  store(tensor->dtype, element(tensor, index), value);
}

static const opd_kernel *find_kernel(const char *op) {
  size_t len = strlen(op);
  for (const opd_impl *const *family = opd_builtin_families; *family; family++)
    for (const opd_impl *row = *family; row->schema; row++)
      if (strncmp(row->schema, op, len) == 0 && row->schema[len] == '(') return row->kernel;
  fail_msg("no built-in operator %s", op);
  abort();
}

bool test_call_many(opd_ctx *cx, const char *op, const opd_value *args, size_t count,
                    opd_tensor **results) {
  opd_value values[4] = {0};
  assert_in_range(count, 1, sizeof values / sizeof *values);
  if (find_kernel(op)->run(cx, args, values) != OPD_OK) {
    opd_value_clear(values, count);
    return false;
  }
  for (size_t i = 0; i < count; i++) results[i] = test_keep(cx, values[i].tensor);
  return true;
}

opd_tensor *test_call(opd_ctx *cx, const char *op, const opd_value *args) {
  opd_tensor *result = NULL;
  return test_call_many(cx, op, args, 1, &result) ? result : NULL;
}
