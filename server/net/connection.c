/* A connection's life, from its accept to its close. */
#include "connection.h"

#include <stdlib.h>
#include <unistd.h>

#include "connection_parts.h"
#include "door.h"
#include "greeting.h"
#include "limit.h"
#include "map.h"
#include "poll_room.h"
#include "tcp_tune.h"

static LIST_HEAD(, opd_connection) all;
static size_t connection_count;

static void on_changed(opd_link *link) {
  opd_connection_touch(OPD_CONTAINER(link, opd_connection, link));
}

static int take_descriptor(opd_link *link) {
  return opd_channel_take_descriptor(&OPD_CONTAINER(link, opd_connection, link)->channel);
}

static opd_status trust(opd_link *link, opd_error *err) {
  opd_connection *c = OPD_CONTAINER(link, opd_connection, link);
  if (!c->stranger) return OPD_OK;
  if (connection_count >= opd_limit.max_connections) return opd_past_limit(err, max_connections);
  connection_count++;
  opd_stranger_leave(c->stranger);
  c->stranger = NULL;
  return OPD_OK;
}

/* Closing */

void opd_connection_silence(opd_connection *c) {
  if (c->speaker) c->protocol->close(c->speaker);
  c->speaker = NULL;
}

static void on_closed(uv_handle_t *poll) { free(poll); }

void opd_connection_close(opd_connection *c) {
  if (c->intake.busy) {
    c->channel.broken = true; /* which closes it later */
    return;
  }
  opd_connection_silence(c);
  opd_intake_close(&c->intake);
  opd_outbox_clear(&c->link.output);
  opd_link_count_output(&c->link);
  opd_stall_turn(&c->stall, false);
  opd_hoard_count(&c->hoard, 0);
  if (c->dirty) LIST_REMOVE(c, in_dirty);
  LIST_REMOVE(c, in_all);
  if (c->stranger)
    opd_stranger_see_off(c->stranger, c->channel.socket);
  else
    connection_count--;
  uv_close((uv_handle_t *)&c->poll, on_closed);
  opd_channel_close(&c->channel);
}

void opd_connection_hang_up(opd_connection *c, opd_error *why) {
  if (c->speaker) c->protocol->hang_up(c->speaker, why);
}

/* Says why, if the socket has room for that, and closes. */
void opd_connection_turn_away(void *self, opd_error *why) {
  opd_connection *c = self;
  opd_connection_hang_up(c, why);
  opd_connection_transmit(c);
  opd_connection_close(c);
}

/* A peer that reads nothing can't be told, so the log is. */
static void on_stall(opd_stall *stall, opd_error *err) {
  opd_connection *c = OPD_CONTAINER(stall, opd_connection, stall);
  opd_link_log_refusal(&c->link, err);
  opd_connection_close(c);
}

/* Stopping */

/* A client can't be warned until its first byte has said in which protocol. */
void opd_connections_stop(void) {
  opd_phase phase = opd_stopping_phase();
  opd_strangers_stop();
  opd_connection *c;
  LIST_FOREACH (c, &all, in_all) {
    if (c->speaker && (c->heard || phase != OPD_DRAINING)) c->protocol->stop(c->speaker, phase);
    opd_connection_touch(c);
  }
}

/* One that is silent or a stranger is waited for only as long as its words may be on their way. */
static bool has_work(const opd_connection *c) {
  if (!c->speaker || (c->heard && !c->protocol->has_work(c->speaker))) return false;
  return (c->heard && !c->stranger) || opd_stopping_has_just_begun();
}

bool opd_connections_have_work(void) {
  const opd_connection *c;
  LIST_FOREACH (c, &all, in_all)
    if (has_work(c)) return true;
  return false;
}

bool opd_connections_exist(void) { return !LIST_EMPTY(&all); }

/* Opening */

void opd_connection_speak(opd_connection *c, const opd_protocol *protocol) {
  opd_connection_silence(c);
  c->protocol = protocol;
  c->speaker = protocol->open(&c->link);
}

void opd_connection_accept(int fd, bool is_tcp) {
  opd_error err;
  opd_process process = {.user = OPD_TCP_USER};
  opd_status status = is_tcp ? OPD_OK : opd_door_identify(fd, &process, &err);
  opd_connection *c = malloc(sizeof *c);
  if (c) {
    *c = (opd_connection){
        .channel.socket = fd,
        .stall = {on_stall, &c->link.counted},
        .link = {.process = process,
                 .is_tcp = is_tcp,
                 .trust = trust,
                 .changed = on_changed,
                 .take_descriptor = take_descriptor},
        .stranger = is_tcp ? opd_stranger_arrive(opd_connection_turn_away, c) : NULL};
    if (c->stranger || !is_tcp)
      opd_connection_speak(c, is_tcp ? &opd_protocol_greeting : &opd_protocol_msgpack);
  }
  if (!c || !c->speaker || !opd_intake_open(&c->intake, &c->link, opd_connection_take_input) ||
      opd_poll_init(&c->poll, fd) != 0) {
    if (c) opd_connection_silence(c);
    if (c && c->stranger) opd_stranger_leave(c->stranger);
    if (c) opd_intake_close(&c->intake);
    free(c);
    close(fd);
    return;
  }
  LIST_INSERT_HEAD(&all, c, in_all);
  if (is_tcp)
    opd_tcp_tune(fd);
  else if (connection_count++ >= opd_limit.max_connections && status == OPD_OK)
    status = opd_past_limit(&err, max_connections);
  if (status == OPD_OK)
    opd_connection_watch(c);
  else
    opd_connection_turn_away(c, &err);
}
