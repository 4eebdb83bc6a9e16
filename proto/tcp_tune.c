#include "tcp_tune.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

enum { IDLE_S = 30, PROBE_EVERY_S = 5, PROBES = 6 };

static void set_option(int socket, int level, int option, int value) {
  (void)setsockopt(socket, level, option, &value, sizeof value);
}

void opd_tcp_tune(int socket) {
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, IDLE_S);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, PROBE_EVERY_S);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, PROBES);
}
