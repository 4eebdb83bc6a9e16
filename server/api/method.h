/* method.h: what a method is. Its row says which fields it takes, so that they are checked, and
 * its handles resolved, in one place; its handler finds them in request->field, in the same order.
 * An absent field is NULL there. */
#ifndef OPD_METHOD_H
#define OPD_METHOD_H

#include "request.h"

typedef enum {
  OPD_FIELD_BOOL,
  OPD_FIELD_INT,   /* made an INT */
  OPD_FIELD_SIZE,  /* the same, and not negative */
  OPD_FIELD_NAME,  /* a STRING with no NUL */
  OPD_FIELD_NAMES, /* a LIST of those */
  OPD_FIELD_BYTES,
  OPD_FIELD_INTS,   /* made a LIST of INT */
  OPD_FIELD_HANDLE, /* the id of a handle. For this and the next three, see opd_uses_pin */
  OPD_FIELD_TENSOR,
  OPD_FIELD_ARGS,
  OPD_FIELD_KWARGS,
  OPD_FIELD_NEW_ID,    /* an id to bind, which is promised */
  OPD_FIELD_KEEP,      /* a list of those, or a bool */
  OPD_FIELD_FREED,     /* a list of ids, which are freed on arrival */
  OPD_FIELD_DETACHED,  /* the id of a segment, which is detached on arrival */
  OPD_FIELD_WITHDRAWN, /* the id of a request, which is cancelled on arrival */
} opd_field_type;

typedef struct {
  const char *name;
  opd_field_type type;
  bool required;
} opd_field;

enum { OPD_MAX_FIELDS = 12 }; /* besides timeout_ms, stream and parent, which every method takes */

typedef struct {
  const char *name;
  opd_handler *handler; /* NULL if all is done on arrival, and a request only waits its turn */
  opd_field fields[OPD_MAX_FIELDS]; /* those that use handles come before those that bind them */
  /* For a method that comes with a descriptor, in place of `handler`. It is run and answered on
   * arrival, and borrows `fd`. */
  opd_status (*with_descriptor)(opd_request *request, int fd, opd_error *err);
} opd_method;

/* clang-format off */
#define OPD_METHODS(X)             \
  X(call) X(redispatch) X(cancel)            \
  X(free) X(put) X(allocate) X(get) X(write) \
  X(attach) X(detach) \
  X(seed) X(reserve) \
  X(define) X(register) X(unregister) \
  X(create_key) X(name_backend) X(create_mode) X(create_level) \
  X(load) X(unload) X(programs) X(assemble) X(disassemble) \
  X(create_trace) X(end_trace) \
  X(authenticate) X(info) X(stats) X(ops) X(schema) X(table) X(layers) \
  X(clients) X(disconnect) \
  X(explain) X(watch) X(read_watch) X(metrics)
/* clang-format on */

#define OPD_METHOD_DECLARATION(name) extern const opd_method opd_method_##name;
OPD_METHODS(OPD_METHOD_DECLARATION)

/* Checks a field, and does what its type says is done on arrival. */
opd_status opd_field_accept(opd_request *request, opd_field_type type, opd_value *value,
                            opd_error *err);

/* Gives the set of runtime keys that a field of NAMES has, which is empty if the field is absent.
 * The request pins them. */
opd_status opd_field_keys(opd_request *request, const opd_value *field, opd_keyset *out,
                          opd_error *err);

opd_status opd_field_key(const opd_value *name, opd_key *out, opd_error *err);

static inline opd_user opd_request_user(const opd_request *request) {
  return opd_owner_user(&request->client->owner);
}

static inline bool opd_field_flag(const opd_value *field, bool if_absent) {
  return field ? field->boolean : if_absent;
}

#endif
