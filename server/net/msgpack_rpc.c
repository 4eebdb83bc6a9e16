/* msgpack-RPC on a connection, which is one client. */
#include <stdlib.h>

#include "api.h"
#include "backlog.h"
#include "drain.h"
#include "limit.h"
#include "pace.h"
#include "protocol.h"
#include "rpc.h"
#include "stall.h"

typedef struct {
  opd_wire wire; /* first, so that it converts to the speaker */
  opd_link *link;
  opd_client *client;
  opd_rpc_reader reader;
  size_t arriving; /* its share of the backlog's */
  bool feeding;    /* which may give way, and then the delay is not the client's */
  opd_stall stall; /* of the message that is arriving */
} speaker;

/* Others may write meanwhile, and the client may close. */
static opd_status queue_long(speaker *s, const opd_message *message, opd_error *err) {
  const opd_client *client = s->client;
  opd_outbox own = {.paced = true};
  opd_status status = opd_rpc_write(&own, message, err);
  if (status == OPD_OK && client->wire) {
    opd_outbox before = s->link->output;
    opd_outbox_append(&s->link->output, &own);
    status = opd_backlog_admit(&s->link->output, before, err);
    opd_link_count_output(s->link);
    s->wire.unsent = s->link->output.size;
  }
  opd_outbox_clear(&own);
  return status;
}

static opd_status queue_message(opd_wire *wire, const opd_message *message, opd_error *err) {
  if (message->is_long) return queue_long((speaker *)wire, message, err);
  opd_outbox *output = &((speaker *)wire)->link->output;
  opd_outbox before = *output;
  OPD_TRY(opd_rpc_write(output, message, err));
  OPD_TRY(opd_backlog_admit(output, before, err));
  wire->unsent = output->size;
  opd_link_count_output(((speaker *)wire)->link);
  return OPD_OK;
}

static void on_changed(opd_wire *wire) {
  opd_link *link = ((speaker *)wire)->link;
  link->changed(link);
}

static int take_descriptor(opd_wire *wire) {
  opd_link *link = ((speaker *)wire)->link;
  return link->take_descriptor(link);
}

static const char *wire_name(const opd_wire *wire) {
  const opd_link *link = ((const speaker *)wire)->link;
  return link->is_tcp ? "msgpack/tcp" : link->has_ring ? "ring" : "msgpack";
}

static void dismiss(opd_wire *wire, opd_stop why);
static void on_stall(opd_stall *stall, opd_error *err);

static void *open_speaker(opd_link *link) {
  speaker *s = malloc(sizeof *s);
  if (!s) return NULL;
  *s = (speaker){.wire = {queue_message, on_changed, link->is_tcp ? NULL : take_descriptor,
                          wire_name, dismiss},
                 .link = link,
                 .stall = {on_stall},
                 .reader = {opd_limit.max_message, opd_limit.max_values}};
  s->client = opd_client_open(&s->wire, link->process);
  if (s->client) return s;
  free(s);
  return NULL;
}

static opd_appetite appetite(const void *self) {
  const opd_client *client = ((const speaker *)self)->client;
  if (client->input_ended) return OPD_INPUT_ENDED;
  if (opd_client_is_full(client)) return OPD_IS_FULL;
  return opd_client_is_ahead(client) ? OPD_IS_AHEAD : OPD_WANTS_INPUT;
}

static void end_input(void *self) { opd_client_end_input(((speaker *)self)->client); }

static void announce(speaker *s, int64_t id, opd_error *err) {
  opd_message nobodys = {.type = OPD_REQUEST, .id = opd_value_int(id)};
  opd_api_refuse(s->client, &nobodys, err);
}

static void hang_up(void *self, opd_error *err) {
  opd_link_log_refusal(((speaker *)self)->link, err);
  announce(self, 0, err);
  end_input(self);
}

static void dismiss(opd_wire *wire, opd_stop why) {
  speaker *s = (speaker *)wire;
  opd_error err;
  opd_error_set(&err, why.code, "%s", why.why);
  announce(s, 0, &err);
  s->link->dismissed = true;
}

void opd_msgpack_refuse_ring(void *self, opd_error *err) { announce(self, -1, err); }

/* Refuses the message that is arriving. */
static void abandon(speaker *s, opd_error *err) {
  opd_message message;
  opd_rpc_abandon(&s->reader, &message);
  opd_backlog_count(&opd_backlog.arriving, &s->arriving, 0);
  if (message.type == OPD_NO_MESSAGE)
    hang_up(s, err);
  else
    opd_api_refuse(s->client, &message, err);
}

static void on_stall(opd_stall *stall, opd_error *err) {
  speaker *s = OPD_CONTAINER(stall, speaker, stall);
  if (!s->feeding) abandon(s, err);
}

static void count_arriving(speaker *s, size_t len) {
  opd_error err;
  opd_backlog_count(&opd_backlog.arriving, &s->arriving, opd_rpc_held(&s->reader));
  if (opd_backlog_check_arriving(s->arriving, &err) != OPD_OK) abandon(s, &err);
  opd_stall_moved(&s->stall, len);
  if (s->arriving <= OPD_FEW_BYTES) opd_stall_turn(&s->stall, false);
}

static void feed(void *self, opd_bytes input) {
  speaker *s = self;
  size_t len = input.len;
  s->feeding = true;
  while (input.len && !s->client->input_ended) {
    opd_message message;
    opd_error err;
    opd_status status = opd_rpc_read(&s->reader, &input, &message, &err);
    if (message.type == OPD_NO_MESSAGE) {
      if (status != OPD_OK) hang_up(s, &err);
    } else if (status == OPD_OK) {
      opd_api_receive(s->client, &message);
    } else {
      opd_api_refuse(s->client, &message, &err);
    }
    opd_pace();
  }
  s->feeding = false;
  if (s->arriving || opd_rpc_held(&s->reader)) count_arriving(s, len);
  s->link->undecoded = s->arriving;
}

static bool settle(void *self) {
  speaker *s = self;
  s->wire.unsent = s->link->output.size;
  opd_client_did_read(s->client);
  if (s->arriving > OPD_FEW_BYTES) opd_stall_turn(&s->stall, appetite(s) != OPD_IS_FULL);
  return !opd_client_is_done(s->client);
}

static void stop(void *self, opd_phase phase) {
  speaker *s = self;
  if (phase != OPD_DRAINING) {
    opd_client_stop(s->client, opd_daemon_stopping);
    return;
  }
  opd_value pairs[] = {opd_value_string("timeout_ms"),
                       opd_value_int((int64_t)opd_stopping_time_left())};
  opd_message notice = {.type = OPD_NOTIFICATION,
                        .method = opd_value_string("stopping").string,
                        .body = OPD_VALUE_PAIRS(pairs)};
  opd_error err;
  (void)queue_message(&s->wire, &notice, &err); /* its next request would tell it too */
}

static bool has_work(const void *self) { return opd_drain_awaits(((const speaker *)self)->client); }

static void close_speaker(void *self) {
  speaker *s = self;
  opd_client_close(s->client);
  opd_rpc_reader_clear(&s->reader);
  opd_backlog_count(&opd_backlog.arriving, &s->arriving, 0);
  opd_stall_turn(&s->stall, false);
  free(s);
}

const opd_protocol opd_protocol_msgpack = {
    open_speaker, appetite, feed, end_input, NULL, settle, stop, has_work, close_speaker, hang_up};
