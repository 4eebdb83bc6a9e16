#include "workload.h"

#include <limits.h>
#include <stdio.h>

#include "element.h"
#include "inputs.h"
#include "local.h"
#include "wire_tensor.h"

enum { MAX_HANDLES = 1024, LABEL_SIZE = 240 };

typedef struct {
  opctl_session *session;
  const opctl_transport *transport;
  opd_arena *arena;
  opd_error *err;
  opctl_workload *workload;
} builder;

/* Choosing an overload */

/* How much has to be made up besides input tensors, or INT_MAX if a named argument has no place. */
static int guesswork(const opd_schema *schema, const opctl_recipe *recipe) {
  int cost = 0;
  size_t named = 0;
  for (const opd_argument *arg = schema->args; arg < schema->args + schema->nargs; arg++) {
    const opd_value *given = opctl_inputs_given(recipe, arg->name);
    if (given)
      named += given->kind != OPD_VALUE_TENSOR || strstr(arg->type->text, "Tensor");
    else if (arg->written && arg->keyword_only)
      cost += OPD_MAX_ARGUMENTS;
    else
      cost += !arg->default_value && arg->type->kind != OPD_TYPE_TENSOR;
  }
  return named == recipe->given.list.len ? cost : INT_MAX;
}

static void free_schema(void *schema) { opd_schema_free(schema); }

static opd_status fetch_schema(const builder *b, opd_value name, opd_schema **out) {
  const opd_value *text;
  OPD_TRY(opctl_ask(b->session, "schema", &(opd_kwarg){"op", name}, 1, &text));
  if (text->kind != OPD_VALUE_STRING)
    return opd_fail(b->err, OPD_INTERNAL, "the daemon sent no schema");
  OPD_TRY(opd_schema_parse(text->string.at, text->string.len, out, b->err));
  return opd_arena_defer(b->arena, free_schema, *out, b->err);
}

static opd_status choose_schema(const builder *b, const opctl_recipe *recipe,
                                const opd_schema **out) {
  opd_list names;
  OPD_TRY(opctl_find_operators(b->session, recipe->op, &names));
  *out = NULL;
  int least = INT_MAX;
  for (size_t i = 0; i < names.len; i++) {
    opd_schema *schema;
    OPD_TRY(fetch_schema(b, names.at[i], &schema));
    if (guesswork(schema, recipe) >= least) continue;
    least = guesswork(schema, recipe);
    *out = schema;
  }
  if (*out) return OPD_OK;
  return opd_invalid(b->err, "no overload has all the arguments named; see 'opctl schema %s'",
                     recipe->op);
}

/* Labels */

static void describe(FILE *to, const opd_value *value) {
  switch (value->kind) {
    case OPD_VALUE_NONE: fputs("None", to); break;
    case OPD_VALUE_STRING: fprintf(to, "'%s'", value->string.at); break;
    case OPD_VALUE_TENSOR:
      fprintf(to, "%s%s", opd_dtype_name(value->tensor->dtype), opd_shape(value->tensor).text);
      break;
    case OPD_VALUE_LIST:
      fputc('[', to);
      for (size_t i = 0; i < value->list.len; i++) {
        if (i) fputs(", ", to);
        describe(to, &value->list.at[i]);
      }
      fputc(']', to);
      break;
    default: fputs(opd_element_print(*value).text, to); break;
  }
}

static opd_status make_label(const builder *b, const opd_schema *schema, const opd_value *values,
                             const bool *passed, const char **out) {
  char text[LABEL_SIZE] = "";
  FILE *to = fmemopen(text, sizeof text - 1, "w");
  if (!to) return opd_no_memory(b->err);
  fprintf(to, "%s(", schema->name);
  for (size_t i = 0, shown = 0; i < schema->nargs; i++) {
    if (!passed[i]) continue;
    if (shown++) fputs(", ", to);
    if (values[i].kind != OPD_VALUE_TENSOR) fprintf(to, "%s=", schema->args[i].name);
    describe(to, &values[i]);
  }
  fputc(')', to);
  (void)fclose(to);
  *out = opd_arena_string(b->session->arena, text, strlen(text));
  return *out ? OPD_OK : opd_no_memory(b->err);
}

/* Requests */

/* Has each client put the tensor, and leaves a reference to that handle in its place. */
static opd_status make_handle(const builder *b, opd_value *tensor) {
  opd_list *puts = &b->workload->puts;
  if (puts->len == MAX_HANDLES)
    return opd_invalid(b->err, "the calls write more than %d tensors in place", MAX_HANDLES);
  opd_value *put = &puts->at[puts->len++];
  opd_value *pairs = opd_arena_alloc(b->arena, 4, sizeof *pairs);
  if (!pairs) return opd_no_memory(b->err);
  pairs[0] = opd_value_string("id");
  pairs[1] = opd_value_int((int64_t)puts->len);
  pairs[2] = opd_value_string("tensor");
  pairs[3] = *tensor;
  *tensor = opd_value_map(pairs, 1);
  opd_value fields = opd_value_map(pairs, 2);
  put->kind = OPD_VALUE_BYTES;
  return opctl_link_encode(b->transport, "put", &fields, b->arena, &put->string, b->err);
}

