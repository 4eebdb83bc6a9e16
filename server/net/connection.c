/* On uv_poll_t rather than a stream, which would need a second write queue and could not tell a
 * full close from a half close. */
#include "connection.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>
#include <uv.h>

#include "api.h"
#include "limit.h"
#include "rpc.h"
#include "spin.h"
#include "task.h"

/* What one connection may read and write in one turn of the loop. */
enum { READ_SIZE = 128 << 10, WRITE_BUDGET = 1 << 20, MAX_VECTORS = 64 };

typedef struct connection {
  uv_poll_t poll; /* first, so that it converts to the connection */
  int fd;
  int events; /* those being polled for */
  opd_wire wire;
  opd_client *client; /* NULL once it is done, while the last replies drain */
  opd_rpc_reader reader;
  opd_outbox writer;
  bool deaf; /* a write failed, so output is dropped; what it sent before still counts */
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

static void on_changed(opd_wire *wire) { mark_dirty(OPD_CONTAINER(wire, connection, wire)); }

static opd_status queue_message(opd_wire *wire, const opd_message *message, opd_error *err) {
  connection *c = OPD_CONTAINER(wire, connection, wire);
  OPD_TRY(opd_rpc_write(&c->writer, message, err));
  wire->unsent = c->writer.size;
  return OPD_OK;
}

/* Closing */

static void close_client(connection *c) {
  if (c->client) opd_client_close(c->client);
  c->client = NULL;
  opd_rpc_reader_clear(&c->reader);
}

static void on_closed(uv_handle_t *poll) { free(poll); }

static void close_connection(connection *c) {
  close_client(c);
  opd_outbox_clear(&c->writer);
  if (c->dirty) LIST_REMOVE(c, in_dirty);
  LIST_REMOVE(c, in_all);
  connection_count--;
  uv_close((uv_handle_t *)&c->poll, on_closed);
  close(c->fd);
}

/* Says why the connection will end, as the answer to a request that nobody made. */
static void hang_up(connection *c, opd_error *err) {
  opd_api_refuse(c->client, &(opd_message){.type = OPD_REQUEST, .id = opd_value_int(0)}, err);
  opd_client_end_input(c->client);
}

/* Reading */

static bool takes_input(const connection *c) { return c->client && !c->client->input_ended; }

static void feed(connection *c, opd_bytes input) {
  opd_tasks_begin_slice();
  while (input.len && takes_input(c)) {
    opd_message message;
    opd_error err;
    opd_status status = opd_rpc_read(&c->reader, &input, &message, &err);
    if (message.type == OPD_NO_MESSAGE) {
      if (status != OPD_OK) hang_up(c, &err);
    } else if (status == OPD_OK) {
      opd_api_receive(c->client, &message);
    } else {
      opd_api_refuse(c->client, &message, &err);
    }
  }
}

/* True if there may be more to read. */
static bool receive(connection *c) {
  static char buffer[READ_SIZE];
  ssize_t len = recv(c->fd, buffer, sizeof buffer, 0);
  if (len > 0)
    feed(c, (opd_bytes){buffer, (size_t)len});
  else if (len == 0 || (errno != EAGAIN && errno != EINTR))
    opd_client_end_input(c->client);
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
    while (takes_input(c) && receive(c)) continue;
    close_connection(c);
    return;
  }
  if ((events & UV_READABLE) && takes_input(c) && !opd_client_is_ahead(c->client)) receive(c);
  mark_dirty(c);
}

/* Writing */

static void transmit(connection *c) {
  for (size_t written = 0; c->writer.size && !c->deaf && written < WRITE_BUDGET;) {
    struct iovec vectors[MAX_VECTORS];
    struct msghdr header = {.msg_iov = vectors};
    header.msg_iovlen = opd_outbox_peek(&c->writer, vectors, MAX_VECTORS);
    ssize_t len = sendmsg(c->fd, &header, MSG_NOSIGNAL);
    if (len < 0) {
      c->deaf = errno != EAGAIN && errno != EINTR;
      break;
    }
    opd_outbox_sent(&c->writer, (size_t)len);
    written += (size_t)len;
  }
  if (c->deaf) opd_outbox_clear(&c->writer);
  c->wire.unsent = c->writer.size;
}

/* Polling for priority data keeps the socket in libuv's set, and so a full close is reported, even
 * while there is nothing to read or write. */
static void watch(connection *c) {
  int events = UV_PRIORITIZED;
  if (takes_input(c) && !opd_client_is_full(c->client)) events |= UV_READABLE | UV_DISCONNECT;
  if (c->writer.size) events |= UV_WRITABLE;
  if (events != c->events) uv_poll_start(&c->poll, events, on_poll);
  c->events = events;
}

bool opd_connections_expect_more(void) { return opd_spin_again(&spin); }

void opd_connections_flush(void) {
  if (LIST_EMPTY(&dirty)) return;
  for (connection *c; (c = LIST_FIRST(&dirty));) {
    LIST_REMOVE(c, in_dirty);
    c->dirty = false;
    transmit(c);
    if (c->client) opd_client_did_read(c->client);
    if (c->client && opd_client_is_done(c->client)) close_client(c);
    if (!c->client && (!c->writer.size || stopping))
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
    if (c->client)
      opd_client_stop(c->client, (opd_stop){OPD_UNAVAILABLE, "the daemon is stopping"});
    mark_dirty(c);
  }
}

void opd_connection_accept(int fd) {
  connection *c = malloc(sizeof *c);
  if (c) {
    *c = (connection){.fd = fd,
                      .wire = {queue_message, on_changed},
                      .reader = {opd_limit.max_message, opd_limit.max_values}};
    c->client = opd_client_open(&c->wire);
  }
  if (!c || !c->client || uv_poll_init(uv_default_loop(), &c->poll, fd) != 0) {
    if (c) close_client(c);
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
  hang_up(c, &err);
  transmit(c);
  close_connection(c);
}
