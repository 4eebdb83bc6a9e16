/* On uv_poll_t rather than a stream, which would need a second write queue and could not tell a
 * full close from a half close. */
#include "connection.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <unistd.h>
#include <uv.h>

#include "descriptors.h"
#include "limit.h"
#include "map.h"
#include "protocol.h"
#include "spin.h"
#include "task.h"

/* What one connection may read and write in one turn of the loop. */
enum { READ_SIZE = 128 << 10, WRITE_BUDGET = 1 << 20, MAX_VECTORS = 64 };

typedef struct connection {
  uv_poll_t poll; /* first, so that it converts to the connection */
  int fd;
  int events; /* those being polled for */
  opd_link link;
  opd_descriptors passed; /* those that no message has taken yet */
  const opd_protocol *protocol;
  void *speaker; /* the protocol's state; NULL once it is done, while the last replies drain */
  bool heard;    /* the first byte has come */
  bool deaf;     /* a write failed, so output is dropped; what it sent before still counts */
  bool dirty;
  LIST_ENTRY(connection) in_all;
  LIST_ENTRY(connection) in_dirty;
} connection;

static LIST_HEAD(, connection) all;
static LIST_HEAD(, connection) dirty;
static size_t connection_count;
static bool stopping;
static opd_spin spin; /* for the next event on any connection */

static void mark_dirty(connection *c) {
  if (!c->dirty) LIST_INSERT_HEAD(&dirty, c, in_dirty);
  c->dirty = true;
}

static void on_changed(opd_link *link) { mark_dirty(OPD_CONTAINER(link, connection, link)); }

static int take_descriptor(opd_link *link) {
  return opd_descriptors_take(&OPD_CONTAINER(link, connection, link)->passed);
}

/* Closing */

static void close_speaker(connection *c) {
  if (c->speaker) c->protocol->close(c->speaker);
  c->speaker = NULL;
}

static void on_closed(uv_handle_t *poll) { free(poll); }

static void close_connection(connection *c) {
  close_speaker(c);
  opd_outbox_clear(&c->link.output);
  opd_descriptors_clear(&c->passed);
  if (c->dirty) LIST_REMOVE(c, in_dirty);
  LIST_REMOVE(c, in_all);
  connection_count--;
  uv_close((uv_handle_t *)&c->poll, on_closed);
  close(c->fd);
}

/* Reading */

static void speak(connection *c, const opd_protocol *protocol) {
  close_speaker(c);
  c->protocol = protocol;
  c->speaker = protocol->open(&c->link);
}

static opd_appetite appetite(const connection *c) {
  return c->speaker ? c->protocol->appetite(c->speaker) : OPD_INPUT_ENDED;
}

/* HTTP/2 opens with "PRI", and msgpack-RPC with an array, which no letter begins. */
static void feed(connection *c, opd_bytes input) {
  if (!c->heard && input.at[0] == 'P') speak(c, &opd_protocol_http2);
  c->heard = true;
  opd_tasks_begin_slice();
  if (c->speaker) c->protocol->feed(c->speaker, input);
}

/* True if there may be more to read. */
static bool receive(connection *c) {
  static char buffer[READ_SIZE];
  ssize_t len = opd_descriptors_receive(&c->passed, c->fd, buffer, sizeof buffer);
  if (len > 0)
    feed(c, (opd_bytes){buffer, (size_t)len});
  else if (len == 0 || (errno != EAGAIN && errno != EINTR))
    c->protocol->end_input(c->speaker);
  return len > 0;
}

/* True after a full close. Out-of-band data is no part of the protocol, and counts as one. */
static bool has_hung_up(const connection *c) {
  struct pollfd probe = {.fd = c->fd, .events = POLLPRI};
  return poll(&probe, 1, 0) > 0;
}

static void on_poll(uv_poll_t *poll, int status, int events) {
  connection *c = (connection *)poll;
  opd_spin_end(&spin);
  if (status < 0 || ((events & (UV_PRIORITIZED | UV_DISCONNECT)) && has_hung_up(c))) {
    /* A kernel's last reply may still be unread. Shutting down first bounds what there can be. */
    shutdown(c->fd, SHUT_RDWR);
    while (appetite(c) != OPD_INPUT_ENDED && receive(c)) continue;
    close_connection(c);
    return;
  }
  if ((events & UV_READABLE) && appetite(c) == OPD_WANTS_INPUT) receive(c);
  mark_dirty(c);
}

/* Writing */

/* Tops the output up. A protocol that holds some back thus always leaves some to wait for. */
static bool has_output(connection *c) {
  if (c->speaker && c->protocol->fill) c->protocol->fill(c->speaker);
  return c->link.output.size > 0;
}

static void transmit(connection *c) {
  opd_outbox *output = &c->link.output;
  for (size_t written = 0; has_output(c) && !c->deaf && written < WRITE_BUDGET;) {
    struct iovec vectors[MAX_VECTORS];
    struct msghdr header = {.msg_iov = vectors};
    header.msg_iovlen = opd_outbox_peek(output, vectors, MAX_VECTORS);
    ssize_t len = sendmsg(c->fd, &header, MSG_NOSIGNAL);
    if (len < 0) {
      c->deaf = errno != EAGAIN && errno != EINTR;
      break;
    }
    opd_outbox_sent(output, (size_t)len);
    written += (size_t)len;
  }
  if (c->deaf) opd_outbox_clear(output);
}

/* Polling for priority data keeps the socket in libuv's set, and so a full close is reported, even
 * while there is nothing to read or write. */
static void watch(connection *c) {
  int events = UV_PRIORITIZED;
  if (appetite(c) < OPD_IS_FULL) events |= UV_READABLE | UV_DISCONNECT;
  if (c->link.output.size) events |= UV_WRITABLE;
  if (events != c->events) uv_poll_start(&c->poll, events, on_poll);
  c->events = events;
}

void opd_connections_poll_for(int64_t microseconds) { spin = opd_spin_make(microseconds); }

bool opd_connections_expect_more(void) { return opd_spin_again(&spin); }

void opd_connections_flush(void) {
  if (LIST_EMPTY(&dirty)) return;
  for (connection *c; (c = LIST_FIRST(&dirty));) {
    LIST_REMOVE(c, in_dirty);
    transmit(c); /* still marked, since it sees to whatever changes meanwhile */
    c->dirty = false;
    if (c->speaker && !c->protocol->settle(c->speaker)) close_speaker(c);
    if (!c->speaker && (!c->link.output.size || stopping))
      close_connection(c);
    else
      watch(c);
  }
  opd_spin_begin(&spin);
}

void opd_connections_stop(void) {
  stopping = true;
  connection *c;
  LIST_FOREACH (c, &all, in_all) {
    if (c->speaker) c->protocol->stop(c->speaker);
    mark_dirty(c);
  }
}

void opd_connection_accept(int fd) {
  connection *c = malloc(sizeof *c);
  if (c) {
    *c =
        (connection){.fd = fd, .link = {.changed = on_changed, .take_descriptor = take_descriptor}};
    speak(c, &opd_protocol_msgpack);
  }
  if (!c || !c->speaker || uv_poll_init(uv_default_loop(), &c->poll, fd) != 0) {
    if (c) close_speaker(c);
    free(c);
    close(fd);
    return;
  }
  LIST_INSERT_HEAD(&all, c, in_all);
  if (connection_count++ < opd_limit.max_connections) {
    watch(c);
    return;
  }
  opd_error err;
  (void)opd_past_limit(&err, max_connections);
  opd_msgpack_hang_up(c->speaker, &err);
  transmit(c);
  close_connection(c);
}
