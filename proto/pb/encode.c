/* A message's length goes before it, so a value is walked twice: once to measure every message in
 * it, and once to write. Like nanopb's own, these functions give false if they fail. */
#include <pb_encode.h>
#include <stdlib.h>

#include "pace.h"
#include "transcode.h"

enum { FEW_LENGTHS = 32 };

typedef struct {
  pb_ostream_t stream;
  opd_outbox *outbox; /* NULL while measuring */
  size_t *lengths;    /* of the messages, in the order in which they begin */
  bool paced;
  size_t next;
  size_t capacity;
  size_t few[FEW_LENGTHS];
  const opd_pb_type *misfit; /* a type that its value did not fit */
} encoder;

static bool put_contents(encoder *e, const opd_pb_type *type, const opd_value *value);

static bool write_to_outbox(pb_ostream_t *stream, const pb_byte_t *bytes, size_t len) {
  return opd_outbox_add(stream->state, bytes, len);
}

static bool grow(encoder *e) {
  size_t *grown = malloc(2 * e->capacity * sizeof *grown);
  if (!grown) return false;
  memcpy(grown, e->lengths, e->capacity * sizeof *grown);
  if (e->lengths != e->few) free(e->lengths);
  e->lengths = grown;
  e->capacity *= 2;
  return true;
}

static bool put_message(encoder *e, const opd_pb_type *type, const opd_value *value) {
  if (e->outbox)
    return pb_encode_varint(&e->stream, e->lengths[e->next++]) && put_contents(e, type, value);
  if (e->next == e->capacity && !grow(e)) return false;
  size_t index = e->next++;
  size_t before = e->stream.bytes_written;
  if (!put_contents(e, type, value)) return false;
  e->lengths[index] = e->stream.bytes_written - before;
  return pb_encode_varint(&e->stream, e->lengths[index]);
}

static bool put_tensor(encoder *e, const opd_tensor *tensor) {
  if (!pb_encode_varint(&e->stream, opd_tensor_bytes(tensor))) return false;
  e->stream.bytes_written += opd_tensor_bytes(tensor);
  return !e->outbox || opd_outbox_add_tensor(e->outbox, tensor);
}

static bool is_list(const opd_value *value) {
  return value->kind == OPD_VALUE_LIST || value->kind == OPD_VALUE_INTS;
}

/* Whether one item of the field can hold the value. */
static bool holds(const opd_pb_field *field, const opd_value *value) {
  switch (field->kind) {
    case OPD_PB_BOOL: return value->kind == OPD_VALUE_BOOL;
    case OPD_PB_DOUBLE: return value->kind == OPD_VALUE_FLOAT;
    case OPD_PB_STRING: return value->kind == OPD_VALUE_STRING;
    case OPD_PB_BYTES: return value->kind == OPD_VALUE_BYTES || value->kind == OPD_VALUE_TENSOR;
    case OPD_PB_MESSAGE: return true;
    default: return value->kind == OPD_VALUE_INT;
  }
}

static bool put_item(encoder *e, const opd_pb_field *field, const opd_value *value) {
  pb_ostream_t *out = &e->stream;
  if (field->type)
    return pb_encode_tag(out, PB_WT_STRING, field->number) && put_message(e, field->type, value);
  switch (value->kind) {
    case OPD_VALUE_BOOL:
    case OPD_VALUE_INT:
      return pb_encode_tag(out, PB_WT_VARINT, field->number) &&
             pb_encode_varint(
                 out, (uint64_t)(value->kind == OPD_VALUE_INT ? value->integer : value->boolean));
    case OPD_VALUE_FLOAT:
      return pb_encode_tag(out, PB_WT_64BIT, field->number) && pb_encode_fixed64(out, &value->real);
    case OPD_VALUE_TENSOR:
      return pb_encode_tag(out, PB_WT_STRING, field->number) && put_tensor(e, value->tensor);
    default:
      return pb_encode_tag(out, PB_WT_STRING, field->number) &&
             pb_encode_string(out, (const pb_byte_t *)value->string.at, value->string.len);
  }
}

static bool misfit(encoder *e, const opd_pb_type *type) {
  e->misfit = type;
  return false;
}

