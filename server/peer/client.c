#include "client.h"

#include <stdlib.h>
#include <uv.h>

#include "allocator.h"
#include "backlog.h"
#include "frame.h"
#include "limit.h"
#include "log.h"
#include "pace.h"
#include "request.h"

const opd_stop opd_daemon_stopping = {OPD_UNAVAILABLE, "the daemon is stopping"};

static TAILQ_HEAD(, opd_client) all = TAILQ_HEAD_INITIALIZER(all); /* until they are freed */
static size_t open_count;
static int64_t last_number;

size_t opd_client_count(void) { return open_count; }
size_t opd_client_total(void) { return (size_t)last_number; }

opd_client *opd_client_open(opd_wire *wire, opd_process process) {
  opd_client *client = malloc(sizeof *client);
  opd_account *account = client ? opd_account_open() : NULL;
  if (!account) {
    free(client);
    return NULL;
  }
  *client = (opd_client){
      .refs = 1, .account = account, .wire = wire, .share = {opd_share_join(process.pid)}};
  opd_owner_init(&client->owner);
  client->owner.identity = (opd_identity){OPD_A_CLIENT, ++last_number, process};
  client->opened = uv_now(uv_default_loop());
  TAILQ_INSERT_TAIL(&all, client, in_all);
  open_count++;
  opd_log(connected, OPD_LOG_CLIENT(client->owner.identity));
  return client;
}

opd_client *opd_client_retain(opd_client *client) {
  client->refs++;
  return client;
}

void opd_client_release(opd_client *client) {
  if (--client->refs) return;
  opd_handles_free_all(&client->handles); /* any that its last requests made as they stopped */
  opd_map_clear(&client->streams);
  opd_map_clear(&client->requests);
  opd_map_clear(&client->frames);
  opd_share_leave(client->share.parent);
  opd_account_close(client->account);
  TAILQ_REMOVE(&all, client, in_all);
  free(client->dismissal);
  free(client);
}

opd_client *opd_clients_walk(opd_client *client) {
  opd_pace();
  opd_client *next = client ? TAILQ_NEXT(client, in_all) : TAILQ_FIRST(&all);
  while (next && !next->refs) next = TAILQ_NEXT(next, in_all); /* it is being freed */
  if (next) opd_client_retain(next);
  if (client) opd_client_release(client);
  return next;
}

size_t opd_client_tensor_bytes(const opd_client *client) {
  return opd_account_used(client->account);
}

void opd_client_end_input(opd_client *client) {
  client->input_ended = true;
  opd_frames_abandon(client, NULL);
}

void opd_client_stop(opd_client *client, opd_stop stop) {
  client->input_ended = true;
  opd_frames_abandon(client, &stop);
  for (opd_map_node *node = NULL; (node = opd_map_next(&client->streams, node));)
    opd_stream_cancel(OPD_CONTAINER(node, opd_stream, by_number), stop);
}

static void dismiss(opd_chore *chore) {
  opd_client *client = OPD_CONTAINER(chore, opd_client, dismissing);
  if (client->wire) {
    opd_stop why = {OPD_UNAVAILABLE, client->dismissal};
    opd_frames_abandon(client, &opd_host_gone); /* the reason is not for its callers */
    client->wire->dismiss(client->wire, why);
    opd_client_stop(client, why);
  }
  opd_client_release(client);
}

opd_status opd_client_dismiss(opd_client *client, const char *why, opd_error *err) {
  client->dismissal = strdup(why);
  if (!client->dismissal) return opd_no_memory(err);
  client->dismissing = (opd_chore){{&client->share}, dismiss};
  opd_chore_queue(&opd_client_retain(client)->dismissing, OPD_GAVE_WAY);
  return OPD_OK;
}

