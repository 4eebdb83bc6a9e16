/* A short message that has come whole is unpacked at once. Any other is first found with a scanner
 * that allocates nothing, since unpacking allocates whatever a header declares. Only the scanner
 * refuses a message. */
#include <stdlib.h>

#include "discard.h"
#include "rpc.h"
#include "rpc_unpack.h"

typedef struct opd_rpc_progress progress;

enum { SHORT_MESSAGE = 512 };

/* Scanning */

static bool is_array(uint8_t tag) { return tag >> 4 == 0x9 || tag == 0xdc || tag == 0xdd; }
static bool is_map(uint8_t tag) { return tag >> 4 == 0x8 || tag == 0xde || tag == 0xdf; }
static bool is_fixstr(uint8_t tag) { return tag >> 5 == 0xa0 >> 5; }
static bool is_text(uint8_t tag) {
  return is_fixstr(tag) || (tag >= 0xc4 && tag <= 0xc6) || (tag >= 0xd9 && tag <= 0xdb);
}
static bool is_fixint(uint8_t tag) { return tag < 0x80 || tag >= 0xe0; }
static bool is_integer(uint8_t tag) { return is_fixint(tag) || (tag >= 0xcc && tag <= 0xd3); }

/* For each tag from 0xc0 to 0xdf: the size of its length field, and of what follows besides. */
static const uint8_t length_size[32] = {0, 0, 0, 0, 1, 2, 4, 1, 2, 4, 0, 0, 0, 0, 0, 0,
                                        0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 4, 2, 4, 2, 4};
static const uint8_t fixed_size[32] = {0, 0, 0, 0, 0, 0, 0, 1, 1,  1, 4, 8, 1, 2, 4, 8,
                                       1, 2, 4, 8, 2, 3, 5, 9, 17, 0, 0, 0, 0, 0, 0, 0};
static bool is_tabled(uint8_t tag) { return tag >> 5 == 0xc0 >> 5; }

static void begin_object(progress *at, uint8_t tag) {
  at->owed--;
  at->tag = tag;
  at->length_left = is_tabled(tag) ? length_size[tag & 31] : 0;
  at->length = is_fixstr(tag) ? tag & 31 : tag >> 5 == 0x80 >> 5 ? tag & 15 : 0;
}

static bool is_past_limit(const opd_rpc_reader *reader) {
  const progress *at = &reader->at;
  return !at->discarding && (at->size > reader->max_bytes || at->objects > reader->max_objects);
}

static opd_status refuse_size(const opd_rpc_reader *reader, opd_error *err) {
  return reader->at.size > reader->max_bytes ? opd_message_too_large(reader->max_bytes, err)
                                             : opd_message_too_many(reader->max_objects, err);
}

/* Opens a container, after which `outer` objects are owed. False if it would be too deep. */
static inline bool nest(opd_rpc_reader *reader, uint64_t outer) {
  uint8_t depth = reader->at.depth;
  while (depth && reader->closes_at[depth - 1] > outer) depth--;
  if (depth == opd_limit.max_nesting) return false;
  reader->closes_at[depth] = outer;
  reader->at.depth = depth + 1;
  return true;
}

/* Takes in what an object's header promises, once all of the header has come. */
static opd_status end_header(opd_rpc_reader *reader, opd_error *err) {
  progress *at = &reader->at;
  uint64_t outer = at->owed;
  bool opens = is_array(at->tag) || is_map(at->tag);
  if (opens) {
    uint64_t items = (uint64_t)at->length << is_map(at->tag);
    at->owed += items;
    at->objects += items;
  } else {
    at->payload = (uint64_t)at->length + (is_tabled(at->tag) ? fixed_size[at->tag & 31] : 0);
    at->size += at->payload;
  }
  if (is_past_limit(reader)) return refuse_size(reader, err);
  return !opens || at->discarding || nest(reader, outer) ? OPD_OK : opd_message_too_deep(err);
}

/* Most of a message is objects whose header is only a tag. This passes a run of those quickly, up
 * to one that is cut off or too deep, and returns its size. */
static size_t pass_short_objects(opd_rpc_reader *reader, const char *bytes, size_t len) {
  size_t used = 0;
  uint64_t owed = reader->at.owed;
  for (; owed && used < len; owed--, used++) {
    uint8_t tag = (uint8_t)bytes[used];
    if (is_fixstr(tag)) {
      if ((tag & 31U) >= len - used) break;
      used += tag & 31U;
    } else if (!is_fixint(tag)) {
      if (is_tabled(tag) || !nest(reader, owed - 1)) break;
      uint64_t items = (tag & 15U) << is_map(tag);
      owed += items;
      reader->at.objects += items;
    }
  }
  reader->at.owed = owed;
  reader->at.size += used;
  return used;
}

static bool is_complete(const progress *at) {
  return !at->owed && !at->payload && !at->length_left;
}

