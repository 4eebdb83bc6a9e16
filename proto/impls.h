/* impls.h: tables of kernels, which the daemon and libopd read alike, and the files that hold them.
 */
#ifndef OPD_IMPLS_H
#define OPD_IMPLS_H

#include "opd/kernel.h"

/* What to do with a table. `op` is an overload's name, and `key` one of the row's keys. */
typedef struct {
  opd_status (*define)(void *arg, const char *schema, opd_error *err);
  opd_status (*add)(void *arg, const opd_impl *row, const char *op, const char *key,
                    opd_error *err);
  void *arg;
} opd_impls_visitor;

/* Goes through the rows in order, and stops at the first failure. */
opd_status opd_impls_visit(const opd_impl *table, const opd_impls_visitor *visitor, opd_error *err);

/* Loads a kernel library, for as long as the process lives. `path` is a file's, even with no slash.
 * See opd/library.h. */
opd_status opd_impls_load(const char *path, const opd_impl **table, opd_error *err);

#endif
