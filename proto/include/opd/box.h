/* box.h: derives a kernel's boxed form from a plain typed function, in C or C++.
 *
 *   static opd_status scale(opd_ctx *cx, const opd_tensor *x, double by, opd_tensor **out) { ... }
 *   OPD_BOX(scale, Tensor, Float, RetTensor);
 *
 * That defines `static const opd_kernel scale_kernel`. List a kind for each parameter after the
 * context, arguments first, 16 at most. A list that differs from the function does not compile,
 * and one that differs from the schema is refused at registration. */
#ifndef OPD_BOX_H
#define OPD_BOX_H

#include "opd/kernel.h"

/* The kinds. None arrives as NULL, or as 0 in an enumeration. A kernel returns an argument that it
 * wrote as `*out = opd_tensor_retain(self)`, and fills an `opd_value *` with an owned value. */
/* clang-format off */
/*      kind                                 C type              in a schema      role    unboxer */
#define OPD_KIND_Tensor(X, i)           X(i, const opd_tensor *, "Tensor",        ARG,    tensor)
#define OPD_KIND_MutTensor(X, i)        X(i, opd_tensor *,       "Tensor!",       ARG,    tensor)
#define OPD_KIND_OptTensor(X, i)        X(i, const opd_tensor *, "Tensor?",       ARG,    optional_tensor)
#define OPD_KIND_OptMutTensor(X, i)     X(i, opd_tensor *,       "Tensor!?",      ARG,    optional_tensor)
#define OPD_KIND_TensorList(X, i)       X(i, opd_list,           "Tensor[]",      ARG,    list)
#define OPD_KIND_MutTensorList(X, i)    X(i, opd_list,           "Tensor![]",     ARG,    list)
#define OPD_KIND_OptTensorList(X, i)    X(i, opd_list,           "Tensor?[]",     ARG,    list)
#define OPD_KIND_Int(X, i)              X(i, int64_t,            "int",           ARG,    int)
#define OPD_KIND_OptInt(X, i)           X(i, const int64_t *,    "int?",          ARG,    optional_int)
#define OPD_KIND_IntList(X, i)          X(i, opd_ints,           "int[]",         ARG,    ints)
#define OPD_KIND_OptIntList(X, i)       X(i, const opd_ints *,   "int[]?",        ARG,    optional_ints)
#define OPD_KIND_Float(X, i)            X(i, double,             "float",         ARG,    float)
#define OPD_KIND_OptFloat(X, i)         X(i, const double *,     "float?",        ARG,    optional_float)
#define OPD_KIND_FloatList(X, i)        X(i, opd_list,           "float[]",       ARG,    list)
#define OPD_KIND_OptFloatList(X, i)     X(i, const opd_list *,   "float[]?",      ARG,    optional_list)
#define OPD_KIND_Bool(X, i)             X(i, bool,               "bool",          ARG,    bool)
#define OPD_KIND_OptBool(X, i)          X(i, const bool *,       "bool?",         ARG,    optional_bool)
#define OPD_KIND_BoolList(X, i)         X(i, opd_list,           "bool[]",        ARG,    list)
#define OPD_KIND_Scalar(X, i)           X(i, const opd_value *,  "Scalar",        ARG,    value)
#define OPD_KIND_OptScalar(X, i)        X(i, const opd_value *,  "Scalar?",       ARG,    value)
#define OPD_KIND_Str(X, i)              X(i, const char *,       "str",           ARG,    string)
#define OPD_KIND_OptStr(X, i)           X(i, const char *,       "str?",          ARG,    string)
#define OPD_KIND_ScalarType(X, i)       X(i, opd_dtype,          "ScalarType",    ARG,    dtype)
#define OPD_KIND_OptScalarType(X, i)    X(i, opd_dtype,          "ScalarType?",   ARG,    dtype)
#define OPD_KIND_Device(X, i)           X(i, opd_device,         "Device",        ARG,    device)
#define OPD_KIND_OptDevice(X, i)        X(i, opd_device,         "Device?",       ARG,    device)
#define OPD_KIND_OptLayout(X, i)        X(i, opd_layout,         "Layout?",       ARG,    layout)
#define OPD_KIND_MemoryFormat(X, i)     X(i, opd_format,         "MemoryFormat",  ARG,    format)
#define OPD_KIND_OptMemoryFormat(X, i)  X(i, opd_format,         "MemoryFormat?", ARG,    format)
#define OPD_KIND_OptGenerator(X, i)     X(i, const opd_value *,  "Generator?",    ARG,    value)
#define OPD_KIND_BatchDim(X, i)         X(i, int64_t,            "int?",          ARG,    batch_dim)
#define OPD_KIND_BatchDims(X, i)        X(i, opd_list,           "int?[]",        ARG,    list)
#define OPD_KIND_RetTensor(X, i)        X(i, opd_tensor **,      "Tensor",        RESULT, tensor_result)
#define OPD_KIND_RetOptTensor(X, i)     X(i, opd_value *,        "Tensor",        RESULT, value_result)
#define OPD_KIND_RetTensorList(X, i)    X(i, opd_value *,        "Tensor[]",      RESULT, value_result)
#define OPD_KIND_RetInt(X, i)           X(i, int64_t *,          "int",           RESULT, int_result)
#define OPD_KIND_RetFloat(X, i)         X(i, double *,           "float",         RESULT, float_result)
#define OPD_KIND_RetBool(X, i)          X(i, bool *,             "bool",          RESULT, bool_result)
#define OPD_KIND_RetScalar(X, i)        X(i, opd_value *,        "Scalar",        RESULT, value_result)
#define OPD_KIND_RetStr(X, i)           X(i, opd_value *,        "str",           RESULT, value_result)
#define OPD_KIND_RetBatchDim(X, i)      X(i, opd_value *,        "int?",          RESULT, value_result)
#define OPD_KIND_RetBatchDims(X, i)     X(i, opd_value *,        "int?[]",        RESULT, value_result)
/* clang-format on */

