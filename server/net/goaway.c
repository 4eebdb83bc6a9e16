#include "goaway.h"

#include <string.h>

enum { LITTLE = 16 << 10 };

static const uint8_t ping[8] = {'s', 't', 'o', 'p', 'p', 'i', 'n', 'g'};

void opd_goaway_clear(opd_goaway *goaway) { opd_alarm_drop(&goaway->patience); }

/* If memory runs out the peer goes untold, and the connection ends with --stop-timeout. */
void opd_goaway_finish(opd_goaway *goaway) {
  if (goaway->state == OPD_GOAWAY_FINAL) return;
  goaway->state = OPD_GOAWAY_FINAL;
  opd_goaway_clear(goaway);
  nghttp2_submit_goaway(goaway->session, NGHTTP2_FLAG_NONE,
                        nghttp2_session_get_last_proc_stream_id(goaway->session), NGHTTP2_NO_ERROR,
                        NULL, 0);
  goaway->link->changed(goaway->link);
}

static void on_impatience(void *self) {
  opd_goaway *goaway = self;
  if (!goaway->is_proxy) opd_goaway_finish(goaway);
}

static void warn_now(opd_goaway *goaway) {
  goaway->state = OPD_GOAWAY_WARNED;
  opd_error err;
  if (nghttp2_submit_shutdown_notice(goaway->session) != 0 ||
      opd_alarm_set(OPD_CROSSING_MS, on_impatience, goaway, &goaway->patience, &err) != OPD_OK)
    opd_goaway_finish(goaway);
}

static void sound(opd_goaway *goaway) {
  goaway->state = OPD_GOAWAY_SOUNDING;
  goaway->arrived = 0;
  if (nghttp2_submit_ping(goaway->session, NGHTTP2_FLAG_NONE, ping) != 0) warn_now(goaway);
}

void opd_goaway_warn(opd_goaway *goaway) {
  if (goaway->is_proxy)
    sound(goaway);
  else
    warn_now(goaway);
}

/* Submitted any sooner, the PING would overtake the GOAWAY. */
void opd_goaway_sent(opd_goaway *goaway, const nghttp2_frame *frame) {
  if (goaway->state == OPD_GOAWAY_WARNED && frame->hd.type == NGHTTP2_GOAWAY)
    nghttp2_submit_ping(goaway->session, NGHTTP2_FLAG_NONE, ping);
}

void opd_goaway_received(opd_goaway *goaway, const nghttp2_frame *frame) {
  goaway->arrived += frame->hd.length;
  if (frame->hd.type != NGHTTP2_PING || !(frame->hd.flags & NGHTTP2_FLAG_ACK) ||
      memcmp(frame->ping.opaque_data, ping, sizeof ping) != 0)
    return;
  if (goaway->state == OPD_GOAWAY_WARNED)
    opd_goaway_finish(goaway);
  else if (goaway->state == OPD_GOAWAY_SOUNDING && goaway->arrived > LITTLE)
    sound(goaway);
  else if (goaway->state == OPD_GOAWAY_SOUNDING)
    warn_now(goaway);
}
