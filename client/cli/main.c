/* opctl: the command line. A new subcommand or option is a row in one of the two tables. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "literal.h"
#include "opctl.h"
#include "print.h"
#include "suggest.h"

enum { EXIT_USAGE = 2 };

typedef struct {
  const char *name;
  const char *operands;
  size_t least, most; /* how many operands it takes */
  opd_status (*run)(opctl_session *session);
  const char *summary;
  const char *details;
} command;

static const command commands[] = {
    {"call", "OP [VALUE...] [NAME=VALUE...]", 1, SIZE_MAX, opctl_call,
     "Call an operator and print its results",
     "A VALUE is a number, True, False, None, a word, a 'quoted string', or a list in [] or ().\n"
     "Where the operator takes a tensor, nested lists make one of int64, float32 or bool. A\n"
     "suffix gives it another dtype or device. @FILE is the tensor in a .npy file; - is a pipe.\n\n"
     "  opctl call add '[1,2]' '[3,4]' alpha=2\n"
     "  opctl call softmax '[[1,2],[3,4]]:bfloat16' -1\n"
     "  opctl call ones 2,3 dtype=float16\n"
     "  opctl call linear @x.npy @weight.npy --out y.npy\n"},
    {"explain", "OP [VALUE...] [NAME=VALUE...]", 1, SIZE_MAX, opctl_explain,
     "Print what a call would run, and why, without running it",
     "Operands are those of 'call'. Keys are in the order that a call meets them.\n\n"
     "  opctl explain add '[1,2]' '[3,4]' --include profiler\n"
     "  opctl explain ones 2,3 device=meta\n"},
    {"watch", "", 0, 0, opctl_watch, "Print the calls of all clients as they end, until stopped",
     "A nested call comes before its parent. A call must pass every filter. If this can't keep\n"
     "up, it says how many calls it lost; callers never wait for it.\n\n"
     "  opctl watch --op conv --slower 1ms\n"
     "  opctl watch --errors --json\n"},
    {"ops", "[TEXT]", 0, 1, opctl_ops, "List the operators, or those with TEXT in their names"},
    {"schema", "OP", 1, 1, opctl_schema, "Print an operator's schemas",
     "OP is a name such as add, for every overload, or add.Tensor, for one.\n"},
    {"table", "OP", 1, 1, opctl_table, "Print what runs at each of an operator's dispatch keys",
     "OP is a name such as add, for every overload, or add.Tensor, for one.\n"
     "Keys are in the order that a call meets them.\n"},
    {"layers", "", 0, 0, opctl_layers,
     "List the keys, names of backends and modes, and whose they are"},
    {"info", "", 0, 0, opctl_info, "Print the daemon's version, CPU capability and limits"},
    {"stats", "", 0, 0, opctl_stats, "Print counts of what clients hold in the daemon"},
    {"host", "LIBRARY...", 1, SIZE_MAX, opctl_host, "Serve the kernels of libraries until stopped",
     "They run in this process, so a crash or a debugger costs the daemon nothing.\n"
     "'opd --load LIBRARY' runs the same file inside the daemon.\n"},
    {"gen", "kernel|batch-rule OP", 2, 2, opctl_gen,
     "Print the skeleton of a kernel or batching rule",
     "It runs as it is, by redispatching. Its first lines say how to build and serve it.\n\n"
     "  opctl gen kernel add.Tensor > add_kernel.c\n"
     "  opctl gen batch-rule my::op --lang python > op_rule.py\n"},
    {"bench", "[NAME=VALUE...]", 0, SIZE_MAX, opctl_bench, "Put load on the daemon and measure it",
     "Inputs are made from the operator's schema; NAME=VALUE gives one, as for 'call'. A LIST "
     "such\n"
     "as 1,8,64 makes a run for each value. Defaults are in brackets. The exit status is 3 if a\n"
     "threshold is missed.\n\n"
     "  opctl bench --op add --shape 4 --pipeline 1,8,64\n"
     "  opctl bench --op mm --shape NxN --size 16,64,256 --html mm.html\n"
     "  opctl bench --op softmax --shape 8x512 dim=0 --rate 10k --max-p99 1ms --json\n"},
};

