/* opctl call. */
#include <ctype.h>

#include "literal.h"
#include "opctl.h"
#include "print.h"

/* The length of the name in "name=value", or 0 if the word is not of that form. */
static size_t keyword_length(const char *word) {
  size_t len = 0;
  while (isalnum((unsigned char)word[len]) || word[len] == '_') len++;
  return word[len] == '=' && !isdigit((unsigned char)*word) ? len : 0;
}

static opd_status parse_arguments(opctl_session *session, opd_list *args, opd_list *kwargs) {
  opd_error *err = session->err;
  for (size_t i = 1; i < session->nwords; i++) {
    const char *word = session->words[i];
    size_t len = keyword_length(word);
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

/* It is not always the operator that a call fails to find. */
static opd_status explain_not_found(opctl_session *session, const char *op) {
  opd_list overloads;
  OPD_TRY(opctl_find_operators(session, op, &overloads));
  return OPD_NOT_FOUND;
}

opd_status opctl_call(opctl_session *session) {
  const char *op = session->words[0];
  opd_value *room = opd_arena_alloc(session->arena, 3 * session->nwords, sizeof *room);
  if (!room) return opd_no_memory(session->err);
  opd_value args = opd_value_list(room, 0);
  opd_value kwargs = opd_value_map(room + session->nwords, 0);
  if (parse_arguments(session, &args.list, &kwargs.list) != OPD_OK)
    return opctl_misuse(session, "%s: %s", op, session->err->message);

  opd_kwarg fields[] = {{"op", opd_value_string(op)},
                        {"args", args},
                        {"kwargs", kwargs},
                        {"include", opd_value_list(session->include.at, session->include.len)},
                        {"exclude", opd_value_list(session->exclude.at, session->exclude.len)}};
  const opd_value *results;
  opd_status status = opctl_ask(session, "call", fields, sizeof fields / sizeof *fields, &results);
  if (status != OPD_OK) return status == OPD_NOT_FOUND ? explain_not_found(session, op) : status;
  if (session->json) return opctl_print_json(results, session->err);
  for (size_t i = 0; results->kind == OPD_VALUE_LIST && i < results->list.len; i++) {
    if (i) putchar('\n');
    opctl_print_value(&results->list.at[i]);
    putchar('\n');
  }
  return OPD_OK;
}
