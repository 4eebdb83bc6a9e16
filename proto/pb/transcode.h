/* transcode.h: between protobuf and values, for any type. See Note [Protobuf as values]. */
#ifndef OPD_PB_TRANSCODE_H
#define OPD_PB_TRANSCODE_H

#include "arena.h"
#include "descriptor.h"
#include "outbox.h"

/* Start with the first three and zeros. */
typedef struct {
  opd_arena *arena;
  size_t max_values;
  opd_error *err;
  size_t values; /* so far */
  int depth;     /* of the lists and maps that are open */
} opd_pb_decoder;

/* The value is in the arena, except that BYTES point into `bytes` and have no NUL after them. */
opd_status opd_pb_decode(opd_pb_decoder *decoder, const opd_pb_type *type, opd_bytes bytes,
                         opd_value *out);

/* In gRPC a message comes after a byte that says whether it is compressed, and its length. */
enum { OPD_PB_PREFIX_SIZE = 5 };

/* Queues a whole message with its prefix, or none of it. A TENSOR goes as its bytes: see
 * opd_outbox_add_tensor. */
opd_status opd_pb_encode(opd_outbox *outbox, const opd_pb_type *type, const opd_value *value,
                         opd_error *err);

/* The same with no prefix, as in a file. */
opd_status opd_pb_encode_bare(opd_outbox *outbox, const opd_pb_type *type, const opd_value *value,
                              opd_error *err);

#endif
