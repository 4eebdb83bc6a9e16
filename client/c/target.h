/* target.h: which daemon to reach, and a socket to it that may be trusted with requests. */
#ifndef OPD_TARGET_H
#define OPD_TARGET_H

#include <netdb.h>
#include <sys/un.h>

#include "opd.h"
#include "token.h"

typedef struct {
  char name[NI_MAXHOST]; /* the path or the address, for messages */
  bool is_default;       /* the caller named none */
  int timeout_ms;        /* for connecting and the greeting together */
  struct sockaddr_un local;

  bool is_tcp; /* the rest is for that */
  char host[NI_MAXHOST];
  char port[sizeof "65535"];
  opd_token token;
} opd_target;

/* Fills in defaults and reads the token's file. It asks nothing of the network. */
opd_status opd_target_find(const opd_connect_options *options, opd_target *out, opd_error *err);

/* Gives a blocking socket that has sent nothing. `deadline` is a time of opd_now_ms. */
opd_status opd_target_dial(const opd_target *target, int64_t deadline, int *out, opd_error *err);

/* The failure of a daemon that has let the deadline pass. */
opd_status opd_target_is_silent(const opd_target *target, opd_error *err);

int64_t opd_now_ms(void);

#endif
