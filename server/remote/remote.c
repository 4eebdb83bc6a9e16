#include "remote.h"

#include "export.h"
#include "frame.h"
#include "journal.h"
#include "reply.h"

typedef struct {
  opd_export export;
  int64_t limit;
} invocation;

static opd_status show_argument(void *arg, const opd_tensor *tensor, opd_value *out,
                                opd_error *err) {
  invocation *in = arg;
  bool fits = (int64_t)opd_tensor_bytes(tensor) <= in->limit - (int64_t)in->export.bytes;
  if (fits || tensor->is_number) return opd_export_inline(&in->export, tensor, tensor->handle, out);
  return opd_export_description(in->export.arena, tensor, tensor->handle, out, err);
}

static opd_status show_arguments(opd_ctx *cx, const opd_frame *frame, opd_value *out) {
  invocation in = {{cx, frame->arena, &frame->host->preparing_invokes},
                   frame->call->chosen.registration->inline_limit};
  opd_value args = opd_value_list((opd_value *)frame->args, cx->nargs);
  opd_status status = opd_map_tensors(frame->arena, &args, show_argument, &in, out, cx->err);
  opd_export_end(&in.export);
  return status;
}

/* So that no client needs a list of its own. See Note [Writes that a schema omits]. */
static opd_value list_omitted_writes(const opd_frame *frame, int64_t *positions) {
  const opd_schema *schema = frame->call->schema;
  size_t count = 0;
  for (size_t i = 0; i < schema->nargs; i++) {
    if (!schema->args[i].written && opd_schema_writes(schema, i, frame->args))
      positions[count++] = (int64_t)i;
  }
  return opd_value_ints(positions, count);
}

static opd_status invoke(opd_ctx *cx, opd_frame *frame) {
  const opd_call *call = frame->call;
  opd_key members[OPD_SLOT_COUNT];
  opd_value keys[OPD_SLOT_COUNT];
  size_t key_count = opd_keyset_members(call->chosen.keys, members);
  for (size_t i = 0; i < key_count; i++) keys[i] = opd_value_string(opd_key_name(members[i]));
  opd_value args;
  OPD_TRY(show_arguments(cx, frame, &args));
  int64_t positions[OPD_MAX_ARGUMENTS];
  opd_value omitted = list_omitted_writes(frame, positions);
  /* clang-format off */
  opd_value pairs[] = {
      opd_value_string("frame"),        opd_value_int(frame->id),
      opd_value_string("registration"), opd_value_int(call->chosen.registration->id),
      opd_value_string("op"),           opd_value_string(cx->op),
      opd_value_string("key"),          opd_value_string(cx->key),
      opd_value_string("keys"),         opd_value_list(keys, key_count),
      opd_value_string("args"),         args,
      opd_value_string("also_written"), omitted,
  };
  /* clang-format on */
  opd_value fields = OPD_VALUE_PAIRS(pairs);
  if (omitted.ints.len == 0) fields.list.len--;
  return opd_frame_invoke(frame, &fields, cx->err);
}

/* Apart, so that its kilobytes of stack are free again in a chain of kernels that go on below. */
static __attribute__((noinline)) opd_status ask_host(opd_ctx *cx, const opd_value *args,
                                                     opd_value *results, bool *go_below) {
  const opd_call *call = opd_call_of(cx);
  opd_client *host = OPD_CONTAINER(call->chosen.registration->owner, opd_client, owner);
  opd_frame frame;
  opd_status status = opd_frame_open(&frame, host, call, args, cx->err);
  if (status == OPD_OK) status = invoke(cx, &frame);
  if (status == OPD_OK) status = opd_reply_read(cx, &frame, args, results, go_below);
  opd_frame_close(&frame);
  return status;
}

static __attribute__((noinline)) opd_status ask_host_watched(opd_ctx *cx, const opd_value *args,
                                                             opd_value *results, bool *go_below) {
  const opd_call *call = opd_call_of(cx);
  opd_entry hop;
  opd_hop_begin(&hop, call->scope.entry, &call->chosen.registration->owner->identity,
                call->chosen.key);
  opd_status status = ask_host(cx, args, results, go_below);
  opd_hop_end(&hop, call->scope.entry, status);
  return status;
}

static opd_status run_remote(opd_ctx *cx, const opd_value *args, opd_value *results) {
  bool go_below = false;
  bool is_watched = opd_journal_hop_readers && opd_call_of(cx)->scope.entry;
  OPD_TRY((is_watched ? ask_host_watched : ask_host)(cx, args, results, &go_below));
  return go_below ? opd_ctx_redispatch(cx, args, results) : OPD_OK;
}

const opd_kernel opd_remote_kernel = {run_remote};
