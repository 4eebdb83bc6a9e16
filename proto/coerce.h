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

/* Whether `text` is exactly `name`. Names are short and mostly differ at once, so a loop is quicker
 * than the C library. */
static inline bool opd_coerce_is(opd_bytes text, const char *name) {
  for (size_t i = 0; i < text.len; i++)
    if (name[i] != text.at[i] || !name[i]) return false;
  return !name[text.len];
}

/* The text of a STRING that holds no NUL; else NULL. */
const char *opd_coerce_name(const opd_value *value);

/* Fails with "expected <what>, got <the value or its kind>". `err` may be NULL. */
opd_status opd_coerce_refuse(const char *what, const opd_value *value, opd_error *err);

/* Finds the fields of a MAP: out[i] is the one called names[i], or NULL if that is absent or nil.
 * Refuses a field that is unknown or repeated. */
opd_status opd_coerce_fields(const opd_value *map, const char *const *names, size_t count,
                             opd_value **out, opd_error *err);

#endif
