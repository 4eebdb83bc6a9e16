#include "tcp.h"

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_port(const char *text) {
  size_t digits = strspn(text, "0123456789");
  return digits && digits <= 5 && !text[digits] && strtol(text, NULL, 10) <= UINT16_MAX;
}

opd_status opd_tcp_parse(const char *text, opd_tcp_address *out, opd_error *err) {
  const char *colon = strrchr(text, ':');
  const char *port = colon ? colon + 1 : text;
  const char *start = colon ? text : "127.0.0.1";
  size_t len = colon ? (size_t)(colon - text) : strlen(start);
  bool bracketed = len > 2 && start[0] == '[' && start[len - 1] == ']';
  char host[NI_MAXHOST];
  if (!is_port(port) || !len || len >= sizeof host || (!bracketed && memchr(start, ':', len)))
    return opd_invalid(
        err, "expected PORT, HOST:PORT or [IPV6]:PORT, with a port up to 65535, got '%s'", text);
  (void)snprintf(host, sizeof host, "%.*s", (int)len - 2 * bracketed, start + bracketed);

  struct addrinfo wanted = {.ai_socktype = SOCK_STREAM,
                            .ai_flags = AI_NUMERICSERV | (bracketed ? AI_NUMERICHOST : 0)};
  struct addrinfo *found;
  int failure = getaddrinfo(host, port, &wanted, &found);
  if (failure) return opd_invalid(err, "the host '%s': %s", host, gai_strerror(failure));
  out->len = found->ai_addrlen;
  memcpy(&out->at, found->ai_addr, out->len);
  freeaddrinfo(found);
  return OPD_OK;
}

void opd_tcp_write_name(const opd_tcp_address *address, char name[OPD_TCP_NAME_SIZE]) {
  char host[OPD_TCP_NAME_SIZE - 16] = "?";
  char port[8] = "?";
  (void)getnameinfo((const struct sockaddr *)&address->at, address->len, host, sizeof host, port,
                    sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
  (void)snprintf(name, OPD_TCP_NAME_SIZE, strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, port);
}

opd_status opd_tcp_listen(const opd_tcp_address *address, int *out, char name[OPD_TCP_NAME_SIZE],
                          opd_error *err) {
  opd_tcp_address bound = *address;
  int fd = socket(address->at.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  /* Without SO_REUSEADDR, the connections of a daemon that was killed would hold the port. */
  bool listens = fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
                 bind(fd, (const struct sockaddr *)&address->at, address->len) == 0 &&
                 listen(fd, SOMAXCONN) == 0 &&
                 getsockname(fd, (struct sockaddr *)&bound.at, &bound.len) == 0;
  int failure = errno;
  opd_tcp_write_name(&bound, name);
  *out = listens ? fd : -1;
  if (listens) return OPD_OK;
  if (fd >= 0) close(fd);
  return opd_fail(err, OPD_UNAVAILABLE, "cannot listen on %s: %s", name, strerror(failure));
}
