/* The outline of a schema: its name, its arguments and its returns. */
#include <locale.h>
#include <stdlib.h>

#include "limit.h"
#include "schema_parts.h"

/* The arguments or the returns, while they are read. */
typedef struct {
  bool returns;
  bool keyword_only; /* a `*` has been passed */
  bool has_default;  /* one so far has */
  bool more;         /* ends in `...` */
  size_t count;
  opd_argument items[OPD_MAX_ARGUMENTS];
  opd_aliasing aliasing[OPD_MAX_ARGUMENTS];
} argument_list;

static opd_status parse_name(opd_schema_parser *p, opd_schema *schema) {
  opd_bytes space, name, overload = {"", 0};
  OPD_TRY(opd_scan_name(&p->scan, "a name like 'mylib::op'", &space));
  for (int colons = 0; colons < 2; colons++)
    if (!opd_scan_accept(&p->scan, ":"))
      return opd_scan_fail(&p->scan, "'::' after a namespace, as in 'mylib::op',");
  if (opd_span_among(space, "_ prim"))
    return opd_invalid(p->err, "the namespace '%.*s' is reserved", OPD_SPAN(space));
  OPD_TRY(opd_scan_name(&p->scan, "an operator name", &name));
  if (opd_scan_accept(&p->scan, "."))
    OPD_TRY(opd_scan_name(&p->scan, "an overload name", &overload));
  if (opd_span_is(overload, "default") || (overload.len >= 2 && !memcmp(overload.at, "__", 2)))
    return opd_invalid(p->err, "the overload name '%.*s' is reserved", OPD_SPAN(overload));
  schema->base_len = space.len + strlen("::") + name.len;
  return opd_schema_format(p, &schema->name, "%.*s::%.*s%s%.*s", OPD_SPAN(space), OPD_SPAN(name),
                           overload.len ? "." : "", OPD_SPAN(overload));
}

static opd_status parse_default(opd_schema_parser *p, argument_list *list, opd_argument *arg) {
  if (!opd_scan_accept(&p->scan, "=")) {
    /* PyTorch lets a list do so, for the sake of old schemas. */
    if (list->has_default && !arg->keyword_only && arg->type->kind != OPD_TYPE_LIST)
      return opd_invalid(p->err, "needs a default, since it follows an argument that has one");
    return OPD_OK;
  }
  opd_value *literal = opd_arena_alloc(p->arena, 1, sizeof *literal);
  if (!literal) return opd_no_memory(p->err);
  OPD_TRY(opd_schema_parse_literal(p, arg->type, literal));
  arg->literal = literal;
  list->has_default = true;
  return opd_schema_box_default(p, arg);
}

static opd_status parse_argument(opd_schema_parser *p, argument_list *list) {
  if (list->count == OPD_MAX_ARGUMENTS)
    return opd_refuse(p->err, max_arguments, OPD_RESOURCE_EXHAUSTED, "more than the limit of %d %s",
                      OPD_MAX_ARGUMENTS, list->returns ? "returns" : "arguments");
  opd_aliasing *aliasing = &list->aliasing[list->count];
  opd_argument *arg = &list->items[list->count++];
  *aliasing = (opd_aliasing){0};
  *arg = (opd_argument){
      .name = "", .keyword_only = list->keyword_only, .written_if = -1, .aliases = -1};
  OPD_TRY(opd_schema_parse_type(p, aliasing, &arg->type));
  arg->aliased = aliasing->aliased;
  arg->written = aliasing->written;
  if (list->returns && p->scan.kind != OPD_TOKEN_WORD) return OPD_OK;

  opd_bytes name;
  OPD_TRY(opd_scan_name(&p->scan, list->returns ? "a name" : "an argument name", &name));
  OPD_TRY(opd_schema_format(p, &arg->name, "%.*s", OPD_SPAN(name)));
  if (!list->returns) OPD_TRY_AT(parse_default(p, list, arg), p->err, "argument '%s'", arg->name);
  return OPD_OK;
}

static opd_status parse_item(opd_schema_parser *p, argument_list *list) {
  if (opd_scan_accept(&p->scan, "..."))
    list->more = true;
  else if (!list->returns && opd_scan_accept(&p->scan, "*"))
    list->keyword_only = true;
  else
    return parse_argument(p, list);
  return OPD_OK;
}

static opd_status parse_list(opd_schema_parser *p, argument_list *list) {
  if (list->returns && !opd_scan_is(&p->scan, "(")) return parse_item(p, list);
  OPD_TRY(opd_scan_expect(&p->scan, "("));
  if (opd_scan_accept(&p->scan, ")")) return OPD_OK;
  do OPD_TRY(parse_item(p, list));
  while (!list->more && opd_scan_accept(&p->scan, ","));
  if (!opd_scan_accept(&p->scan, ")"))
    return opd_scan_fail(&p->scan, list->more ? "')'" : "',' or ')'");
  if (list->more && list->has_default)
    return opd_invalid(p->err, "arguments that end in '...' can have no defaults");
  return OPD_OK;
}

