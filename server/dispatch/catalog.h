/* catalog.h: lists operators under their names. For the registry's use; what others may ask of it
 * is in registry.h. */
#ifndef OPD_CATALOG_H
#define OPD_CATALOG_H

#include "registry.h"

bool opd_catalog_is_aten(const char *name);

/* Finds the operator with the name of `schema`, or lists a new one, which takes the schema over. */
opd_status opd_catalog_enter(opd_schema *schema, opd_operator **out, opd_error *err);

void opd_catalog_remove(opd_operator *op);

#endif
