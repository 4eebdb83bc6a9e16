/* dtype.h: element types, devices and memory formats, with the names that they have on the wire.
 * In each enumeration 0 stands for None. A `parse` gives 0 for a name that it doesn't know. */
#ifndef OPD_DTYPE_H
#define OPD_DTYPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "opd/status.h"

/* The 16-bit floats, as their bits. */
typedef uint16_t opd_f16;
typedef uint16_t opd_bf16;

/* A bool is a byte, and any byte but 0 is true: clients choose the bytes. */
#define OPD_DTYPES(X) /* id, name, element, PyTorch's ScalarType number */ \
  X(BOOL, "bool", uint8_t, 11)                                             \
  X(U8, "uint8", uint8_t, 0)                                               \
  X(I8, "int8", int8_t, 1)                                                 \
  X(I16, "int16", int16_t, 2)                                              \
  X(I32, "int32", int32_t, 3)                                              \
  X(I64, "int64", int64_t, 4)                                              \
  X(F16, "float16", opd_f16, 5)                                            \
  X(BF16, "bfloat16", opd_bf16, 15)                                        \
  X(F32, "float32", float, 6)                                              \
  X(F64, "float64", double, 7)

#define OPD_DEVICES(X) /* id, name */ \
  X(CPU, "cpu")                       \
  X(PRIVATEUSE1, "privateuse1")       \
  X(PRIVATEUSE2, "privateuse2")       \
  X(PRIVATEUSE3, "privateuse3")       \
  X(META, "meta")

#define OPD_FORMATS(X) /* id, name; in the order of PyTorch's MemoryFormat numbers */ \
  X(CONTIGUOUS_FORMAT, "contiguous_format")                                           \
  X(PRESERVE_FORMAT, "preserve_format")                                               \
  X(CHANNELS_LAST, "channels_last")                                                   \
  X(CHANNELS_LAST_3D, "channels_last_3d")

#define OPD_ENUMERATOR(id, ...) OPD_##id,
typedef enum { OPD_NO_DTYPE, OPD_DTYPES(OPD_ENUMERATOR) OPD_DTYPE_END } opd_dtype;
typedef enum { OPD_NO_DEVICE, OPD_DEVICES(OPD_ENUMERATOR) OPD_DEVICE_END } opd_device;
typedef enum { OPD_NO_FORMAT, OPD_FORMATS(OPD_ENUMERATOR) OPD_FORMAT_END } opd_format;
typedef enum { OPD_NO_LAYOUT, OPD_STRIDED } opd_layout;

OPD_API const char *opd_dtype_name(opd_dtype dtype);
OPD_API opd_dtype opd_dtype_parse(const char *name);
OPD_API const char *opd_device_name(opd_device device);
OPD_API opd_device opd_device_parse(const char *name);
OPD_API const char *opd_format_name(opd_format format);
OPD_API opd_format opd_format_parse(const char *name);

static inline size_t opd_dtype_size(opd_dtype dtype) {
#define OPD_DTYPE_SIZE(id, name, element, number) sizeof(element),
  static const uint8_t sizes[] = {1, OPD_DTYPES(OPD_DTYPE_SIZE)};
  return sizes[dtype];
}

static inline bool opd_dtype_is_float(opd_dtype dtype) { return dtype >= OPD_F16; }

/* Conversions of the 16-bit floats. Narrowing rounds to nearest, ties to even. */
OPD_API float opd_f16_to_float(opd_f16 x);
OPD_API opd_f16 opd_f16_from_float(float x);

static inline float opd_bf16_to_float(opd_bf16 x) {
  uint32_t bits = (uint32_t)x << 16;
  float wide;
  memcpy(&wide, &bits, sizeof wide);
  return wide;
}

static inline opd_bf16 opd_bf16_from_float(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  if ((bits & 0x7fffffff) > 0x7f800000) return 0x7fc0; /* rounding could make a NaN infinite */
  return (opd_bf16)((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

#endif
