/* Talking to the daemon, and finding operators by the names that people type. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "client.h"
#include "opctl.h"
#include "suggest.h"

/* What --timeout is stretched by for connecting, since it may be meant for calls of a moment. */
enum { CONNECT_GRACE_MS = 3000 };

opd_status opctl_find_target(opctl_session *session) {
  if (session->target) return OPD_OK;
  opd_target *target = opd_arena_alloc(session->arena, 1, sizeof *target);
  if (!target) return opd_no_memory(session->err);
  int64_t ms = session->timeout_ms ? session->timeout_ms + CONNECT_GRACE_MS : 0;
  opd_connect_options options = {session->socket, session->token_file,
                                 ms < INT32_MAX ? (int)ms : INT32_MAX};
  OPD_TRY(opd_target_find(&options, target, session->err));
  session->target = target;
  return OPD_OK;
}

opd_status opctl_connect(opctl_session *session) {
  if (session->client) return OPD_OK;
  opd_error *err = session->err;
  OPD_TRY(opctl_find_target(session));
  opd_status status = opd_client_open(session->target, &session->client, err);
  if (status != OPD_UNAVAILABLE || session->socket) return status;
  return opd_fail(err, status, "%s\nName another socket with --socket or OPD_SOCKET.",
                  err->message);
}

volatile sig_atomic_t opctl_interrupted;

static void interrupt(int signal_number) {
  opctl_interrupted = 1;
  (void)signal(signal_number, SIG_DFL); /* a second one doesn't wait for the daemon */
}

void opctl_catch_interrupts(void) {
  (void)signal(SIGINT, interrupt);
  (void)signal(SIGTERM, interrupt);
}

void (*opctl_before_giving_up)(void);

/* The daemon keeps the deadline. This is for one that has stopped keeping anything. */
void opctl_give_up(int signal_number) {
  static const char message[] = "opctl: the daemon did not answer within the timeout\n";
  (void)signal_number;
  if (opctl_before_giving_up) opctl_before_giving_up();
  (void)!write(STDERR_FILENO, message, sizeof message - 1);
  _exit(EXIT_FAILURE);
}

static void watch_daemon(const opctl_session *session) {
  if (!session->timeout_ms) return;
  (void)signal(SIGALRM, opctl_give_up);
  alarm((unsigned)(session->timeout_ms / 1000) + 2);
}

static void clear_value(void *value) { opd_value_clear(value, 1); }

opd_status opctl_ask(opctl_session *session, const char *method, const opd_kwarg *fields,
                     size_t nfields, const opd_value **result) {
  if (session->ask) return session->ask(session, method, fields, nfields, result);
  opd_value *answer = opd_arena_alloc(session->arena, 1, sizeof *answer);
  opd_kwarg *all = opd_arena_alloc(session->arena, nfields + 1, sizeof *all);
  if (!answer || !all) return opd_no_memory(session->err);
  for (size_t i = 0; i < nfields; i++) all[i] = fields[i];
  if (session->timeout_ms)
    all[nfields++] = (opd_kwarg){"timeout_ms", opd_value_int(session->timeout_ms)};
  watch_daemon(session);
  opd_status status = opctl_connect(session);
  if (status == OPD_OK)
    status = opd_request(session->client, method, all, nfields, answer, session->err);
  alarm(0);
  OPD_TRY(status);
  *result = answer;
  return opd_arena_defer(session->arena, clear_value, answer, session->err);
}

opd_status opctl_put_file(opctl_session *session, const char *path, opd_tensor **out) {
  watch_daemon(session);
  opd_status status = opctl_connect(session);
  if (strcmp(path, "-") == 0) path = "/dev/stdin";
  if (status == OPD_OK) status = opd_put_file(session->client, path, out, session->err);
  alarm(0);
  OPD_TRY(status);
  return opd_arena_own(session->arena, *out, session->err);
}

static int by_text(const void *a, const void *b) {
  return strcmp(((const opd_value *)a)->string.at, ((const opd_value *)b)->string.at);
}

opd_status opctl_list_operators(opctl_session *session, opd_list *out) {
  const opd_value *names;
  OPD_TRY(opctl_ask(session, "ops", NULL, 0, &names));
  bool valid = names->kind == OPD_VALUE_LIST;
  for (size_t i = 0; valid && i < names->list.len; i++)
    valid = names->list.at[i].kind == OPD_VALUE_STRING;
  if (!valid) return opd_fail(session->err, OPD_INTERNAL, "the daemon sent no list of names");
  *out = names->list;
  qsort(out->at, out->len, sizeof *out->at, by_text);
  return OPD_OK;
}

static const char *without(const char *prefix, const char *text) {
  return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : text;
}

static bool stands_for(const char *typed, const char *name) {
  if (!strstr(typed, "::")) name = without("aten::", name);
  size_t base = strcspn(typed, ".");
  if (strncmp(typed, name, base) != 0 || strcspn(name, ".") != base) return false;
  return !typed[base] || strcmp(typed + base, name[base] ? name + base : ".default") == 0;
}

/* Compares names without their namespaces, and offers an overload only where one was typed. */
static opd_status refuse_name(opctl_session *session, const char *name, opd_list all) {
  const char *typed = without("aten.", without("ops.", without("torch.", name)));
  if (strrchr(typed, ':')) typed = strrchr(typed, ':') + 1;
  size_t base = strcspn(typed, ".");
  opctl_guess guess = opctl_guess_for(typed);
  opd_bytes best = {0};
  for (size_t i = 0; i < all.len; i++) {
    const char *shown = without("aten::", all.at[i].string.at);
    const char *bare = strrchr(shown, ':') ? strrchr(shown, ':') + 1 : shown;
    size_t len = typed[base] ? strlen(bare) : strcspn(bare, ".");
    bool same_base = strcspn(bare, ".") == base && strncmp(bare, typed, base) == 0;
    if (opctl_guess_consider(&guess, bare, len) || (same_base && !best.at))
      best = (opd_bytes){shown, (size_t)(bare - shown) + len};
  }
  if (!best.at)
    return opd_fail(session->err, OPD_NOT_FOUND, "unknown operator '%s'; 'opctl ops' lists them",
                    name);
  return opd_fail(session->err, OPD_NOT_FOUND, "unknown operator '%s'; did you mean '%.*s'?", name,
                  (int)best.len, best.at);
}

opd_status opctl_find_operators(opctl_session *session, const char *name, opd_list *out) {
  opd_list all;
  OPD_TRY(opctl_list_operators(session, &all));
  *out = (opd_list){opd_arena_alloc(session->arena, all.len, sizeof *all.at), 0};
  if (!out->at) return opd_no_memory(session->err);
  for (size_t i = 0; i < all.len; i++)
    if (stands_for(name, all.at[i].string.at)) out->at[out->len++] = all.at[i];
  return out->len ? OPD_OK : refuse_name(session, name, all);
}
