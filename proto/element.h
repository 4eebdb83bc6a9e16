/* element.h: single elements of contiguous tensors, as Scalars and as text. */
#ifndef OPD_ELEMENT_H
#define OPD_ELEMENT_H

#include "opd/value.h"

/* Refuses a number that the dtype can't hold. Floats are rounded. */
opd_status opd_element_store(opd_tensor *tensor, int64_t i, const opd_value *number,
                             opd_error *err);

opd_value opd_element_exact(const opd_tensor *tensor, int64_t i);

/* A float comes as the shortest decimal that its dtype reads back the same: 0.1, not 0.100000001.
 */
opd_value opd_element_load(const opd_tensor *tensor, int64_t i);

/* How many significant digits it takes to write a finite `x` so that it reads back the same. */
int opd_element_digits(double x, opd_dtype dtype);

/* A Scalar as Python prints it. */
typedef struct {
  char text[48];
} opd_element_text;
opd_element_text opd_element_print(opd_value number);

#endif
