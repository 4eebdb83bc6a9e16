#include "arguments.h"

opd_given opd_arguments_given(const opd_request *request) {
  opd_given given = {0};
  if (request->field[OPD_ARGS]) given.args = request->field[OPD_ARGS]->list;
  if (request->field[OPD_KWARGS]) given.kwargs = request->field[OPD_KWARGS]->list;
  return given;
}

static const char *name_of(const opd_schema *schema, const opd_given *given,
                           const opd_value *item) {
  for (size_t i = 0; i < given->args.len; i++)
    if (item == &given->args.at[i]) return i < schema->nargs ? schema->args[i].name : "?";
  return item[-1].string.at;
}

opd_status opd_arguments_bind(opd_request *request, opd_ctx *cx, const opd_schema *schema,
                              const opd_value **out) {
  opd_arena *arena = request->message.arena;
  opd_given given = opd_arguments_given(request);
  const opd_value *culprit;
  OPD_TRY_AT(opd_uses_pin(&request->uses, &culprit, cx->err), cx->err, "argument '%.100s'",
             name_of(schema, &given, culprit));
  OPD_TRY(opd_uses_unname_temporaries(&request->uses, cx->err));
  opd_value *args = opd_arena_alloc(arena, schema->nargs, sizeof *args);
  if (!args) return opd_no_memory(cx->err);
  *out = args;
  return opd_bind_arguments(&(opd_binder){cx, arena}, schema, &given, args);
}
