/* Hosts a whole table of kernels, all or none. */
#include <stdlib.h>

#include "impls.h"
#include "opd.h"

typedef struct {
  opd_client *client;
  int64_t *ids; /* of what has been registered so far */
  size_t count;
} progress;

static opd_status make_room(progress *p, opd_error *err) {
  int64_t *ids = reallocarray(p->ids, p->count + 1, sizeof *ids);
  if (!ids) return opd_no_memory(err);
  p->ids = ids;
  return OPD_OK;
}

static opd_status define(void *arg, const char *schema, opd_error *err) {
  progress *p = arg;
  OPD_TRY(make_room(p, err));
  OPD_TRY(opd_define(p->client, schema, &p->ids[p->count], err));
  p->count++;
  return OPD_OK;
}

static opd_status add(void *arg, const opd_impl *row, const char *op, const char *key,
                      opd_error *err) {
  progress *p = arg;
  opd_registration registration = {op, key, row->kernel, .override = row->override};
  OPD_TRY(make_room(p, err));
  OPD_TRY(opd_register(p->client, &registration, &p->ids[p->count], err));
  p->count++;
  return OPD_OK;
}

opd_status opd_register_table(opd_client *client, const opd_impl *table, opd_error *err) {
  progress p = {client};
  opd_status status = opd_impls_visit(table, &(opd_impls_visitor){define, add, &p}, err);
  opd_error ignored; /* it fails only if the connection is lost, which undoes them all */
  while (status != OPD_OK && p.count) opd_unregister(client, p.ids[--p.count], &ignored);
  free(p.ids);
  return status;
}
