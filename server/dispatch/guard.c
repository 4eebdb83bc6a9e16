#include "guard.h"

#include <inttypes.h>

#include "batched.h"

static opd_status check_tensor(const opd_tensor *tensor, bool written, bool takes_batches,
                               opd_error *err) {
  if (written && tensor->storage->read_only)
    return opd_fail(err, OPD_PERMISSION_DENIED, "the tensor is read-only");
  const opd_batched *batched = opd_batched_of(tensor);
  if (!batched || takes_batches) return OPD_OK;
  return opd_invalid(err,
                     "the tensor has escaped from vmap: it is batched at level %" PRId64
                     ", which this call is not inside",
                     batched->level);
}

static opd_status check_tensors(const opd_value *value, bool written, bool takes_batches,
                                opd_error *err) {
  if (value->kind == OPD_VALUE_TENSOR)
    return check_tensor(value->tensor, written, takes_batches, err);
  for (size_t i = 0; value->kind == OPD_VALUE_LIST && i < value->list.len; i++)
    OPD_TRY(check_tensors(&value->list.at[i], written, takes_batches, err));
  return OPD_OK;
}

opd_status opd_guard_arguments(const opd_schema *schema, bool takes_batches, const opd_value *args,
                               opd_error *err) {
  for (size_t i = 0; i < schema->nargs; i++)
    OPD_TRY_AT(check_tensors(&args[i], opd_schema_writes(schema, i, args), takes_batches, err), err,
               "argument '%s'", schema->args[i].name);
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
