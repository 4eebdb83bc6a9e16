#include "envelope.h"

#include <inttypes.h>

#include "readable.h"
#include "record.h"

enum { ID = 1, NOTIFY = 2, REPLY = 3 }; /* in SessionRequest; any other field is a method's */

/* Reading */

/* `as_values` is for the codec, and no field of the method. */
static bool take_as_values(opd_value *fields) {
  opd_value *flag = opd_value_get(fields, "as_values");
  if (flag) memmove(flag - 1, &fields->list.at[2 * --fields->list.len], 2 * sizeof *flag);
  return flag != NULL;
}

static opd_status read_request(opd_pb_decoder *decoder, const opd_pb_field *method, opd_bytes bytes,
                               opd_message *out, opd_pb_answering *answering) {
  decoder->depth = 2; /* the same nesting as in msgpack-RPC, with its two arrays */
  OPD_TRY(opd_pb_decode(decoder, method->type, bytes, &out->body));
  *answering = (opd_pb_answering){method->name, take_as_values(&out->body)};
  out->method = opd_value_string(method->name).string;
  return OPD_OK;
}

/* Gives a kernel's reply the form that it has in msgpack-RPC. */
static opd_status read_reply(opd_pb_decoder *decoder, const opd_pb_type *type, opd_bytes bytes,
                             opd_message *out) {
  opd_value reply;
  OPD_TRY(opd_pb_decode(decoder, type, bytes, &reply));
  const opd_value *results = opd_value_get(&reply, "results");
  const opd_value *error = opd_value_get(&reply, "error");
  if (!error) {
    out->body = results ? *results : reply.list.len ? reply : opd_value_none();
    return OPD_OK;
  }
  opd_value *pair = opd_arena_alloc(decoder->arena, 2, sizeof *pair);
  if (!pair) return opd_no_memory(decoder->err);
  const opd_value *code = opd_value_get(error, "code");
  const opd_value *text = opd_value_get(error, "message");
  pair[0] = code ? *code : opd_value_none();
  pair[1] = text ? *text : opd_value_string("the kernel failed, and gave no message");
  out->error = opd_value_list(pair, 2);
  return OPD_OK;
}

static opd_status hand_over(const opd_pb_decoder *decoder, opd_bytes bytes, opd_message *out) {
  out->arena = decoder->arena;
  out->size = bytes.len + decoder->values * sizeof(opd_value);
  return OPD_OK;
}

opd_status opd_pb_read_unary(opd_pb_decoder *decoder, const opd_pb_method *method, opd_bytes bytes,
                             opd_message *out, opd_pb_answering *answering) {
  *out = (opd_message){.type = OPD_REQUEST};
  const opd_pb_type *envelope = opd_pb_find_type("opd.v1.SessionRequest");
  const opd_pb_field *field = envelope->fields;
  while (field < envelope->fields + envelope->field_count && field->type != method->input) field++;
  if (field == envelope->fields + envelope->field_count)
    return opd_fail(decoder->err, OPD_INTERNAL, "%s lacks %s", envelope->name, method->name);
  OPD_TRY(read_request(decoder, field, bytes, out, answering));
  return hand_over(decoder, bytes, out);
}

/* Sets the type and id, and finds the body. False if the bytes are malformed or cut short. */
static bool open_envelope(opd_bytes rest, opd_message *out, opd_pb_record *body) {
  enum { MAX_RECORDS = 16 };
  *out = (opd_message){.id = opd_value_int(0)};
  *body = (opd_pb_record){0};
  bool notify = false;
  bool whole = true;
  for (int i = 0; whole && rest.len && i < MAX_RECORDS; i++) {
    opd_pb_record record;
    whole = opd_pb_take_record(&rest, &record);
    if (record.number > NOTIFY)
      *body = record;
    else if (!whole || record.wire != PB_WT_VARINT)
      return false;
    else if (record.number == ID)
      out->id.integer = (int64_t)record.bits;
    else
      notify = record.bits != 0;
  }
  out->type = body->number == REPLY ? OPD_RESPONSE : notify ? OPD_NOTIFICATION : OPD_REQUEST;
  return whole && !rest.len;
}

opd_message opd_pb_identify(opd_bytes head) {
  opd_message message;
  opd_pb_record body;
  open_envelope(head, &message, &body);
  if (!body.number) message.type = OPD_NO_MESSAGE;
  return message;
}

opd_status opd_pb_read_session(opd_pb_decoder *decoder, const opd_pb_method *session,
                               opd_bytes bytes, opd_message *out, opd_pb_answering *answering) {
  opd_pb_record body;
  if (!open_envelope(bytes, out, &body) || (body.number && body.wire != PB_WT_STRING)) {
    out->type = OPD_NO_MESSAGE;
    return opd_invalid(decoder->err, "the bytes are not a valid %s", session->input->name);
  }
  if (!body.number) return opd_invalid(decoder->err, "the request names no method");
  const opd_pb_field *field = opd_pb_field_numbered(session->input, body.number);
  if (!field)
    return opd_fail(decoder->err, OPD_UNIMPLEMENTED, "unknown method, of field number %" PRIu32,
                    body.number);
  OPD_TRY(body.number == REPLY ? read_reply(decoder, field->type, body.bytes, out)
                               : read_request(decoder, field, body.bytes, out, answering));
  return hand_over(decoder, bytes, out);
}

/* Writing */

static opd_status write_value(opd_outbox *outbox, const opd_pb_type *type, const opd_value *value,
                              bool as_values, opd_error *err) {
  if (!as_values) return opd_pb_encode(outbox, type, value, err);
  opd_arena *arena = opd_arena_new();
  opd_value readable;
  opd_status status = arena ? opd_pb_readable(arena, value, &readable, err) : opd_no_memory(err);
  if (status == OPD_OK) status = opd_pb_encode(outbox, type, &readable, err);
  opd_arena_free(arena);
  return status;
}

opd_status opd_pb_write_unary(opd_outbox *outbox, const opd_pb_method *method,
                              const opd_value *result, const opd_pb_answering *answering,
                              opd_error *err) {
  return write_value(outbox, method->output, result, answering->as_values, err);
}

opd_status opd_pb_write_session(opd_outbox *outbox, const opd_pb_method *session,
                                const opd_message *message, const opd_pb_answering *answering,
                                opd_error *err) {
  const char *field = message->method.at;
  opd_value body = message->body.kind == OPD_VALUE_NONE ? opd_value_map(NULL, 0) : message->body;
  opd_value error[] = {opd_value_string("code"), {0}, opd_value_string("message"), {0}};
  if (message->error.kind != OPD_VALUE_NONE) {
    error[1] = message->error.list.at[0];
    error[3] = message->error.list.at[1];
    field = "error";
    body = OPD_VALUE_PAIRS(error);
  } else if (answering) {
    field = answering->method;
  }
  opd_value pairs[] = {opd_value_string("id"), message->id, opd_value_string(field), body};
  opd_value envelope = OPD_VALUE_PAIRS(pairs);
  return write_value(outbox, session->output, &envelope, answering && answering->as_values, err);
}
