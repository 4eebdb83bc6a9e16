/* opctl explain. */
#include <inttypes.h>

#include "opctl.h"
#include "print.h"
#include "report.h"

enum { KEY_WIDTH = 20 };

static void print_keys(const opd_value *told, const char *title, const char *field) {
  opd_list keys = opctl_list_of(told, field);
  opctl_print_name(title, KEY_WIDTH + 2);
  for (size_t i = keys.len; i-- > 0;) {
    opctl_print_value(&keys.at[i]);
    if (i) printf(", ");
  }
  puts(keys.len ? "" : "none");
}

static const char *meaning_of(const opd_value *step) {
  static const char *const meanings[][2] = {
      {"none", "no kernel, so the call fails"},
      {"backend_select", "picks the backend by 'device'"},
      {"modes", "finds the next mode"},
      {"vmap", "enters a vmap level"},
      {"loop", "calls the operator once for each sample"},
      {"cpu", "falls back to the CPU"},
  };
  const char *kind = opctl_text_of(step, "kind");
  for (size_t i = 0; i < sizeof meanings / sizeof *meanings; i++)
    if (strcmp(kind, meanings[i][0]) == 0) return meanings[i][1];
  bool is_fallback = strcmp(kind, "kernel") == 0 && opctl_flag_of(step, "fallback");
  return is_fallback ? "fallback" : kind;
}

static void print_step(const opd_value *step) {
  const char *key = opctl_text_of(step, "key");
  const char *at = opctl_text_of(step, "registered_at");
  const char *mode = opctl_text_of(step, "mode");
  printf("  ");
  opctl_print_name(key, KEY_WIDTH);
  opctl_print_name(*mode ? "handler of the mode " : meaning_of(step), 0);
  opctl_print_name(mode, 0);
  if (*at && strcmp(at, key) != 0) {
    printf(" at ");
    opctl_print_name(at, 0);
  }
  int64_t registration = opctl_int_of(step, "registration");
  if (*at) {
    printf(", ");
    if (registration) printf("registration %" PRId64 " of ", registration);
    opctl_print_owner(opd_value_get(step, "owner"));
  }
  putchar('\n');
}

static void print_steps(const opd_value *told, const char *title, const char *field) {
  opd_list steps = opctl_list_of(told, field);
  if (steps.len) printf("\n%s\n", title);
  for (size_t i = 0; i < steps.len; i++) print_step(&steps.at[i]);
}

opd_status opctl_explain(opctl_session *session) {
  const opd_value *told;
  OPD_TRY(opctl_ask_of_call(session, "explain", &told));
  if (session->json) return opctl_print_json(told, session->err);
  opctl_print_name(opctl_text_of(told, "schema"), 0);
  puts("\n");
  print_keys(told, "From the arguments", "from_arguments");
  print_keys(told, "Included", "included");
  print_keys(told, "Left after masking", "keys");
  print_steps(told, "Masked", "masked");
  print_steps(told, "Runs, if each passes the call on", "kernels");
  return OPD_OK;
}