/* Options that have no name here are left in session->options, for their subcommand to read. */
enum { JSON, SOCKET, TIMEOUT, INCLUDE, EXCLUDE, MODE, AUTOCAST, SEED, OUT, HELP, VERSION };
static const struct {
  const char *name;
  const char *value; /* NULL if it takes none */
  const char *help;
  const char *only_for; /* subcommands, or NULL for all; a name may have a row for each */
} flags[] = {
    [JSON] = {"json", NULL, "print JSON"},
    [SOCKET] = {"socket", "PATH", "the daemon's socket, in place of $OPD_SOCKET or the default"},
    [TIMEOUT] = {"timeout", "MS", "give up after this many milliseconds, or seconds as in 2s"},
    [INCLUDE] = {"include", "KEYS", "add dispatch keys to the call, as in Tracer,Meta",
                 "call explain"},
    [EXCLUDE] = {"exclude", "KEYS", "take dispatch keys out of the call", "call explain"},
    [MODE] = {"mode", "NAMES", "run under these modes, oldest first", "call explain"},
    [AUTOCAST] = {"autocast", "DTYPE", "turn autocast on, to bfloat16 or float16", "call explain"},
    [SEED] = {"seed", "N", "make random numbers repeatable", "call"},
    [OUT] = {"out", "FILE", "write a result tensor to a .npy file; give one for each", "call"},
    [HELP] = {"help", NULL, "print this"},
    [VERSION] = {"version", NULL, "print opctl's version"},
    {"lang", "LANG", "c or python (c)", "gen"},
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
};

#define COUNT(array) (sizeof(array) / sizeof *(array))
enum { FLAG_COUNT = COUNT(flags) };

static bool applies(int flag, const command *chosen) {
  const char *names = flags[flag].only_for;
  if (!names) return true;
  for (size_t len; chosen && (len = strcspn(names, " ")); names += len + (names[len] == ' '))
    if (strlen(chosen->name) == len && strncmp(names, chosen->name, len) == 0) return true;
  return false;
}

static void print_help(const command *chosen) {
  if (chosen) {
    printf("Usage: opctl %s [OPTION...]%s%s\n\n%s.\n", chosen->name, chosen->most ? " " : "",
           chosen->operands, chosen->summary);
    if (chosen->details) printf("\n%s", chosen->details);
  } else {
    puts("Usage: opctl COMMAND [OPTION...] [OPERAND...]\n\nCommands, each with its own --help:");
    for (size_t i = 0; i < COUNT(commands); i++)
      printf("  %-9s%s\n", commands[i].name, commands[i].summary);
  }
  puts("\nOptions:");
  for (int i = 0; i < FLAG_COUNT; i++)
    if (applies(i, chosen))
      printf("  --%s %-*s%s\n", flags[i].name, 15 - (int)strlen(flags[i].name),
             flags[i].value ? flags[i].value : "", flags[i].help);
}

/* Options */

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

/* Negative numbers are not options. */
static bool is_option(const char *word) {
  if (word[0] != '-' || strncasecmp(word, "-inf", 4) == 0 || strncasecmp(word, "-nan", 4) == 0)
    return false;
  return word[1] == '-' || isalpha((unsigned char)word[1]);
}

/* An option as it was typed. Which row it means depends on the subcommand, which may follow it. */
typedef struct {
  int flag; /* the first row with its name */
  char *value;
} typed_option;

static opd_status apply(opctl_session *session, const command *chosen, typed_option typed) {
  const char *name = flags[typed.flag].name;
  char users[128] = "";
  for (int i = typed.flag; i < FLAG_COUNT; i++) {
    if (strcmp(flags[i].name, name) != 0) continue;
    if (applies(i, chosen)) return set_flag(session, i, typed.value);
    for (const command *c = commands; c < commands + COUNT(commands); c++)
      if (applies(i, c))
        (void)snprintf(users + strlen(users), sizeof users - strlen(users), "%s'%s'",
                       *users ? " and " : "", c->name);
  }
  return opctl_misuse(session, "--%s is only for %s", name, users);
}

/* Takes options from anywhere before a "--", and leaves the rest in session->words. `typed` is
 * ended with the flag -1. */
