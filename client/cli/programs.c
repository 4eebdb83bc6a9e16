/* opctl load, run, programs and unload. */
#include <inttypes.h>

#include "code.h"
#include "input.h"
#include "print.h"
#include "report.h"

#define NAMESPACE "program::"

/* The first operand, which may be written as 'opctl ops' lists it. */
static const char *program_name(const opctl_session *session) {
  const char *word = session->words[0];
  return strncmp(word, NAMESPACE, strlen(NAMESPACE)) == 0 ? word + strlen(NAMESPACE) : word;
}

opd_status opctl_load(opctl_session *session) {
  const char *path = session->words[1];
  const char *weights = NULL;
  bool replace = false;
  for (size_t i = 0; i < session->noptions; i++) {
    if (strcmp(session->options[i].name, "weights") == 0) weights = session->options[i].value;
    replace |= strcmp(session->options[i].name, "replace") == 0;
  }
  opd_kwarg fields[5] = {{"name", opd_value_string(program_name(session))},
                         {"publish", opd_value_bool(true)},
                         {"replace", opd_value_bool(replace)}};
  size_t count = 3;
  opctl_input in = {path};
  OPD_TRY_AT(opctl_input_read(session, &in), session->err, "%s", path);
  if (!in.bytes.len) return opd_invalid(session->err, "%s: it is empty", path);
  opd_file_kind kind = opd_code_file_kind(in.bytes);
  if (kind == OPD_TEXT_FILE)
    fields[count++] = (opd_kwarg){"text", {.kind = OPD_VALUE_STRING, .string = in.bytes}};
  else if (kind != OPD_MODEL_FILE)
    fields[count++] = (opd_kwarg){"program", {.kind = OPD_VALUE_BYTES, .string = in.bytes}};
  else if (weights)
    return opctl_misuse(session, "--weights goes with a program, but %s is a safetensors file",
                        path);
  else
    weights = path;
  if (weights) {
    opd_tensor *bytes;
    OPD_TRY(opctl_put_file(session, weights, &bytes));
    fields[count++] = (opd_kwarg){"weights", opd_value_tensor(bytes)};
  }
  const opd_value *loaded;
  OPD_TRY_AT(opctl_ask(session, "load", fields, count, &loaded), session->err, "%s", path);
  if (session->json) return opctl_print_json(loaded, session->err);
  opctl_print_name(opctl_text_of(loaded, "schema"), 0);
  putchar('\n');
  return OPD_OK;
}

opd_status opctl_run_program(opctl_session *session) {
  const char *name = program_name(session);
  size_t size = sizeof NAMESPACE + strlen(name);
  char *op = opd_arena_alloc(session->arena, size, 1);
  if (!op) return opd_no_memory(session->err);
  (void)snprintf(op, size, NAMESPACE "%s", name);
  session->words[0] = op;
  return opctl_call(session);
}

opd_status opctl_programs(opctl_session *session) {
  const opd_value *programs;
  OPD_TRY(opctl_ask(session, "programs", NULL, 0, &programs));
  if (session->json) return opctl_print_json(programs, session->err);
  for (size_t i = 0; programs->kind == OPD_VALUE_LIST && i < programs->list.len; i++) {
    const opd_value *program = &programs->list.at[i];
    if (!i) puts("name                published  instructions  weight bytes  signature");
    opctl_print_name(opctl_text_of(program, "name"), 20);
    printf("%-9s  %12" PRId64 "  %12" PRId64 "  ",
           opctl_flag_of(program, "published") ? "yes" : "no",
           opctl_int_of(program, "instructions"), opctl_int_of(program, "weight_bytes"));
    const char *schema = opctl_text_of(program, "schema");
    opctl_print_name(schema + strcspn(schema, "("), 0);
    putchar('\n');
  }
  return OPD_OK;
}

opd_status opctl_unload(opctl_session *session) {
  const opd_value *nothing;
  opd_kwarg name = {"name", opd_value_string(program_name(session))};
  return opctl_ask(session, "unload", &name, 1, &nothing);
}