/* What a batching rule gets as the BatchDim of a tensor that has none. */
enum { OPD_UNBATCHED = -1 };

#define OPD_BOX(fn, ...)                                                                   \
  static opd_status fn##_boxed(opd_ctx *cx, const opd_value *args, opd_value *results) {   \
    enum { opd_nargs = 0 OPD_EACH(OPD_BOX_COUNT, __VA_ARGS__) };                           \
    (void)args;                                                                            \
    (void)results;                                                                         \
    return fn(cx OPD_EACH(OPD_BOX_UNBOX, __VA_ARGS__));                                    \
  }                                                                                        \
  static const opd_param fn##_params[] = {OPD_EACH(OPD_BOX_PARAM, __VA_ARGS__)};           \
  static const opd_kernel fn##_kernel = {fn##_boxed, fn##_params, OPD_COUNT(__VA_ARGS__)}; \
  OPD_ASSERT_TYPE(&fn, opd_status (*)(opd_ctx * OPD_EACH(OPD_BOX_TYPE, __VA_ARGS__)),      \
                  "the kinds listed for " #fn " differ from its parameters")

/* What follows is the machinery. */

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and fragments. */
#define OPD_BOX_TYPE(i, type, spelling, role, unboxer) , type
#define OPD_BOX_COUNT(i, type, spelling, role, unboxer) +!OPD_IS_##role
#define OPD_BOX_PARAM(i, type, spelling, role, unboxer) {spelling, OPD_IS_##role},
#define OPD_BOX_UNBOX(i, type, spelling, role, unboxer) , opd_unbox_##unboxer(OPD_SLOT_##role(i))
#define OPD_IS_ARG false
#define OPD_IS_RESULT true
#define OPD_SLOT_ARG(i) &args[i]
#define OPD_SLOT_RESULT(i) &results[(i)-opd_nargs]

#ifdef __cplusplus
#include <type_traits>
#define OPD_ASSERT_TYPE(x, type, why) static_assert(std::is_same<decltype(x), type>::value, why)
#else
#define OPD_ASSERT_TYPE(x, type, why) _Static_assert(_Generic(x, type : 1, default : 0), why)
#endif

/* clang-format off */
/* OPD_EACH(X, kinds...) applies X to the position and the row of each kind. */
#define OPD_EACH(X, ...) OPD_EACH_OF(OPD_COUNT(__VA_ARGS__), X, __VA_ARGS__)
#define OPD_EACH_OF(n, X, ...) OPD_EACH_PASTE(n, X, __VA_ARGS__)
#define OPD_EACH_PASTE(n, X, ...) OPD_EACH_##n(X, n, __VA_ARGS__)
#define OPD_COUNT(...) OPD_17TH(__VA_ARGS__, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#define OPD_17TH(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, count, ...) count
#define OPD_EACH_1(X, n, k) OPD_KIND_##k(X, (n) - 1)
#define OPD_EACH_2(X, n, k, ...) OPD_KIND_##k(X, (n) - 2) OPD_EACH_1(X, n, __VA_ARGS__)
#define OPD_EACH_3(X, n, k, ...) OPD_KIND_##k(X, (n) - 3) OPD_EACH_2(X, n, __VA_ARGS__)
#define OPD_EACH_4(X, n, k, ...) OPD_KIND_##k(X, (n) - 4) OPD_EACH_3(X, n, __VA_ARGS__)
#define OPD_EACH_5(X, n, k, ...) OPD_KIND_##k(X, (n) - 5) OPD_EACH_4(X, n, __VA_ARGS__)
#define OPD_EACH_6(X, n, k, ...) OPD_KIND_##k(X, (n) - 6) OPD_EACH_5(X, n, __VA_ARGS__)
#define OPD_EACH_7(X, n, k, ...) OPD_KIND_##k(X, (n) - 7) OPD_EACH_6(X, n, __VA_ARGS__)
#define OPD_EACH_8(X, n, k, ...) OPD_KIND_##k(X, (n) - 8) OPD_EACH_7(X, n, __VA_ARGS__)
#define OPD_EACH_9(X, n, k, ...) OPD_KIND_##k(X, (n) - 9) OPD_EACH_8(X, n, __VA_ARGS__)
#define OPD_EACH_10(X, n, k, ...) OPD_KIND_##k(X, (n) - 10) OPD_EACH_9(X, n, __VA_ARGS__)
#define OPD_EACH_11(X, n, k, ...) OPD_KIND_##k(X, (n) - 11) OPD_EACH_10(X, n, __VA_ARGS__)
#define OPD_EACH_12(X, n, k, ...) OPD_KIND_##k(X, (n) - 12) OPD_EACH_11(X, n, __VA_ARGS__)
#define OPD_EACH_13(X, n, k, ...) OPD_KIND_##k(X, (n) - 13) OPD_EACH_12(X, n, __VA_ARGS__)
#define OPD_EACH_14(X, n, k, ...) OPD_KIND_##k(X, (n) - 14) OPD_EACH_13(X, n, __VA_ARGS__)
#define OPD_EACH_15(X, n, k, ...) OPD_KIND_##k(X, (n) - 15) OPD_EACH_14(X, n, __VA_ARGS__)
#define OPD_EACH_16(X, n, k, ...) OPD_KIND_##k(X, (n) - 16) OPD_EACH_15(X, n, __VA_ARGS__)

#define OPD_UNBOXER(type, name, value, none)                \
  static inline type opd_unbox_##name(const opd_value *v) { \
    return v->kind == OPD_VALUE_NONE ? (none) : (value);    \
  }
