#include "grpc.h"

#include <stdlib.h>

#include "discard.h"
#include "grpc_parts.h"
#include "grpc_text.h"
#include "request.h"

const opd_grpc_service *const opd_grpc_services[] = {&opd_grpc_dispatcher, &opd_grpc_health,
                                                     &opd_grpc_reflection,
                                                     &opd_grpc_reflection_v1alpha, NULL};

const opd_grpc_service *opd_grpc_find_service(const char *name) {
  const opd_grpc_service *const *service = opd_grpc_services;
  while (*service && strcmp((*service)->name, name) != 0) service++;
  return *service;
}

size_t opd_grpc_tally(opd_grpc_call *call) {
  call->channel->tallied += call->output.size - call->tallied;
  call->tallied = call->output.size;
  return call->channel->tallied;
}

static size_t all_open_count;

size_t opd_grpc_open_count(void) { return all_open_count; }

static void count_output(opd_grpc_call *call) {
  size_t size = call->output.size;
  if (size < call->unsent) opd_stall_moved(&call->reading, call->unsent - size);
  call->channel->unsent += size - call->unsent;
  opd_backlog_count(&opd_backlog.unread, &call->unsent, size);
}

opd_status opd_grpc_admit(opd_grpc_call *call, opd_outbox before, opd_error *err) {
  OPD_TRY(opd_backlog_admit(&call->output, before, err));
  count_output(call);
  return OPD_OK;
}

/* A connection may spread what it holds over many calls, so it is the sum that must be small. */
void opd_grpc_watch_for_stalls(opd_grpc_call *call) {
  const opd_grpc_channel *channel = call->channel;
  opd_stall_turn(&call->sending, call->in.len && !call->paused && channel->held > OPD_FEW_BYTES);
  opd_stall_turn(&call->reading, call->unsent && channel->unsent > OPD_FEW_BYTES);
}

/* Ending */

void opd_grpc_touch(opd_grpc_call *call) {
  opd_grpc_channel *channel = call->channel;
  if (!call->touched) TAILQ_INSERT_TAIL(&channel->touched, call, in_touched);
  call->touched = true;
  channel->link->changed(channel->link);
}

static void untouch(opd_grpc_call *call) {
  if (call->touched) TAILQ_REMOVE(&call->channel->touched, call, in_touched);
  call->touched = false;
}

char *opd_grpc_take_held(opd_grpc_call *call) {
  char *bytes = call->in.bytes;
  call->channel->held -= call->in.len;
  opd_backlog.arriving -= call->in.len;
  opd_stall_turn(&call->sending, false);
  call->in.bytes = NULL;
  call->in.len = call->in.capacity = 0;
  return bytes;
}

void opd_grpc_finish(opd_grpc_call *call, const opd_error *err) {
  if (call->finished) return;
  call->finished = true;
  call->paused = false;
  call->channel->unfinished--;
  call->code = err ? err->code : OPD_OK;
  call->why = err ? opd_grpc_write_message(err->message) : NULL;
  opd_alarm_drop(&call->deadline);
  opd_discard_block(opd_grpc_take_held(call));
  opd_grpc_touch(call);
}

void opd_grpc_abort(opd_grpc_call *call, const opd_error *err) {
  const opd_grpc_service *service = call->service;
  if (!call->finished) call->channel->aborted = true;
  opd_grpc_finish(call, err);
  call->service = NULL;
  if (service && service->close) service->close(call);
}

static void abort_for(opd_grpc_call *call, opd_stop stop) {
  opd_error err;
  opd_error_set(&err, stop.code, "%s", stop.why);
  opd_grpc_abort(call, &err);
}

void opd_grpc_expire(void *call) {
  abort_for(call, (opd_stop){OPD_DEADLINE_EXCEEDED, "the call's deadline has passed"});
}

static void on_stalled_sending(opd_stall *stall, opd_error *err) {
  opd_grpc_abort(OPD_CONTAINER(stall, opd_grpc_call, sending), err);
}

/* The output is lost, so this end replaces any earlier one. */
static void on_stalled_reading(opd_stall *stall, opd_error *err) {
  opd_grpc_call *call = OPD_CONTAINER(stall, opd_grpc_call, reading);
  opd_grpc_abort(call, err);
  opd_outbox_clear(&call->output);
  free(call->why);
  call->code = err->code;
  call->why = opd_grpc_write_message(err->message);
  opd_grpc_touch(call);
}

void opd_grpc_close(opd_grpc_call *call) {
  opd_grpc_abort(call, NULL);
  untouch(call);
  LIST_REMOVE(call, in_channel);
  call->channel->tallied -= call->tallied;
  opd_outbox_clear(&call->output);
  count_output(call);
  opd_stall_turn(&call->reading, false);
  call->channel->open_count--;
  all_open_count--;
  free(call->why);
  free(call);
}

/* A call whose one request has come, and whose answers go on for ever. */
static bool is_subscription(const opd_grpc_call *call) {
  return call->service && call->state && call->method->output_streams &&
         !call->method->input_streams;
}

void opd_grpc_stop(opd_grpc_channel *channel, opd_phase phase) {
  opd_grpc_call *call;
  LIST_FOREACH (call, &channel->calls, in_channel) {
    const opd_grpc_service *service = call->service;
    if (call->finished || (phase == OPD_DRAINING && !is_subscription(call))) continue;
    if (!(service && service->stop && service->stop(call))) abort_for(call, opd_daemon_stopping);
  }
}

bool opd_grpc_has_work(const opd_grpc_channel *channel) {
  const opd_grpc_call *call;
  LIST_FOREACH (call, &channel->calls, in_channel) {
    if (call->finished) continue;
    if (!call->method || !call->method->input_streams) return true;
    if (call->service && call->service->has_work && call->service->has_work(call)) return true;
  }
  return false;
}

bool opd_grpc_is_too_late(const opd_grpc_call *call) {
  return opd_stopping_phase() != OPD_SERVING && call->method && call->method->input_streams;
}

opd_grpc_call *opd_grpc_tend_next(opd_grpc_channel *channel) {
  opd_grpc_call *call = TAILQ_FIRST(&channel->touched);
  if (!call) return NULL;
  if (call->tallied) opd_grpc_tally(call);
  count_output(call);
  if (call->service && call->service->tend) call->service->tend(call);
  opd_grpc_watch_for_stalls(call);
  untouch(call);
  return call;
}

/* Beginning */

opd_grpc_call *opd_grpc_open(opd_grpc_channel *channel, int32_t stream) {
  opd_grpc_call *call = malloc(sizeof *call);
  if (!call) return NULL;
  *call = (opd_grpc_call){.stream = stream,
                          .channel = channel,
                          .sending = {on_stalled_sending},
                          .reading = {on_stalled_reading, &call->unsent}};
  LIST_INSERT_HEAD(&channel->calls, call, in_channel);
  channel->unfinished++;
  channel->open_count++;
  all_open_count++;
  return call;
}

/* A call that is cut short makes room for the next before its task has ended. A peer that did so
 * unchecked would take all of --max-running. */
bool opd_grpc_is_ahead(const opd_grpc_channel *channel, const opd_grpc_call *last_fed) {
  enum { MANY_TASKS = 512 };
  if (channel->aborted && opd_streams_abandoned() > MANY_TASKS) return true;
  const opd_grpc_service *service = last_fed ? last_fed->service : NULL;
  return service && service->is_ahead && service->is_ahead(last_fed);
}
