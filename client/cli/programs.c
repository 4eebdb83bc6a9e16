/* opctl load, run, programs and unload. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "opctl.h"
#include "print.h"
#include "report.h"

#define NAMESPACE "program::"

/* A program is read whole, since it goes in one message. A model file never is. */
enum { START_SIZE = 8, MAX_PROGRAM = 1 << 28 };

/* The first operand, which may be written as 'opctl ops' lists it. */
static const char *program_name(const opctl_session *session) {
  const char *word = session->words[0];
  return strncmp(word, NAMESPACE, strlen(NAMESPACE)) == 0 ? word + strlen(NAMESPACE) : word;
}

/* The field of `load` that suits a file with this start. A safetensors file begins with a length of
 * eight bytes, and a Program with the tag of its version. What is neither of them nor text is taken
 * for a damaged model file. */
static const char *field_for(const char *start, size_t len) {
  if (len == START_SIZE && memcmp(start + 4, "\0\0\0\0", 4) == 0) return "weights";
  if (len && *start == '\x08') return "program";
  for (size_t i = 0; i < len; i++)
    if ((unsigned char)start[i] < ' ' && !memchr("\t\r\n", start[i], 3)) return "weights";
  return "text";
}

static opd_status cannot_read(const char *path, opd_error *err) {
  return opd_fail(err, OPD_FAILED_PRECONDITION, "%s: %s", path, strerror(errno));
}

static void close_file(void *file) { (void)fclose(file); }

static opd_status read_rest(opctl_session *session, const char *path, FILE *from, opd_bytes *all) {
  for (size_t room = 1 << 16; !feof(from); room *= 4) {
    if (room > MAX_PROGRAM)
      return opd_invalid(session->err, "%s: a program must be under %d bytes", path, MAX_PROGRAM);
    char *grown = opd_arena_alloc(session->arena, room, 1);
    if (!grown) return opd_no_memory(session->err);
    memcpy(grown, all->at, all->len);
    *all = (opd_bytes){grown, all->len + fread(grown + all->len, 1, room - all->len, from)};
    if (ferror(from)) return cannot_read(path, session->err);
  }
  return OPD_OK;
}

/* Leaves the value of "weights" to the caller. */
static opd_status read_source(opctl_session *session, const char *path, opd_kwarg *out) {
  char *start = opd_arena_alloc(session->arena, START_SIZE, 1);
  if (!start) return opd_no_memory(session->err);
  FILE *from = fopen(strcmp(path, "-") == 0 ? "/dev/stdin" : path, "re");
  if (!from) return cannot_read(path, session->err);
  OPD_TRY(opd_arena_defer(session->arena, close_file, from, session->err));
  size_t len = fread(start, 1, START_SIZE, from);
  if (ferror(from)) return cannot_read(path, session->err);
  if (!len) return opd_invalid(session->err, "%s: it is empty", path);
  out->name = field_for(start, len);
  if (strcmp(out->name, "weights") == 0) return OPD_OK;
  out->value = (opd_value){.kind = *out->name == 't' ? OPD_VALUE_STRING : OPD_VALUE_BYTES,
                           .string = {start, len}};
  return read_rest(session, path, from, &out->value.string);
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
  OPD_TRY(read_source(session, path, &fields[count]));
  if (fields[count].value.kind != OPD_VALUE_NONE)
    count++;
  else if (weights)
    return opctl_misuse(session, "--weights goes with a program, which %s is not", path);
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