static opd_status parse_options(opctl_session *session, int argc, char **argv,
                                typed_option *typed) {
  struct option known[FLAG_COUNT + 1] = {0};
  for (int i = 0; i < FLAG_COUNT; i++)
    known[i] = (struct option){flags[i].name, flags[i].value != NULL, NULL, i};
  session->words = opd_arena_alloc(session->arena, (size_t)argc, sizeof *argv);
  session->out.at = opd_arena_alloc(session->arena, (size_t)argc, sizeof(opd_value));
  session->options = opd_arena_alloc(session->arena, (size_t)argc, sizeof *session->options);
  if (!session->words || !session->out.at || !session->options) return opd_no_memory(session->err);
  for (bool ended = false; optind < argc;) {
    char *word = argv[optind];
    if (ended || !is_option(word)) {
      session->words[session->nwords++] = argv[optind++];
    } else if (strcmp(word, "--") == 0) {
      ended = true;
      optind++;
    } else {
      int flag = getopt_long(argc, argv, "+:h", known, NULL);
      if (flag == ':') return opctl_misuse(session, "%s needs a value", word);
      if (flag == '?') return opctl_misuse(session, "unknown option '%s'", word);
      *typed++ = (typed_option){flag == 'h' ? HELP : flag, optarg};
    }
  }
  typed->flag = -1;
  return OPD_OK;
}

/* Subcommands */

static const char *take_word(opctl_session *session) {
  session->nwords--;
  return *session->words++;
}

static opd_status find_command(opctl_session *session, const char *name, const command **out) {
  opctl_guess guess = opctl_guess_for(name);
  const char *nearest = NULL;
  for (const command *c = commands; c < commands + COUNT(commands); c++) {
    if (strcmp(c->name, name) == 0) {
      *out = c;
      return OPD_OK;
    }
    if (opctl_guess_consider(&guess, c->name, strlen(c->name))) nearest = c->name;
  }
  if (!nearest) return opctl_misuse(session, "unknown command '%s'", name);
  return opctl_misuse(session, "unknown command '%s'; did you mean '%s'?", name, nearest);
}

static opd_status run(opctl_session *session, int argc, char **argv, const command **chosen) {
  typed_option *typed = opd_arena_alloc(session->arena, (size_t)argc + 1, sizeof *typed);
  if (!typed) return opd_no_memory(session->err);
  OPD_TRY(parse_options(session, argc, argv, typed));
  bool given[FLAG_COUNT] = {0};
  for (const typed_option *t = typed; t->flag >= 0; t++) given[t->flag] = true;
  if (session->nwords && strcmp(*session->words, "help") == 0) given[HELP] = take_word(session);
  if (session->nwords) OPD_TRY(find_command(session, take_word(session), chosen));
  const command *c = *chosen;
  if (given[VERSION]) puts("opctl " OPD_VERSION);
  if (given[HELP]) print_help(c);
  if (given[VERSION] || given[HELP]) return OPD_OK;

  if (!c) return opctl_misuse(session, "expected a command");
  for (const typed_option *t = typed; t->flag >= 0; t++) OPD_TRY(apply(session, c, *t));
  if (session->nwords < c->least)
    return opctl_misuse(session, "expected: opctl %s %s", c->name, c->operands);
  if (session->nwords > c->most)
    return opctl_misuse(session, "%s: unexpected '%s'", c->name, session->words[c->most]);
  return c->run(session);
}

/* Else the socket could take the number of a closed stream, and receive what is printed. Writing
 * to the stand-in fails, as it should. */
static void reserve_standard_streams(void) {
  int fd;
  do fd = open("/dev/null", O_RDONLY);
  while (fd >= 0 && fd <= STDERR_FILENO);
  if (fd >= 0) close(fd);
}

static void report(const opctl_session *session, const command *chosen) {
  const char *message = session->err->message;
  (void)fputs("opctl: ", stderr);
  opctl_print_text(stderr, (opd_bytes){message, strlen(message)});
  (void)fputc('\n', stderr);
  if (session->misused)
    (void)fprintf(stderr, "See 'opctl %s%s--help'.\n", chosen ? chosen->name : "",
                  chosen ? " " : "");
}

int main(int argc, char **argv) {
  reserve_standard_streams();
  (void)setvbuf(stderr, NULL, _IOLBF, 0);
  opd_error err;
  opctl_session session = {.arena = opd_arena_new(), .err = &err};
  const command *chosen = NULL;
  opd_status status = session.arena ? run(&session, argc, argv, &chosen) : opd_no_memory(&err);
  if (status == OPD_OK && (fflush(stdout) != 0 || ferror(stdout)))
    status = opd_fail(&err, OPD_DATA_LOSS, "cannot write the output: %s", strerror(errno));
  if (status != OPD_OK) report(&session, chosen);
  opd_disconnect(session.client);
  opd_arena_free(session.arena);
  if (status == OPD_OK) return EXIT_SUCCESS;
  if (session.exit_status) return session.exit_status;
  return session.misused ? EXIT_USAGE : EXIT_FAILURE;
}