OPD_UNBOXER(opd_tensor *,      optional_tensor, v->tensor,                     NULL)
OPD_UNBOXER(const opd_value *, value,          v,                              NULL)
OPD_UNBOXER(const char *,      string,         v->string.at,                   NULL)
OPD_UNBOXER(const int64_t *,   optional_int,   &v->integer,                    NULL)
OPD_UNBOXER(int64_t,           batch_dim,      v->integer,                    OPD_UNBATCHED)
OPD_UNBOXER(const double *,    optional_float, &v->real,                       NULL)
OPD_UNBOXER(const bool *,      optional_bool,  &v->boolean,                    NULL)
OPD_UNBOXER(const opd_ints *,  optional_ints,  &v->ints,                       NULL)
OPD_UNBOXER(const opd_list *,  optional_list,  &v->list,                       NULL)
OPD_UNBOXER(opd_dtype,         dtype,          opd_dtype_parse(v->string.at),  OPD_NO_DTYPE)
OPD_UNBOXER(opd_device,        device,         opd_device_parse(v->string.at), OPD_NO_DEVICE)
OPD_UNBOXER(opd_format,        format,         opd_format_parse(v->string.at), OPD_NO_FORMAT)
OPD_UNBOXER(opd_layout,        layout,         OPD_STRIDED,                    OPD_NO_LAYOUT)
static inline opd_tensor *opd_unbox_tensor(const opd_value *v) { return v->tensor; }
static inline int64_t opd_unbox_int(const opd_value *v) { return v->integer; }
static inline double opd_unbox_float(const opd_value *v) { return v->real; }
static inline bool opd_unbox_bool(const opd_value *v) { return v->boolean; }
static inline opd_ints opd_unbox_ints(const opd_value *v) { return v->ints; }
static inline opd_list opd_unbox_list(const opd_value *v) { return v->list; }

#define OPD_RESULT_UNBOXER(type, name, member, zero)            \
  static inline type *opd_unbox_##name##_result(opd_value *v) { \
    *v = opd_value_##name(zero);                                \
    return &v->member;                                          \
  }
OPD_RESULT_UNBOXER(opd_tensor *, tensor, tensor,  NULL)
OPD_RESULT_UNBOXER(int64_t,      int,    integer, 0)
OPD_RESULT_UNBOXER(double,       float,  real,    0)
static inline bool *opd_unbox_bool_result(opd_value *v) {
  *v = opd_value_bool(false);
  return &v->boolean;
}
static inline opd_value *opd_unbox_value_result(opd_value *v) { return v; }
/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
