/* On uv_poll_t rather than a stream, which would need a second write queue and could not tell a
 * full close from a half close. */
#include "connection.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <unistd.h>
#include <uv.h>

#include "channel.h"
#include "door.h"
#include "greeting.h"
#include "hoard.h"
#include "intake.h"
#include "limit.h"
#include "log.h"
#include "map.h"
#include "poll_room.h"
#include "protocol.h"
#include "spin.h"
#include "stall.h"
#include "stranger.h"
#include "task.h"
#include "tcp.h"

/* What one connection may write in one turn of the loop. */
enum { WRITE_BUDGET = 1 << 20, MAX_VECTORS = 64 };

/* Busy rings keep the loop from its poll for LINGER_NS and one close watch at most, and not at all
 * until sockets have brought no message for QUIET_TURNS. */
enum { LINGER_NS = 20000, QUIET_TURNS = 64 };

/* To stop polling a socket and start again costs more than to ignore it a few times. */
enum { IDLE_POLLS = 4 };

typedef struct connection {
  uv_poll_t poll; /* first, so that it converts to the connection */
  opd_channel channel;
  int events; /* those being polled for */
  opd_link link;
  opd_stall stall; /* of its output */
  opd_hoard hoard;
  opd_intake intake;
  unsigned polls_while_busy;
  size_t last_input; /* bytes read since it hung up */
  bool hung_up;
  const opd_protocol *protocol;
  void *speaker; /* the protocol's state; NULL once it is done, while the last replies drain */
  opd_stranger *stranger; /* while it is one, and so not in connection_count */
  bool heard;             /* the first byte has come */
  bool deaf; /* a write failed, so output is dropped; what it sent before still counts */
  bool dirty;
  LIST_ENTRY(connection) in_all;
  LIST_ENTRY(connection) in_dirty;
} connection;

static LIST_HEAD(, connection) all;
static LIST_HEAD(, connection) dirty;
static size_t connection_count;
static unsigned quiet_turns;
static opd_spin spin; /* for the next event on any connection */

static void mark_dirty(connection *c) {
  if (!c->dirty) LIST_INSERT_HEAD(&dirty, c, in_dirty);
  c->dirty = true;
}

static void on_changed(opd_link *link) { mark_dirty(OPD_CONTAINER(link, connection, link)); }

static int take_descriptor(opd_link *link) {
  return opd_channel_take_descriptor(&OPD_CONTAINER(link, connection, link)->channel);
}

static opd_status trust(opd_link *link, opd_error *err) {
  connection *c = OPD_CONTAINER(link, connection, link);
  if (!c->stranger) return OPD_OK;
  if (connection_count >= opd_limit.max_connections) return opd_past_limit(err, max_connections);
  connection_count++;
  opd_stranger_leave(c->stranger);
  c->stranger = NULL;
  return OPD_OK;
}

/* Closing */

static void close_speaker(connection *c) {
  if (c->speaker) c->protocol->close(c->speaker);
  c->speaker = NULL;
}

static void on_closed(uv_handle_t *poll) { free(poll); }

static void close_connection(connection *c) {
  if (c->intake.busy) {
    c->channel.broken = true; /* which closes it later */
    return;
  }
  close_speaker(c);
  opd_intake_close(&c->intake);
  opd_outbox_clear(&c->link.output);
  opd_link_count_output(&c->link);
  opd_stall_turn(&c->stall, false);
  opd_hoard_count(&c->hoard, 0);
  if (c->dirty) LIST_REMOVE(c, in_dirty);
  LIST_REMOVE(c, in_all);
  if (c->stranger)
    opd_stranger_see_off(c->stranger, c->channel.socket);
  else
    connection_count--;
  uv_close((uv_handle_t *)&c->poll, on_closed);
  opd_channel_close(&c->channel);
}

static void transmit(connection *c);

static void hang_up(connection *c, opd_error *why) {
  if (c->speaker) c->protocol->hang_up(c->speaker, why);
}

/* Says why, if the socket has room for that, and closes. */
static void turn_away(void *self, opd_error *why) {
  connection *c = self;
  hang_up(c, why);
  transmit(c);
  close_connection(c);
}

/* A peer that reads nothing can't be told, so the log is. */
static void on_stall(opd_stall *stall, opd_error *err) {
  connection *c = OPD_CONTAINER(stall, connection, stall);
  opd_log("opd: closed a connection of process %d: %s", (int)c->link.process.pid, err->message);
  close_connection(c);
}

