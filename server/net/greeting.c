#include "greeting.h"

#include <stdlib.h>

#include "client.h"
#include "coerce.h"
#include "door.h"
#include "limit.h"
#include "rpc.h"

enum { MAX_VALUES = 32 };

typedef struct {
  opd_link *link;
  opd_rpc_reader reader;
  bool ended;
} greeter;

static opd_status answer(const greeter *g, opd_value id, const opd_error *failure, opd_error *err) {
  opd_message reply = {.type = OPD_RESPONSE, .id = id};
  opd_value pair[2];
  if (failure) {
    pair[0] = opd_value_int(failure->code);
    pair[1] = opd_value_string(failure->message);
    reply.error = opd_value_list(pair, 2);
  }
  g->link->changed(g->link);
  return opd_rpc_write(&g->link->output, &reply, err);
}

static void refuse(greeter *g, opd_value id, const opd_error *why) {
  opd_error ignored; /* the close says enough */
  if (g->ended) return;
  opd_link_log_refusal(g->link, why);
  (void)answer(g, id, why, &ignored);
  g->ended = true;
}

static void hang_up(void *self, opd_error *err) { refuse(self, opd_value_int(0), err); }

static opd_status expect_token(opd_error *err) {
  return opd_fail(err, OPD_UNAUTHENTICATED,
                  "over TCP the first request must be `authenticate`, with the field 'token'");
}

static opd_status let_in(const greeter *g, const opd_message *message, opd_error *err) {
  if (message->type != OPD_REQUEST || !opd_coerce_is(message->method, "authenticate") ||
      message->body.kind != OPD_VALUE_MAP)
    return expect_token(err);
  const opd_value *token = opd_value_get(&message->body, "token");
  if (!token || token->kind != OPD_VALUE_STRING) return expect_token(err);
  OPD_TRY(opd_door_check_token(token->string, err));
  OPD_TRY(g->link->trust(g->link, err));
  return answer(g, message->id, NULL, err);
}

bool opd_greeting_hear(void *self, opd_bytes *input) {
  greeter *g = self;
  while (input->len && !g->ended) {
    opd_message message;
    opd_error err;
    opd_status status = opd_rpc_read(&g->reader, input, &message, &err);
    if (status == OPD_OK && message.type == OPD_NO_MESSAGE) continue;
    if (status == OPD_OK) {
      status = let_in(g, &message, &err);
      opd_arena_free(message.arena);
    } else {
      status = expect_token(&err);
    }
    if (status == OPD_OK) return true;
    refuse(g, message.type == OPD_REQUEST ? message.id : opd_value_int(0), &err);
  }
  return false;
}

static void *open_greeter(opd_link *link) {
  greeter *g = malloc(sizeof *g);
  if (g) *g = (greeter){link, {opd_limit.max_greeting, MAX_VALUES}};
  return g;
}

static opd_appetite appetite(const void *self) {
  return ((const greeter *)self)->ended ? OPD_INPUT_ENDED : OPD_WANTS_INPUT;
}

static void end(void *self) { ((greeter *)self)->ended = true; }
static bool settle(void *self) { return !((greeter *)self)->ended; }

static void stop(void *self, opd_phase phase) {
  (void)phase;
  opd_error why;
  opd_error_set(&why, opd_daemon_stopping.code, "%s", opd_daemon_stopping.why);
  hang_up(self, &why);
}

static bool has_work(const void *self) {
  (void)self;
  return false;
}

static void close_greeter(void *self) {
  opd_rpc_reader_clear(&((greeter *)self)->reader);
  free(self);
}

const opd_protocol opd_protocol_greeting = {.open = open_greeter,
                                            .appetite = appetite,
                                            .end_input = end,
                                            .settle = settle,
                                            .stop = stop,
                                            .has_work = has_work,
                                            .close = close_greeter,
                                            .hang_up = hang_up};