/* A client that made little is gone at once, whatever is left of the slice. */
static void clear(opd_chore *chore) {
  enum { DROPS_PER_LOOK = 256 };
  opd_client *client = OPD_CONTAINER(chore, opd_client, clearing);
  for (size_t drops = 1; opd_owner_drop_one(&client->owner) ||
                         opd_handles_free_next(&client->handles, &client->cleared);
       drops++) {
    if (drops % DROPS_PER_LOOK || !opd_slice_is_over()) continue;
    opd_owner_set_presence(&client->owner, OPD_GONE);
    opd_chore_queue(chore, OPD_GAVE_WAY);
    return;
  }
  opd_attachments_clear(&client->attachments);
  open_count--;
  opd_client_release(client);
}

void opd_client_close(opd_client *client) {
  opd_log(disconnected, OPD_LOG_CLIENT(client->owner.identity),
          opd_log_number("calls", (int64_t)client->counts.calls));
  client->wire = NULL;
  opd_frames_abandon(client, &opd_host_gone);
  opd_client_stop(client, (opd_stop){OPD_UNAVAILABLE, "the caller went away"});
  opd_streams_abandon(client);
  client->clearing = (opd_chore){{&client->share}, clear};
  clear(&client->clearing);
}

bool opd_client_is_backed_up(const opd_client *client) {
  size_t unread = client->wire ? client->wire->unsent - client->unsent_invokes : 0;
  return unread > opd_limit.max_unread || opd_backlog_crowds_output(unread);
}

bool opd_client_is_full(const opd_client *client) {
  enum { LONG_BATCH = 4096 };
  return opd_client_is_backed_up(client) &&
         (client->pending + client->backed_up_answers > LONG_BATCH ||
          client->pending_bytes > opd_limit.max_unread);
}

bool opd_client_is_ahead(const opd_client *client) {
  enum { LONG_QUEUE = 512 };
  return client->catching_up && client->pending > LONG_QUEUE;
}

void opd_client_did_read(opd_client *client) {
  if (client->unsent_invokes > client->wire->unsent) client->unsent_invokes = client->wire->unsent;
  opd_streams_unblock(client);
}

opd_status opd_client_check_lasts(const opd_client *client, opd_error *err) {
  if (!client->fleeting) return OPD_OK;
  return opd_fail(
      err, OPD_FAILED_PRECONDITION,
      "seeds, handles and registrations belong to a session: send this on a Session stream, "
      "or with its token as the metadata 'opd-session'");
}

/* Whether it is the receipt for a change that stands, such as a registration, rather than data. */
static bool is_receipt(const opd_value *result) {
  if (result->kind == OPD_VALUE_MAP) return opd_value_get(result, "op") != NULL;
  return result->kind == OPD_VALUE_NONE || result->kind == OPD_VALUE_INT;
}

void opd_client_answer(opd_client *client, const opd_message *request, const opd_value *result,
                       opd_error *err) {
  opd_wire *wire = client->wire;
  if (!wire) return;
  wire->changed(wire);
  if (request->type != OPD_REQUEST) return;
  client->backed_up_answers = opd_client_is_backed_up(client) ? client->backed_up_answers + 1 : 0;
  opd_message reply = {.type = OPD_RESPONSE, .id = request->id, .ticket = request->ticket};
  if (result) {
    reply.body = *result;
    reply.is_long = request->is_long;
    opd_status status = wire->send(wire, &reply, err);
    if (reply.is_long && client->wire) wire->changed(wire);
    if (status == OPD_OK || !client->wire) return;
    reply.is_long = false;
    /* An error alone would say that nothing has changed. */
    if (is_receipt(result)) {
      client->input_ended = true;
      opd_error_set(err, OPD_UNAVAILABLE, "no memory for the reply, so the connection ends");
    }
  }
  opd_value pair[] = {opd_value_int(err->code), opd_value_string(err->message)};
  reply.body = opd_value_none();
  reply.error = opd_value_list(pair, 2);
  /* If not even this can be sent, hanging up is the only way left to tell the client. */
  if (wire->send(wire, &reply, err) != OPD_OK) client->input_ended = true;
}
