#include "options.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "literal.h"

/* Options that have no name here are left in session->options, for their subcommand to read. */
enum {
  JSON,
  SOCKET,
  TOKEN_FILE,
  TIMEOUT,
  INCLUDE,
  EXCLUDE,
  MODE,
  AUTOCAST,
  SEED,
  OUT,
  HELP,
  VERSION
};
static const struct {
  const char *name;
  const char *value; /* NULL if it takes none */
  const char *help;
  const char *only_for; /* subcommands, or NULL for all; a name may have a row for each */
} flags[] = {
    [JSON] = {"json", NULL, "print JSON"},
    [SOCKET] = {"socket", "PATH",
                "the daemon's socket or tcp://HOST:PORT, in place of $OPD_SOCKET"},
    [TOKEN_FILE] = {"token-file", "FILE", "has the token for TCP, in place of $OPD_TOKEN_FILE"},
    [TIMEOUT] = {"timeout", "MS", "give up after this many milliseconds, or seconds as in 2s"},
    [INCLUDE] = {"include", "KEYS", "add dispatch keys to the call, as in Tracer,Meta",
                 "call run explain"},
    [EXCLUDE] = {"exclude", "KEYS", "take dispatch keys out of the call", "call run explain"},
    [MODE] = {"mode", "NAMES", "run under these modes, oldest first", "call run explain"},
    [AUTOCAST] = {"autocast", "DTYPE", "turn autocast on, to bfloat16 or float16",
                  "call run explain"},
    [SEED] = {"seed", "N", "make random numbers repeatable", "call run"},
    [OUT] = {"out", "FILE", "write a result tensor to a .npy file; give one for each", "call run"},
    [HELP] = {"help", NULL, "print this"},
    [VERSION] = {"version", NULL, "print opctl's version"},
    {"weights", "FILE", "a safetensors file with the weights that the program names", "load"},
    {"replace", NULL, "take the place of a published program of that name", "load"},
    {"listen", "ADDRESS", "serve over HTTP at [HOST:]PORT; HOST is 127.0.0.1 if left out",
     "metrics"},
    {"lang", "LANG", "c or python (c)", "gen"},
    {"out", "FILE", "or -o: write to this file, in place of the standard output", "asm"},
    {"op", "OP", "the operator to call", "bench"},
    {"mix", "FILE", "call a mix: lines of WEIGHT OP [SHAPE...] [DTYPE] [NAME=VALUE...]", "bench"},
    {"shape", "SHAPE", "as in 64x32: one for all the tensors, or one for each (N)", "bench"},
    {"size", "LIST", "the N in a shape such as NxN (4)", "bench"},
    {"dtype", "DTYPE", "of the inputs (float32)", "bench"},
    {"transport", "NAME", "socket, ring or grpc (socket)", "bench"},
    {"clients", "LIST", "connections (1)", "bench"},
    {"pipeline", "LIST", "calls in flight on each connection (1)", "bench"},
    {"rate", "LIST", "calls a second in all, as in 20k; makes the loop open", "bench"},
    {"arrivals", "KIND", "constant or poisson (constant)", "bench"},
    {"duration", "S", "seconds to measure each run (3)", "bench"},
    {"warmup", "S", "seconds of load before that (at most 0.5)", "bench"},
    {"check", "WHAT", "values or shapes: what must be the same in each answer (values)", "bench"},
    {"seed", "N", "for inputs, arrivals and the mix (0)", "bench"},
    {"max-p99", "TIME", "a threshold, as in 200us or 5ms", "bench"},
    {"min-rate", "R", "a threshold, in calls a second", "bench"},
    {"max-errors", "N", "a threshold for errors and timeouts together", "bench"},
    {"search", NULL, "find the highest rate that meets --max-p99", "bench"},
    {"csv", "FILE", "write a row for each run; - is the standard output", "bench"},
    {"html", "FILE", "write a page with plots", "bench"},
    {"op", "TEXT", "only operators with TEXT in their names", "watch"},
    {"key", "KEY", "only calls that ran a kernel at this key", "watch"},
    {"pid", "PID", "only the calls of this process, with those nested in them", "watch"},
    {"depth", "N", "only calls inside at most N kernels; 0 leaves out nested calls", "watch"},
    {"slower", "TIME", "only calls that took at least this long, as in 200us", "watch"},
    {"errors", NULL, "only calls that failed", "watch"},
    {"count", "N", "stop after this many calls", "watch"},
    {"reason", "TEXT", "tell the client and the daemon's log this", "disconnect"},
    {"interval", "S", "seconds between frames, or as in 200ms (1)", "top"},
    {"count", "N", "stop after this many frames", "top"},
    {"out", "FILE", "or -o: write to this file, in place of the standard output", "trace"},
    {"duration", "S", "seconds to record, or as in 200ms (until Ctrl-C)", "trace"},
    {"count", "N", "stop after this many records (1000000)", "trace"},
};