/* Reads no more, since later messages would take the wrong descriptors. */
static void drop_descriptors(connection *c, opd_error *err) {
  opd_descriptors_clear(&c->channel.passed);
  opd_hoard_count(&c->hoard, 0);
  hang_up(c, err);
  mark_dirty(c);
}

static void count_descriptors(connection *c) {
  opd_error err;
  if (c->channel.overflowed) {
    c->channel.overflowed = false;
    (void)opd_past_limit(&err, max_passed);
    drop_descriptors(c, &err);
  }
  opd_hoard_count(&c->hoard, c->channel.passed.count);
  for (opd_hoard *oldest; (oldest = opd_hoard_in_excess());) {
    (void)opd_past_limit(&err, max_all_passed);
    drop_descriptors(OPD_CONTAINER(oldest, connection, hoard), &err);
  }
}

/* A busy intake may be about to take them. */
static void check_descriptors(connection *c) {
  if ((c->channel.passed.count || c->hoard.count) && !c->intake.busy) count_descriptors(c);
}

/* Reading */

static void speak(connection *c, const opd_protocol *protocol) {
  close_speaker(c);
  c->protocol = protocol;
  c->speaker = protocol->open(&c->link);
}

static opd_appetite appetite(const connection *c) {
  if (c->intake.busy) return c->polls_while_busy < IDLE_POLLS ? OPD_IS_AHEAD : OPD_IS_FULL;
  if (c->stranger && !opd_stranger_allowance(c->stranger)) return OPD_INPUT_ENDED;
  return c->speaker ? c->protocol->appetite(c->speaker) : OPD_INPUT_ENDED;
}

/* HTTP/2 opens with "PRI", a ring with "R", and msgpack-RPC with an array, which no letter begins.
 */
static void hear_first(connection *c, opd_bytes *input) {
  c->heard = true;
  opd_error err;
  if (input->at[0] == 'P')
    speak(c, &opd_protocol_http2);
  else if (input->at[0] == OPD_RING_HELLO && !c->link.is_tcp &&
           opd_channel_open_ring(&c->channel, input, &err) != OPD_OK)
    opd_msgpack_refuse_ring(c->speaker, &err);
  if (c->speaker && opd_stopping_phase() == OPD_DRAINING)
    c->protocol->stop(c->speaker, OPD_DRAINING);
}

/* Gives the number of bytes read. */
static size_t receive(connection *c) {
  char *buffer = opd_intake_room();
  size_t most = c->stranger ? opd_stranger_allowance(c->stranger) : OPD_INTAKE_SIZE;
  ssize_t len =
      opd_channel_receive(&c->channel, buffer, most < OPD_INTAKE_SIZE ? most : OPD_INTAKE_SIZE);
  if (len < 0) c->protocol->end_input(c->speaker);
  if (len <= 0) return 0;
  opd_bytes input = {buffer, (size_t)len};
  if (!c->heard) hear_first(c, &input);
  if (c->protocol == &opd_protocol_greeting && opd_greeting_hear(c->speaker, &input))
    speak(c, &opd_protocol_msgpack);
  if (c->speaker && c->protocol->feed) {
    if (c->stranger)
      c->protocol->feed(c->speaker, input);
    else
      opd_intake_feed(&c->intake, c->protocol, c->speaker, input);
  }
  if (c->stranger) opd_stranger_charge(c->stranger, (size_t)len);
  return (size_t)len;
}

/* A kernel's last reply may still be unread. Shutting down first bounds what a socket can have, but
 * a ring can be refilled for ever. */
static void receive_last(connection *c) {
  shutdown(c->channel.socket, SHUT_RDWR);
  size_t most = opd_channel_has_ring(&c->channel) ? c->channel.memory.size : SIZE_MAX;
  for (size_t len = 1;
       len && c->last_input < most && !c->intake.busy && appetite(c) != OPD_INPUT_ENDED;
       c->last_input += len)
    len = receive(c);
}

