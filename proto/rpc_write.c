#include <msgpack.h>

#include "rpc.h"

/* Like msgpack-c's own functions, those that pack return 0 unless they fail. */
static inline int append(void *outbox, const char *bytes, size_t len) {
  return opd_outbox_add(outbox, bytes, len) ? 0 : -1;
}

/* A packer for one use. The compiler then knows its callback, and stores a header in place. */
#define INTO(outbox) (&(msgpack_packer){outbox, append})

static int pack_bytes(opd_outbox *outbox, const char *bytes, size_t len) {
  return len > UINT32_MAX || msgpack_pack_bin(INTO(outbox), len) || append(outbox, bytes, len);
}

static inline int pack_string(opd_outbox *outbox, opd_bytes text) {
  return text.len > UINT32_MAX || msgpack_pack_str(INTO(outbox), text.len) ||
         append(outbox, text.at, text.len);
}

static int pack_tensor(opd_outbox *outbox, const opd_tensor *tensor) {
  size_t len = opd_tensor_bytes(tensor);
  return len > UINT32_MAX || msgpack_pack_bin(INTO(outbox), len) ||
         !opd_outbox_add_tensor(outbox, tensor);
}

static int pack(opd_outbox *outbox, const opd_value *value);

static int pack_items(opd_outbox *outbox, const opd_value *items, size_t count) {
  for (const opd_value *item = items; count--; item++) {
    bool text = item->kind == OPD_VALUE_STRING; /* as most are, so those are spared the call */
    if (text ? pack_string(outbox, item->string) : pack(outbox, item)) return -1;
  }
  return 0;
}

static int pack_ints(opd_outbox *outbox, opd_ints ints) {
  if (msgpack_pack_array(INTO(outbox), ints.len)) return -1;
  for (size_t i = 0; i < ints.len; i++)
    if (msgpack_pack_int64(INTO(outbox), ints.at[i])) return -1;
  return 0;
}

static int pack(opd_outbox *outbox, const opd_value *value) {
  const opd_list *list = &value->list;
  switch (value->kind) {
    case OPD_VALUE_BOOL:
      return value->boolean ? msgpack_pack_true(INTO(outbox)) : msgpack_pack_false(INTO(outbox));
    case OPD_VALUE_INT: return msgpack_pack_int64(INTO(outbox), value->integer);
    case OPD_VALUE_BIG_INT: return msgpack_pack_uint64(INTO(outbox), (uint64_t)value->integer);
    case OPD_VALUE_FLOAT: return msgpack_pack_double(INTO(outbox), value->real);
    case OPD_VALUE_STRING: return pack_string(outbox, value->string);
    case OPD_VALUE_BYTES: return pack_bytes(outbox, value->string.at, value->string.len);
    case OPD_VALUE_TENSOR: return pack_tensor(outbox, value->tensor);
    case OPD_VALUE_INTS: return pack_ints(outbox, value->ints);
    case OPD_VALUE_LIST:
      return msgpack_pack_array(INTO(outbox), list->len) || pack_items(outbox, list->at, list->len);
    case OPD_VALUE_MAP:
      return msgpack_pack_map(INTO(outbox), list->len) ||
             pack_items(outbox, list->at, 2 * list->len);
    default: return msgpack_pack_nil(INTO(outbox));
  }
}

static int pack_message(opd_outbox *outbox, const opd_message *message) {
  bool has_id = message->type != OPD_NOTIFICATION;
  if (msgpack_pack_array(INTO(outbox), has_id ? 4 : 3) ||
      msgpack_pack_int(INTO(outbox), (int)message->type - OPD_REQUEST) ||
      (has_id && pack(outbox, &message->id)))
    return -1;
  if (message->type == OPD_RESPONSE)
    return pack(outbox, &message->error) || pack(outbox, &message->body);
  return pack_string(outbox, message->method) || msgpack_pack_array(INTO(outbox), 1) ||
         pack(outbox, &message->body);
}

opd_status opd_rpc_write(opd_outbox *outbox, const opd_message *message, opd_error *err) {
  opd_outbox before = *outbox;
  if (pack_message(outbox, message) == 0) return OPD_OK;
  opd_outbox_undo(outbox, before);
  return opd_fail(err, OPD_RESOURCE_EXHAUSTED,
                  "cannot encode a message: out of memory, or a value of 4 GiB or more");
}
