#include "transport.h"

#include <ctype.h>
#include <errno.h>
#include <poll.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

/* Each way, about what a socket holds. */
enum { RING_ORDER = 18 };

static bool has_ring(const opd_transport *transport) { return transport->memory.data; }

/* Opening and closing */

static opd_status choose_polling(opd_spin *out, opd_error *err) {
  const char *text = getenv("OPD_POLL_US");
  long window = OPD_SPIN_DEFAULT_US;
  if (text && *text) {
    char *end;
    window = strtol(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || window > OPD_SPIN_MAX_US)
      return opd_invalid(err, "OPD_POLL_US: expected a whole number from 0 to %d, got '%.100s'",
                         OPD_SPIN_MAX_US, text);
  }
  *out = opd_spin_make(window);
  return OPD_OK;
}

opd_status opd_transport_open(opd_transport *transport, const opd_target *target, opd_error *err) {
  *transport =
      (opd_transport){.is_tcp = target->is_tcp, .deadline = opd_now_ms() + target->timeout_ms};
  OPD_TRY(choose_polling(&transport->spin, err));
  OPD_TRY(opd_target_dial(target, transport->deadline, &transport->socket, err));
  transport->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (transport->bell >= 0) return OPD_OK;
  opd_error_set(err, OPD_UNAVAILABLE, "cannot reach a daemon at %s: %s", target->name,
                strerror(errno));
  opd_transport_close(transport);
  return OPD_UNAVAILABLE;
}

/* Any other answer is the start of a message, and is left to be read as one. */
static bool ring_is_accepted(int socket) {
  char answer = 0;
  while (recv(socket, &answer, 1, MSG_PEEK) < 0 && errno == EINTR) continue;
  return answer == OPD_RING_HELLO && recv(socket, &answer, 1, 0) == 1;
}

opd_status opd_transport_offer_ring(opd_transport *transport, const opd_target *target,
                                    opd_error *err) {
  if (transport->is_tcp)
    return opd_fail(err, OPD_FAILED_PRECONDITION,
                    "a ring is shared memory, which TCP cannot carry");
  opd_segment memory;
  opd_descriptors file = {.count = 1};
  OPD_TRY(opd_segment_create(opd_ring_size(RING_ORDER), &memory, file.fd, err));
  char hello[] = {OPD_RING_HELLO, RING_ORDER};
  ssize_t sent =
      opd_descriptors_send(&file, transport->socket, &(struct iovec){hello, sizeof hello}, 1);
  opd_descriptors_clear(&file);
  if (sent > 0 && !opd_transport_await_greeting(transport, false)) {
    opd_segment_unmap(&memory);
    return opd_target_is_silent(target, err);
  }
  if (sent > 0 && ring_is_accepted(transport->socket)) {
    transport->memory = memory;
    transport->idle_spin = transport->spin;
    opd_ring_init(&transport->ring, memory.data, RING_ORDER, OPD_RING_CLIENT);
    return OPD_OK;
  }
  bool will_say_why = sent > 0 || errno == EPIPE; /* the daemon refused, or has gone */
  if (!will_say_why)
    opd_error_set(err, OPD_RESOURCE_EXHAUSTED, "cannot pass a ring: %s", strerror(errno));
  opd_segment_unmap(&memory);
  return will_say_why ? OPD_OK : OPD_RESOURCE_EXHAUSTED;
}

opd_status opd_transport_choose(opd_transport *transport, const opd_target *target,
                                opd_error *err) {
  const char *name = getenv("OPD_TRANSPORT");
  if (name && strcmp(name, "socket") == 0) return OPD_OK;
  if (name && *name && strcmp(name, "ring") != 0)
    return opd_invalid(err, "OPD_TRANSPORT: expected ring or socket, got '%.100s'", name);
  /* The socket does all that a ring does. */
  return opd_transport_offer_ring(transport, target, err) == OPD_UNAVAILABLE ? OPD_UNAVAILABLE
                                                                             : OPD_OK;
}

void opd_transport_shut(opd_transport *transport) {
  transport->ended = true;
  if (transport->socket >= 0) shutdown(transport->socket, SHUT_RDWR);
}

void opd_transport_hang_up(opd_transport *transport) {
  if (transport->socket >= 0) close(transport->socket);
  transport->socket = -1;
  opd_descriptors_clear(&transport->passing);
  opd_segment_unmap(&transport->memory);
}

void opd_transport_close(opd_transport *transport) {
  opd_transport_hang_up(transport);
  if (transport->bell >= 0) close(transport->bell);
}

/* Moving bytes */

static ssize_t outcome(ssize_t moved) {
  if (moved > 0) return moved;
  return moved < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -1;
}

bool opd_transport_pass(opd_transport *transport, int fd) {
  return opd_descriptors_add(&transport->passing, fd);
}

/* Takes any descriptors along. If the socket is full, it has wake-ups in it already. */
static ssize_t wake_daemon(opd_transport *transport) {
  struct iovec byte = {&(char){0}, 1};
  return outcome(opd_descriptors_send(&transport->passing, transport->socket, &byte, 1));
}

ssize_t opd_transport_send(opd_transport *transport, struct iovec *vectors, size_t count) {
  if (!has_ring(transport))
    return outcome(opd_descriptors_send(&transport->passing, transport->socket, vectors, count));
  if (transport->ended) return -1;
  ssize_t len = transport->passing.count ? wake_daemon(transport) : 1;
  if (len <= 0) return len;
  bool wake = false;
  len = opd_ring_write(&transport->ring, vectors, count, &wake);
  if (wake) wake_daemon(transport);
  return len;
}