/* Advances over `input` until it or the message ends, or a limit is passed. */
static opd_status scan(opd_rpc_reader *reader, opd_bytes input, size_t *used, opd_error *err) {
  progress *at = &reader->at;
  if (at->size == 0) {
    if (!is_array((uint8_t)input.at[0]))
      return opd_invalid(err, "not msgpack-RPC: a message must be an array");
    at->owed = 1;
  }
  while (*used < input.len && !is_complete(at)) {
    if (at->payload) {
      size_t step = at->payload < input.len - *used ? at->payload : input.len - *used;
      at->payload -= step;
      *used += step;
      continue;
    }
    if (!at->length_left) {
      *used += pass_short_objects(reader, input.at + *used, input.len - *used);
      if (is_past_limit(reader)) return refuse_size(reader, err);
      if (*used == input.len || !at->owed) break;
    }
    uint8_t byte = (uint8_t)input.at[(*used)++];
    at->size++;
    if (at->length_left) {
      at->length = at->length << 8 | byte;
      at->length_left--;
    } else if (byte == 0xc1) {
      return opd_invalid(err, "not msgpack: no value starts with the byte 0xc1");
    } else {
      begin_object(at, byte);
    }
    if (!at->length_left) OPD_TRY(end_header(reader, err));
  }
  return OPD_OK;
}

/* Keeps a piece of a message, with a byte to spare. The buffer grows with what has come, never
 * with what is only promised. */
static bool hold(progress *at, const char *bytes, size_t len) {
  if (at->held_len + len >= at->held_capacity) {
    size_t capacity = 2 * (at->held_len + len) + 1;
    char *grown = opd_move_block(at->held, at->held_len, capacity);
    if (!grown) return false;
    at->held = grown;
    at->held_capacity = capacity;
  }
  memcpy(at->held + at->held_len, bytes, len);
  at->held_len += len;
  return true;
}

static void drop_held(progress *at) {
  opd_discard_block(at->held);
  at->held = NULL;
  at->held_len = at->held_capacity = 0;
}

void opd_rpc_reader_clear(opd_rpc_reader *reader) {
  if (reader->at.held) opd_discard_block(reader->at.held);
  reader->at = (progress){0};
}

/* Decoding */

/* Sets the type and id from a message's first two elements, or leaves OPD_NO_MESSAGE. */
static void identify(const opd_value *type, const opd_value *id, opd_message *out) {
  if (type->kind != OPD_VALUE_INT) return;
  if (type->integer == 2) out->type = OPD_NOTIFICATION;
  if (id->kind != OPD_VALUE_INT && id->kind != OPD_VALUE_BIG_INT) return;
  out->id = *id;
  if (type->integer == 0) out->type = OPD_REQUEST;
  if (type->integer == 1) out->type = OPD_RESPONSE;
}

/* Identifies a message that won't be decoded, from what is held of it and the piece after that. */
static void identify_refused(opd_rpc_reader *reader, opd_bytes piece, opd_message *out) {
  enum { HEAD_SIZE = sizeof reader->head - 1 };
  const progress *at = &reader->at;
  char *head = reader->head;
  size_t len = at->held_len < HEAD_SIZE ? at->held_len : HEAD_SIZE;
  if (len) memcpy(head, at->held, len);
  size_t more = piece.len < HEAD_SIZE - len ? piece.len : HEAD_SIZE - len;
  memcpy(head + len, piece.at, more);
  len += more;

  opd_value first[2] = {opd_value_none(), opd_value_none()};
  size_t offset = 1 + (is_tabled((uint8_t)head[0]) ? length_size[head[0] & 31] : 0);
  for (int i = 0; i < 2 && offset < len && is_integer((uint8_t)head[offset]); i++) {
    opd_unpacked number;
    if (!opd_rpc_unpack(head + offset, len - offset, 0, NULL, &number)) break;
    first[i] = number.root;
    offset += number.size;
  }
  identify(&first[0], &first[1], out);
  opd_unpacked method;
  if (offset < len && is_text((uint8_t)head[offset]) &&
      opd_rpc_unpack(head + offset, len - offset, 0, NULL, &method))
    out->method = method.root.string;
}

static void discard(opd_rpc_reader *reader, opd_bytes piece, opd_message *out) {
  identify_refused(reader, piece, out);
  drop_held(&reader->at);
  reader->at.discarding = true;
}

void opd_rpc_abandon(opd_rpc_reader *reader, opd_message *out) {
  *out = (opd_message){.type = OPD_NO_MESSAGE};
  discard(reader, (opd_bytes){"", 0}, out);
}

/* Moves the method of a refused message out of the bytes that are about to be freed. */
static void keep_method(opd_rpc_reader *reader, opd_message *out) {
  size_t len = out->method.len < sizeof reader->head ? out->method.len : 0;
  if (len) memcpy(reader->head, out->method.at, len);
  reader->head[len] = '\0';
  out->method = (opd_bytes){reader->head, len};
}

/* The map in `params`, an empty one if there is nothing in it, or else None. */
static opd_value fields_of(const opd_value *params) {
  if (params->kind == OPD_VALUE_NONE) return opd_value_map(NULL, 0); /* Go's empty slice */
  if (params->kind != OPD_VALUE_LIST || params->list.len > 1) return opd_value_none();
  if (!params->list.len || params->list.at->kind == OPD_VALUE_NONE) return opd_value_map(NULL, 0);
  return params->list.at->kind == OPD_VALUE_MAP ? *params->list.at : opd_value_none();
}