/* Repeated numbers go one by one, which every reader must accept. */
static bool put_field(encoder *e, const opd_pb_type *type, const opd_pb_field *field,
                      const opd_value *value) {
  if (!field) return misfit(e, type);
  if (value->kind == OPD_VALUE_NONE) return true;
  if (!field->repeated) return holds(field, value) ? put_item(e, field, value) : misfit(e, type);
  bool is_map = opd_pb_is_map(field);
  if (is_map ? value->kind != OPD_VALUE_MAP : !is_list(value)) return misfit(e, type);
  bool of_ints = value->kind == OPD_VALUE_INTS;
  for (size_t i = 0; i < (of_ints ? value->ints.len : value->list.len); i++) {
    opd_value item = of_ints  ? opd_value_int(value->ints.at[i])
                     : is_map ? opd_value_list(&value->list.at[2 * i], 2)
                              : value->list.at[i];
    if (e->paced) opd_pace();
    if (!holds(field, &item)) return misfit(e, type);
    if (!put_item(e, field, &item)) return false;
  }
  return true;
}

static bool put_choice(encoder *e, const opd_pb_type *type, const opd_value *value) {
  if (value->kind == OPD_VALUE_NONE) return true;
  for (const opd_pb_field *field = type->fields; field < type->fields + type->field_count;
       field++) {
    const opd_pb_type *inner = field->type;
    bool takes_list =
        inner ? inner->form == OPD_PB_WRAPPER && !opd_pb_is_map(inner->fields) : field->repeated;
    bool fits = takes_list ? is_list(value)
                : inner    ? value->kind == OPD_VALUE_MAP
                           : holds(field, value);
    if (fits) return put_field(e, type, field, value);
  }
  return misfit(e, type);
}

static bool put_contents(encoder *e, const opd_pb_type *type, const opd_value *value) {
  const opd_list *list = &value->list;
  switch (type->form) {
    case OPD_PB_WRAPPER: return put_field(e, type, type->fields, value);
    case OPD_PB_CHOICE:
    case OPD_PB_JSON: return put_choice(e, type, value);
    case OPD_PB_ENTRY:
      return put_field(e, type, &type->fields[0], &list->at[0]) &&
             put_field(e, type, &type->fields[1], &list->at[1]);
    default: break;
  }
  if (value->kind != OPD_VALUE_MAP) return value->kind == OPD_VALUE_NONE || misfit(e, type);
  for (size_t i = 0; i < list->len; i++) {
    const opd_value *pair = &list->at[2 * i];
    if (!put_field(e, type, opd_pb_field_named(type, pair->string.at), pair + 1)) return false;
  }
  return true;
}

static bool put_whole(encoder *e, opd_outbox *outbox, size_t prefix_size, const opd_pb_type *type,
                      const opd_value *value) {
  if (!put_contents(e, type, value) || e->stream.bytes_written > INT32_MAX) return false;
  size_t len = e->stream.bytes_written;
  uint8_t prefix[OPD_PB_PREFIX_SIZE] = {0, len >> 24, len >> 16 & 255, len >> 8 & 255, len & 255};
  e->stream = (pb_ostream_t){.callback = write_to_outbox, .state = outbox, .max_size = len};
  e->outbox = outbox;
  e->next = 0;
  return opd_outbox_add(outbox, prefix, prefix_size) && put_contents(e, type, value);
}

static opd_status encode(opd_outbox *outbox, size_t prefix_size, const opd_pb_type *type,
                         const opd_value *value, opd_error *err) {
  encoder e = {.stream = PB_OSTREAM_SIZING, .paced = outbox->paced, .capacity = FEW_LENGTHS};
  e.lengths = e.few;
  opd_outbox before = *outbox;
  bool done = put_whole(&e, outbox, prefix_size, type, value);
  if (e.lengths != e.few) free(e.lengths);
  if (done) return OPD_OK;
  opd_outbox_undo(outbox, before);
  if (e.misfit) return opd_fail(err, OPD_INTERNAL, "a value does not fit in %s", e.misfit->name);
  return opd_fail(err, OPD_RESOURCE_EXHAUSTED,
                  "cannot encode a message: out of memory, or it has 2 GiB or more");
}

opd_status opd_pb_encode(opd_outbox *outbox, const opd_pb_type *type, const opd_value *value,
                         opd_error *err) {
  return encode(outbox, OPD_PB_PREFIX_SIZE, type, value, err);
}

opd_status opd_pb_encode_bare(opd_outbox *outbox, const opd_pb_type *type, const opd_value *value,
                              opd_error *err) {
  return encode(outbox, 0, type, value, err);
}
