/* opctl clients and opctl disconnect. */
#include <inttypes.h>
#include <pwd.h>
#include <stdlib.h>

#include "options.h"
#include "print.h"
#include "quantity.h"
#include "report.h"

/* The table */

/* A lookup may read a file or ask a server, so each user is looked up once. */
static const char *user_of(const opd_value *client) {
  enum { REMEMBERED = 256 };
  static struct {
    int64_t uid;
    char name[33];
  } known[REMEMBERED];
  const opd_value *uid = opd_value_get(client, "uid");
  if (!uid || uid->kind != OPD_VALUE_INT) return "-";
  size_t at = (size_t)uid->integer % REMEMBERED;
  if (*known[at].name && known[at].uid == uid->integer) return known[at].name;
  const struct passwd *user = getpwuid((uid_t)uid->integer);
  known[at].uid = uid->integer;
  if (user)
    (void)snprintf(known[at].name, sizeof known[at].name, "%s", user->pw_name);
  else
    (void)snprintf(known[at].name, sizeof known[at].name, "%" PRId64, uid->integer);
  return known[at].name;
}

static void print_row(const opd_value *client) {
  printf("%6" PRId64 "%c ", opctl_int_of(client, "client"),
         opctl_flag_of(client, "self") ? '*' : ' ');
  opctl_print_name(user_of(client), 10);
  opctl_print_name(opctl_text_of(client, "role"), 6);
  int64_t pid = opctl_int_of(client, "pid");
  if (pid)
    printf("%7" PRId64 " ", pid);
  else
    printf("%7s ", "-");
  opctl_print_name(pid ? opctl_text_of(client, "process") : "-", 16);
  opctl_print_name(opctl_text_of(client, "wire"), 12);
  printf("%6s %7" PRId64 " %7s", opctl_show_time((double)opctl_int_of(client, "age_ms") / 1e3).text,
         opctl_int_of(client, "handles"),
         opctl_show_bytes((double)opctl_int_of(client, "tensor_bytes")).text);
  static const char *const counts[] = {"segments", "registrations", "keys",
                                       "modes",    "programs",      "pending"};
  for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
    printf(" %5" PRId64, opctl_int_of(client, counts[i]));
  putchar('\n');
}

/* What one client owns */

static void print_handle(const opd_value *handle) {
  const char *dtype = opctl_text_of(handle, "dtype");
  opctl_print_name(*dtype ? dtype : "not bound yet", 0);
  if (!*dtype) return;
  opd_list shape = opctl_list_of(handle, "shape");
  opd_value sizes = opd_value_list(shape.at, shape.len);
  opctl_print_value(&sizes);
  printf(" on ");
  opctl_print_name(opctl_text_of(handle, "device"), 0);
}

static void print_segment(const opd_value *segment) {
  printf("%" PRId64 " bytes", opctl_int_of(segment, "bytes"));
}

static void print_registration(const opd_value *registration) {
  const char *name = opctl_text_of(registration, "name");
  const char *key = opctl_text_of(registration, "key");
  opctl_print_name(opctl_text_of(registration, "kind"), *name || *key ? 12 : 0);
  opctl_print_name(*name || !*key ? name : "every operator", 0);
  if (!*key || strcmp(name, key) == 0) return;
  printf(" at ");
  opctl_print_name(key, 0);
}

static void print_request(const opd_value *request) {
  const char *op = opctl_text_of(request, "op");
  printf("%-12s", opctl_flag_of(request, "running") ? "running" : "queued");
  opctl_print_name(opctl_text_of(request, "method"), *op ? 1 : 0);
  opctl_print_name(op, 0);
}

static int by_id(const void *a, const void *b) {
  int64_t x = opctl_int_of(a, "id");
  int64_t y = opctl_int_of(b, "id");
  return (x > y) - (x < y);
}

static void print_owned(const opd_value *client) {
  static const struct {
    const char *list, *count;
    void (*print)(const opd_value *item);
  } sections[] = {{"handles", "handles", print_handle},
                  {"segments", "segments", print_segment},
                  {"registrations", "registrations", print_registration},
                  {"requests", "pending", print_request}};
  for (size_t s = 0; s < sizeof sections / sizeof *sections; s++) {
    opd_list items = opctl_list_of(opd_value_get(client, "owns"), sections[s].list);
    int64_t unlisted = opctl_int_of(client, sections[s].count) - (int64_t)items.len;
    if (!items.len && !unlisted) continue;
    printf("\n%s\n", sections[s].list);
    if (items.len) qsort(items.at, items.len, sizeof *items.at, by_id);
    for (size_t i = 0; i < items.len; i++) {
      printf("%12" PRId64 "  ", opctl_int_of(&items.at[i], "id"));
      sections[s].print(&items.at[i]);
      putchar('\n');
    }
    if (unlisted > 0) printf("%12s  and %" PRId64 " more\n", "...", unlisted);
  }
}

/* The subcommands */

static opd_status read_client(opctl_session *session, opd_kwarg *field) {
  const char *word = session->words[0];
  double number;
  if (!opctl_read_quantity(&opctl_count, word, strlen(word), &number))
    return opctl_misuse(session, "expected a number that 'opctl clients' lists, got '%s'", word);
  *field = (opd_kwarg){"client", opd_value_int((int64_t)number)};
  return OPD_OK;
}

opd_status opctl_clients(opctl_session *session) {
  opd_kwarg field;
  if (session->nwords) OPD_TRY(read_client(session, &field));
  const opd_value *answer;
  OPD_TRY(opctl_ask(session, "clients", &field, session->nwords, &answer));
  if (answer->kind != OPD_VALUE_LIST || !answer->list.len)
    return opd_fail(session->err, OPD_INTERNAL, "the daemon sent no list of clients");
  if (session->json)
    return opctl_print_json(session->nwords ? answer->list.at : answer, session->err);
  puts(
      "CLIENT  USER      ROLE      PID PROCESS         WIRE           AGE HANDLES TENSORS"
      "  SEGS  REGS  KEYS MODES PROGS  PEND");
  for (size_t i = 0; i < answer->list.len; i++) print_row(&answer->list.at[i]);
  if (session->nwords) print_owned(answer->list.at);
  return OPD_OK;
}

opd_status opctl_disconnect(opctl_session *session) {
  opd_kwarg fields[2];
  OPD_TRY(read_client(session, &fields[0]));
  const char *reason = opctl_text_option(session, "reason");
  if (reason) fields[1] = (opd_kwarg){"reason", opd_value_string(reason)};
  const opd_value *nothing;
  return opctl_ask(session, "disconnect", fields, reason ? 2 : 1, &nothing);
}
