#include "opd/dtype.h"

#include <math.h>

#include "coerce.h"

#define DTYPE_NAME(id, name, element, number) name,
#define NAME(id, name) name,
static const char *const dtype_names[] = {"None", OPD_DTYPES(DTYPE_NAME)};
static const char *const device_names[] = {"None", OPD_DEVICES(NAME)};
static const char *const format_names[] = {"None", OPD_FORMATS(NAME)};

/* Searches from the end, where the floats are. Unrolled, it compares with constants. */
static inline int find(const char *const *names, int end, const char *name) {
  opd_bytes text = {name, strlen(name)};
#pragma GCC unroll 16
  for (int i = end - 1; i > 0; i--)
    if (opd_coerce_is(text, names[i])) return i;
  return 0;
}

const char *opd_dtype_name(opd_dtype dtype) { return dtype_names[dtype]; }
const char *opd_device_name(opd_device device) { return device_names[device]; }
const char *opd_format_name(opd_format format) { return format_names[format]; }

opd_dtype opd_dtype_parse(const char *name) { return find(dtype_names, OPD_DTYPE_END, name); }
opd_device opd_device_parse(const char *name) { return find(device_names, OPD_DEVICE_END, name); }
opd_format opd_format_parse(const char *name) { return find(format_names, OPD_FORMAT_END, name); }

typedef union {
  float real;
  uint32_t bits;
} float_bits;

enum { REBIAS = (127 - 15) << 23, F32_INFINITY = 0x7f800000, F16_INFINITY = 0x7c00 };

float opd_f16_to_float(opd_f16 x) {
  uint32_t magnitude = x & 0x7fffU;
  float_bits wide = {.bits = (magnitude << 13) + REBIAS};
  if (magnitude >= F16_INFINITY) wide.bits |= F32_INFINITY;
  if (magnitude < 0x400) wide.real = (float)magnitude * 0x1p-24F;
  wide.bits |= (x & 0x8000U) << 16;
  return wide.real;
}

opd_f16 opd_f16_from_float(float x) {
  float_bits magnitude = {.real = fabsf(x)};
  uint32_t narrow;
  if (isnan(x)) {
    narrow = 0x7e00;
  } else if (magnitude.real >= 65520.0F) {
    narrow = F16_INFINITY;
  } else if (magnitude.real < 0x1p-14F) {
    /* Floats from 0.5 up are 2^-24 apart, as subnormal halves are, so the addition rounds. */
    narrow = (float_bits){.real = magnitude.real + 0.5F}.bits & 0x7ff;
  } else {
    narrow = (magnitude.bits - REBIAS + 0xfff + ((magnitude.bits >> 13) & 1)) >> 13;
  }
  return (opd_f16)(narrow | (signbit(x) ? 0x8000U : 0));
}
