/* rpc.h: msgpack-RPC. Bytes become messages and messages bytes, with no socket and no clock. */
#ifndef OPD_RPC_H
#define OPD_RPC_H

#include "message.h"
#include "outbox.h"

/* Reading */

/* Finds where messages end, and enforces the limits before anything large is allocated. Start
 * with the two limits and zeros. Between messages it holds no memory. */
typedef struct {
  size_t max_bytes;
  size_t max_objects;
  /* The rest is private, and describes the message being read. */
  struct opd_rpc_progress {
    uint64_t size;    /* bytes seen or promised */
    uint64_t objects; /* likewise */
    uint64_t owed;    /* objects promised whose first byte has not come */
    uint64_t payload; /* bytes to pass before the next object */
    uint32_t length;  /* as much of a length field as has come */
    uint8_t tag;      /* the first byte of the object that the length is for */
    uint8_t length_left;
    uint8_t depth;
    bool discarding; /* it was refused, and is being passed over */
    char *held;      /* what came in earlier pieces */
    size_t held_len;
    size_t held_capacity;
  } at;
  uint64_t closes_at[OPD_MAX_NESTING]; /* `owed` when each container ends; the last may have */
  char head[40]; /* of a refused message: room for its array header, type, id and a short method */
} opd_rpc_reader;

/* Consumes `input`, split anywhere, up to the end of one message; call it until `input` is empty.
 * - OPD_OK: `out` is a message, whose arena the caller frees, or of type OPD_NO_MESSAGE.
 * - A failure with `out->type` set: that message is refused, and reading can go on. It has no
 *   arena. Only its `id` is valid, and until the next read its `method`, which may be empty.
 * - A failure with OPD_NO_MESSAGE: the bytes are not msgpack-RPC, and the connection is lost. */
opd_status opd_rpc_read(opd_rpc_reader *reader, opd_bytes *input, opd_message *out, opd_error *err);
void opd_rpc_reader_clear(opd_rpc_reader *reader);

/* The bytes that it holds of a message that has not come whole. */
static inline size_t opd_rpc_held(const opd_rpc_reader *reader) { return reader->at.held_len; }

/* Frees those, and will pass over the rest of that message. `out` is as after a failed read. */
void opd_rpc_abandon(opd_rpc_reader *reader, opd_message *out);

/* Writing */

/* Queues a whole message or, if memory runs out, none of it. Its arena is not used. INTS go as an
 * array, and a TENSOR as its bytes: see opd_outbox_add_tensor. */
opd_status opd_rpc_write(opd_outbox *outbox, const opd_message *message, opd_error *err);

#endif
