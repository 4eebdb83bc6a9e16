#include "settings.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include "quantity.h"

enum { MAX_IN_FLIGHT = 1 << 22 };

/* Numbers */

#define MULTIPLES                                 \
  {                                               \
    {"", 1}, {"k", 1e3}, {"K", 1e3}, { "M", 1e6 } \
  }
static const opctl_quantity CLIENTS = {"a whole number from 1 to 65536", 1, 65536, true, {{"", 1}}};
static const opctl_quantity RATE = {"0.001 to 1e9 calls a second, as in 500 or 20k", 1e-3, 1e9,
                                    false, MULTIPLES};
static const opctl_quantity WARMUP = {
    "a time from 0 to 1e6s, as in 1 or 200ms", 0, 1e6, false, {{"", 1}, OPCTL_TIMES}};

static opd_status read_sweep(const opctl_quantity *kind, const char *text, opctl_sweep *out,
                             opd_error *err) {
  for (const char *at = text;; at++) {
    size_t len = strcspn(at, ",");
    if (out->len == OPCTL_MAX_STEPS)
      return opd_invalid(err, "expected at most %d values", OPCTL_MAX_STEPS);
    if (at != text && at[0] == '0' && isdigit((unsigned char)at[1]))
      return opd_invalid(err, "commas separate the values of a sweep; write '%s' without them",
                         text);
    if (!opctl_read_quantity(kind, at, len, &out->at[out->len++]))
      return opd_invalid(err, "expected %s, got '%.*s'", kind->what, (int)len, at);
    at += len;
    if (!*at) return OPD_OK;
  }
}

/* Words */

static opd_status read_either(const char *no, const char *yes, const char *text, bool *out,
                              opd_error *err) {
  *out = strcmp(text, yes) == 0;
  if (*out || strcmp(text, no) == 0) return OPD_OK;
  return opd_invalid(err, "expected %s or %s, got '%s'", no, yes, text);
}

static opd_status read_transport(const char *text, const opctl_transport **out, opd_error *err) {
  char known[64] = "";
  for (const opctl_transport *const *row = opctl_transports; *row; row++) {
    *out = *row;
    if (strcmp((*row)->name, text) == 0) return OPD_OK;
    size_t len = strlen(known);
    (void)snprintf(known + len, sizeof known - len, "%s%s", len ? " or " : "", (*row)->name);
  }
  return opd_invalid(err, "unknown transport '%s'; expected %s", text, known);
}

static opd_status read_dtype(const char *text, opd_dtype *out, opd_error *err) {
  *out = opd_dtype_parse(text);
  return *out ? OPD_OK : opd_invalid(err, "expected a dtype such as float32, got '%s'", text);
}

static opd_status read_text(const char *text, const char **out, opd_error *err) {
  if (*out) return opd_invalid(err, "expected only one");
  *out = text;
  return *text ? OPD_OK : opd_invalid(err, "expected a value");
}

static opd_status read_option(const char *name, const char *text, opctl_settings *s,
                              opctl_recipe *recipe, opd_error *err) {
#define IS(option) (strcmp(name, option) == 0)
  if (IS("op")) return read_text(text, &recipe->op, err);
  if (IS("mix")) return read_text(text, &s->mix, err);
  if (IS("shape")) return opctl_recipe_add_shapes(recipe, text, err);
  if (IS("dtype")) return read_dtype(text, &recipe->dtype, err);
  if (IS("size")) return read_sweep(&opctl_count, text, &s->sizes, err);
  if (IS("transport")) return read_transport(text, &s->transport, err);
  if (IS("clients")) return read_sweep(&CLIENTS, text, &s->clients, err);
  if (IS("pipeline")) return read_sweep(&CLIENTS, text, &s->depths, err);
  if (IS("rate")) return read_sweep(&RATE, text, &s->rates, err);
  if (IS("arrivals")) return read_either("constant", "poisson", text, &s->poisson, err);
  if (IS("duration")) return opctl_read_number(&opctl_duration, text, &s->duration, err);
  if (IS("warmup")) return opctl_read_number(&WARMUP, text, &s->warmup, err);
  if (IS("check")) return read_either("values", "shapes", text, &s->shapes_only, err);
  if (IS("seed")) return opctl_read_number(&opctl_count, text, &s->seed, err);
  if (IS("max-p99")) return opctl_read_number(&opctl_latency, text, &s->max_p99, err);
  if (IS("min-rate")) return opctl_read_number(&RATE, text, &s->min_rate, err);
  if (IS("max-errors")) return opctl_read_number(&opctl_count, text, &s->max_errors, err);
  if (IS("csv")) return read_text(text, &s->csv, err);
  if (IS("html")) return read_text(text, &s->html, err);
  s->search |= IS("search");
  return OPD_OK;
#undef IS
}

