/* coerce.h: reads plain values as encoders really send them. JavaScript, for one, sends 1.0 as an
 * integer and 2^32 as a float. */
#ifndef OPD_COERCE_H
#define OPD_COERCE_H

#include "opd/value.h"

/* Gives a BOOL, INT or FLOAT. {"float": 2} is the FLOAT 2. */
bool opd_coerce_scalar(const opd_value *value, opd_value *out);
/* Takes a whole float too. */
bool opd_coerce_int(const opd_value *value, int64_t *out);
/* Takes an integer too. */
bool opd_coerce_float(const opd_value *value, double *out);

/* Whether `text`, which has a NUL after it, is exactly `name`. Names are short and mostly differ at
 * once, so a loop is quicker than the C library. One that the compiler knows is compared by words.
 */
static inline bool opd_coerce_is(opd_bytes text, const char *name) {
  if (__builtin_constant_p(strlen(name)))
    return text.len == strlen(name) && memcmp(text.at, name, strlen(name)) == 0;
  size_t i = 0;
  for (; name[i]; i++)
    if (name[i] != text.at[i]) return false;
  return i == text.len;
}

/* The text of a STRING that holds no NUL; else NULL. */
const char *opd_coerce_name(const opd_value *value);

/* Fails with "expected <what>, got <the value or its kind>". `err` may be NULL. */
opd_status opd_coerce_refuse(const char *what, const opd_value *value, opd_error *err);

/* Fails because `key` names no field. */
opd_status opd_coerce_refuse_field(const opd_value *key, opd_error *err);

/* Finds the fields of a MAP: out[i] is the one called names[i], or NULL if that is absent or nil.
 * Refuses a field that is unknown or repeated. It is inline so that the compiler knows the names.
 */
__attribute__((always_inline)) static inline opd_status opd_coerce_fields(
    const opd_value *map, const char *const *names, size_t count, opd_value **out, opd_error *err) {
  for (size_t i = 0; i < count; i++) out[i] = NULL;
  for (size_t at = 0; at < map->list.len; at++) {
    opd_value *pair = &map->list.at[2 * at];
    if (pair->kind != OPD_VALUE_STRING) return opd_coerce_refuse_field(pair, err);
    size_t i = 0;
#pragma GCC unroll 16
    for (; i < count; i++)
      if (opd_coerce_is(pair->string, names[i])) break;
    if (i == count) return opd_coerce_refuse_field(pair, err);
    if (out[i]) return opd_invalid(err, "field '%s' is given twice", names[i]);
    if (pair[1].kind != OPD_VALUE_NONE) out[i] = &pair[1];
  }
  return OPD_OK;
}

#endif
