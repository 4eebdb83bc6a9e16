/* opctl: finds the subcommand and runs it. A new one is a row in the table. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "escape.h"
#include "opctl.h"
#include "options.h"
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
    {"load", "NAME FILE", 2, 2, opctl_load, "Publish a model or a program, for every client",
     "FILE is a model file, a program's text, or the bytes that 'opctl asm' makes of that. It\n"
     "becomes the operator program::NAME, until 'opctl unload' or the end of the daemon.\n\n"
     "  opctl load minilm minilm.safetensors --replace\n"
     "  opctl load mlp mlp.txt --weights mlp.safetensors\n"},
    {"run", "NAME [VALUE...] [NAME=VALUE...]", 1, SIZE_MAX, opctl_run_program,
     "Call a program and print its results",
     "Operands are those of 'call'.\n\n"
     "  opctl run minilm @ids.npy @mask.npy --out embedding.npy\n"},
    {"programs", "", 0, 0, opctl_programs, "List the programs, with their sizes and schemas"},
    {"unload", "NAME", 1, 1, opctl_unload, "Remove a published program",
     "Calls that are running finish.\n"},
    {"watch", "", 0, 0, opctl_watch, "Print the calls of all clients as they end, until stopped",
     "A nested call comes before its parent. A call must pass every filter. If this can't keep\n"
     "up, it says how many calls it lost; callers never wait for it.\n\n"
     "  opctl watch --op conv --slower 1ms\n"
     "  opctl watch --errors --json\n"},
    {"metrics", "", 0, 0, opctl_metrics, "Print counters and histograms as Prometheus text",
     "With --listen it serves them at /metrics until stopped, whether or not the daemon is up.\n"
     "That page has no TLS and no password.\n\n"
     "  opctl metrics --listen 9464\n"},
    {"trace", "", 0, 0, opctl_trace, "Record a timeline of all calls, for Perfetto",
     "It records until --duration or Ctrl-C, and then writes Trace Event JSON. A kernel in\n"
     "another process is a slice on that process's track. It says how many records it lost.\n\n"
     "  opctl trace --duration 2s -o trace.json\n"},
    {"top", "", 0, 0, opctl_top, "Show the busiest operators and clients, live",
     "Press q to quit. If the output is not a terminal, it prints plain frames.\n\n"
     "  opctl top --interval 5 --count 1 > frame.txt\n"},
    {"clients", "[CLIENT]", 0, 1, opctl_clients, "List who is connected, and what each owns",
     "With a client's number, it lists that one's handles, segments, registrations and pending\n"
     "requests. A star marks this command's own connection.\n"},
    {"disconnect", "CLIENT", 1, 1, opctl_disconnect, "End a client, and all that it owns",
     "CLIENT is a number from 'opctl clients'. Only an owner may end another user's.\n\n"
     "  opctl disconnect 12 --reason 'it holds 30G'\n"},
    {"health", "", 0, 0, opctl_health, "Exit with 0 if the daemon answers and is not stopping",
     "Otherwise the status is 1, with one line that says why. It takes at most --timeout, which\n"
     "is 2s unless you give one.\n"},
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
    {"asm", "FILE", 1, 1, opctl_asm, "Turn a program's text into its bytes",
     "It needs no daemon, so operators and types are not checked until the program is loaded.\n\n"
     "  opctl asm pairs.txt -o pairs.pb\n"},
    {"disasm", "FILE", 1, 1, opctl_disasm, "Print the text of a program's bytes or a model file",
     "It needs no daemon. FILE may be -, the standard input.\n\n"
     "  opctl disasm minilm.safetensors | grep linear\n"},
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
     "  opctl bench --op softmax --shape 8x512 dim=0 --rate 10k --max-p99 1ms --json\n"
     "  opctl bench --op program::minilm input_ids=@ids.npy attention_mask=@mask.npy\n"},
};

#define COUNT(array) (sizeof(array) / sizeof *(array))

static void print_help(const command *chosen) {
  if (chosen) {
    printf("Usage: opctl %s [OPTION...]%s%s\n\n%s.\n", chosen->name, chosen->most ? " " : "",
           chosen->operands, chosen->summary);
    if (chosen->details) printf("\n%s", chosen->details);
  } else {
    puts("Usage: opctl COMMAND [OPTION...] [OPERAND...]\n\nCommands, each with its own --help:");
    for (size_t i = 0; i < COUNT(commands); i++)
      printf("  %-12s%s\n", commands[i].name, commands[i].summary);
  }
  puts("\nOptions:");
  opctl_options_print(chosen ? chosen->name : NULL);
}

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
  opctl_typed_options typed;
  OPD_TRY(opctl_options_parse(session, argc, argv, &typed));
  if (session->nwords && strcmp(*session->words, "help") == 0) typed.help = take_word(session);
  if (session->nwords) OPD_TRY(find_command(session, take_word(session), chosen));
  const command *c = *chosen;
  if (typed.version) puts("opctl " OPD_VERSION);
  if (typed.help) print_help(c);
  if (typed.version || typed.help) return OPD_OK;

  if (!c) return opctl_misuse(session, "expected a command");
  OPD_TRY(opctl_options_apply(session, c->name, &typed));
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

/* The later lines of a message are all indented, so none can pass for the start of another. */
static void print_message(const char *line) {
  for (size_t len;; line += len + 1) {
    len = strcspn(line, "\n");
    opd_escape_write(stderr, (opd_bytes){line, len});
    (void)fputc('\n', stderr);
    if (!line[len] || !line[len + 1]) return;
    if (strncmp(line + len, "\n  ", 3) != 0) (void)fputs("  ", stderr);
  }
}

static void report(const opctl_session *session, const command *chosen) {
  (void)fputs("opctl: ", stderr);
  print_message(session->err->message);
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