static void link_aliases(const argument_list *args, argument_list *returns) {
  for (size_t r = 0; r < returns->count; r++)
    for (size_t a = 0; a < args->count && returns->items[r].aliases < 0; a++)
      if (opd_schema_sets_meet(&returns->aliasing[r].sets, &args->aliasing[a].sets))
        returns->items[r].aliases = (int)a;
}

/* See Note [Writes that a schema omits]. */
static void link_omitted_writes(const char *op, argument_list *args) {
  static const struct {
    const char *op, *flag, *written[2];
  } known[] = {
      {"aten::batch_norm", "training", {"running_mean", "running_var"}},
      {"aten::native_batch_norm", "training", {"running_mean", "running_var"}},
      {"aten::instance_norm", "use_input_stats", {"running_mean", "running_var"}},
  };
  for (size_t k = 0; k < sizeof known / sizeof *known; k++) {
    if (strcmp(op, known[k].op) != 0) continue;
    int flag = (int)args->count - 1;
    while (flag >= 0 && (strcmp(args->items[flag].name, known[k].flag) != 0 ||
                         args->items[flag].type->kind != OPD_TYPE_BOOL))
      flag--;
    for (opd_argument *arg = args->items; arg < args->items + args->count; arg++)
      if (strcmp(arg->name, known[k].written[0]) == 0 ||
          strcmp(arg->name, known[k].written[1]) == 0)
        arg->written_if = flag;
  }
}

static opd_status keep_list(opd_schema_parser *p, const argument_list *list,
                            const opd_argument **items, size_t *count, bool *more) {
  opd_argument *copy = opd_arena_alloc(p->arena, list->count, sizeof *copy);
  if (!copy) return opd_no_memory(p->err);
  *items = memcpy(copy, list->items, list->count * sizeof *copy);
  *count = list->count;
  *more = list->more;
  return OPD_OK;
}

static opd_status parse_signature(opd_schema_parser *p, argument_list *args, argument_list *returns,
                                  opd_schema *schema) {
  returns->returns = true;
  OPD_TRY(parse_list(p, args));
  OPD_TRY(opd_scan_expect(&p->scan, "->"));
  OPD_TRY(parse_list(p, returns));
  if (p->scan.kind != OPD_TOKEN_END) return opd_scan_fail(&p->scan, "the end");
  link_aliases(args, returns);
  link_omitted_writes(schema->name, args);
  OPD_TRY(keep_list(p, args, &schema->args, &schema->nargs, &schema->more_args));
  OPD_TRY(keep_list(p, returns, &schema->returns, &schema->nreturns, &schema->more_returns));
  return opd_schema_print(schema, p->err);
}

static opd_status parse_schema(opd_schema_parser *p, argument_list lists[2], opd_schema **out) {
  opd_schema *schema = opd_arena_alloc(p->arena, 1, sizeof *schema);
  if (!schema) return opd_no_memory(p->err);
  *schema = (opd_schema){.arena = p->arena};
  OPD_TRY(parse_name(p, schema));
  OPD_TRY_AT(parse_signature(p, &lists[0], &lists[1], schema), p->err, "%s", schema->name);
  *out = schema;
  return OPD_OK;
}

opd_status opd_schema_parse(const char *text, size_t len, opd_schema **out, opd_error *err) {
  if (len > OPD_MAX_SCHEMA_SIZE)
    return opd_refuse(err, max_schema, OPD_RESOURCE_EXHAUSTED,
                      "a schema of %zu bytes is over the limit of %d", len, OPD_MAX_SCHEMA_SIZE);
  opd_schema_parser p = {.arena = opd_arena_new(), .err = err};
  argument_list *lists = malloc(2 * sizeof *lists);
  /* libopd's host program may have chosen a locale that writes 0.5 as 0,5. */
  locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  opd_status status;
  if (p.arena && lists && plain) {
    for (int i = 0; i < 2; i++) memset(&lists[i], 0, offsetof(argument_list, items));
    locale_t hosts = uselocale(plain);
    opd_scan_start(&p.scan, text, len, err);
    status = parse_schema(&p, lists, out);
    uselocale(hosts);
  } else {
    status = opd_no_memory(err);
  }
  if (plain) freelocale(plain);
  free(lists);
  if (status != OPD_OK) opd_arena_free(p.arena);
  return status;
}

void opd_schema_free(opd_schema *schema) {
  if (schema) opd_arena_free(schema->arena);
}
