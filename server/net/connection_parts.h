/* connection_parts.h: what connection.c, connection_input.c and connection_turn.c share. */
#ifndef OPD_CONNECTION_PARTS_H
#define OPD_CONNECTION_PARTS_H

#include <sys/queue.h>
#include <uv.h>

#include "channel.h"
#include "hoard.h"
#include "intake.h"
#include "protocol.h"
#include "stall.h"
#include "stranger.h"

typedef struct opd_connection {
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
  opd_stranger *stranger; /* while it is one, and so not counted against --max-connections */
  bool heard;             /* the first byte has come */
  bool deaf; /* a write failed, so output is dropped; what it sent before still counts */
  bool dirty;
  LIST_ENTRY(opd_connection) in_all;
  LIST_ENTRY(opd_connection) in_dirty;
} opd_connection;

/* connection.c */

void opd_connection_speak(opd_connection *c, const opd_protocol *protocol);
void opd_connection_silence(opd_connection *c); /* closes its speaker */
void opd_connection_hang_up(opd_connection *c, opd_error *why);
void opd_connection_turn_away(void *self, opd_error *why);
void opd_connection_close(opd_connection *c); /* later, if its intake is busy */

/* connection_input.c */

opd_appetite opd_connection_appetite(const opd_connection *c);
void opd_connection_ask_for_input(opd_connection *c);
void opd_connection_take_input(opd_link *link); /* for its intake to call */
void opd_connection_check_descriptors(opd_connection *c);

/* connection_turn.c */

void opd_connection_touch(opd_connection *c); /* has the next flush see to it */
void opd_connection_transmit(opd_connection *c);
void opd_connection_watch(opd_connection *c); /* polls for what it now waits for */

#endif
