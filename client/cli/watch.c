/* opctl watch. */
#include <inttypes.h>

#include "opctl.h"
#include "print.h"
#include "quantity.h"
#include "report.h"

/* The wait of one read, which is how long a signal may take to be noticed. */
enum { WAIT_MS = 100 };

/* Options */

typedef struct {
  opd_kwarg *filters;
  size_t nfilters;
  int64_t left; /* calls to print */
} plan;

static opd_status read_option(opctl_option option, plan *p, opd_error *err) {
  const char *name = option.name;
  opd_kwarg filter = {name, option.value ? opd_value_string(option.value) : opd_value_bool(true)};
  double number;
  if (strcmp(name, "count") == 0) {
    OPD_TRY(opctl_read_number(&opctl_count, option.value, &number, err));
    p->left = (int64_t)number;
    return OPD_OK;
  }
  if (strcmp(name, "slower") == 0) {
    OPD_TRY(opctl_read_number(&opctl_latency, option.value, &number, err));
    filter = (opd_kwarg){"min_ns", opd_value_int((int64_t)(number * 1e9))};
  } else if (strcmp(name, "pid") == 0 || strcmp(name, "depth") == 0) {
    OPD_TRY(opctl_read_number(&opctl_count, option.value, &number, err));
    filter.value = opd_value_int((int64_t)number);
  }
  for (size_t i = 0; i < p->nfilters; i++)
    if (strcmp(p->filters[i].name, filter.name) == 0) return opd_invalid(err, "it is given twice");
  p->filters[p->nfilters++] = filter;
  return OPD_OK;
}

static opd_status read_options(const opctl_session *session, plan *p) {
  for (const opctl_option *o = session->options; o < session->options + session->noptions; o++)
    OPD_TRY_AT(read_option(*o, p, session->err), session->err, "--%s", o->name);
  return OPD_OK;
}

/* Printing */

static void print_tensors(const opd_value *call) {
  opd_list tensors = opctl_list_of(call, "tensors");
  for (size_t i = 0; i < tensors.len; i++) {
    const opd_value *tensor = &tensors.at[i];
    if (i) printf(", ");
    opctl_print_name(opctl_text_of(tensor, "dtype"), 0);
    opd_list shape = opctl_list_of(tensor, "shape");
    opd_value sizes = opd_value_list(shape.at, shape.len);
    opctl_print_value(&sizes);
    const char *device = opctl_text_of(tensor, "device");
    if (strcmp(device, "cpu") == 0) continue;
    putchar(':');
    opctl_print_name(device, 0);
  }
  if (opctl_flag_of(call, "cut")) printf(", ...");
}

static void print_call(const opd_value *call) {
  enum { MAX_INDENT = 16 };
  int64_t depth = opctl_int_of(call, "depth");
  const opd_value *caller = opd_value_get(call, "caller");
  printf("%11.6f %11.1f %7" PRId64 " ", (double)opctl_int_of(call, "start_ns") / 1e9,
         (double)opctl_int_of(call, "duration_ns") / 1e3, opctl_int_of(caller, "pid"));
  opctl_print_name(opctl_text_of(caller, "process"), 16);
  printf("%5" PRId64 " %*s", depth, depth < MAX_INDENT ? (int)depth : MAX_INDENT, "");
  opctl_print_name(opctl_text_of(call, "op"), 0);
  putchar('(');
  print_tensors(call);
  printf(")  ");
  opctl_print_names(opctl_list_of(call, "keys"), " > ");
  printf("  ");
  opctl_print_name(opctl_text_of(call, "status"), 0);
  putchar('\n');
}

opd_status opctl_read_watch(opctl_session *session, int64_t watch, bool waits,
                            const opd_value **batch) {
  int64_t wait_ms =
      session->timeout_ms && session->timeout_ms / 2 < WAIT_MS ? session->timeout_ms / 2 : WAIT_MS;
  opd_kwarg fields[] = {{"watch", opd_value_int(watch)}, {"wait_ms", opd_value_int(wait_ms)}};
  return opctl_ask(session, "read_watch", fields, waits ? 2 : 1, batch);
}

static opd_status print_batch(opctl_session *session, int64_t watch, plan *p) {
  const opd_value *batch;
  OPD_TRY(opctl_read_watch(session, watch, true, &batch));
  int64_t lost = opctl_int_of(batch, "lost");
  if (lost)
    printf(session->json ? "{\"lost\": %" PRId64 "}\n" : "... %" PRId64 " calls lost\n", lost);
  opd_list calls = opctl_list_of(batch, "calls");
  for (size_t i = 0; i < calls.len && p->left; i++, p->left--) {
    if (session->json)
      OPD_TRY(opctl_print_json(&calls.at[i], session->err));
    else
      print_call(&calls.at[i]);
  }
  return OPD_OK;
}

/* Each batch has an arena of its own, since there is no end to them. */
static opd_status follow(opctl_session *session, int64_t watch, plan *p) {
  opd_arena *lasting = session->arena;
  opd_status status = OPD_OK;
  for (bool last = false; status == OPD_OK && !last && p->left && fflush(stdout) == 0;) {
    last = opctl_interrupted;
    session->arena = opd_arena_new();
    status = session->arena ? print_batch(session, watch, p) : opd_no_memory(session->err);
    opd_arena_free(session->arena);
  }
  session->arena = lasting;
  return status;
}

opd_status opctl_watch(opctl_session *session) {
  plan p = {opd_arena_alloc(session->arena, session->noptions, sizeof *p.filters), 0, INT64_MAX};
  if (!p.filters) return opd_no_memory(session->err);
  session->misused = read_options(session, &p) != OPD_OK;
  if (session->misused) return session->err->code;
  const opd_value *watch;
  OPD_TRY(opctl_ask(session, "watch", p.filters, p.nfilters, &watch));
  opctl_catch_interrupts();
  if (session->json)
    (void)fputs("watching\n", stderr);
  else
    printf("%11s %11s %7s %-16s%5s %s\n", "START (s)", "TOOK (us)", "PID", "PROCESS", "DEPTH",
           "CALL  KEYS  STATUS");
  return follow(session, watch->integer, &p);
}
