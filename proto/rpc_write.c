#include <msgpack.h>

#include "rpc.h"

/* Like msgpack-c's own functions, those that pack return 0 unless they fail. */
static int append(void *outbox, const char *bytes, size_t len) {
  return opd_outbox_add(outbox, bytes, len) ? 0 : -1;
}

static int pack_bytes(msgpack_packer *packer, const char *bytes, size_t len) {
  return len > UINT32_MAX || msgpack_pack_bin(packer, len) || append(packer->data, bytes, len);
}

static int pack_string(msgpack_packer *packer, opd_bytes text) {
  return text.len > UINT32_MAX || msgpack_pack_str(packer, text.len) ||
         append(packer->data, text.at, text.len);
}

static int pack_tensor(msgpack_packer *packer, const opd_tensor *tensor) {
  size_t len = opd_tensor_bytes(tensor);
  return len > UINT32_MAX || msgpack_pack_bin(packer, len) ||
         !opd_outbox_add_tensor(packer->data, tensor);
}

static int pack(msgpack_packer *packer, const opd_value *value);

static int pack_items(msgpack_packer *packer, const opd_value *items, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (pack(packer, &items[i])) return -1;
  return 0;
}

static int pack_ints(msgpack_packer *packer, opd_ints ints) {
  if (msgpack_pack_array(packer, ints.len)) return -1;
  for (size_t i = 0; i < ints.len; i++)
    if (msgpack_pack_int64(packer, ints.at[i])) return -1;
  return 0;
}

static int pack(msgpack_packer *packer, const opd_value *value) {
  const opd_list *list = &value->list;
  switch (value->kind) {
    case OPD_VALUE_BOOL:
      return value->boolean ? msgpack_pack_true(packer) : msgpack_pack_false(packer);
    case OPD_VALUE_INT: return msgpack_pack_int64(packer, value->integer);
    case OPD_VALUE_BIG_INT: return msgpack_pack_uint64(packer, (uint64_t)value->integer);
    case OPD_VALUE_FLOAT: return msgpack_pack_double(packer, value->real);
    case OPD_VALUE_STRING: return pack_string(packer, value->string);
    case OPD_VALUE_BYTES: return pack_bytes(packer, value->string.at, value->string.len);
    case OPD_VALUE_TENSOR: return pack_tensor(packer, value->tensor);
    case OPD_VALUE_INTS: return pack_ints(packer, value->ints);
    case OPD_VALUE_LIST:
      return msgpack_pack_array(packer, list->len) || pack_items(packer, list->at, list->len);
    case OPD_VALUE_MAP:
      return msgpack_pack_map(packer, list->len) || pack_items(packer, list->at, 2 * list->len);
    default: return msgpack_pack_nil(packer);
  }
}

static int pack_message(msgpack_packer *packer, const opd_message *message) {
  bool has_id = message->type != OPD_NOTIFICATION;
  if (msgpack_pack_array(packer, has_id ? 4 : 3) ||
      msgpack_pack_int(packer, (int)message->type - OPD_REQUEST) ||
      (has_id && pack(packer, &message->id)))
    return -1;
  if (message->type == OPD_RESPONSE)
    return pack(packer, &message->error) || pack(packer, &message->body);
  return pack_string(packer, message->method) || msgpack_pack_array(packer, 1) ||
         pack(packer, &message->body);
}

opd_status opd_rpc_write(opd_outbox *outbox, const opd_message *message, opd_error *err) {
  opd_outbox before = *outbox;
  msgpack_packer packer;
  msgpack_packer_init(&packer, outbox, append);
  if (pack_message(&packer, message) == 0) return OPD_OK;
  opd_outbox_undo(outbox, before);
  return opd_fail(err, OPD_RESOURCE_EXHAUSTED,
                  "cannot encode a message: out of memory, or a value of 4 GiB or more");
}
