/* The transport "socket": msgpack-RPC. */
#include "link.h"
#include "rpc.h"

typedef struct {
  opctl_link link;
  opd_rpc_reader reader;
} msgpack_link;

static opd_status encode(const char *method, const opd_value *fields, opd_outbox *out,
                         opd_error *err) {
  opd_message request = {OPD_REQUEST, opd_value_int(0), opd_value_string(method).string, *fields};
  return opd_rpc_write(out, &request, err);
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

static opd_status parse(opctl_link *link, opd_bytes input) {
  while (input.len) {
    opd_message message;
    OPD_TRY(opd_rpc_read(&((msgpack_link *)link)->reader, &input, &message, link->err));
    OPD_TRY(opctl_link_deliver(link, &message));
  }
  return OPD_OK;
}

const opctl_transport opctl_msgpack_transport = {
    "socket", sizeof(msgpack_link), 3, encode, start, end, queue, flush, parse};
