/* opctl gen: the skeleton of a kernel or a batching rule. */
#include "gen.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "opctl.h"

void opctl_gen_print_schema(const opd_schema *schema) {
  /* These bytes occur only in strings, where an octal escape means the same. */
  for (const unsigned char *c = (const unsigned char *)schema->text; *c; c++)
    printf(*c == '/' || *c < ' ' || *c > '~' ? "\\%03o" : "%c", *c);
}

OPD_PRINTF(3)
static opd_status format(opctl_session *session, const char **out, const char *form, ...) {
  char *text;
  va_list args;
  va_start(args, form);
  int len = vasprintf(&text, form, args);
  va_end(args);
  if (len < 0) return opd_no_memory(session->err);
  *out = text;
  return opd_arena_defer(session->arena, free, text, session->err);
}

/* Names */

static bool is_listed(const char *list, const char *name) {
  size_t len = strlen(name);
  for (const char *at = list; (at = strstr(at + 1, name));)
    if (at[-1] == ' ' && at[len] == ' ') return true;
  return false;
}

/* Macros, types and the implementation's own names are too many to list, but have a look. */
static bool may_be_taken(const char *name) {
  size_t len = strlen(name);
  return *name < 'a' || strncmp(name, "opd_", strlen("opd_")) == 0 ||
         (len > 2 && strcmp(name + len - 2, "_t") == 0);
}

static bool is_among(const char *const *names, size_t count, const char *name) {
  for (size_t i = 0; i < count; i++)
    if (strcmp(names[i], name) == 0) return true;
  return false;
}

static opd_status name_return(opctl_session *session, const opctl_skeleton *skeleton, size_t index,
                              const char **out) {
  const opd_schema *schema = skeleton->schema;
  if (opctl_gen_is_batch_dim(skeleton, schema->returns, index))
    return format(session, out, "%s_bdim", skeleton->names[schema->nargs + index - 1]);
  size_t count = 0;
  size_t before = 0;
  for (size_t i = 0; i < schema->nreturns; i++) {
    bool counts = !opctl_gen_is_batch_dim(skeleton, schema->returns, i);
    count += counts;
    before += counts && i < index;
  }
  *out = *schema->returns[index].name ? schema->returns[index].name : "result";
  if (*schema->returns[index].name || count == 1) return OPD_OK;
  return format(session, out, "result%zu", before);
}

static opd_status choose_names(opctl_session *session, const opctl_language *language,
                               opctl_skeleton *skeleton) {
  const opd_schema *schema = skeleton->schema;
  size_t count = schema->nargs + schema->nreturns;
  const char **names = skeleton->names = opd_arena_alloc(session->arena, count, sizeof *names);
  if (!names) return opd_no_memory(session->err);
  for (size_t i = 0; i < count; i++) {
    if (i < schema->nargs)
      names[i] = schema->args[i].name;
    else
      OPD_TRY(name_return(session, skeleton, i - schema->nargs, &names[i]));
    if (may_be_taken(names[i])) OPD_TRY(format(session, &names[i], "arg_%s_", names[i]));
    while (is_listed(language->reserved, names[i]) || is_among(names, i, names[i]))
      OPD_TRY(format(session, &names[i], "%s_", names[i]));
  }
  return OPD_OK;
}

/* The operator */

static opd_status refuse_overloads(opctl_session *session, opd_status code, const char *why,
                                   opd_list overloads) {
  const char *list = "";
  for (size_t i = 0; i < overloads.len; i++) {
    const char *name = overloads.at[i].string.at;
    OPD_TRY(format(session, &list, "%s\n  %s%s", list, name, strchr(name, '.') ? "" : ".default"));
  }
  return opd_fail(session->err, code, "'%s' %s; name one of these overloads:%s", session->words[1],
                  why, list);
}

static opd_status find_overload(opctl_session *session, const char *typed, opd_value *out) {
  opd_list found;
  opd_status status = opctl_find_operators(session, typed, &found);
  if (status == OPD_OK) {
    *out = found.at[0];
    return found.len == 1 ? OPD_OK
                          : refuse_overloads(session, OPD_INVALID_ARGUMENT, "is ambiguous", found);
  }
  if (status != OPD_NOT_FOUND || !strchr(typed, '.')) return status;
  opd_error first = *session->err;
  const char *base;
  OPD_TRY(format(session, &base, "%.*s", (int)strcspn(typed, "."), typed));
  if (opctl_find_operators(session, base, &found) == OPD_OK)
    return refuse_overloads(session, status, "is unknown", found);
  *session->err = first;
  return status;
}

static void free_schema(void *schema) { opd_schema_free(schema); }

static opd_status fetch_schema(opctl_session *session, opd_value op, opctl_skeleton *skeleton) {
  opd_error *err = session->err;
  const opd_value *text;
  opd_schema *schema;
  OPD_TRY(opctl_ask(session, "schema", &(opd_kwarg){"op", op}, 1, &text));
  if (text->kind != OPD_VALUE_STRING)
    return opd_fail(err, OPD_INTERNAL, "the daemon sent no schema");
  OPD_TRY(opd_schema_parse(text->string.at, text->string.len, &schema, err));
  OPD_TRY(opd_arena_defer(session->arena, free_schema, schema, err));
  skeleton->schema = schema;
  if (!skeleton->is_rule) return OPD_OK;
  OPD_TRY_AT(opd_schema_of_rule(skeleton->schema, &schema, err), err, "%s", op.string.at);
  skeleton->schema = schema;
  return opd_arena_defer(session->arena, free_schema, schema, err);
}

/* A call with no tensor and no device has no backend. */
static const char *key_for(const opd_schema *schema) {
  for (size_t i = 0; i < schema->nargs; i++) {
    const opd_type *type = schema->args[i].type;
    bool is_device = (type->element ? type->element : type)->kind == OPD_TYPE_DEVICE;
    if (is_device || opd_type_is_batched(type)) return "CPU";
  }
  return "CompositeExplicitAutograd";
}

static opd_status find_language(opctl_session *session, const opctl_language **out) {
  const char *name = session->noptions ? session->options[session->noptions - 1].value : "c";
  *out = strcmp(name, opctl_language_c.name) == 0 ? &opctl_language_c : &opctl_language_python;
  if (strcmp(name, (*out)->name) == 0) return OPD_OK;
  return opctl_misuse(session, "--lang: expected c or python, got '%s'", name);
}

opd_status opctl_gen(opctl_session *session) {
  const char *what = session->words[0];
  opctl_skeleton skeleton = {.is_rule = strcmp(what, "batch-rule") == 0};
  if (!skeleton.is_rule && strcmp(what, "kernel") != 0)
    return opctl_misuse(session, "gen: expected kernel or batch-rule, got '%s'", what);
  if (session->json) return opctl_misuse(session, "gen prints source code, and has no --json");
  const opctl_language *language;
  opd_value op = opd_value_none();
  OPD_TRY(find_language(session, &language));
  OPD_TRY(find_overload(session, session->words[1], &op));
  OPD_TRY(fetch_schema(session, op, &skeleton));
  OPD_TRY(choose_names(session, language, &skeleton));
  skeleton.key = skeleton.is_rule ? "BatchRule" : key_for(skeleton.schema);
  const char *bare = strrchr(skeleton.schema->name, ':') + 1;
  OPD_TRY(format(session, &skeleton.file, "%.*s_%s", (int)strcspn(bare, "."), bare,
                 skeleton.is_rule ? "rule" : "kernel"));
  language->write(&skeleton);
  return OPD_OK;
}
