/* opctl call, and the request that it shares with explain. */
#include <ctype.h>

#include "keyset.h"
#include "literal.h"
#include "opctl.h"
#include "print.h"
#include "report.h"
#include "save.h"

static opd_status parse_arguments(opctl_session *session, opd_list *args, opd_list *kwargs) {
  opd_error *err = session->err;
  for (size_t i = 1; i < session->nwords; i++) {
    const char *word = session->words[i];
    size_t len = opctl_literal_name_length(word);
    if (len) {
      opd_value *pair = &kwargs->at[2 * kwargs->len++];
      pair[0] = (opd_value){.kind = OPD_VALUE_STRING, .string = {word, len}};
      OPD_TRY_AT(opctl_literal_parse(word + len + 1, session->arena, &pair[1], err), err,
                 "argument '%.*s'", (int)len, word);
    } else if (kwargs->len) {
      return opd_invalid(err, "argument %zu has no name, but follows one that has", i);
    } else {
      OPD_TRY_AT(opctl_literal_parse(word, session->arena, &args->at[args->len++], err), err,
                 "argument %zu", i);
    }
  }
  return OPD_OK;
}

/* Names an overload for the everyday calls that fit two, which the daemon would refuse. */
static const char *untied(const char *op, size_t positional, const opd_value *kwargs) {
  const char *name = strncmp(op, "aten::", strlen("aten::")) == 0 ? op + strlen("aten::") : op;
  if (strcmp(name, "arange") == 0 && positional == 2) return "aten::arange.start_step";
  if (strcmp(name, "to") == 0 && positional == 1) return "aten::to.dtype_layout";
  if (strcmp(name, "var") == 0 && positional <= 2 && !opd_value_get(kwargs, "unbiased"))
    return "aten::var.correction";
  return op;
}

/* It is not always the operator that a call fails to find. */
static opd_status explain_not_found(opctl_session *session, const char *op) {
  opd_list overloads;
  OPD_TRY(opctl_find_operators(session, op, &overloads));
  return OPD_NOT_FOUND;
}

/* Counts the tensors in a result, and lists as many as there is `room` for. */
static void list_tensors(const opd_value *value, opd_list *tensors, size_t room) {
  for (size_t i = 0; value->kind == OPD_VALUE_LIST && i < value->list.len; i++)
    list_tensors(&value->list.at[i], tensors, room);
  if (value->kind != OPD_VALUE_TENSOR) return;
  if (tensors->len < room) tensors->at[tensors->len] = *value;
  tensors->len++;
}

static opd_status save_tensors(opctl_session *session, const opd_value *results) {
  opd_list paths = session->out;
  opd_list tensors = {opd_arena_alloc(session->arena, paths.len, sizeof(opd_value)), 0};
  if (!tensors.at) return opd_no_memory(session->err);
  list_tensors(results, &tensors, paths.len);
  if (tensors.len != paths.len)
    return opctl_misuse(session,
                        "%s: expected one --out for each result tensor, which is %zu, got %zu",
                        session->words[0], tensors.len, paths.len);
  bool widens = false;
  for (size_t i = 0; i < paths.len; i++) {
    widens |= tensors.at[i].tensor->dtype == OPD_BF16;
    if (tensors.at[i].tensor->device == OPD_META)
      return opd_invalid(session->err, "cannot write '%s': a meta tensor has no elements",
                         paths.at[i].string.at);
  }
  OPD_TRY(opctl_save(paths, tensors.at, session->arena, session->err));
  if (widens) (void)fputs("opctl: NumPy has no bfloat16, so it was saved as float32\n", stderr);
  return OPD_OK;
}

/* Leaves out the results that have gone to files. */
static opd_status print_results(const opctl_session *session, opd_list results) {
  opd_value shown = opd_value_list(opd_arena_alloc(session->arena, results.len, sizeof shown), 0);
  if (!shown.list.at) return opd_no_memory(session->err);
  for (size_t i = 0; i < results.len; i++) {
    opd_list saved = {0};
    if (session->out.len) list_tensors(&results.at[i], &saved, 0);
    if (!saved.len) shown.list.at[shown.list.len++] = results.at[i];
  }
  if (session->out.len && !shown.list.len) return OPD_OK;
  if (session->json) return opctl_print_json(&shown, session->err);
  for (size_t i = 0; i < shown.list.len; i++) {
    if (i) putchar('\n');
    opctl_print_value(&shown.list.at[i]);
    putchar('\n');
  }
  return OPD_OK;
}

static bool has_unknown_suffix(const char *word) {
  while ((word = strchr(word, ':'))) {
    char name[OPD_MAX_LAYER_NAME + 1];
    word++;
    (void)snprintf(name, sizeof name, "%.*s", (int)strcspn(word, ":,]) "), word);
    if (isalpha((unsigned char)*name) && !opd_dtype_parse(name) && !opd_device_called(name))
      return true;
  }
  return false;
}

/* Only the daemon knows what backends are called. Without one, the parser says what is wrong. */
static void learn_backends(opctl_session *session) {
  bool needed = false;
  for (size_t i = 1; i < session->nwords; i++) needed |= has_unknown_suffix(session->words[i]);
  const opd_value *layers;
  if (!needed || opctl_ask(session, "layers", NULL, 0, &layers) != OPD_OK) return;
  for (size_t i = 0; layers->kind == OPD_VALUE_LIST && i < layers->list.len; i++) {
    const opd_value *layer = &layers->list.at[i];
    const char *name = opctl_text_of(layer, "key");
    opd_key key;
    if (strcmp(opctl_text_of(layer, "kind"), "backend") == 0 &&
        opd_key_parse(name, strlen(name), &key))
      opd_device_set_nickname(opd_key_device(key), opctl_text_of(layer, "name"));
  }
}

opd_status opctl_ask_of_call(opctl_session *session, const char *method, const opd_value **result) {
  learn_backends(session);
  const char *op = session->words[0];
  opd_value *room = opd_arena_alloc(session->arena, 3 * session->nwords, sizeof *room);
  if (!room) return opd_no_memory(session->err);
  opd_value args = opd_value_list(room, 0);
  opd_value kwargs = opd_value_map(room + session->nwords, 0);
  opd_status status = parse_arguments(session, &args.list, &kwargs.list);
  session->misused = status == OPD_INVALID_ARGUMENT;
  OPD_TRY_AT(status, session->err, "%s", op);

  opd_kwarg fields[] = {{"op", opd_value_string(untied(op, args.list.len, &kwargs))},
                        {"args", args},
                        {"kwargs", kwargs},
                        {"include", opd_value_list(session->include.at, session->include.len)},
                        {"exclude", opd_value_list(session->exclude.at, session->exclude.len)},
                        {"modes", opd_value_list(session->modes.at, session->modes.len)},
                        {"autocast", session->autocast}};
  if (session->seed.kind == OPD_VALUE_INT)
    OPD_TRY(opctl_ask(session, "seed", &(opd_kwarg){"seed", session->seed}, 1, result));
  status = opctl_ask(session, method, fields, sizeof fields / sizeof *fields, result);
  return status == OPD_NOT_FOUND ? explain_not_found(session, op) : status;
}

opd_status opctl_call(opctl_session *session) {
  const opd_value *results;
  OPD_TRY(opctl_ask_of_call(session, "call", &results));
  if (results->kind != OPD_VALUE_LIST)
    return opd_fail(session->err, OPD_INTERNAL, "the daemon sent no list of results");
  if (session->out.len) OPD_TRY(save_tensors(session, results));
  return print_results(session, results->list);
}
