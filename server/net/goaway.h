/* goaway.h: the graceful end of an HTTP/2 connection, as in RFC 9113, section 6.8.
 *
 * Note [Two GOAWAYs]: the first only tells the peer to open no more streams. Calls that crossed it
 * on the wire are served, because a proxy may no longer have what it needs to send them again. The
 * answer to a PING behind it shows that all of those have come. The second GOAWAY then names the
 * last stream, and any later one is known not to have run.
 *
 * A client that is slow to answer can send its calls again, and is soon given up on. A proxy's
 * answer may be queued behind megabytes of calls that it can't, so it has all of --stop-timeout.
 * HAProxy also fails the calls that wait for room on a connection when any GOAWAY comes. So a proxy
 * is first sent PINGs alone, until one is answered with little ahead of it. That soon happens, at
 * the latest when its health check has failed. */
#ifndef OPD_GOAWAY_H
#define OPD_GOAWAY_H

#include <nghttp2/nghttp2.h>

#include "alarm.h"
#include "protocol.h"

/* Start with zeros, a session and a link. */
typedef struct {
  nghttp2_session *session;
  opd_link *link;
  enum { OPD_GOAWAY_NONE, OPD_GOAWAY_SOUNDING, OPD_GOAWAY_WARNED, OPD_GOAWAY_FINAL } state;
  opd_alarm *patience;
  bool is_proxy;
  size_t arrived; /* bytes since the last sounding began */
} opd_goaway;

void opd_goaway_warn(opd_goaway *goaway);
void opd_goaway_finish(opd_goaway *goaway); /* waits no longer for the peer */
void opd_goaway_clear(opd_goaway *goaway);

/* Show these every frame. */
void opd_goaway_sent(opd_goaway *goaway, const nghttp2_frame *frame);
void opd_goaway_received(opd_goaway *goaway, const nghttp2_frame *frame);

#endif
