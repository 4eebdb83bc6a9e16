/* host.h: the kernels that a client has registered, and the schemas of operators. The caller has
 * entered the client. */
#ifndef OPD_HOST_H
#define OPD_HOST_H

#include "marshal.h"
#include "schema.h"

typedef struct {
  opd_map_node node;
  int refs; /* a kernel may be unregistered while it runs */
  const opd_kernel *kernel;
  void *data;
  bool handles_only;
  opd_arena *arena;         /* holds this, and keeps its schema */
  const opd_schema *schema; /* NULL for a fallback */
  int64_t mode;             /* the registration that this handler ends with, or 0 */
} opd_hosted;

/* A new reference, or NULL if there is no such registration. */
opd_hosted *opd_host_find(opd_client *client, int64_t id);
void opd_host_release(opd_hosted *hosted); /* NULL is fine */

/* The schema of `op`, which lasts at least as long as `arena`. It may have to ask the daemon. */
opd_status opd_host_schema(opd_client *client, const char *op, opd_arena *arena,
                           const opd_schema **out, opd_error *err);

/* The same for its batching rules. */
opd_status opd_host_rule_schema(opd_client *client, const char *op, opd_arena *arena,
                                const opd_schema **out, opd_error *err);

/* Sends a request that makes a registration with no kernel. `id` may be NULL. */
opd_status opd_host_enrol(opd_draft *draft, const char *method, int64_t *id);

typedef struct {
  const char *name;
  int64_t id;
} opd_host_mode;

/* opd_register, for a handler of `mode` unless that is all zeros. */
opd_status opd_host_register(opd_client *client, const opd_registration *registration,
                             opd_host_mode mode, int64_t *id, opd_error *err);

/* Frees what is left when the client ends. */
void opd_host_clear(opd_client *client);

#endif
