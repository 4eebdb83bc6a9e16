/* Checks the fields of a request, by their types. */
#include <inttypes.h>
#include <stdlib.h>

#include "coerce.h"
#include "method.h"
#include "pace.h"

static opd_status expect(const opd_value *value, opd_value_kind kind, opd_error *err) {
  return value->kind == kind ? OPD_OK : opd_coerce_refuse(opd_value_kind_name(kind), value, err);
}

static opd_status make_int(opd_value *value, opd_error *err) {
  opd_pace();
  int64_t number;
  if (!opd_coerce_int(value, &number)) return opd_coerce_refuse("an int", value, err);
  *value = opd_value_int(number);
  return OPD_OK;
}

static opd_status make_ints(opd_value *value, opd_error *err) {
  OPD_TRY(expect(value, OPD_VALUE_LIST, err));
  for (size_t i = 0; i < value->list.len; i++) OPD_TRY(make_int(&value->list.at[i], err));
  return OPD_OK;
}

opd_status opd_field_key(const opd_value *name, opd_key *out, opd_error *err) {
  OPD_TRY(expect(name, OPD_VALUE_STRING, err));
  if (opd_key_parse(name->string.at, name->string.len, out)) return OPD_OK;
  return opd_fail(err, OPD_NOT_FOUND, "unknown key '%.100s'", name->string.at);
}

opd_status opd_field_keys(opd_request *request, const opd_value *field, opd_keyset *out,
                          opd_error *err) {
  *out = OPD_NO_KEYS;
  for (size_t i = 0; field && i < field->list.len; i++) {
    opd_pace();
    opd_key key;
    OPD_TRY(opd_field_key(&field->list.at[i], &key, err));
    if (!opd_key_is_runtime(key))
      return opd_invalid(err, "%s is never in a key set; name a runtime key, such as AutogradCPU",
                         opd_key_name(key));
    *out = opd_keyset_add(*out, key);
    opd_keyset_pin(&request->pinned, *out);
  }
  return OPD_OK;
}

static opd_status check_name(const opd_value *value, opd_error *err) {
  opd_pace();
  return opd_coerce_name(value) ? OPD_OK : opd_coerce_refuse("a string with no NUL", value, err);
}

static opd_status check_names(const opd_value *value, opd_error *err) {
  OPD_TRY(expect(value, OPD_VALUE_LIST, err));
  for (size_t i = 0; i < value->list.len; i++) OPD_TRY(check_name(&value->list.at[i], err));
  return OPD_OK;
}

static opd_status collect(opd_request *request, opd_value *item, opd_error *err) {
  return opd_uses_collect(&request->uses, request->client, request->message.arena, item, err);
}

static opd_status collect_args(opd_request *request, opd_value *value, opd_error *err) {
  OPD_TRY(expect(value, OPD_VALUE_LIST, err));
  for (size_t i = 0; i < value->list.len; i++) OPD_TRY(collect(request, &value->list.at[i], err));
  return OPD_OK;
}

static opd_status collect_kwargs(opd_request *request, opd_value *value, opd_error *err) {
  OPD_TRY(expect(value, OPD_VALUE_MAP, err));
  for (opd_value *pair = value->list.at; pair < value->list.at + 2 * value->list.len; pair += 2) {
    OPD_TRY(expect(pair, OPD_VALUE_STRING, err));
    OPD_TRY(collect(request, pair + 1, err));
  }
  return OPD_OK;
}

static opd_status promise(opd_request *request, int64_t id, opd_error *err) {
  opd_pace();
  if (id >= 1 && id <= OPD_MAX_CLIENT_ID) return opd_request_promise(request, id, err);
  return opd_invalid(err, "expected an id from 1 to 2^31-1, got %" PRId64, id);
}

static int by_integer(const void *a, const void *b) {
  opd_pace();
  int64_t x = ((const opd_value *)a)->integer;
  int64_t y = ((const opd_value *)b)->integer;
  return (x > y) - (x < y);
}

static opd_status promise_all(opd_request *request, opd_value *value, opd_error *err) {
  OPD_TRY(make_ints(value, err));
  opd_list ids = value->list;
  for (size_t i = 0; i < ids.len; i++) OPD_TRY(promise(request, ids.at[i].integer, err));
  /* The promises keep the order, so the list can be sorted to find a repeat. */
  if (ids.len > 1) qsort(ids.at, ids.len, sizeof *ids.at, by_integer);
  for (size_t i = 1; i < ids.len; i++)
    if (ids.at[i].integer == ids.at[i - 1].integer)
      return opd_invalid(err, "the id %" PRId64 " is given twice", ids.at[i].integer);
  return OPD_OK;
}

opd_status opd_field_accept(opd_request *request, opd_field_type type, opd_value *value,
                            opd_error *err) {
  opd_handles *handles = &request->client->handles;
  switch (type) {
    case OPD_FIELD_BOOL: return expect(value, OPD_VALUE_BOOL, err);
    case OPD_FIELD_INT: return make_int(value, err);
    case OPD_FIELD_SIZE:
      OPD_TRY(make_int(value, err));
      return value->integer >= 0 ? OPD_OK : opd_coerce_refuse("0 or more", value, err);
    case OPD_FIELD_NAME: return check_name(value, err);
    case OPD_FIELD_NAMES: return check_names(value, err);
    case OPD_FIELD_BYTES: return expect(value, OPD_VALUE_BYTES, err);
    case OPD_FIELD_INTS: return make_ints(value, err);

    case OPD_FIELD_HANDLE:
      OPD_TRY(make_int(value, err));
      return opd_uses_add(&request->uses, handles, request->message.arena, value, value->integer,
                          err);
    case OPD_FIELD_TENSOR: return collect(request, value, err);
    case OPD_FIELD_ARGS: return collect_args(request, value, err);
    case OPD_FIELD_KWARGS: return collect_kwargs(request, value, err);
    case OPD_FIELD_NEW_ID:
      OPD_TRY(make_int(value, err));
      return promise(request, value->integer, err);
    case OPD_FIELD_KEEP:
      if (value->kind != OPD_VALUE_BOOL) return promise_all(request, value, err);
      return value->boolean ? opd_client_check_lasts(request->client, err) : OPD_OK;
    case OPD_FIELD_WITHDRAWN:
      OPD_TRY(make_int(value, err));
      opd_requests_withdraw(request->client, value->integer);
      return OPD_OK;
    case OPD_FIELD_DETACHED:
      OPD_TRY(make_int(value, err));
      opd_attachments_detach(&request->client->attachments, value->integer);
      return OPD_OK;
    case OPD_FIELD_FREED:
      OPD_TRY(make_ints(value, err));
      for (size_t i = 0; i < value->list.len; i++) {
        opd_pace();
        opd_handles_free(handles, value->list.at[i].integer);
      }
      return OPD_OK;
  }
  return OPD_OK;
}
