#include <msgpack.h>

#include "pace.h"
#include "rpc.h"

typedef struct {
  opd_outbox_room room;
  opd_outbox *outbox;
} writer;

/* Like msgpack-c's own functions, those that pack return 0 unless they fail. */

static int resume(writer *w, bool added) {
  w->room = opd_outbox_get_room(w->outbox);
  return added ? 0 : -1;
}

__attribute__((noinline)) static int append_past_room(writer *w, const char *bytes, size_t len) {
  opd_outbox_commit(w->outbox, w->room);
  return resume(w, opd_outbox_add(w->outbox, bytes, len));
}

/* Most strings are names, for which a call to memcpy costs more than two overlapping moves. */
static inline void copy(char *to, const char *from, size_t len) {
  if (len >= 4 && len <= 8) {
    memcpy(to, from, 4);
    memcpy(to + len - 4, from + len - 4, 4);
  } else if (len > 8 && len <= 16) {
    memcpy(to, from, 8);
    memcpy(to + len - 8, from + len - 8, 8);
  } else if (len) {
    memcpy(to, from, len);
  }
}

static inline int append(void *self, const char *bytes, size_t len) {
  writer *w = self;
  if (len >= w->room.left) return append_past_room(w, bytes, len);
  char *to = w->room.at;
  w->room = (opd_outbox_room){to + len, w->room.left - len};
  copy(to, bytes, len);
  return 0;
}

/* A packer for one use. The compiler then knows its callback, and stores a header in place. */
#define INTO(w) (&(msgpack_packer){w, append})

static int pack_bytes(writer *w, const char *bytes, size_t len) {
  return len > UINT32_MAX || msgpack_pack_bin(INTO(w), len) || append(w, bytes, len);
}

static inline int pack_string(writer *w, opd_bytes text) {
  return text.len > UINT32_MAX || msgpack_pack_str(INTO(w), text.len) ||
         append(w, text.at, text.len);
}

static int pack_tensor(writer *w, const opd_tensor *tensor) {
  size_t len = opd_tensor_bytes(tensor);
  if (len < OPD_OUTBOX_COPY_BELOW) return pack_bytes(w, tensor->data, len);
  if (len > UINT32_MAX || msgpack_pack_bin(INTO(w), len)) return -1;
  opd_outbox_commit(w->outbox, w->room);
  return resume(w, opd_outbox_add_tensor(w->outbox, tensor));
}

static int pack_items(writer *w, const opd_value *items, size_t count);

enum { RUN = 256 }; /* items between two chances to give way */

static void pause_if_paced(const writer *w) {
  if (w->outbox->paced && opd_pace_hook) opd_pace_hook();
}

static int pack_list(writer *w, const opd_value *items, size_t count) {
  for (; count > RUN; count -= RUN, items += RUN) {
    if (pack_items(w, items, RUN)) return -1;
    pause_if_paced(w);
  }
  return pack_items(w, items, count);
}

static int pack_ints(writer *w, opd_ints ints) {
  if (msgpack_pack_array(INTO(w), ints.len)) return -1;
  for (size_t i = 0; i < ints.len; i++) {
    if (i % RUN == RUN - 1) pause_if_paced(w);
    if (msgpack_pack_int64(INTO(w), ints.at[i])) return -1;
  }
  return 0;
}

static int pack(writer *w, const opd_value *value) {
  const opd_list *list = &value->list;
  switch (value->kind) {
    case OPD_VALUE_BOOL:
      return value->boolean ? msgpack_pack_true(INTO(w)) : msgpack_pack_false(INTO(w));
    case OPD_VALUE_INT: return msgpack_pack_int64(INTO(w), value->integer);
    case OPD_VALUE_BIG_INT: return msgpack_pack_uint64(INTO(w), (uint64_t)value->integer);
    case OPD_VALUE_FLOAT: return msgpack_pack_double(INTO(w), value->real);
    case OPD_VALUE_STRING: return pack_string(w, value->string);
    case OPD_VALUE_BYTES: return pack_bytes(w, value->string.at, value->string.len);
    case OPD_VALUE_TENSOR: return pack_tensor(w, value->tensor);
    case OPD_VALUE_INTS: return pack_ints(w, value->ints);
    case OPD_VALUE_LIST:
      return msgpack_pack_array(INTO(w), list->len) || pack_list(w, list->at, list->len);
    case OPD_VALUE_MAP:
      return msgpack_pack_map(INTO(w), list->len) || pack_items(w, list->at, 2 * list->len);
    default: return msgpack_pack_nil(INTO(w));
  }
}

/* All packing is inlined here, so that only a list or a map costs a call. */
__attribute__((flatten, noinline)) static int pack_items(writer *w, const opd_value *items,
                                                         size_t count) {
  for (const opd_value *item = items; count--; item++) {
    bool text = item->kind == OPD_VALUE_STRING; /* as most are, so those are spared the switch */
    if (text ? pack_string(w, item->string) : pack(w, item)) return -1;
  }
  return 0;
}

static int pack_message(writer *w, const opd_message *message) {
  bool has_id = message->type != OPD_NOTIFICATION;
  if (msgpack_pack_array(INTO(w), has_id ? 4 : 3) ||
      msgpack_pack_int(INTO(w), (int)message->type - OPD_REQUEST) ||
      (has_id && pack_items(w, &message->id, 1)))
    return -1;
  if (message->type == OPD_RESPONSE)
    return pack_items(w, &message->error, 1) || pack_items(w, &message->body, 1);
  return pack_string(w, message->method) || msgpack_pack_array(INTO(w), 1) ||
         pack_items(w, &message->body, 1);
}

opd_status opd_rpc_write(opd_outbox *outbox, const opd_message *message, opd_error *err) {
  opd_outbox before = *outbox;
  writer w = {opd_outbox_get_room(outbox), outbox};
  if (pack_message(&w, message) == 0) {
    opd_outbox_commit(outbox, w.room);
    return OPD_OK;
  }
  opd_outbox_undo(outbox, before);
  return opd_fail(err, OPD_RESOURCE_EXHAUSTED,
                  "cannot encode a message: out of memory, or a value of 4 GiB or more");
}
