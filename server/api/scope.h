/* scope.h: the fields with which a request changes the scope that it inherits. */
#ifndef OPD_SCOPE_H
#define OPD_SCOPE_H

#include "method.h"

/* Their rows, in a method's table, from position `at` on. */
#define OPD_SCOPE_FIELDS(at)                                                                       \
  [at] = {"include", OPD_FIELD_NAMES}, {"exclude", OPD_FIELD_NAMES}, {"defaults", OPD_FIELD_BOOL}, \
  {"modes", OPD_FIELD_NAMES}, {"levels", OPD_FIELD_INTS}, {                                        \
    "autocast", OPD_FIELD_NAME                                                                     \
  }

/* Applies them. The request holds what the scope then refers to. */
opd_status opd_scope_apply(opd_request *request, size_t at, opd_scope *scope, opd_error *err);

#endif
