/* element.h: single elements of contiguous tensors, as Scalars and as text. */
#ifndef OPCTL_ELEMENT_H
#define OPCTL_ELEMENT_H

#include "opd/value.h"

/* Refuses a number that the dtype can't hold. Floats are rounded. */
opd_status opctl_element_store(opd_tensor *tensor, int64_t i, const opd_value *number,
                               opd_error *err);

opd_value opctl_element_exact(const opd_tensor *tensor, int64_t i);

/* A float comes as the shortest decimal that its dtype reads back the same: 0.1, not 0.100000001.
 */
opd_value opctl_element_load(const opd_tensor *tensor, int64_t i);

/* How many significant digits it takes to write a finite `x` so that it reads back the same. */
int opctl_float_digits(double x, opd_dtype dtype);

/* A Scalar as Python prints it. */
typedef struct {
  char text[48];
} opctl_number_text;
opctl_number_text opctl_number(opd_value number);

#endif
