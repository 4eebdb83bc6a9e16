/* opctl.h: what a subcommand is given, and the subcommands.
 *
 * A subcommand prints its answer, or fails with a message in `err`. All that it allocates goes in
 * the session's arena. */
#ifndef OPCTL_H
#define OPCTL_H

#include <signal.h>

#include "arena.h"
#include "opd.h"
#include "target.h"

typedef struct {
  const char *name;
  const char *value; /* NULL if it takes none */
} opctl_option;

typedef struct opctl_session {
  char **words; /* what follows the subcommand, less the options */
  size_t nwords;
  const char *socket, *token_file;
  bool json;
  int64_t timeout_ms;
  opd_list include, exclude, modes;
  opd_value autocast;    /* or None */
  opd_value seed;        /* or None */
  opd_list out;          /* the paths of --out */
  opctl_option *options; /* those that the subcommand reads itself, in order */
  size_t noptions;

  opd_arena *arena;
  const opd_target *target; /* NULL until it is needed */
  opd_client *client;       /* NULL until the first request */
  bool misused;             /* the failure is in the command line */
  int exit_status;          /* of a failure that has one of its own */
  opd_error *err;
  /* If set, opctl_ask goes this way and not by `client`. */
  opd_status (*ask)(struct opctl_session *session, const char *method, const opd_kwarg *fields,
                    size_t nfields, const opd_value **result);
} opctl_session;

#define opctl_misuse(session, ...) \
  ((session)->misused = true, opd_invalid((session)->err, __VA_ARGS__))

/* Sets session->target, unless that is set: the token's file may be a pipe, to be read once. */
opd_status opctl_find_target(opctl_session *session);

/* Sets session->client, unless that is set. */
opd_status opctl_connect(opctl_session *session);

/* A signal's handler: says that the daemon did not answer in time, and exits. */
void opctl_give_up(int signal_number);
extern void (*opctl_before_giving_up)(void); /* or NULL */

/* From now on the first SIGINT or SIGTERM only sets the flag. */
void opctl_catch_interrupts(void);
extern volatile sig_atomic_t opctl_interrupted;

static inline double opctl_seconds(void) { return (double)opd_now_ms() / 1e3; }

/* Makes a request, connecting first if need be. */
opd_status opctl_ask(opctl_session *session, const char *method, const opd_kwarg *fields,
                     size_t nfields, const opd_value **result);

/* Gives a handle on a file's bytes, likewise. */
opd_status opctl_put_file(opctl_session *session, const char *path, opd_tensor **out);

/* Gives a watch's next batch. It waits only briefly, so that an interrupt is noticed. */
opd_status opctl_read_watch(opctl_session *session, int64_t watch, bool waits,
                            const opd_value **batch);

/* The names of all operators, sorted. */
opd_status opctl_list_operators(opctl_session *session, opd_list *out);

/* The overloads that `name` stands for. If there is none, fails with a suggestion. */
opd_status opctl_find_operators(opctl_session *session, const char *name, opd_list *out);

/* Makes a request with the fields of the call that the command line describes. */
opd_status opctl_ask_of_call(opctl_session *session, const char *method, const opd_value **result);

opd_status opctl_call(opctl_session *session);
opd_status opctl_explain(opctl_session *session);
opd_status opctl_load(opctl_session *session);
opd_status opctl_run_program(opctl_session *session);
opd_status opctl_programs(opctl_session *session);
opd_status opctl_unload(opctl_session *session);
opd_status opctl_watch(opctl_session *session);
opd_status opctl_clients(opctl_session *session);
opd_status opctl_disconnect(opctl_session *session);
opd_status opctl_top(opctl_session *session);
opd_status opctl_trace(opctl_session *session);
opd_status opctl_health(opctl_session *session);
opd_status opctl_layers(opctl_session *session);
opd_status opctl_bench(opctl_session *session);
opd_status opctl_asm(opctl_session *session);
opd_status opctl_disasm(opctl_session *session);
opd_status opctl_gen(opctl_session *session);
opd_status opctl_host(opctl_session *session);
opd_status opctl_ops(opctl_session *session);
opd_status opctl_schema(opctl_session *session);
opd_status opctl_table(opctl_session *session);
opd_status opctl_info(opctl_session *session);
opd_status opctl_stats(opctl_session *session);
opd_status opctl_metrics(opctl_session *session);

#endif