static bool is_name(const opd_value *value) {
  return value->kind == OPD_VALUE_STRING || value->kind == OPD_VALUE_BYTES;
}

static opd_status open_envelope(opd_rpc_reader *reader, const opd_unpacked *whole, opd_message *out,
                                opd_error *err) {
  opd_list parts = whole->root.list;
  out->size = whole->size + whole->objects * sizeof(opd_value);
  if (parts.len >= 2) identify(&parts.at[0], &parts.at[1], out);
  size_t method = out->type == OPD_NOTIFICATION ? 1 : 2;
  if (out->type == OPD_NO_MESSAGE || parts.len != method + 2) {
    if (method < parts.len && is_name(&parts.at[method])) out->method = parts.at[method].string;
    keep_method(reader, out);
    return opd_invalid(err,
                       "not msgpack-RPC: expected [0, id, method, params], "
                       "[1, id, error, result] or [2, method, params]");
  }
  const opd_value *last = &parts.at[parts.len - 1];
  if (out->type == OPD_RESPONSE) {
    out->error = last[-1];
    out->body = *last;
    return OPD_OK;
  }
  if (!is_name(&last[-1]))
    return opd_invalid(err, "the method: expected a string, got %s",
                       opd_value_kind_name(last[-1].kind));
  out->method = last[-1].string;
  out->body = fields_of(last);
  return OPD_OK;
}

/* Decodes the message that ends with `piece`, into an arena that takes over what is held. */
static opd_status decode(opd_rpc_reader *reader, opd_bytes piece, opd_message *out,
                         opd_error *err) {
  progress *at = &reader->at;
  bool in_pieces = at->held_len > 0;
  char *bytes = NULL;
  out->arena = opd_arena_new();
  if (out->arena && !in_pieces) bytes = opd_arena_string(out->arena, piece.at, piece.len);
  if (out->arena && in_pieces && hold(at, piece.at, piece.len)) bytes = at->held;
  opd_unpacked whole;
  if (!bytes || !opd_rpc_unpack(bytes, at->size, at->objects, out->arena, &whole)) {
    identify_refused(reader, piece, out);
    return opd_no_memory(err);
  }
  OPD_TRY(open_envelope(reader, &whole, out, err));
  at->held = NULL;
  opd_message refused = *out;
  keep_method(reader, &refused);
  opd_status status =
      in_pieces ? opd_arena_defer(out->arena, opd_discard_block, bytes, err) : OPD_OK;
  if (status != OPD_OK) *out = refused;
  return status;
}

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

/* Gives the arena of the message that `input` starts with, if that is short, whole and within the
 * limits. Else NULL. An object takes a byte at least, which bounds what an attempt can waste. */
static opd_arena *unpack_short(const opd_rpc_reader *reader, opd_bytes input, opd_unpacked *out) {
  if (reader->at.size || opd_limit.max_nesting < OPD_MAX_NESTING) return NULL;
  size_t len = least(least(input.len, reader->max_bytes), SHORT_MESSAGE);
  opd_arena *arena = opd_arena_new();
  char *bytes = arena ? opd_arena_string(arena, input.at, len) : NULL;
  if (bytes && opd_rpc_unpack(bytes, len, least(len, reader->max_objects), arena, out) &&
      out->root.kind == OPD_VALUE_LIST)
    return arena;
  opd_arena_free(arena);
  return NULL;
}

static opd_status scan_and_decode(opd_rpc_reader *reader, opd_bytes *input, opd_message *out,
                                  opd_error *err) {
  progress *at = &reader->at;
  opd_bytes piece = {input->at, 0};
  opd_status status = scan(reader, *input, &piece.len, err);
  input->at += piece.len;
  input->len -= piece.len;
  if (status == OPD_INVALID_ARGUMENT) return status;

  if (status == OPD_OK && !at->discarding && !is_complete(at) && !hold(at, piece.at, piece.len))
    status = opd_no_memory(err);
  if (status != OPD_OK) discard(reader, piece, out);
  if (!is_complete(at)) return status;
  if (!at->discarding) status = decode(reader, piece, out, err);
  opd_rpc_reader_clear(reader);
  return status;
}

opd_status opd_rpc_read(opd_rpc_reader *reader, opd_bytes *input, opd_message *out,
                        opd_error *err) {
  *out = (opd_message){.type = OPD_NO_MESSAGE};
  if (input->len == 0) return OPD_OK;
  opd_unpacked whole;
  out->arena = unpack_short(reader, *input, &whole);
  opd_status status;
  if (out->arena) {
    *input = (opd_bytes){input->at + whole.size, input->len - whole.size};
    status = open_envelope(reader, &whole, out, err);
  } else {
    status = scan_and_decode(reader, input, out, err);
  }
  if (status != OPD_OK) {
    opd_arena_free(out->arena);
    out->arena = NULL;
  }
  return status;
}