/* See Note [Input takes turns]. */
static void take_input(opd_link *link) {
  connection *c = OPD_CONTAINER(link, connection, link);
  c->polls_while_busy = 0;
  mark_dirty(c);
  if (!c->hung_up) {
    if (appetite(c) == OPD_WANTS_INPUT) receive(c);
    check_descriptors(c);
    return;
  }
  receive_last(c);
  if (c->intake.busy) return;
  if (c->stranger) opd_stranger_give_up(c->stranger);
  close_connection(c);
}

/* A stranger can send little, and may have to be closed at any moment, so it never waits. */
static void ask_for_input(connection *c) {
  if (c->stranger) {
    opd_tasks_begin_input();
    take_input(&c->link);
  } else {
    opd_intake_ask(&c->intake);
  }
}

/* True after a full close. Out-of-band data is no part of the protocol, and counts as one. So does
 * a half close of TCP, which looks the same: else the work of a client that died would go on. */
static bool has_hung_up(const connection *c) {
  struct pollfd probe = {.fd = c->channel.socket,
                         .events = POLLPRI | (c->link.is_tcp ? POLLRDHUP : 0)};
  return poll(&probe, 1, 0) > 0;
}

static void on_poll(uv_poll_t *poll, int status, int events) {
  connection *c = (connection *)poll;
  opd_spin_end(&spin);
  c->polls_while_busy += c->intake.busy;
  mark_dirty(c);
  if (status < 0 || ((events & (UV_PRIORITIZED | UV_DISCONNECT)) && has_hung_up(c))) {
    c->hung_up = true;
    uv_poll_stop(poll);
    opd_lookout_forget(&c->channel.watched);
    if (!c->intake.busy) ask_for_input(c);
    return;
  }
  if (!opd_channel_has_ring(&c->channel))
    quiet_turns = 0;
  else if (events & UV_READABLE)
    opd_channel_hear(&c->channel);
  if ((events & UV_READABLE) && appetite(c) == OPD_WANTS_INPUT)
    ask_for_input(c);
  else
    check_descriptors(c);
}

static void on_ring(opd_watched *watched) {
  connection *c = OPD_CONTAINER(watched, connection, channel.watched);
  opd_spin_end(&spin);
  mark_dirty(c);
  c->polls_while_busy += c->intake.busy;
  if (appetite(c) == OPD_WANTS_INPUT) ask_for_input(c);
}

/* Writing */

/* Tops the output up. A protocol that holds some back thus always leaves some to wait for. */
static bool has_output(connection *c) {
  if (c->speaker && c->protocol->fill && !c->intake.busy) c->protocol->fill(c->speaker);
  return c->link.output.size > 0;
}

static void transmit(connection *c) {
  opd_outbox *output = &c->link.output;
  for (size_t written = 0; has_output(c) && !c->deaf && written < WRITE_BUDGET;) {
    struct iovec vectors[MAX_VECTORS];
    size_t count = opd_outbox_peek(output, vectors, MAX_VECTORS);
    ssize_t len = opd_channel_send(&c->channel, vectors, count);
    c->deaf = len < 0;
    if (len <= 0) break;
    opd_outbox_sent(output, (size_t)len);
    opd_stall_moved(&c->stall, (size_t)len);
    written += (size_t)len;
  }
  if (c->deaf) opd_outbox_clear(output);
  opd_link_count_output(&c->link);
  opd_stall_turn(&c->stall, output->size > OPD_FEW_BYTES);
}

/* Polling for priority data keeps the socket in libuv's set, and so a full close is reported, even
 * while there is nothing to read or write. */
static void watch(connection *c) {
  bool reads = appetite(c) < OPD_IS_FULL;
  bool writes = c->link.output.size > 0;
  if (opd_channel_has_ring(&c->channel)) {
    opd_lookout_watch(&c->channel.watched,
                      (reads ? OPD_RING_INPUT : 0) | (writes ? OPD_RING_ROOM : 0));
    reads = !c->channel.watched.mute; /* a wake-up may be for either */
    writes = false;
  }
  int events =
      UV_PRIORITIZED | (reads ? UV_READABLE | UV_DISCONNECT : 0) | (writes ? UV_WRITABLE : 0);
  if (c->link.is_tcp) events |= UV_DISCONNECT;
  if (events != c->events) uv_poll_start(&c->poll, events, on_poll);
  c->events = events;
}

static void await_intake(connection *c) {
  if (!c->hung_up)
    watch(c);
  else if (!c->intake.busy)
    opd_intake_ask_later(&c->intake);
}

