/* tcp.h: addresses and sockets of TCP. */
#ifndef OPD_TCP_H
#define OPD_TCP_H

#include <netdb.h>
#include <sys/socket.h>

#include "opd/status.h"

typedef struct {
  struct sockaddr_storage at;
  socklen_t len; /* 0 for no address */
} opd_tcp_address;

/* Reads "[HOST:]PORT". HOST is 127.0.0.1 if left out; of a name, the first address counts. */
opd_status opd_tcp_parse(const char *text, opd_tcp_address *out, opd_error *err);

enum { OPD_TCP_NAME_SIZE = 96 };
void opd_tcp_write_name(const opd_tcp_address *address, char name[OPD_TCP_NAME_SIZE]);

/* Gives a non-blocking socket, and its address as HOST:PORT with the port that it really has. */
opd_status opd_tcp_listen(const opd_tcp_address *address, int *out, char name[OPD_TCP_NAME_SIZE],
                          opd_error *err);

#endif
