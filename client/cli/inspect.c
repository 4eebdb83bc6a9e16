/* The subcommands that only look: ops, schema, table, layers, info and stats. */
#include <inttypes.h>

#include "coerce.h"
#include "opctl.h"
#include "print.h"
#include "report.h"

enum { NAME_WIDTH = 28 };

static void print_line(const opd_value *value) {
  opctl_print_value(value);
  putchar('\n');
}

static void print_padded(const opd_value *text, int width) {
  opctl_print_value(text);
  int used = text->kind == OPD_VALUE_STRING ? (int)text->string.len : 0;
  printf("%*s", used < width ? width - used : 1, "");
}

static size_t pair_count(const opd_value *map) {
  return map->kind == OPD_VALUE_MAP ? map->list.len : 0;
}

opd_status opctl_ops(opctl_session *session) {
  opd_list all;
  OPD_TRY(opctl_list_operators(session, &all));
  opd_value found = opd_value_list(opd_arena_alloc(session->arena, all.len, sizeof *all.at), 0);
  if (!found.list.at) return opd_no_memory(session->err);
  for (size_t i = 0; i < all.len; i++)
    if (!session->nwords || strcasestr(all.at[i].string.at, session->words[0]))
      found.list.at[found.list.len++] = all.at[i];
  if (session->json) return opctl_print_json(&found, session->err);
  for (size_t i = 0; i < found.list.len; i++) print_line(&found.list.at[i]);
  return OPD_OK;
}

/* Makes a map from each overload of the operator to what `method` says of it. */
static opd_status ask_each(opctl_session *session, const char *method, opd_value *out) {
  opd_list names;
  OPD_TRY(opctl_find_operators(session, session->words[0], &names));
  opd_value *pairs = opd_arena_alloc(session->arena, 2 * names.len, sizeof *pairs);
  if (!pairs) return opd_no_memory(session->err);
  for (size_t i = 0; i < names.len; i++) {
    const opd_value *answer;
    OPD_TRY(opctl_ask(session, method, &(opd_kwarg){"op", names.at[i]}, 1, &answer));
    pairs[2 * i] = names.at[i];
    pairs[2 * i + 1] = *answer;
  }
  *out = opd_value_map(pairs, names.len);
  return OPD_OK;
}

opd_status opctl_schema(opctl_session *session) {
  opd_value schemas;
  OPD_TRY(ask_each(session, "schema", &schemas));
  if (session->json) return opctl_print_json(&schemas, session->err);
  for (size_t i = 0; i < schemas.list.len; i++) print_line(&schemas.list.at[2 * i + 1]);
  return OPD_OK;
}

static void print_slot(const opd_value *key, const opd_value *slot) {
  const opd_value *kind = opd_value_get(slot, "kind");
  const opd_value *registration = opd_value_get(slot, "registration");
  const char *kind_name = kind ? opd_coerce_name(kind) : NULL;
  printf("  ");
  print_padded(key, 22);
  if (!kind_name || strcmp(kind_name, "none") == 0) {
    puts("-");
    return;
  }
  print_padded(kind, 13);
  printf(registration ? "registration " : "built in\n");
  if (registration) print_line(registration);
}

opd_status opctl_table(opctl_session *session) {
  opd_value tables;
  OPD_TRY(ask_each(session, "table", &tables));
  if (session->json) return opctl_print_json(&tables, session->err);
  for (size_t i = 0; i < tables.list.len; i++) {
    if (i) putchar('\n');
    print_line(&tables.list.at[2 * i]);
    const opd_value *table = &tables.list.at[2 * i + 1];
    for (size_t k = pair_count(table); k-- > 0;) /* in the order that a call meets them */
      print_slot(&table->list.at[2 * k], &table->list.at[2 * k + 1]);
  }
  return OPD_OK;
}

opd_status opctl_layers(opctl_session *session) {
  const opd_value *layers;
  OPD_TRY(opctl_ask(session, "layers", NULL, 0, &layers));
  if (session->json) return opctl_print_json(layers, session->err);
  for (size_t i = 0; layers->kind == OPD_VALUE_LIST && i < layers->list.len; i++) {
    const opd_value *layer = &layers->list.at[i];
    const char *kind = opctl_text_of(layer, "kind");
    int indent = strcmp(kind, "key") == 0 ? 0 : 2; /* under its key */
    printf("%*s", indent, "");
    opctl_print_name(opctl_text_of(layer, "name"), 22 - indent);
    opctl_print_name(kind, 9);
    opctl_print_owner(opd_value_get(layer, "owner"));
    puts(opctl_flag_of(layer, "everyone") ? ", on for everyone" : "");
  }
  return OPD_OK;
}

static void print_fallbacks(opd_list fallbacks) {
  puts(fallbacks.len ? "fallbacks" : "fallbacks                   none");
  for (size_t i = 0; i < fallbacks.len; i++) {
    const char *key = opctl_text_of(&fallbacks.at[i], "key");
    printf("  ");
    opctl_print_name(opctl_text_of(&fallbacks.at[i], "op"), NAME_WIDTH - 2);
    printf("%" PRId64 " ", opctl_int_of(&fallbacks.at[i], "calls"));
    bool looped = strcmp(key, "BatchRule") == 0;
    printf(looped ? "in vmap's slow loop" : "on the CPU for ");
    opctl_print_name(looped ? "" : key, 0);
    putchar('\n');
  }
}

static void print_fields(const opd_value *map, int indent) {
  for (size_t i = 0; i < pair_count(map); i++) {
    const opd_value *pair = &map->list.at[2 * i];
    printf("%*s", indent, "");
    if (pair[1].kind == OPD_VALUE_MAP) {
      print_line(&pair[0]);
      print_fields(&pair[1], indent + 2);
    } else if (&pair[1] == opd_value_get(map, "fallbacks") && pair[1].kind == OPD_VALUE_LIST) {
      print_fallbacks(pair[1].list);
    } else if (pair[1].kind == OPD_VALUE_LIST || pair[1].kind == OPD_VALUE_NONE) {
      print_padded(&pair[0], NAME_WIDTH - indent);
      bool has_names = pair[1].kind == OPD_VALUE_LIST && pair[1].list.len;
      if (has_names) opctl_print_names(pair[1].list, ", ");
      puts(has_names ? "" : "none");
    } else {
      print_padded(&pair[0], NAME_WIDTH - indent);
      print_line(&pair[1]);
    }
  }
}

static opd_status show(opctl_session *session, const char *method) {
  const opd_value *answer;
  OPD_TRY(opctl_ask(session, method, NULL, 0, &answer));
  if (session->json) return opctl_print_json(answer, session->err);
  print_fields(answer, 0);
  return OPD_OK;
}

opd_status opctl_info(opctl_session *session) { return show(session, "info"); }
opd_status opctl_stats(opctl_session *session) { return show(session, "stats"); }
