/* The methods for shared memory: `attach` and `detach`. */
#include <inttypes.h>

#include "method.h"

enum { ID, SIZE, READ_ONLY };

static opd_status attach(opd_request *request, int fd, opd_error *err) {
  opd_value *const *field = request->field;
  int64_t id = field[ID]->integer;
  if (id < 1 || id > OPD_MAX_CLIENT_ID)
    return opd_invalid(err, "field 'id': expected an id from 1 to 2^31-1, got %" PRId64, id);
  return opd_attachments_add(&request->client->attachments, id, fd, (size_t)field[SIZE]->integer,
                             opd_field_flag(field[READ_ONLY], false), err);
}

/* clang-format off */
const opd_method opd_method_attach = {"attach", NULL, {
    [ID] = {"id", OPD_FIELD_INT, .required = true},
    [SIZE] = {"size", OPD_FIELD_SIZE, .required = true},
    [READ_ONLY] = {"read_only", OPD_FIELD_BOOL},
}, .with_descriptor = attach};
const opd_method opd_method_detach = {"detach", NULL, {
    {"id", OPD_FIELD_DETACHED, .required = true},
}};
/* clang-format on */
