/* The schema of a batching rule, in which each tensor is followed by its batch dimension. */
#include "limit.h"
#include "schema_parts.h"

static const opd_type dim = {OPD_TYPE_INT, .text = "int", .annotation = ""};
static const opd_type optional_dim = {OPD_TYPE_OPTIONAL, &dim, .text = "int?", .annotation = ""};
static const opd_type dims = {OPD_TYPE_LIST, &optional_dim, .text = "int?[]", .annotation = ""};

bool opd_type_is_batched(const opd_type *type) {
  type = opd_type_without_optional(type);
  if (type->kind == OPD_TYPE_LIST) type = opd_type_without_optional(type->element);
  return type->kind == OPD_TYPE_TENSOR;
}

/* Where the operator's argument `index` is among the rule's. -1 stays so. */
static int moved(const opd_schema *schema, int index) {
  int position = index;
  for (int i = 0; i < index; i++) position += opd_type_is_batched(schema->args[i].type);
  return position;
}

static opd_status pair_up(opd_schema_parser *p, const opd_schema *schema,
                          const opd_argument **items, size_t *count) {
  opd_argument *pairs = opd_arena_alloc(p->arena, *count, 2 * sizeof *pairs);
  if (!pairs) return opd_no_memory(p->err);
  size_t len = 0;
  for (const opd_argument *item = *items; item < *items + *count; item++) {
    opd_argument *value = &pairs[len++];
    *value = *item;
    value->default_value = value->literal = NULL;
    value->written_if = moved(schema, item->written_if);
    value->aliases = moved(schema, item->aliases);
    if (!opd_type_is_batched(item->type)) continue;
    bool is_list = opd_type_without_optional(item->type)->kind == OPD_TYPE_LIST;
    opd_argument *bdim = &pairs[len++];
    *bdim = (opd_argument){"", is_list ? &dims : &optional_dim, item->keyword_only,
                           .written_if = -1, .aliases = -1};
    if (*item->name) OPD_TRY(opd_schema_format(p, &bdim->name, "%s_bdim", item->name));
  }
  if (len > OPD_MAX_ARGUMENTS)
    return opd_refuse(p->err, max_arguments, OPD_RESOURCE_EXHAUSTED,
                      "a batching rule would be past the limit of %d arguments or returns",
                      OPD_MAX_ARGUMENTS);
  *items = pairs;
  *count = len;
  return OPD_OK;
}

static opd_status derive(opd_schema_parser *p, const opd_schema *schema, opd_schema **out) {
  opd_schema *rule = p->arena ? opd_arena_alloc(p->arena, 1, sizeof *rule) : NULL;
  if (!rule) return opd_no_memory(p->err);
  *rule = *schema;
  rule->arena = p->arena;
  rule->text = NULL;
  OPD_TRY(pair_up(p, schema, &rule->args, &rule->nargs));
  OPD_TRY(pair_up(p, schema, &rule->returns, &rule->nreturns));
  OPD_TRY(opd_schema_print(rule, p->err));
  *out = rule;
  return OPD_OK;
}

opd_status opd_schema_of_rule(const opd_schema *schema, opd_schema **out, opd_error *err) {
  opd_schema_parser p = {.arena = opd_arena_new(), .err = err};
  opd_status status = derive(&p, schema, out);
  if (status != OPD_OK) opd_arena_free(p.arena);
  return status;
}