enum { FLAG_COUNT = sizeof flags / sizeof *flags };

static bool applies(int flag, const char *command) {
  const char *names = flags[flag].only_for;
  if (!names) return true;
  for (size_t len; command && (len = strcspn(names, " ")); names += len + (names[len] == ' '))
    if (strlen(command) == len && strncmp(names, command, len) == 0) return true;
  return false;
}

void opctl_options_print(const char *command) {
  for (int i = 0; i < FLAG_COUNT; i++)
    if (applies(i, command))
      printf("  --%s %-*s%s\n", flags[i].name, 15 - (int)strlen(flags[i].name),
             flags[i].value ? flags[i].value : "", flags[i].help);
}

/* Applying */

static opd_status set_timeout(opctl_session *session, const char *text) {
  char *unit;
  double ms = strtod(text, &unit);
  bool in_seconds = strcmp(unit, "s") == 0;
  if (in_seconds) ms *= 1000;
  bool valid = ms >= 1 && ms <= INT32_MAX && (!*unit || in_seconds || strcmp(unit, "ms") == 0);
  if (!valid || (!in_seconds && ms != (double)(int64_t)ms))
    return opctl_misuse(session, "--timeout: expected a time such as 500, 500ms or 1.5s, got '%s'",
                        text);
  session->timeout_ms = (int64_t)ms;
  return OPD_OK;
}

static opd_status add_names(opctl_session *session, opd_list *keys, char *text) {
  opd_value *all = opd_arena_alloc(session->arena, keys->len + strlen(text), sizeof *all);
  if (!all) return opd_no_memory(session->err);
  if (keys->len) memcpy(all, keys->at, keys->len * sizeof *all);
  keys->at = all;
  for (char *name; (name = strsep(&text, ", "));)
    if (*name) all[keys->len++] = opd_value_string(name);
  return OPD_OK;
}

static opd_status set_seed(opctl_session *session, const char *text) {
  if (opctl_literal_parse(text, session->arena, &session->seed, session->err) == OPD_OK &&
      session->seed.kind == OPD_VALUE_INT)
    return OPD_OK;
  return opctl_misuse(session, "--seed: expected an integer that fits int64, got '%s'", text);
}

static opd_status add_output(opctl_session *session, const char *path) {
  if (!*path) return opctl_misuse(session, "--out needs a value");
  session->out.at[session->out.len++] = opd_value_string(path);
  return OPD_OK;
}

static opd_status set_flag(opctl_session *session, int flag, char *value) {
  switch (flag) {
    case JSON: session->json = true; return OPD_OK;
    case SOCKET: session->socket = value; return OPD_OK;
    case TOKEN_FILE: session->token_file = value; return OPD_OK;
    case TIMEOUT: return set_timeout(session, value);
    case INCLUDE: return add_names(session, &session->include, value);
    case EXCLUDE: return add_names(session, &session->exclude, value);
    case MODE: return add_names(session, &session->modes, value);
    case AUTOCAST: session->autocast = opd_value_string(value); return OPD_OK;
    case SEED: return set_seed(session, value);
    case OUT: return add_output(session, value);
    case HELP:
    case VERSION: return OPD_OK;
    default: session->options[session->noptions++] = (opctl_option){flags[flag].name, value};
  }
  return OPD_OK;
}

