/* protocol.h: what a connection asks of the protocol that is spoken on it. A protocol turns bytes
 * into work and replies into bytes, and never touches the socket. */
#ifndef OPD_PROTOCOL_H
#define OPD_PROTOCOL_H

#include "backlog.h"
#include "log.h"
#include "opd/value.h"
#include "outbox.h"
#include "process.h"
#include "stopping.h"

/* What a protocol sees of its connection. */
typedef struct opd_link {
  opd_outbox output;
  size_t counted;      /* its share of the backlog's unread bytes */
  size_t undecoded;    /* bytes of messages that have partly come */
  opd_process process; /* that connected */
  bool is_tcp, has_ring;
  bool dismissed; /* once the protocol is done, output that the peer has not taken is dropped */
  /* Says that a token has come over TCP. Fails if there is no room for one more connection. */
  opd_status (*trust)(struct opd_link *link, opd_error *err);
  /* Has the connection write and settle before the loop next sleeps. */
  void (*changed)(struct opd_link *link);
  /* See opd_wire. */
  int (*take_descriptor)(struct opd_link *link);
} opd_link;

static inline void opd_link_count_output(opd_link *link) {
  opd_backlog_count(&opd_backlog.unread, &link->counted, link->output.size);
}

/* A daemon that is stopping turns everyone away, which is no news. */
static inline void opd_link_log_refusal(const opd_link *link, const opd_error *why) {
  if (opd_stopping_phase() == OPD_SERVING)
    opd_log(refused, OPD_LOG_PROCESS(link->process), OPD_LOG_FAILURE(why));
}

typedef enum {
  OPD_WANTS_INPUT,
  OPD_IS_AHEAD, /* input can wait a turn, while the daemon works off a long queue */
  OPD_IS_FULL,  /* input must wait until the peer has read */
  OPD_INPUT_ENDED,
} opd_appetite;

/* `self` is what `open` gave. */
typedef struct {
  void *(*open)(opd_link *link); /* NULL if memory ran out */
  opd_appetite (*appetite)(const void *self);
  void (*feed)(void *self, opd_bytes input); /* split anywhere */
  void (*end_input)(void *self);
  /* Adds to the output what it has held back, if there is room. May be NULL. */
  void (*fill)(void *self);
  /* Follows each round of writing. False once it will add no more output. */
  bool (*settle)(void *self);
  void (*stop)(void *self, opd_phase phase); /* as the daemon enters one; some may be skipped */
  bool (*has_work)(const void *self);        /* that a stopping daemon should wait for */
  void (*close)(void *self);
  /* Says why the connection will end: in a GOAWAY, or as the answer to a request nobody made. */
  void (*hang_up)(void *self, opd_error *why);
} opd_protocol;

extern const opd_protocol opd_protocol_msgpack, opd_protocol_http2;

/* Says why a msgpack-RPC connection gets no ring, and goes on. */
void opd_msgpack_refuse_ring(void *self, opd_error *err);

#endif
