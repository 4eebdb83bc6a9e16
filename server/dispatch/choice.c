#include "choice.h"

bool opd_type_has_keys(const opd_type *type) {
  if (type->kind == OPD_TYPE_LIST) type = type->element;
  if (type->kind == OPD_TYPE_OPTIONAL) type = type->element;
  return type->kind == OPD_TYPE_TENSOR;
}

static opd_keyset keys_of(const opd_value *value) {
  if (value->kind == OPD_VALUE_TENSOR) return value->tensor->keys;
  opd_keyset keys = OPD_NO_KEYS;
  for (size_t i = 0; value->kind == OPD_VALUE_LIST && i < value->list.len; i++)
    keys = opd_keyset_union(keys, keys_of(&value->list.at[i]));
  return keys;
}

opd_keyset opd_keys_of_arguments(const opd_schema *schema, const opd_value *args) {
  opd_keyset keys = OPD_NO_KEYS;
  for (size_t i = 0; i < schema->nargs; i++)
    if (opd_type_has_keys(schema->args[i].type)) keys = opd_keyset_union(keys, keys_of(&args[i]));
  return keys;
}

opd_keyset opd_keys_included(const opd_scope *scope) {
  opd_keyset keys = scope->include;
  if (scope->modes) keys = opd_keyset_add(keys, OPD_KEY_Python);
  return scope->levels ? opd_keyset_add(keys, OPD_KEY_FuncTorchBatched) : keys;
}

opd_choice opd_choose(const opd_scope *scope, const opd_operator *op, opd_keyset given) {
  if (op->body) return (opd_choice){op->body, OPD_KEY_Program};
  opd_keyset keys = opd_keyset_union(given, opd_keys_included(scope));
  return opd_choose_at(op, opd_keyset_difference(keys, scope->exclude));
}

opd_choice opd_choose_at(const opd_operator *op, opd_keyset keys) {
  const opd_table *table = opd_operator_table(op);
  keys = opd_keyset_intersection(keys, table->masks[opd_keyset_highest_backend(keys)]);
  opd_key key = opd_keyset_highest(keys);
  return (opd_choice){table->slots[key], key, keys, opd_key_device(key)};
}

opd_choice opd_choose_cpu(const opd_operator *op, opd_device device) {
  return (opd_choice){opd_operator_slot(op, OPD_KEY_CPU), OPD_KEY_CPU, opd_keyset_of(OPD_KEY_CPU),
                      device};
}

opd_choice opd_choose_below(const opd_scope *scope, const opd_operator *op,
                            const opd_choice *from) {
  if (opd_key_is_runtime(from->key) && !opd_key_is_backend(from->key)) {
    bool is_handler = from->registration->end; /* nothing else that is held apart is ever run */
    if (is_handler && scope->modes) return opd_choose_at(op, from->keys);
    return opd_choose_at(op, opd_keyset_intersection(from->keys, opd_keyset_full_after(from->key)));
  }
  opd_choice covered = *from;
  covered.registration = opd_registry_covered(op, from->key, from->registration);
  if (covered.registration || !opd_key_is_private_backend(from->key)) return covered;
  return opd_choose_cpu(op, from->device);
}
