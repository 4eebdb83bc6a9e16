/* What a turn of the loop does for connections: it hears their events, writes, and polls again.
 * On uv_poll_t rather than a stream, which would need a second write queue and could not tell a
 * full close from a half close. */
#include <poll.h>

#include "connection.h"
#include "connection_parts.h"
#include "limit.h"
#include "map.h"
#include "spin.h"
#include "task.h"

/* What one connection may write in one turn of the loop. */
enum { WRITE_BUDGET = 1 << 20, MAX_VECTORS = 64 };

/* Busy rings keep the loop from its poll for LINGER_NS and one close watch at most, and not at all
 * until sockets have brought no message for QUIET_TURNS. */
enum { LINGER_NS = 20000, QUIET_TURNS = 64 };

static LIST_HEAD(, opd_connection) dirty;
static unsigned quiet_turns;
static opd_spin spin; /* for the next event on any connection */

void opd_connection_touch(opd_connection *c) {
  if (!c->dirty) LIST_INSERT_HEAD(&dirty, c, in_dirty);
  c->dirty = true;
}

/* Events */

/* True after a full close. Out-of-band data is no part of the protocol, and counts as one. So does
 * a half close of TCP, which looks the same: else the work of a client that died would go on. */
static bool has_hung_up(const opd_connection *c) {
  struct pollfd probe = {.fd = c->channel.socket,
                         .events = POLLPRI | (c->link.is_tcp ? POLLRDHUP : 0)};
  return poll(&probe, 1, 0) > 0;
}

static void on_poll(uv_poll_t *poll, int status, int events) {
  opd_connection *c = (opd_connection *)poll;
  opd_spin_end(&spin);
  c->polls_while_busy += c->intake.busy;
  opd_connection_touch(c);
  if (status < 0 || ((events & (UV_PRIORITIZED | UV_DISCONNECT)) && has_hung_up(c))) {
    c->hung_up = true;
    uv_poll_stop(poll);
    opd_lookout_forget(&c->channel.watched);
    if (!c->intake.busy) opd_connection_ask_for_input(c);
    return;
  }
  if (!opd_channel_has_ring(&c->channel))
    quiet_turns = 0;
  else if (events & UV_READABLE)
    opd_channel_hear(&c->channel);
  if ((events & UV_READABLE) && opd_connection_appetite(c) == OPD_WANTS_INPUT)
    opd_connection_ask_for_input(c);
  else
    opd_connection_check_descriptors(c);
}

static void on_ring(opd_watched *watched) {
  opd_connection *c = OPD_CONTAINER(watched, opd_connection, channel.watched);
  opd_spin_end(&spin);
  opd_connection_touch(c);
  c->polls_while_busy += c->intake.busy;
  if (opd_connection_appetite(c) == OPD_WANTS_INPUT) opd_connection_ask_for_input(c);
}

/* Writing */

/* Tops the output up. A protocol that holds some back thus always leaves some to wait for. */
static bool has_output(opd_connection *c) {
  if (c->speaker && c->protocol->fill && !c->intake.busy) c->protocol->fill(c->speaker);
  return c->link.output.size > 0;
}

void opd_connection_transmit(opd_connection *c) {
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
void opd_connection_watch(opd_connection *c) {
  bool reads = opd_connection_appetite(c) < OPD_IS_FULL;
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

static void await_intake(opd_connection *c) {
  if (!c->hung_up)
    opd_connection_watch(c);
  else if (!c->intake.busy)
    opd_intake_ask_later(&c->intake);
}

void opd_connections_poll_for(int64_t microseconds) { spin = opd_spin_make(microseconds); }

bool opd_connections_expect_more(void) { return opd_spin_again(&spin) || !opd_lookout_rest(); }

static bool is_over(const opd_connection *c) {
  if (c->channel.broken || (c->stranger && opd_stopping_phase() >= OPD_CLOSING)) return true;
  return !c->speaker &&
         (!c->link.output.size || c->link.dismissed || opd_stopping_phase() == OPD_CUT);
}

void opd_connections_flush(void) {
  if (LIST_EMPTY(&dirty)) return;
  for (opd_connection *c; (c = LIST_FIRST(&dirty));) {
    LIST_REMOVE(c, in_dirty);
    opd_connection_transmit(c); /* still marked, since it sees to whatever changes meanwhile */
    c->dirty = false;
    if (c->hung_up || c->intake.busy) {
      await_intake(c);
      continue;
    }
    if (c->speaker && !c->protocol->settle(c->speaker)) opd_connection_silence(c);
    opd_error why;
    if (c->stranger && opd_stranger_check(c->stranger, &why) != OPD_OK)
      opd_connection_turn_away(c, &why);
    else if (is_over(c))
      opd_connection_close(c);
    else
      opd_connection_watch(c);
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
