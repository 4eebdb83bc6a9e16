/* A message is read twice: first to count its records, so that the limits are enforced before
 * anything is allocated, and then to convert them. Only the second pass goes into its parts. */
#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "message.h"
#include "pace.h"
#include "record.h"
#include "transcode.h"

enum { MAX_FIELDS = 48 };

/* What a message has for one field. */
typedef struct {
  size_t count;       /* of items; at most 1 unless it is repeated */
  opd_pb_record last; /* unless it is repeated */
  opd_value value;
} slot;

static pb_wire_type_t wire_of(const opd_pb_field *field) {
  switch (field->kind) {
    case OPD_PB_DOUBLE: return PB_WT_64BIT;
    case OPD_PB_STRING:
    case OPD_PB_BYTES:
    case OPD_PB_MESSAGE: return PB_WT_STRING;
    default: return PB_WT_VARINT;
  }
}

static bool is_packed(const opd_pb_field *field, const opd_pb_record *record) {
  return field->repeated && wire_of(field) == PB_WT_VARINT && record->wire == PB_WT_STRING;
}

static opd_status malformed(const opd_pb_decoder *d, const opd_pb_type *type) {
  return opd_invalid(d->err, "the bytes are not a valid %s", type->name);
}

/* Counting */

static opd_status count_value(opd_pb_decoder *d) {
  opd_pace();
  return ++d->values > d->max_values ? opd_message_too_many(d->max_values, d->err) : OPD_OK;
}

static opd_status tally_single(opd_pb_decoder *d, const opd_pb_type *type,
                               const opd_pb_field *field, const opd_pb_record *record,
                               slot *slots) {
  slot *own = &slots[field - type->fields];
  /* Protobuf would merge the two, which no encoder asks for. */
  if (field->type && own->count)
    return opd_invalid(d->err, "field '%s' is given twice", field->name);
  for (size_t i = 0; field->oneof && i < type->field_count; i++)
    if (type->fields[i].oneof == field->oneof) slots[i].count = 0;
  own->count = record->bits || field->oneof || field->type; /* else a zero is the same as none */
  own->last = *record;
  return OPD_OK;
}

static opd_status tally(opd_pb_decoder *d, const opd_pb_type *type, opd_bytes rest, slot *slots) {
  for (size_t i = 0; i < type->field_count; i++) slots[i].count = 0;
  for (opd_pb_record record; rest.len;) {
    if (!opd_pb_take_record(&rest, &record)) return malformed(d, type);
    OPD_TRY(count_value(d));
    const opd_pb_field *field = opd_pb_field_numbered(type, record.number);
    if (!field && type->lenient) continue;
    if (!field)
      return opd_invalid(d->err, "unknown field number %" PRIu32 " in %s", record.number,
                         type->name);
    slot *own = &slots[field - type->fields];
    if (is_packed(field, &record)) {
      for (; record.bytes.len; own->count++) {
        if (!opd_pb_take_varint(&record.bytes, &record.bits)) return malformed(d, type);
        OPD_TRY(count_value(d));
      }
    } else if (record.wire != wire_of(field)) {
      return malformed(d, type);
    } else if (field->repeated) {
      own->count++;
    } else {
      OPD_TRY(tally_single(d, type, field, &record, slots));
    }
  }
  return OPD_OK;
}

/* Converting */

static opd_status convert(opd_pb_decoder *d, const opd_pb_field *field, const opd_pb_record *record,
                          opd_value *out) {
  opd_bytes bytes = record->bytes;
  switch (field->kind) {
    case OPD_PB_MESSAGE: return opd_pb_decode(d, field->type, bytes, out);
    case OPD_PB_BOOL: *out = opd_value_bool(record->bits != 0); break;
    case OPD_PB_INT64: *out = opd_value_int((int64_t)record->bits); break;
    case OPD_PB_INT32:
    case OPD_PB_ENUM: *out = opd_value_int((int32_t)record->bits); break;
    case OPD_PB_DOUBLE:
      *out = opd_value_float(0);
      memcpy(&out->real, &record->bits, sizeof out->real);
      break;
    case OPD_PB_BYTES: *out = (opd_value){.kind = OPD_VALUE_BYTES, .string = bytes}; break;
    case OPD_PB_STRING:
      bytes.at = opd_arena_string(d->arena, bytes.at, bytes.len);
      *out = (opd_value){.kind = OPD_VALUE_STRING, .string = bytes};
      return bytes.at ? OPD_OK : opd_no_memory(d->err);
  }
  return OPD_OK;
}

static opd_status append(opd_pb_decoder *d, const opd_pb_field *field, opd_pb_record *record,
                         opd_list *list) {
  if (is_packed(field, record)) {
    while (opd_pb_take_varint(&record->bytes, &record->bits)) {
      opd_pace();
      OPD_TRY(convert(d, field, record, &list->at[list->len++]));
    }
    return OPD_OK;
  }
  if (!opd_pb_is_map(field)) return convert(d, field, record, &list->at[list->len++]);
  opd_value entry;
  OPD_TRY(convert(d, field, record, &entry));
  memcpy(&list->at[2 * list->len++], entry.list.at, 2 * sizeof entry);
  return OPD_OK;
}

static opd_status descend(opd_pb_decoder *d) {
  return (size_t)++d->depth > opd_limit.max_nesting ? opd_message_too_deep(d->err) : OPD_OK;
}