static opd_status apply(opctl_session *session, const char *command, opctl_typed_option typed) {
  const char *name = flags[typed.flag].name;
  char users[128] = "";
  for (int i = typed.flag; i < FLAG_COUNT; i++) {
    if (strcmp(flags[i].name, name) != 0) continue;
    if (applies(i, command)) return set_flag(session, i, typed.value);
    const char *user = flags[i].only_for;
    for (size_t len; (len = strcspn(user, " ")); user += len + (user[len] == ' '))
      (void)snprintf(users + strlen(users), sizeof users - strlen(users), "%s'%.*s'",
                     *users ? " and " : "", (int)len, user);
  }
  return opctl_misuse(session, "--%s is only for %s", name, users);
}

opd_status opctl_options_apply(opctl_session *session, const char *command,
                               const opctl_typed_options *typed) {
  for (size_t i = 0; i < typed->len; i++) OPD_TRY(apply(session, command, typed->at[i]));
  return OPD_OK;
}

const char *opctl_text_option(const opctl_session *session, const char *name) {
  for (size_t i = session->noptions; i-- > 0;)
    if (strcmp(session->options[i].name, name) == 0) return session->options[i].value;
  return NULL;
}

opd_status opctl_number_option(opctl_session *session, const char *name, const opctl_quantity *kind,
                               double *out) {
  const char *text = opctl_text_option(session, name);
  if (!text || opctl_read_number(kind, text, out, session->err) == OPD_OK) return OPD_OK;
  opd_error_prefix(session->err, "--%s", name);
  session->misused = true;
  return session->err->code;
}

/* Parsing */

/* Negative numbers are not options. */
static bool is_option(const char *word) {
  if (word[0] != '-' || strncasecmp(word, "-inf", 4) == 0 || strncasecmp(word, "-nan", 4) == 0)
    return false;
  return word[1] == '-' || isalpha((unsigned char)word[1]);
}

opd_status opctl_options_parse(opctl_session *session, int argc, char **argv,
                               opctl_typed_options *out) {
  struct option known[FLAG_COUNT + 1] = {0};
  for (int i = 0; i < FLAG_COUNT; i++)
    known[i] = (struct option){flags[i].name, flags[i].value != NULL, NULL, i};
  session->words = opd_arena_alloc(session->arena, (size_t)argc, sizeof *argv);
  session->out.at = opd_arena_alloc(session->arena, (size_t)argc, sizeof(opd_value));
  session->options = opd_arena_alloc(session->arena, (size_t)argc, sizeof *session->options);
  *out = (opctl_typed_options){opd_arena_alloc(session->arena, (size_t)argc, sizeof *out->at)};
  if (!out->at || !session->words || !session->out.at || !session->options)
    return opd_no_memory(session->err);
  for (bool ended = false; optind < argc;) {
    char *word = argv[optind];
    if (ended || !is_option(word)) {
      session->words[session->nwords++] = argv[optind++];
    } else if (strcmp(word, "--") == 0) {
      ended = true;
      optind++;
    } else {
      int flag = getopt_long(argc, argv, "+:ho:", known, NULL);
      if (flag == ':') return opctl_misuse(session, "%s needs a value", word);
      if (flag == '?') return opctl_misuse(session, "unknown option '%s'", word);
      if (flag == 'h') flag = HELP;
      if (flag == 'o') flag = OUT;
      out->help |= flag == HELP;
      out->version |= flag == VERSION;
      out->at[out->len++] = (opctl_typed_option){flag, optarg};
    }
  }
  return OPD_OK;
}
