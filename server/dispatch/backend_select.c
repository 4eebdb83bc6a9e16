#include "backend_select.h"

#include "call.h"

/* The position of the argument called `name` if it has this type or may be None; else -1. */
static int position(const opd_schema *schema, const char *name, opd_type_kind kind) {
  for (size_t i = 0; i < schema->nargs; i++) {
    const opd_type *type = schema->args[i].type;
    if (type->kind == OPD_TYPE_OPTIONAL) type = type->element;
    if (type->kind == kind && strcmp(schema->args[i].name, name) == 0) return (int)i;
  }
  return -1;
}

bool opd_backend_select_suits(const opd_schema *schema) {
  const char *end = schema->name + schema->base_len;
  if (strstr(schema->name, "::new_") || (schema->base_len > 5 && memcmp(end - 5, "_like", 5) == 0))
    return false;
  return position(schema, "dtype", OPD_TYPE_DTYPE) >= 0 &&
         position(schema, "layout", OPD_TYPE_LAYOUT) >= 0 &&
         position(schema, "device", OPD_TYPE_DEVICE) >= 0 &&
         position(schema, "pin_memory", OPD_TYPE_BOOL) >= 0;
}

opd_choice opd_backend_select_choose(const opd_operator *op, opd_keyset received,
                                     const opd_value *args) {
  const opd_schema *schema = op->schema;
  const opd_value *given = &args[position(schema, "device", OPD_TYPE_DEVICE)];
  opd_device device = given->kind == OPD_VALUE_NONE ? OPD_CPU : opd_device_parse(given->string.at);
  /* Without a tensor, only the keys that clients put between here and the backends carry over. */
  opd_keyset carried = opd_keyset_intersection(received, opd_keyset_above(OPD_KEY_CPU));
  for (size_t i = 0; i < schema->nargs; i++)
    if (opd_type_has_keys(schema->args[i].type)) carried = received;
  opd_keyset keys = opd_keyset_add(carried, opd_key_of_device(device));
  return opd_choose_at(op,
                       opd_keyset_intersection(keys, opd_keyset_full_after(OPD_KEY_BackendSelect)));
}

static opd_status select_backend(opd_ctx *cx, const opd_value *args, opd_value *results) {
  const opd_call *call = opd_call_of(cx);
  opd_choice chosen = opd_backend_select_choose(call->op, call->chosen.keys, args);
  return opd_dispatch_to(&call->scope, call->op, chosen, args, results, cx->err);
}

const opd_kernel opd_backend_select = {select_backend};
