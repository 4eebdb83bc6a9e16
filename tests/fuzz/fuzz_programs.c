/* Programs. An input is one as text, or in its stored form. What either reader accepts is well
 * formed, and comes back from both forms. What verifies is linked, and run on drawn arguments. */
#include "bind.h"
#include "constant.h"
#include "daemon.h"
#include "draw.h"
#include "shelf.h"
#include "source.h"

static opd_bytes printed(opd_arena *arena, const opd_code *code) {
  opd_bytes text;
  FUZZ_OK(opd_code_disassemble(arena, code, NULL, &text, &fuzz_err));
  return text;
}

static void check_round_trips(opd_arena *arena, const opd_code *code) {
  FUZZ_OK(opd_code_check(code, NULL, &fuzz_err));
  opd_bytes text = printed(arena, code);
  opd_bytes bytes;
  opd_code again;
  FUZZ_OK(opd_code_encode(arena, code, NULL, &bytes, &fuzz_err));
  FUZZ_OK(opd_code_decode(arena, bytes, NULL, &again, &fuzz_err));
  FUZZ_REQUIRE(fuzz_same_bytes(text, printed(arena, &again)));
  FUZZ_OK(opd_code_assemble(arena, text, NULL, &again, &fuzz_err));
  FUZZ_REQUIRE(again.ninstructions == code->ninstructions && again.nregisters == code->nregisters);
  FUZZ_REQUIRE(fuzz_same_bytes(text, printed(arena, &again)));
}

/* Each digit in a weight's name is one of its sizes. It is frozen, as one from a file is. */
static opd_status find_weight(opd_ctx *cx, void *arg, const char *name, opd_tensor **out) {
  (void)arg;
  int64_t size[4];
  size_t ndim = 0;
  for (; *name && ndim < FUZZ_COUNT(size); name++)
    if (*name >= '0' && *name <= '9') size[ndim++] = *name - '0';
  OPD_TRY(opd_tensor_new(cx, OPD_F32, ndim, size, out));
  for (int64_t i = 0; i < (*out)->numel; i++) ((float *)(*out)->data)[i] = (float)(i % 5) - 2;
  FUZZ_OK(opd_constant_freeze(out, cx->err));
  return OPD_OK;
}

static bool can_be_sent(const opd_type *type) {
  return type->kind == OPD_TYPE_LIST ? can_be_sent(type->element) : type->kind != OPD_TYPE_OPAQUE;
}

/* Binding refuses what is not of the type that the schema promises. */
static void check_results(opd_arena *arena, const opd_schema *schema, const opd_value *results) {
  opd_scope scope = fuzz_scope(false);
  opd_context context = opd_context_make(&scope, &fuzz_err);
  for (size_t i = 0; i < schema->nreturns; i++) {
    opd_value bound;
    if (results[i].kind == OPD_VALUE_NONE) continue; /* a gradient that was not asked for */
    FUZZ_OK(opd_bind_value(&(opd_binder){&context.cx, arena}, schema->returns[i].type, &results[i],
                           &bound));
  }
}

static void run(opd_operator *op, fuzz_draw draw) {
  const opd_schema *schema = op->schema;
  for (size_t i = 0; i < schema->nargs; i++)
    if (!can_be_sent(schema->args[i].type)) return;
  opd_value results[OPD_MAX_ARGUMENTS];
  opd_value *args = fuzz_draw_arguments(draw, schema);
  opd_scope scope = fuzz_scope(false);
  if (fuzz_accepted(opd_dispatch(&scope, op, args, results, &fuzz_err)))
    check_results(draw.arena, schema, results);
  opd_value_clear(results, schema->nreturns);
}

static void load_and_run(opd_arena *arena, const opd_source *source, uint64_t seed) {
  opd_scope scope = fuzz_scope(false);
  opd_context context = opd_context_make(&scope, &fuzz_err);
  opd_program *program;
  opd_registration *definition;
  if (!fuzz_accepted(opd_source_load(&context.cx, source, &program))) return;
  if (fuzz_accepted(opd_shelf_add(opd_registry_daemon(), "fuzzed", program, OPD_PUBLISHED,
                                  &definition, &fuzz_err)))
    for (uint64_t i = 0; i < 2; i++) run(definition->op, (fuzz_draw){arena, .state = seed + i});
  opd_program_release(program);
  opd_shelf_clear();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  fuzz_daemon_start();
  opd_bytes input = {(const char *)data, size};
  opd_arena *arena = fuzz_arena();
  opd_source source = {.find = find_weight};
  opd_code code;
  if (fuzz_accepted(opd_code_assemble(arena, input, NULL, &code, &fuzz_err)))
    source.text = &input;
  else if (fuzz_accepted(opd_code_decode(arena, input, NULL, &code, &fuzz_err)))
    source.code = &input;
  if (source.text || source.code) {
    check_round_trips(arena, &code);
    load_and_run(arena, &source, fuzz_hash(input));
  }
  opd_arena_free(arena);
  FUZZ_REQUIRE(opd_runtime_tensor_bytes() == 0);
  return 0;
}