static opd_status gather(opd_pb_decoder *d, const opd_pb_field *field, opd_bytes rest, slot *own) {
  if (opd_pb_is_map(field) && !own->count) return OPD_OK;
  opd_value *items = opd_arena_alloc(d->arena, own->count << opd_pb_is_map(field), sizeof *items);
  if (!items) return opd_no_memory(d->err);
  own->value = opd_pb_is_map(field) ? opd_value_map(items, 0) : opd_value_list(items, 0);
  if (!own->count) return OPD_OK;
  OPD_TRY(descend(d));
  for (opd_pb_record record;
       own->value.list.len < own->count && opd_pb_take_record(&rest, &record);) {
    opd_pace();
    if (record.number == field->number) OPD_TRY(append(d, field, &record, &own->value.list));
  }
  d->depth--;
  return OPD_OK;
}

static opd_status fill(opd_pb_decoder *d, const opd_pb_type *type, opd_bytes bytes, slot *slots) {
  for (size_t i = 0; i < type->field_count; i++) {
    const opd_pb_field *field = &type->fields[i];
    slots[i].value = opd_value_none();
    if (field->repeated)
      OPD_TRY(gather(d, field, bytes, &slots[i]));
    else if (slots[i].count)
      OPD_TRY(convert(d, field, &slots[i].last, &slots[i].value));
  }
  return OPD_OK;
}

/* Forms */

static opd_status make_map(opd_pb_decoder *d, const opd_pb_type *type, const slot *slots,
                           opd_value *out) {
  size_t len = 0;
  for (size_t i = 0; i < type->field_count; i++) len += slots[i].value.kind != OPD_VALUE_NONE;
  opd_value *pair = opd_arena_alloc(d->arena, len, 2 * sizeof *pair);
  if (!pair) return opd_no_memory(d->err);
  *out = opd_value_map(pair, len);
  d->values += len; /* the names */
  for (size_t i = 0; i < type->field_count; i++) {
    if (slots[i].value.kind == OPD_VALUE_NONE) continue;
    *pair++ = opd_value_string(type->fields[i].name);
    *pair++ = slots[i].value;
  }
  return OPD_OK;
}

static opd_status make_entry(opd_pb_decoder *d, const slot *slots, opd_value *out) {
  opd_value *pair = opd_arena_alloc(d->arena, 2, sizeof *pair);
  if (!pair) return opd_no_memory(d->err);
  pair[0] = slots[0].count ? slots[0].value : opd_value_string("");
  pair[1] = slots[1].value;
  *out = opd_value_list(pair, 2);
  return OPD_OK;
}

static opd_status choose(opd_pb_decoder *d, const opd_pb_type *type, const slot *slots,
                         opd_value *out) {
  size_t chosen = 0;
  for (size_t i = 1; i < type->field_count; i++) {
    if (slots[i].count && slots[chosen].count)
      return opd_invalid(d->err, "%s: set '%s' or '%s', not both", type->name,
                         type->fields[chosen].name, type->fields[i].name);
    if (slots[i].count) chosen = i;
  }
  /* JSON's null is the one enumeration among the choices. */
  bool is_null = type->fields[chosen].kind == OPD_PB_ENUM;
  bool is_unset = type->form != OPD_PB_WRAPPER && !slots[chosen].count;
  *out = is_null || is_unset ? opd_value_none() : slots[chosen].value;
  return OPD_OK;
}

/* Any other string is left for whoever wants a number to refuse. */
static void read_spelled_number(opd_value *value) {
  opd_bytes text = value->string;
  char *end;
  errno = 0;
  int64_t whole = strtoll(text.at, &end, 10);
  if (text.len && end == text.at + text.len && !errno) *value = opd_value_int(whole);
  if (strcmp(text.at, "NaN") == 0) *value = opd_value_float(NAN);
  if (strcmp(text.at, "Infinity") == 0) *value = opd_value_float(INFINITY);
  if (strcmp(text.at, "-Infinity") == 0) *value = opd_value_float(-INFINITY);
}

static slot *slot_named(const opd_pb_type *type, slot *slots, const char *name) {
  return &slots[opd_pb_field_named(type, name) - type->fields];
}

static void trim_tensor(const opd_pb_type *type, slot *slots) {
  slot *strides = slot_named(type, slots, "strides");
  slot *shape = slot_named(type, slots, "shape");
  if (!strides->count) strides->value = opd_value_none();
  if (!shape->count && slot_named(type, slots, "values")->count) shape->value = opd_value_none();
}

opd_status opd_pb_decode(opd_pb_decoder *decoder, const opd_pb_type *type, opd_bytes bytes,
                         opd_value *out) {
  slot slots[MAX_FIELDS];
  if (type->field_count > MAX_FIELDS)
    return opd_fail(decoder->err, OPD_INTERNAL, "%s has too many fields", type->name);
  bool makes_map = type->form == OPD_PB_FIELDS || type->form == OPD_PB_TENSOR;
  if (makes_map) OPD_TRY(descend(decoder));
  OPD_TRY(tally(decoder, type, bytes, slots));
  OPD_TRY(fill(decoder, type, bytes, slots));
  decoder->depth -= makes_map;

  if (type->form == OPD_PB_TENSOR) trim_tensor(type, slots);
  if (makes_map) return make_map(decoder, type, slots, out);
  assert(type->field_count >= (type->form == OPD_PB_ENTRY ? 2 : 1));
  if (type->form == OPD_PB_ENTRY) return make_entry(decoder, slots, out);
  /* A choice and what it holds are one value. */
  decoder->values -= type->form != OPD_PB_WRAPPER && bytes.len;
  OPD_TRY(choose(decoder, type, slots, out));
  if (type->form == OPD_PB_JSON && out->kind == OPD_VALUE_STRING) read_spelled_number(out);
  return OPD_OK;
}
