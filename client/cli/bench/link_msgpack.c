/* The transports "socket" and "ring": msgpack-RPC. */
#include "link.h"
#include "rpc.h"

typedef struct {
  opctl_link link;
  opd_rpc_reader reader;
  bool mid_message;
} msgpack_link;

static opd_status encode(const char *method, const opd_value *fields, opd_outbox *out,
                         opd_error *err) {
  opd_message message = {method ? OPD_REQUEST : OPD_RESPONSE, opd_value_int(0), .body = *fields};
  if (method) message.method = opd_value_string(method).string;
  return opd_rpc_write(out, &message, err);
}

static opd_status start(opctl_link *link) {
  ((msgpack_link *)link)->reader = (opd_rpc_reader){SIZE_MAX, SIZE_MAX};
  return OPD_OK;
}

static void end(opctl_link *link) { opd_rpc_reader_clear(&((msgpack_link *)link)->reader); }

static bool queue(opctl_link *link, uint32_t id, opd_bytes request) {
  /* An array of four, the type of a request, and a 32-bit id. */
  uint8_t head[] = {0x94, 0, 0xce, id >> 24, id >> 16 & 255, id >> 8 & 255, id & 255};
  return opd_outbox_add(&link->requests, head, sizeof head) &&
         opd_outbox_add(&link->requests, request.at, request.len);
}

static opd_status flush(opctl_link *link) { return opctl_link_write(link, &link->requests); }

/* Consumes a response that is as expected. See Note [Answers are known by sight]. */
static bool recognize(const opctl_link *link, opd_bytes *input, opd_message *out) {
  enum { LONGEST_HEAD = 7 };
  const uint8_t *at = (const uint8_t *)input->at;
  if (input->len < LONGEST_HEAD || at[0] != 0x94 || at[1] != 1) return false;
  bool is_wide = at[2] >= 0xcc && at[2] <= 0xce; /* 1, 2 or 4 bytes of the id follow */
  if (at[2] > 127 && !is_wide) return false;
  size_t head = 3 + (is_wide ? 1U << (at[2] - 0xcc) : 0);
  uint32_t id = 0;
  for (size_t i = 2 + is_wide; i < head; i++) id = id << 8 | at[i];
  size_t len = opctl_link_recognize(link, id, (opd_bytes){input->at + head, input->len - head});
  if (!len) return false;
  *input = (opd_bytes){input->at + head + len, input->len - head - len};
  *out = (opd_message){OPD_RESPONSE, opd_value_int(id)};
  return true;
}

static opd_status parse(opctl_link *link, opd_bytes input) {
  msgpack_link *self = (msgpack_link *)link;
  while (input.len) {
    opd_message message;
    if (self->mid_message || !recognize(link, &input, &message))
      OPD_TRY(opd_rpc_read(&self->reader, &input, &message, link->err));
    self->mid_message = message.type == OPD_NO_MESSAGE;
    OPD_TRY(opctl_link_deliver(link, &message));
  }
  return OPD_OK;
}

const opctl_transport opctl_msgpack_transport = {
    "socket", false, true, sizeof(msgpack_link), 3, encode, start, end, queue, flush, parse};
const opctl_transport opctl_ring_transport = {
    "ring", true, true, sizeof(msgpack_link), 3, encode, start, end, queue, flush, parse};
