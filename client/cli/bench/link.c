#include "link.h"

enum { VECTORS = 64, READ_SIZE = 1 << 18 };

const opctl_transport *const opctl_transports[] = {&opctl_msgpack_transport, &opctl_ring_transport,
                                                   &opctl_grpc_transport, NULL};

opd_status opctl_link_encode(const opctl_transport *transport, const char *method,
                             const opd_value *fields, opd_arena *arena, opd_bytes *out,
                             opd_error *err) {
  opd_outbox outbox = {0};
  OPD_TRY(transport->encode(method, fields, &outbox, err));
  opd_outbox_sent(&outbox, transport->blank_head);
  char *bytes = opd_arena_alloc(arena, outbox.size, 1);
  *out = (opd_bytes){bytes, outbox.size};
  for (struct iovec piece; bytes && outbox.size; bytes += piece.iov_len) {
    opd_outbox_peek(&outbox, &piece, 1);
    memcpy(bytes, piece.iov_base, piece.iov_len);
    opd_outbox_sent(&outbox, piece.iov_len);
  }
  opd_outbox_clear(&outbox);
  return bytes ? OPD_OK : opd_no_memory(err);
}

static void close_link(void *arg) {
  opctl_link *link = arg;
  link->transport->end(link);
  opd_outbox_clear(&link->requests);
  opd_transport_close(&link->socket);
}

opd_status opctl_link_open(const opctl_transport *transport, const opd_target *target,
                           opd_arena *arena, opctl_link **out, opd_error *err) {
  opctl_link *link = *out = opd_arena_alloc(arena, 1, transport->link_size);
  if (!link) return opd_no_memory(err);
  memset(link, 0, transport->link_size);
  link->transport = transport;
  link->target = target;
  link->err = err;
  OPD_TRY(opd_transport_open(&link->socket, target, err));
  OPD_TRY(opd_arena_defer(arena, close_link, link, err));
  if (transport->wants_ring) OPD_TRY(opd_transport_offer_ring(&link->socket, target, err));
  return transport->start(link);
}

static opd_status lost(const opctl_link *link) {
  return opd_fail(link->err, OPD_UNAVAILABLE, "the daemon closed the connection");
}

opd_status opctl_link_receive(opctl_link *link, bool *any) {
  static char buffer[READ_SIZE];
  ssize_t len = opd_transport_receive(&link->socket, buffer, sizeof buffer, false);
  if (len <= 0) return len ? lost(link) : OPD_OK;
  *any = true;
  return link->transport->parse(link, (opd_bytes){buffer, (size_t)len});
}

opd_status opctl_link_write(opctl_link *link, opd_outbox *outbox) {
  for (link->blocked = false; outbox->size && !link->blocked;) {
    struct iovec vectors[VECTORS];
    size_t count = opd_outbox_peek(outbox, vectors, VECTORS);
    ssize_t len = opd_transport_send(&link->socket, vectors, count);
    if (len < 0) return lost(link);
    opd_outbox_sent(outbox, (size_t)len);
    link->blocked = len == 0;
  }
  return OPD_OK;
}

opd_status opctl_link_deliver(opctl_link *link, opd_message *response) {
  opd_status status = response->type == OPD_RESPONSE ? link->receiver(link->arg, response) : OPD_OK;
  opd_arena_free(response->arena);
  return status;
}

size_t opctl_link_recognize(const opctl_link *link, uint64_t id, opd_bytes rest) {
  opd_bytes known = link->foresight ? link->foresight(link->arg, id) : (opd_bytes){0};
  bool same = known.len && known.len <= rest.len && memcmp(known.at, rest.at, known.len) == 0;
  return same ? known.len : 0;
}
