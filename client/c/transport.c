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

#include "socket_path.h"

static bool reach(int fd, const struct sockaddr_un *address) {
  while (connect(fd, (const struct sockaddr *)address, sizeof *address) != 0)
    if (errno != EINTR) return false;
  return true;
}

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

opd_status opd_transport_open(opd_transport *transport, const char *path, opd_error *err) {
  struct sockaddr_un address;
  transport->passing.count = 0;
  OPD_TRY(opd_socket_address(path, false, &address, err));
  OPD_TRY(choose_polling(&transport->spin, err));
  transport->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  transport->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (transport->socket >= 0 && transport->bell >= 0 && reach(transport->socket, &address))
    return OPD_OK;
  opd_error_set(err, OPD_UNAVAILABLE,
                "cannot reach a daemon at %s: %s\nStart one with: opd %s%s%s&", address.sun_path,
                strerror(errno), path ? "--socket '" : "", path ? path : "", path ? "' " : "");
  opd_transport_close(transport);
  return OPD_UNAVAILABLE;
}

void opd_transport_shut(opd_transport *transport) {
  if (transport->socket >= 0) shutdown(transport->socket, SHUT_RDWR);
}

void opd_transport_hang_up(opd_transport *transport) {
  if (transport->socket >= 0) close(transport->socket);
  transport->socket = -1;
  opd_descriptors_clear(&transport->passing);
}

void opd_transport_close(opd_transport *transport) {
  opd_transport_hang_up(transport);
  if (transport->bell >= 0) close(transport->bell);
}

static ssize_t outcome(ssize_t moved) {
  if (moved > 0) return moved;
  return moved < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -1;
}

bool opd_transport_pass(opd_transport *transport, int fd) {
  return opd_descriptors_add(&transport->passing, fd);
}

ssize_t opd_transport_send(opd_transport *transport, struct iovec *vectors, size_t count) {
  return outcome(opd_descriptors_send(&transport->passing, transport->socket, vectors, count));
}

static ssize_t await_input(opd_transport *transport, char *buffer, size_t size) {
  ssize_t len = 0;
  opd_spin_begin(&transport->spin);
  while (len == 0 && opd_spin_again(&transport->spin))
    len = outcome(recv(transport->socket, buffer, size, MSG_DONTWAIT));
  if (len == 0) len = outcome(recv(transport->socket, buffer, size, 0));
  opd_spin_end(&transport->spin);
  return len;
}

ssize_t opd_transport_receive(opd_transport *transport, char *buffer, size_t size, bool block) {
  if (block) return await_input(transport, buffer, size);
  return outcome(recv(transport->socket, buffer, size, MSG_DONTWAIT));
}

void opd_transport_wait(opd_transport *transport) {
  struct pollfd watched = {.fd = transport->socket, .events = POLLIN | POLLOUT};
  poll(&watched, 1, -1);
}

void opd_transport_sleep(opd_transport *transport, int timeout_ms) {
  struct pollfd watched[] = {{.fd = transport->socket, .events = POLLIN},
                             {.fd = transport->bell, .events = POLLIN}};
  eventfd_t rings;
  if (poll(watched, 2, timeout_ms) > 0 && watched[1].revents) eventfd_read(transport->bell, &rings);
}

void opd_transport_ring(opd_transport *transport) {
  int saved = errno;
  eventfd_write(transport->bell, 1);
  errno = saved;
}
