/* hints.h: what a schema leaves unsaid about an operator's arguments.
 *
 * Note [Patterns]: a pattern draws numbers from the shape that the user gave, a character at a
 * time. They are the shape of a tensor or the items of a list; a single number is their product.
 * The pattern of a string is its text.
 *
 *   n c     the first and second sizes     *     all the sizes
 *   b m k   the last three                 +     a 1 for each dimension
 *   d       the size that is indexed       <     the dimensions, from last to first
 *   0 to 9  that number                    -     -1 */
#ifndef OPCTL_HINTS_H
#define OPCTL_HINTS_H

#include "recipe.h"
#include "schema.h"

typedef struct {
  const char *ops;      /* with spaces between, with no namespace, overload or final _ */
  size_t least_dims;    /* a shorter shape gets more of its first size */
  const char *patterns; /* as in "mat2=km" */
  bool random;          /* its answers vary */
} opctl_hints;

/* An operator that is not known has empty ones. */
const opctl_hints *opctl_hints_find(const opd_schema *schema);

/* For the required arguments of any operator, by their customary names. */
extern const opctl_hints opctl_usual_hints;

/* An argument's pattern, which ends at a space or a NUL; or NULL. */
const char *opctl_hints_pattern(const opctl_hints *hints, const char *argument);

opctl_shape opctl_hints_expand(const char *pattern, const opctl_shape *from, int64_t indexed);

#endif