/* Copies a value, with each tensor in the form that a message has for it. */
static opd_status to_wire(const builder *b, const opd_value *value, bool as_handle,
                          opd_value *out) {
  *out = *value;
  if (value->kind == OPD_VALUE_LIST) {
    out->list.at = opd_arena_alloc(b->arena, value->list.len, sizeof *out);
    if (!out->list.at) return opd_no_memory(b->err);
    for (size_t i = 0; i < value->list.len; i++)
      OPD_TRY(to_wire(b, &value->list.at[i], as_handle, &out->list.at[i]));
  }
  if (value->kind != OPD_VALUE_TENSOR) return OPD_OK;
  opd_tensor *contents = NULL;
  if (value->tensor->device != OPD_META) {
    OPD_TRY(opd_local_contiguous(value->tensor, &contents, b->err));
    OPD_TRY(opd_arena_own(b->arena, contents, b->err));
  }
  OPD_TRY(opd_wire_write_tensor(b->arena, value->tensor, 0, contents, out, b->err));
  return as_handle ? make_handle(b, out) : OPD_OK;
}

/* The daemon refuses an inline tensor whose new elements would be lost. */
static bool needs_handle(const opd_schema *schema, size_t index) {
  for (size_t i = 0; i < schema->nreturns; i++)
    if (schema->returns[i].aliases == (int)index) return false;
  return schema->args[index].written;
}

static opd_status make_call(const builder *b, opctl_inputs *inputs, opctl_load_call *out) {
  OPD_TRY(choose_schema(b, inputs->recipe, &inputs->schema));
  const opd_schema *schema = inputs->schema;
  opd_value values[OPD_MAX_ARGUMENTS];
  bool passed[OPD_MAX_ARGUMENTS];
  OPD_TRY_AT(opctl_inputs_make(inputs, values, passed), b->err, "%s", schema->name);
  OPD_TRY(make_label(b, schema, values, passed, &out->label));
  out->varies = inputs->random_answers;

  opd_value args[OPD_MAX_ARGUMENTS];
  opd_value kwargs[2 * OPD_MAX_ARGUMENTS];
  size_t nargs = 0;
  size_t nkwargs = 0;
  for (size_t i = 0; i < schema->nargs; i++) {
    if (!passed[i]) continue;
    bool in_order = nargs == i && !schema->args[i].keyword_only;
    if (!in_order) kwargs[2 * nkwargs] = opd_value_string(schema->args[i].name);
    opd_value *slot = in_order ? &args[nargs++] : &kwargs[2 * nkwargs++ + 1];
    out->varies |= needs_handle(schema, i);
    OPD_TRY(to_wire(b, &values[i], needs_handle(schema, i), slot));
  }
  opd_value pairs[] = {opd_value_string("op"),     opd_value_string(schema->name),
                       opd_value_string("args"),   opd_value_list(args, nargs),
                       opd_value_string("kwargs"), opd_value_map(kwargs, nkwargs)};
  opd_value fields = opd_value_map(pairs, nkwargs ? 3 : 2);
  return opctl_link_encode(b->transport, "call", &fields, b->arena, &out->request, b->err);
}

void opctl_workload_locate(const opctl_settings *settings, const opctl_recipe *recipe,
                           opd_error *err) {
  if (recipe->line) opd_error_prefix(err, "%s: line %zu", settings->mix, recipe->line);
}

opd_status opctl_workload_make(opctl_session *session, const opctl_settings *settings, int64_t size,
                               int64_t max_bytes, opd_arena *arena, opctl_workload *out) {
  builder b = {session, settings->transport, arena, session->err, out};
  *out = (opctl_workload){opd_arena_alloc(arena, settings->nrecipes, sizeof *out->calls),
                          settings->nrecipes,
                          {opd_arena_alloc(arena, MAX_HANDLES, sizeof(opd_value)), 0}};
  if (!out->calls || !out->puts.at) return opd_no_memory(b.err);
  for (size_t i = 0; i < out->ncalls; i++) {
    const opctl_recipe *recipe = &settings->recipes[i];
    opctl_inputs inputs = {recipe, NULL, size, max_bytes, (uint64_t)settings->seed, arena, b.err};
    out->calls[i] = (opctl_load_call){recipe};
    opd_status status = make_call(&b, &inputs, &out->calls[i]);
    if (status == OPD_OK) continue;
    session->misused = status == OPD_INVALID_ARGUMENT;
    opctl_workload_locate(settings, recipe, b.err);
    return status;
  }
  return OPD_OK;
}