static ssize_t await_socket(opd_transport *transport, char *buffer, size_t size) {
  ssize_t len = 0;
  opd_spin_begin(&transport->spin);
  while (len == 0 && opd_spin_again(&transport->spin))
    len = outcome(recv(transport->socket, buffer, size, MSG_DONTWAIT));
  if (len == 0) len = outcome(recv(transport->socket, buffer, size, 0));
  opd_spin_end(&transport->spin);
  return len;
}

static bool polls_on(opd_spin *spin) { return opd_spin_closely(spin) || opd_spin_again(spin); }

static void hear_wake_ups(opd_transport *transport, int flags) {
  char wake_ups[256];
  transport->stirred = false;
  if (outcome(recv(transport->socket, wake_ups, sizeof wake_ups, flags)) < 0)
    transport->ended = true;
}

/* While descriptors wait to leave, the room that is lacking is the socket's. */
static int wanted(const opd_transport *transport, bool for_room) {
  return OPD_RING_INPUT | (for_room && !transport->passing.count ? OPD_RING_ROOM : 0);
}

static void await_ring(opd_transport *transport, int what) {
  opd_spin_begin(&transport->spin);
  while (!opd_ring_is_ready(&transport->ring, what) && !transport->ended)
    if (!polls_on(&transport->spin) && opd_ring_doze(&transport->ring, what))
      hear_wake_ups(transport, 0);
  opd_spin_end(&transport->spin);
}

ssize_t opd_transport_receive(opd_transport *transport, char *buffer, size_t size, bool block) {
  if (!has_ring(transport))
    return block ? await_socket(transport, buffer, size)
                 : outcome(recv(transport->socket, buffer, size, MSG_DONTWAIT));
  if (transport->stirred) hear_wake_ups(transport, MSG_DONTWAIT);
  if (block) await_ring(transport, OPD_RING_INPUT);
  bool wake = false;
  ssize_t len = opd_ring_read(&transport->ring, buffer, size, &wake);
  if (wake) wake_daemon(transport);
  return len == 0 && transport->ended ? -1 : len;
}

/* Waiting */

bool opd_transport_is_ready(const opd_transport *transport, bool for_room) {
  return transport->stirred || opd_ring_is_ready(&transport->ring, wanted(transport, for_room));
}

bool opd_transport_doze(opd_transport *transport, bool for_room) {
  return !has_ring(transport) || opd_ring_doze(&transport->ring, wanted(transport, for_room));
}

int opd_transport_poll(opd_transport *transport, bool for_room, int timeout_ms) {
  if (!opd_transport_doze(transport, for_room)) return 1;
  bool in_socket = for_room && (!has_ring(transport) || transport->passing.count);
  struct pollfd watched = {.fd = transport->socket, .events = POLLIN | (in_socket ? POLLOUT : 0)};
  int ready = poll(&watched, 1, timeout_ms);
  if (ready > 0) transport->stirred = true;
  return ready;
}

bool opd_transport_await_greeting(opd_transport *transport, bool for_room) {
  for (int64_t left; (left = transport->deadline - opd_now_ms()) > 0;)
    if (opd_transport_poll(transport, for_room, (int)left) > 0) return true;
  return false;
}

void opd_transport_wait(opd_transport *transport) {
  if (has_ring(transport) && !transport->passing.count)
    await_ring(transport, OPD_RING_INPUT | OPD_RING_ROOM);
  else
    opd_transport_poll(transport, true, -1);
}

static void sleep_on_socket(opd_transport *transport, int timeout_ms) {
  struct pollfd watched[] = {{.fd = transport->socket, .events = POLLIN},
                             {.fd = transport->bell, .events = POLLIN}};
  if (poll(watched, 2, timeout_ms) <= 0) return;
  if (watched[0].revents) transport->stirred = true;
  eventfd_t rings;
  if (watched[1].revents) eventfd_read(transport->bell, &rings);
}

/* See Note [Two waiters, one wake-up]. */
static void sleep_on_ring(opd_transport *transport, int timeout_ms) {
  opd_ring *ring = &transport->ring;
  opd_spin *spin = &transport->idle_spin;
  bool may_poll = timeout_ms < 0 || timeout_ms * 1000000LL > spin->window;
  if (may_poll) opd_spin_begin(spin);
  while (may_poll && !opd_ring_is_ready(ring, OPD_RING_INPUT) && !transport->interrupted &&
         polls_on(spin))
    continue;
  if (may_poll && timeout_ms > 0) timeout_ms -= (int)(spin->window / 1000000);
  transport->interrupted = false; /* the bell itself still rings */
  if (!opd_ring_is_ready(ring, OPD_RING_INPUT) &&
      (!timeout_ms || opd_ring_doze(ring, OPD_RING_INPUT)))
    sleep_on_socket(transport, timeout_ms);
  opd_spin_end(spin);
}

void opd_transport_sleep(opd_transport *transport, int timeout_ms) {
  if (has_ring(transport))
    sleep_on_ring(transport, timeout_ms);
  else
    sleep_on_socket(transport, timeout_ms);
}

void opd_transport_interrupt(opd_transport *transport) {
  int saved = errno;
  eventfd_write(transport->bell, 1);
  transport->interrupted = true;
  errno = saved;
}
