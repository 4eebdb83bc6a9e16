/* descriptor.h: what the .proto files say, from the descriptor set that protoc made of them.
 * It is read on first use and kept for good. Call it from one thread.
 *
 * Note [Protobuf as values]: a protobuf message stands for the value that the same request or
 * result is in msgpack-RPC, so a new message needs no code. A repeated field is a LIST, even if
 * empty; a map is a MAP; a field that is not set is absent. A message's form says the rest. */
#ifndef OPD_PB_DESCRIPTOR_H
#define OPD_PB_DESCRIPTOR_H

#include "opd/value.h"

typedef enum {
  OPD_PB_FIELDS,  /* a MAP of its fields, by name */
  OPD_PB_WRAPPER, /* it has just one field, and stands for that */
  OPD_PB_CHOICE,  /* stands for the field that is set, or else for None */
  OPD_PB_JSON,    /* a choice, with numbers that JSON can't hold as strings */
  OPD_PB_TENSOR,  /* fields, of which an empty `strides` or a needless `shape` is absent */
  OPD_PB_ENTRY,   /* a key and a value, of a map */
} opd_pb_form;

/* The types in use, with descriptor.proto's numbers. */
typedef enum {
  OPD_PB_DOUBLE = 1,
  OPD_PB_INT64 = 3,
  OPD_PB_INT32 = 5,
  OPD_PB_BOOL = 8,
  OPD_PB_STRING = 9,
  OPD_PB_MESSAGE = 11,
  OPD_PB_BYTES = 12,
  OPD_PB_ENUM = 14,
} opd_pb_kind;

typedef struct opd_pb_file {
  const char *name;
  opd_bytes descriptor; /* its FileDescriptorProto */
  const struct opd_pb_file **imports;
  size_t import_count;
} opd_pb_file;

typedef struct {
  const char *name;
  uint32_t number;
  opd_pb_kind kind;
  bool repeated;
  int oneof;                      /* from 1, or 0. An `optional` field has one to itself. */
  const struct opd_pb_type *type; /* of a MESSAGE */
} opd_pb_field;

typedef struct opd_pb_type {
  const char *name; /* in full */
  opd_pb_form form;
  bool lenient; /* it is gRPC's own, and so may have gained fields */
  opd_pb_field *fields;
  size_t field_count;
} opd_pb_type;

typedef struct {
  const char *service; /* in full */
  const char *name;
  const opd_pb_type *input, *output;
  bool input_streams, output_streams;
} opd_pb_method;

static inline bool opd_pb_is_map(const opd_pb_field *field) {
  return field->type && field->type->form == OPD_PB_ENTRY;
}

/* Call it before anything else here. It does nothing once it has succeeded. */
opd_status opd_pb_load(opd_error *err);

/* Each of these gives NULL if there is none. A symbol is a full name, such as
 * "opd.v1.Dispatcher.Call", and a path is as in "/opd.v1.Dispatcher/Call". */
const opd_pb_file *opd_pb_find_file(opd_bytes name);
const opd_pb_file *opd_pb_file_of(opd_bytes symbol);
const opd_pb_type *opd_pb_find_type(const char *name);
const opd_pb_method *opd_pb_find_method(opd_bytes path);
const opd_pb_field *opd_pb_field_named(const opd_pb_type *type, const char *name);
const opd_pb_field *opd_pb_field_numbered(const opd_pb_type *type, uint32_t number);

#endif