void opd_connections_poll_for(int64_t microseconds) { spin = opd_spin_make(microseconds); }

bool opd_connections_expect_more(void) { return opd_spin_again(&spin) || !opd_lookout_rest(); }

static bool is_over(const connection *c) {
  if (c->channel.broken || (c->stranger && opd_stopping_phase() >= OPD_CLOSING)) return true;
  return !c->speaker && (!c->link.output.size || opd_stopping_phase() == OPD_CUT);
}

void opd_connections_flush(void) {
  if (LIST_EMPTY(&dirty)) return;
  for (connection *c; (c = LIST_FIRST(&dirty));) {
    LIST_REMOVE(c, in_dirty);
    transmit(c); /* still marked, since it sees to whatever changes meanwhile */
    c->dirty = false;
    if (c->hung_up || c->intake.busy) {
      await_intake(c);
      continue;
    }
    if (c->speaker && !c->protocol->settle(c->speaker)) close_speaker(c);
    opd_error why;
    if (c->stranger && opd_stranger_check(c->stranger, &why) != OPD_OK)
      turn_away(c, &why);
    else if (is_over(c))
      close_connection(c);
    else
      watch(c);
  }
  opd_spin_begin(&spin);
}

void opd_connections_serve_rings(void) {
  if (!opd_lookout_is_busy()) return;
  if (quiet_turns < QUIET_TURNS) quiet_turns++;
  uint64_t end = quiet_turns < QUIET_TURNS ? 0 : uv_hrtime() + LINGER_NS;
  for (bool lingers = true; lingers;) {
    if (opd_lookout_look(on_ring)) {
      opd_connections_flush();
      lingers = !opd_tasks_are_ready() && uv_hrtime() < end;
    } else {
      lingers = end && !opd_tasks_are_ready() && opd_spin_closely(&spin);
    }
  }
  opd_lookout_sweep();
}

/* A client can't be warned until its first byte has said in which protocol. */
void opd_connections_stop(void) {
  opd_phase phase = opd_stopping_phase();
  opd_strangers_stop();
  connection *c;
  LIST_FOREACH (c, &all, in_all) {
    if (c->speaker && (c->heard || phase != OPD_DRAINING)) c->protocol->stop(c->speaker, phase);
    mark_dirty(c);
  }
}

/* One that is silent or a stranger is waited for only as long as its words may be on their way. */
static bool has_work(const connection *c) {
  if (!c->speaker || (c->heard && !c->protocol->has_work(c->speaker))) return false;
  return (c->heard && !c->stranger) || opd_stopping_has_just_begun();
}

bool opd_connections_have_work(void) {
  const connection *c;
  LIST_FOREACH (c, &all, in_all)
    if (has_work(c)) return true;
  return false;
}

bool opd_connections_exist(void) { return !LIST_EMPTY(&all); }

void opd_connection_accept(int fd, bool is_tcp) {
  opd_error err;
  opd_process process = {.user = OPD_TCP_USER};
  opd_status status = is_tcp ? OPD_OK : opd_door_identify(fd, &process, &err);
  connection *c = malloc(sizeof *c);
  if (c) {
    *c = (connection){.channel.socket = fd,
                      .stall = {on_stall, &c->link.counted},
                      .link = {.process = process,
                               .is_tcp = is_tcp,
                               .trust = trust,
                               .changed = on_changed,
                               .take_descriptor = take_descriptor},
                      .stranger = is_tcp ? opd_stranger_arrive(turn_away, c) : NULL};
    if (c->stranger || !is_tcp) speak(c, is_tcp ? &opd_protocol_greeting : &opd_protocol_msgpack);
  }
  if (!c || !c->speaker || !opd_intake_open(&c->intake, &c->link, take_input) ||
      opd_poll_init(&c->poll, fd) != 0) {
    if (c) close_speaker(c);
    if (c && c->stranger) opd_stranger_leave(c->stranger);
    if (c) opd_intake_close(&c->intake);
    free(c);
    close(fd);
    return;
  }
  LIST_INSERT_HEAD(&all, c, in_all);
  if (is_tcp)
    opd_tcp_tune(fd);
  else if (connection_count++ >= opd_limit.max_connections && status == OPD_OK)
    status = opd_past_limit(&err, max_connections);
  if (status == OPD_OK)
    watch(c);
  else
    turn_away(c, &err);
}
