/* What a kernel library has compiled into it. If a line here fails, a library that was built
 * before the change would misread the daemon: raise OPD_ABI_VERSION, then record the new layout. */
#include "opd/library.h"
#include "unit.h"

#define PIN(fact) _Static_assert(fact, "the ABI changed, so OPD_ABI_VERSION must rise: " #fact)
#define SIZE(type, bytes) PIN(sizeof(type) == (bytes))
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and members. */
#define FIELD(type, member, at, member_type) \
  PIN(offsetof(type, member) == (at) &&      \
      __builtin_types_compatible_p(__typeof__(((type *)0)->member), member_type))
/* NOLINTEND(bugprone-macro-parentheses) */

_Static_assert(OPD_ABI_VERSION == 1, "record the layout of the new version here");

SIZE(opd_library, 16);
FIELD(opd_library, abi_version, 0, int);
FIELD(opd_library, impls, 8, const opd_impl *);

SIZE(opd_impl, 32);
FIELD(opd_impl, schema, 0, const char *);
FIELD(opd_impl, keys, 8, const char *);
FIELD(opd_impl, kernel, 16, const opd_kernel *);
FIELD(opd_impl, mixes_devices, 24, bool);
FIELD(opd_impl, override, 25, bool);

SIZE(opd_kernel, 24);
FIELD(opd_kernel, run, 0, opd_status (*)(opd_ctx *, const opd_value *, opd_value *));
FIELD(opd_kernel, params, 8, const opd_param *);
FIELD(opd_kernel, nparams, 16, size_t);

SIZE(opd_param, 16);
FIELD(opd_param, type, 0, const char *);
FIELD(opd_param, is_result, 8, bool);

SIZE(opd_ctx, 64);
FIELD(opd_ctx, runtime, 0, const opd_runtime *);
FIELD(opd_ctx, err, 8, opd_error *);
FIELD(opd_ctx, op, 16, const char *);
FIELD(opd_ctx, key, 24, const char *);
FIELD(opd_ctx, nargs, 32, size_t);
FIELD(opd_ctx, nresults, 40, size_t);
FIELD(opd_ctx, device, 48, opd_device);
FIELD(opd_ctx, threads, 52, int);
FIELD(opd_ctx, data, 56, void *);

SIZE(opd_runtime, 40);
FIELD(opd_runtime, allocate, 0, opd_status (*)(opd_ctx *, size_t, opd_storage **));
FIELD(opd_runtime, parallel, 8,
      opd_status (*)(opd_ctx *, int64_t, int64_t, void (*)(void *, int64_t, int64_t, void *),
                     void *));
FIELD(opd_runtime, call, 16,
      opd_status (*)(opd_ctx *, const char *, const opd_value *, size_t, opd_value *, size_t));
FIELD(opd_runtime, redispatch, 24, opd_status (*)(opd_ctx *, const opd_value *, opd_value *));
FIELD(opd_runtime, reserve, 32, opd_status (*)(opd_ctx *, opd_series *));

SIZE(opd_series, 16);
FIELD(opd_series, key, 0, uint64_t);
FIELD(opd_series, number, 8, uint64_t);

SIZE(opd_tensor, 328);
FIELD(opd_tensor, refs, 0, int);
FIELD(opd_tensor, dtype, 4, opd_dtype);
FIELD(opd_tensor, device, 8, opd_device);
FIELD(opd_tensor, ndim, 12, int);
FIELD(opd_tensor, is_number, 16, bool);
FIELD(opd_tensor, keys.bits, 24, uint64_t);
FIELD(opd_tensor, handle, 32, int64_t);
FIELD(opd_tensor, storage, 40, opd_storage *);
FIELD(opd_tensor, data, 48, void *);
FIELD(opd_tensor, offset, 56, int64_t);
FIELD(opd_tensor, numel, 64, int64_t);
FIELD(opd_tensor, size, 72, int64_t[16]);
FIELD(opd_tensor, stride, 200, int64_t[16]);

SIZE(opd_storage, 32);
FIELD(opd_storage, refs, 0, int);
FIELD(opd_storage, read_only, 4, bool);
FIELD(opd_storage, foreign, 5, bool);
FIELD(opd_storage, data, 8, void *);
FIELD(opd_storage, size, 16, size_t);
FIELD(opd_storage, destroy, 24, void (*)(opd_storage *));

SIZE(opd_value, 24);
FIELD(opd_value, kind, 0, opd_value_kind);
FIELD(opd_value, boolean, 8, bool);
FIELD(opd_value, integer, 8, int64_t);
FIELD(opd_value, real, 8, double);
FIELD(opd_value, tensor, 8, opd_tensor *);
FIELD(opd_value, string.at, 8, const char *);
FIELD(opd_value, string.len, 16, size_t);
FIELD(opd_value, ints.at, 8, const int64_t *);
FIELD(opd_value, ints.len, 16, size_t);
FIELD(opd_value, list.at, 8, opd_value *);
FIELD(opd_value, list.len, 16, size_t);

SIZE(opd_error, 4100);
FIELD(opd_error, code, 0, opd_status);
FIELD(opd_error, message, 4, char[4096]);

SIZE(opd_shape_text, 360);
PIN(OPD_SCRATCH_SIZE == 4 << 20);

/* Fails unless these are all the numbers from 0 up, in order. */
#define assert_numbered(...)                                                                       \
  do {                                                                                             \
    const int numbers[] = {__VA_ARGS__};                                                           \
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) assert_int_equal(numbers[i], i); \
  } while (0)

/* The statuses need no line: their numbers are the wire's. */
static void the_enumerations_keep_their_numbers(void **state) {
  (void)state;
  assert_numbered(OPD_NO_DTYPE, OPD_BOOL, OPD_U8, OPD_I8, OPD_I16, OPD_I32, OPD_I64, OPD_F16,
                  OPD_BF16, OPD_F32, OPD_F64, OPD_DTYPE_END);
  assert_numbered(OPD_NO_DEVICE, OPD_CPU, OPD_PRIVATEUSE1, OPD_PRIVATEUSE2, OPD_PRIVATEUSE3,
                  OPD_META, OPD_DEVICE_END);
  assert_numbered(OPD_NO_FORMAT, OPD_CONTIGUOUS_FORMAT, OPD_PRESERVE_FORMAT, OPD_CHANNELS_LAST,
                  OPD_CHANNELS_LAST_3D, OPD_FORMAT_END);
  assert_numbered(OPD_NO_LAYOUT, OPD_STRIDED);
  assert_numbered(OPD_VALUE_NONE, OPD_VALUE_BOOL, OPD_VALUE_INT, OPD_VALUE_FLOAT, OPD_VALUE_STRING,
                  OPD_VALUE_INTS, OPD_VALUE_LIST, OPD_VALUE_TENSOR);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(the_enumerations_keep_their_numbers)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
