#include "guard.h"

static bool has_read_only(const opd_value *value) {
  if (value->kind == OPD_VALUE_TENSOR) return value->tensor->storage->read_only;
  for (size_t i = 0; value->kind == OPD_VALUE_LIST && i < value->list.len; i++)
    if (has_read_only(&value->list.at[i])) return true;
  return false;
}

opd_status opd_guard_writes(const opd_schema *schema, const opd_value *args, opd_error *err) {
  for (size_t i = 0; i < schema->nargs; i++)
    if (opd_schema_writes(schema, i, args) && has_read_only(&args[i]))
      return opd_fail(err, OPD_PERMISSION_DENIED, "argument '%s': the tensor is read-only",
                      schema->args[i].name);
  return OPD_OK;
}

/* `common` is the device of the tensors so far, if there were any that count. */
static opd_status check_device(const opd_registration *kernel, const opd_argument *arg,
                               const opd_value *value, opd_device *common, opd_error *err) {
  for (size_t i = 0; value->kind == OPD_VALUE_LIST && i < value->list.len; i++)
    OPD_TRY(check_device(kernel, arg, &value->list.at[i], common, err));
  if (value->kind != OPD_VALUE_TENSOR) return OPD_OK;
  opd_device device = value->tensor->device;
  if (device == OPD_META && kernel->key != OPD_KEY_Meta)
    return opd_invalid(err, "argument '%s': a meta tensor has no data for the %s kernel", arg->name,
                       opd_key_name(kernel->key));
  if (kernel->mixes_devices || (device == OPD_CPU && value->tensor->ndim == 0 && !arg->written))
    return OPD_OK;
  if (*common && device != *common)
    return opd_invalid(err, "argument '%s': expected a tensor on %s, got one on %s", arg->name,
                       opd_device_name(*common), opd_device_name(device));
  *common = device;
  return OPD_OK;
}

opd_status opd_guard_devices(const opd_schema *schema, const opd_registration *kernel,
                             const opd_value *args, opd_error *err) {
  opd_device common = OPD_NO_DEVICE;
  for (size_t i = 0; i < schema->nargs; i++)
    OPD_TRY(check_device(kernel, &schema->args[i], &args[i], &common, err));
  return OPD_OK;
}
