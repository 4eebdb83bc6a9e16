/* message.h: a request, response or notification, apart from any codec. */
#ifndef OPD_MESSAGE_H
#define OPD_MESSAGE_H

#include "arena.h"
#include "limit.h"

/* What `info` reports as `protocol`. */
enum { OPD_PROTOCOL = 1 };

typedef enum { OPD_NO_MESSAGE, OPD_REQUEST, OPD_RESPONSE, OPD_NOTIFICATION } opd_message_type;

typedef struct {
  opd_message_type type;
  opd_value id;     /* an INT or BIG_INT; a notification or a unary gRPC call has none */
  opd_bytes method; /* of a request or notification, with a NUL after it */
  opd_value body;   /* a response's result; else the MAP of its fields, or None if they are amiss */
  opd_value error;  /* of a response: None, or by convention [code, message] */
  opd_arena *arena; /* of a message that was read: holds all of the above */
  size_t size;      /* of a message that was read: about how much memory that takes */
  struct opd_ticket *ticket; /* a transport may give a request one; its response has the same */
  bool is_long; /* it, or a request's result, has many values that last while the wire gives way */
} opd_message;

/* Whether a list or map within `depth` levels has enough items to hold up others. */
static inline bool opd_value_is_long(const opd_value *value, int depth) {
  enum { MANY = 1024 };
  if (value->kind == OPD_VALUE_INTS) return value->ints.len > MANY;
  if (value->kind != OPD_VALUE_LIST && value->kind != OPD_VALUE_MAP) return false;
  size_t count = value->list.len << (value->kind == OPD_VALUE_MAP);
  for (size_t i = 0; depth > 1 && count <= MANY && i < count; i++)
    if (opd_value_is_long(&value->list.at[i], depth - 1)) return true;
  return count > MANY;
}

/* The limits on a message, which are the same in every codec. */

enum { OPD_MAX_NESTING = 32 }; /* as in msgpack-c's own reader */

static inline opd_status opd_message_too_large(size_t max_bytes, opd_error *err) {
  return opd_refuse(err, max_message, OPD_RESOURCE_EXHAUSTED,
                    "the message is past the limit of %zu bytes", max_bytes);
}

static inline opd_status opd_message_too_many(size_t max_values, opd_error *err) {
  return opd_refuse(err, max_values, OPD_RESOURCE_EXHAUSTED,
                    "the message is past the limit of %zu values; send a large "
                    "tensor as binary data",
                    max_values);
}

static inline opd_status opd_message_too_deep(opd_error *err) {
  return opd_refuse(err, max_nesting, OPD_RESOURCE_EXHAUSTED,
                    "the message is past the limit of %zu levels of nesting",
                    opd_limit.max_nesting);
}

#endif
