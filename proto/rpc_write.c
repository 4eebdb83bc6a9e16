#include <msgpack.h>
#include <stdlib.h>

#include "rpc.h"

/* Some bytes of the queue: encoded ones, which follow this structure, or those of a tensor. */
typedef struct opd_rpc_chunk {
  struct opd_rpc_chunk *next;
  opd_tensor *tensor;
  char *bytes;
  size_t sent;
  size_t len;
  size_t capacity;
} chunk;

/* A quiet connection keeps one small chunk. A long queue grows by large ones. */
enum { SMALL_CHUNK = 4096, LARGE_CHUNK = 65536 };

static chunk *add_chunk(opd_rpc_writer *writer, size_t capacity) {
  chunk *added = malloc(sizeof *added + capacity);
  if (!added) return NULL;
  *added = (chunk){.bytes = (char *)(added + 1), .capacity = capacity};
  *(writer->tail ? &writer->tail->next : &writer->head) = added;
  writer->tail = added;
  return added;
}

static chunk *free_chunk(chunk *spent) {
  chunk *next = spent->next;
  opd_tensor_release(spent->tensor);
  free(spent);
  return next;
}

/* Like msgpack-c's own functions, those that pack return 0 unless they fail. */
static int append(void *data, const char *bytes, size_t len) {
  opd_rpc_writer *writer = data;
  chunk *tail = writer->tail;
  if (len == 0) return 0;
  if (!tail || tail->len + len > tail->capacity) {
    size_t usual =
        writer->size < SMALL_CHUNK / 2 || (tail && tail->tensor) ? SMALL_CHUNK : LARGE_CHUNK;
    tail = add_chunk(writer, len > usual ? len : usual);
    if (!tail) return -1;
  }
  memcpy(tail->bytes + tail->len, bytes, len);
  tail->len += len;
  writer->size += len;
  return 0;
}

static int pack_bytes(msgpack_packer *packer, const char *bytes, size_t len) {
  return len > UINT32_MAX || msgpack_pack_bin(packer, len) || append(packer->data, bytes, len);
}

static int pack_string(msgpack_packer *packer, opd_bytes text) {
  return text.len > UINT32_MAX || msgpack_pack_str(packer, text.len) ||
         append(packer->data, text.at, text.len);
}

static int pack_tensor(msgpack_packer *packer, const opd_tensor *tensor) {
  opd_rpc_writer *writer = packer->data;
  size_t len = opd_tensor_bytes(tensor);
  if (len < OPD_RPC_COPY_BELOW) return pack_bytes(packer, tensor->data, len);
  if (len > UINT32_MAX || msgpack_pack_bin(packer, len)) return -1;
  chunk *added = add_chunk(writer, 0);
  if (!added) return -1;
  *added = (chunk){.tensor = opd_tensor_retain(tensor), .bytes = tensor->data, .len = len};
  writer->size += len;
  return 0;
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

opd_status opd_rpc_write(opd_rpc_writer *writer, const opd_message *message, opd_error *err) {
  opd_rpc_writer before = *writer;
  size_t tail_len = before.tail ? before.tail->len : 0;
  msgpack_packer packer;
  msgpack_packer_init(&packer, writer, append);
  if (pack_message(&packer, message) == 0) return OPD_OK;

  for (chunk *added = before.tail ? before.tail->next : writer->head; added;)
    added = free_chunk(added);
  if (before.tail) {
    before.tail->next = NULL;
    before.tail->len = tail_len;
  }
  *writer = before;
  return opd_fail(err, OPD_RESOURCE_EXHAUSTED,
                  "cannot encode a message: out of memory, or a value of 4 GiB or more");
}

size_t opd_rpc_output(const opd_rpc_writer *writer, struct iovec *vectors, size_t max) {
  size_t count = 0;
  for (const chunk *at = writer->head; at && count < max; at = at->next)
    if (at->sent < at->len)
      vectors[count++] = (struct iovec){at->bytes + at->sent, at->len - at->sent};
  return count;
}

void opd_rpc_sent(opd_rpc_writer *writer, size_t size) {
  writer->size -= size;
  while (writer->head) {
    chunk *head = writer->head;
    if (size < head->len - head->sent) {
      head->sent += size;
      return;
    }
    size -= head->len - head->sent;
    if (!head->next && head->capacity == SMALL_CHUNK) {
      head->sent = head->len = 0;
      return;
    }
    writer->head = free_chunk(head);
  }
  writer->tail = NULL;
}

void opd_rpc_writer_clear(opd_rpc_writer *writer) {
  while (writer->head) writer->head = free_chunk(writer->head);
  *writer = (opd_rpc_writer){0};
}
