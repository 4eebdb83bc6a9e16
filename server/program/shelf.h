/* shelf.h: the names of programs. Each is the definition of an operator, `program::NAME`, which is
 * a client's or else is published. Where a name is looked up, the namespace may be there or not. */
#ifndef OPD_SHELF_H
#define OPD_SHELF_H

#include "program.h"

typedef enum { OPD_PRIVATE, OPD_PUBLISHED, OPD_REPLACING } opd_shelving;

/* With no `name` one is picked. The shelf takes a reference. */
opd_status opd_shelf_add(opd_owner *owner, const char *name, opd_program *program, opd_shelving how,
                         opd_registration **definition, opd_error *err);
/* What opd_shelf_add would say of the name now, so that a refusal need not wait for the weights. */
opd_status opd_shelf_check_name(opd_user user, const char *name, opd_shelving how, opd_error *err);
opd_status opd_shelf_unpublish(opd_user user, const char *name, opd_error *err);

opd_status opd_shelf_find(opd_user user, const char *name, opd_program **out,
                          opd_error *err); /* not a reference */
bool opd_shelf_is_published(const opd_operator *op);
size_t opd_shelf_published_count(void);
void opd_shelf_clear(void); /* of those that are published */

#endif
