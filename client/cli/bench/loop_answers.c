/* Judges and counts the answers to a loop's calls. */
#include "answer.h"
#include "loop_state.h"

static void count_error(opctl_loop_call *call, const opd_error *err) {
  if (!call->counts.errors++) call->first_error = *err;
}

static opd_status judge(const state *s, const slot *sent, const opd_message *response) {
  opctl_loop_call *call = sent->call;
  opd_error err;
  opd_status status = opctl_answer_status(response, &err);
  bool was_decoded = response->arena; /* see Note [Answers are known by sight] */
  if (status == OPD_OK && was_decoded && call->expected &&
      !opctl_answer_matches(call->expected, &response->body, call->shapes_only)) {
    call->counts.wrong++;
    status =
        opd_fail(&err, OPD_DATA_LOSS, "the answer differs from the first one to the same call%s",
                 call->shapes_only ? "" : "; if it should, use --check shapes");
  }
  if (status != OPD_OK && status != OPD_DEADLINE_EXCEEDED) {
    count_error(call, &err);
    return status;
  }
  opctl_histogram_add(&call->latencies, s->now - sent->due, 1);
  if (status != OPD_OK || s->now - sent->sent > s->timeout)
    call->counts.timeouts++;
  else
    call->counts.calls++;
  return status;
}

static opd_status encode_expected(opctl_loop *loop, opctl_loop_call *call) {
  if (!call->expected || call->encoded.len) return OPD_OK;
  return opctl_link_encode(loop->settings->transport, NULL, call->expected, loop->arena,
                           &call->encoded, loop->err);
}

static opctl_loop_call *awaited(const client *c, uint64_t id) {
  return id - 1 < (uint64_t)c->state->loop->point.depth ? c->slots[id - 1].call : NULL;
}

static opd_bytes foresee(void *arg, uint64_t id) {
  const opctl_loop_call *call = awaited(arg, id);
  return call ? call->encoded : (opd_bytes){0};
}

static opd_status expect(opctl_loop *loop, opctl_loop_call *call, opd_message *response) {
  opd_value *body = opd_arena_alloc(loop->arena, 1, sizeof *body);
  if (!body) return opd_no_memory(loop->err);
  *body = response->body;
  call->expected = body;
  opd_arena *arena = response->arena;
  response->arena = NULL;
  OPD_TRY(opctl_answer_keep(loop->arena, arena, loop->err));
  return encode_expected(loop, call);
}

static opd_status take_response(void *arg, opd_message *response) {
  client *c = arg;
  state *s = c->state;
  uint64_t index = (uint64_t)response->id.integer - 1;
  if (!awaited(c, index + 1)) {
    OPD_TRY(opctl_answer_status(response, s->loop->err));
    return opd_fail(s->loop->err, OPD_INTERNAL, "the daemon answered a call that was not made");
  }
  /* One reading of the clock serves for all that arrived together. */
  if (!c->touched) update_time(s);
  touch(s, c);
  slot sent = c->slots[index];
  c->slots[index].call = NULL;
  c->free[c->nfree++] = (uint32_t)index;
  s->in_flight--;
  offer(s, c);
  bool is_first = judge(s, &sent, response) == OPD_OK && !sent.call->expected;
  return is_first ? expect(s->loop, sent.call, response) : OPD_OK;
}

opd_status opctl_loop_prepare_answers(opctl_loop *loop) {
  for (size_t i = 0; i < loop->ncalls; i++) OPD_TRY(encode_expected(loop, &loop->calls[i]));
  return OPD_OK;
}

void opctl_loop_await_answers(client *c) {
  c->link->receiver = take_response;
  c->link->foresight = foresee;
  c->link->arg = c;
}

void opctl_loop_abandon_calls(const state *s, opd_status why) {
  for (const client *c = s->clients; c < s->clients + s->loop->point.clients; c++) {
    for (const slot *out = c->slots; out < c->slots + s->loop->point.depth; out++) {
      if (!out->call) continue;
      opctl_histogram_add(&out->call->latencies, s->now - out->due, 1);
      if (why == OPD_DEADLINE_EXCEEDED || s->now - out->sent > s->timeout)
        out->call->counts.timeouts++;
      else if (why != OPD_CANCELLED)
        count_error(out->call, s->loop->err);
    }
  }
}