/* The whole */

static opd_status read_recipes(opctl_session *session, opctl_recipe *typed, opctl_settings *s) {
  opd_error *err = session->err;
  s->recipes = opd_arena_alloc(session->arena, s->mix ? OPCTL_MAX_RECIPES : 1, sizeof *typed);
  if (!s->recipes) return opd_no_memory(err);
  if (!typed->nshapes) OPD_TRY(opctl_recipe_add_shapes(typed, "N", err));
  if (s->mix) {
    if (typed->op || session->nwords)
      return opd_invalid(err, "with --mix, operators and their arguments go in the file");
    OPD_TRY_AT(opctl_mix_read(s->mix, typed, session->arena, s->recipes, &s->nrecipes, err), err,
               "%s", s->mix);
    return OPD_OK;
  }
  if (!typed->op)
    return opd_invalid(err, "expected --op OP or --mix FILE, as in: opctl bench --op add");
  for (size_t i = 0; i < session->nwords; i++)
    OPD_TRY(opctl_recipe_add_argument(typed, session->words[i], session->arena, err));
  s->recipes[s->nrecipes++] = *typed;
  return OPD_OK;
}

static bool uses_size(const opctl_settings *s) {
  for (const opctl_recipe *r = s->recipes; r < s->recipes + s->nrecipes; r++)
    for (const opctl_shape *shape = r->shapes; shape < r->shapes + r->nshapes; shape++)
      for (size_t d = 0; d < shape->ndim; d++)
        if (shape->size[d] == OPCTL_SIZE) return true;
  return false;
}

/* Gives an empty sweep its one default, and returns the largest value. */
static double complete(opctl_sweep *sweep, double otherwise) {
  if (!sweep->len) sweep->at[sweep->len++] = otherwise;
  double most = 0;
  for (size_t i = 0; i < sweep->len; i++) most = fmax(most, sweep->at[i]);
  return most;
}

static opd_status reconcile(opctl_settings *s, bool json, opd_error *err) {
  if (s->sizes.len && !uses_size(s))
    return opd_invalid(err, "--size sets the N in a shape such as NxN, but no shape has one");
  if (s->search && (s->max_p99 < 0 || s->rates.len > 1))
    return opd_invalid(err,
                       "--search needs --max-p99, and takes at most one --rate, as its ceiling");
  if (s->poisson && !s->rates.len && !s->search) return opd_invalid(err, "--arrivals needs --rate");
  if (json + opctl_is_stdout(s->csv) + opctl_is_stdout(s->html) > 1)
    return opd_invalid(err, "only one of --json, --csv and --html can have the standard output");
  if (s->csv && s->html && strcmp(s->csv, s->html) == 0)
    return opd_invalid(err, "--csv and --html name the same file");
  complete(&s->sizes, 4);
  complete(&s->rates, 0);
  if (complete(&s->clients, 1) * complete(&s->depths, 1) > MAX_IN_FLIGHT)
    return opd_invalid(err, "--clients times --pipeline is past the limit of %d", MAX_IN_FLIGHT);
  if (s->sizes.len * s->clients.len * s->depths.len * s->rates.len > OPCTL_MAX_POINTS)
    return opd_invalid(err, "the sweep is past the limit of %d runs", OPCTL_MAX_POINTS);
  if (s->warmup < 0) s->warmup = fmin(0.5, s->duration / 2);
  return OPD_OK;
}

static opd_status read_all(opctl_session *session, opctl_settings *s) {
  opctl_recipe typed = {.weight = 1};
  for (size_t i = 0; i < session->noptions; i++) {
    const opctl_option *option = &session->options[i];
    OPD_TRY_AT(read_option(option->name, option->value, s, &typed, session->err), session->err,
               "--%s", option->name);
  }
  OPD_TRY(read_recipes(session, &typed, s));
  return reconcile(s, session->json, session->err);
}

opd_status opctl_settings_read(opctl_session *session, opctl_settings *out) {
  *out = (opctl_settings){
      .transport = *opctl_transports,
      .duration = 3,
      .warmup = -1,
      .timeout = session->timeout_ms ? (double)session->timeout_ms / 1e3 : OPCTL_PATIENCE,
      .max_p99 = -1,
      .min_rate = -1,
      .max_errors = -1};
  opd_status status = read_all(session, out);
  session->misused = status == OPD_INVALID_ARGUMENT;
  return status;
}
