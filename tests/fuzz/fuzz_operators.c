/* Every built-in operator. An input is two bytes that pick one and a layer (mostly none; else vmap
 * or autocast), two of a seed, and bytes that alter the arguments (draw.h). With OPD_FUZZ_SHOW set,
 * each call is printed.
 *
 * A call writes only what its schema says, and keeps no memory. Made again, with other bytes in
 * fresh memory and its pieces in the other order, it gives the same bytes in all of its results'
 * storage. On Meta it gives the same shapes and dtypes. */
#include <stdio.h>
#include <stdlib.h>

#include "batched.h"
#include "daemon.h"
#include "draw.h"
#include "level.h"

enum { MOST_OPERATORS = 2048, PICK_BITS = 12 };

/* Of 16 layers, the first few are these, and the rest are none. */
static const opd_level_terms vmaps[] = {
    {2, OPD_RANDOM_DIFFERENT, true},
    {3, OPD_RANDOM_SAME, true},
    {1, OPD_RANDOM_ERROR, true},
    {0, OPD_RANDOM_DIFFERENT, true},
};
enum { AUTOCAST = FUZZ_COUNT(vmaps), LAYER_COUNT = 16 };
static opd_layer_stack levels[FUZZ_COUNT(vmaps)];
static size_t layer; /* of the current input */

typedef struct {
  opd_operator *op;
  uint64_t hash; /* of its name */
  size_t successes;
} candidate;

static candidate candidates[MOST_OPERATORS];
static size_t candidate_count, call_count, refusal_count;
static bool showing;

static void report(void) {
  size_t successes = 0;
  size_t reached = 0;
  for (const candidate *c = candidates; c < candidates + candidate_count; c++) {
    successes += c->successes;
    reached += c->successes > 0;
    if (showing && !c->successes) (void)fprintf(stderr, "no success: %s\n", c->op->schema->text);
  }
  (void)fprintf(stderr,
                "fuzz: of %zu calls, %zu succeeded and %zu were refused for their arguments; "
                "%zu of %zu overloads succeeded\n",
                call_count, successes, refusal_count, reached, candidate_count);
}

static void start(void) {
  fuzz_daemon_start();
  showing = getenv("OPD_FUZZ_SHOW");
  for (opd_operator *op = NULL; (op = opd_registry_next_operator(op));) {
    FUZZ_REQUIRE(candidate_count < MOST_OPERATORS);
    uint64_t hash = fuzz_hash(opd_value_string(op->schema->name).string);
    candidates[candidate_count++] = (candidate){op, hash};
  }
  static opd_owner owner;
  opd_owner_init(&owner);
  for (size_t i = 0; i < FUZZ_COUNT(vmaps); i++)
    FUZZ_OK(opd_level_create(&owner, vmaps[i], &levels[i].layer, &fuzz_err));
  FUZZ_REQUIRE(atexit(report) == 0);
}

/* The highest bidder, so that a new operator changes the meaning of few inputs. */
static candidate *choose(uint32_t pick) {
  static candidate *chosen[1 << PICK_BITS];
  pick %= 1 << PICK_BITS;
  if (chosen[pick]) return chosen[pick];
  uint64_t highest = 0;
  for (candidate *c = candidates; c < candidates + candidate_count; c++) {
    uint64_t bid = fuzz_mix(c->hash + pick);
    if (bid < highest) continue;
    highest = bid;
    chosen[pick] = c;
  }
  return chosen[pick];
}

typedef struct {
  opd_value *args;
  opd_value results[OPD_MAX_ARGUMENTS];
  opd_status status;
} outcome;

static void show(const opd_value *values, size_t count, const char *label) {
  for (size_t i = 0; showing && i < count; i++) {
    (void)fprintf(stderr, "  %s %zu: ", label, i);
    fuzz_print_value(&values[i]);
    (void)fputc('\n', stderr);
  }
}

static void call(opd_operator *op, fuzz_draw draw, bool contrary, outcome *out) {
  out->args = fuzz_draw_arguments(draw, op->schema);
  if (showing) (void)fprintf(stderr, "%s, layer %zu\n", op->schema->text, layer);
  show(out->args, op->schema->nargs, "argument");
  opd_scope scope = fuzz_scope(contrary);
  if (draw.level) scope.levels = &levels[layer];
  if (layer == AUTOCAST) scope.exclude = OPD_NO_KEYS;
  out->status = opd_dispatch(&scope, op, out->args, out->results, &fuzz_err);
  if (fuzz_accepted(out->status))
    show(out->results, op->schema->nreturns, "result");
  else if (showing)
    (void)fprintf(stderr, "  failure: %s\n", fuzz_err.message);
}

typedef bool likeness(const opd_tensor *a, const opd_tensor *b);

static bool same_storage(const opd_tensor *a, const opd_tensor *b) {
  a = opd_batched_core(a);
  b = opd_batched_core(b);
  return fuzz_same_shape(a, b) &&
         (!a->storage->data || fuzz_same_bytes((opd_bytes){a->storage->data, a->storage->size},
                                               (opd_bytes){b->storage->data, b->storage->size}));
}

static bool tensors_are(likeness *alike, const opd_value *a, const opd_value *b) {
  if (a->kind == OPD_VALUE_TENSOR) return b->kind == a->kind && alike(a->tensor, b->tensor);
  if (a->kind != OPD_VALUE_LIST) return true;
  if (b->kind != a->kind || a->list.len != b->list.len) return false;
  for (size_t i = 0; i < a->list.len; i++)
    if (!tensors_are(alike, &a->list.at[i], &b->list.at[i])) return false;
  return true;
}

static bool shares_storage(const opd_value *a, const opd_value *b) {
  for (size_t i = 0; a->kind == OPD_VALUE_LIST && i < a->list.len; i++)
    if (shares_storage(b, &a->list.at[i])) return true;
  if (a->kind != OPD_VALUE_TENSOR) return false;
  if (b->kind == OPD_VALUE_TENSOR)
    return opd_batched_core(a->tensor)->storage == opd_batched_core(b->tensor)->storage;
  return shares_storage(b, a);
}

static void check_unwritten(const opd_schema *schema, const opd_value *args,
                            const opd_value *pristine) {
  for (size_t i = 0; i < schema->nargs; i++) {
    bool written = false;
    for (size_t j = 0; j < schema->nargs; j++)
      written |= opd_schema_writes(schema, j, args) && shares_storage(&args[i], &args[j]);
    FUZZ_REQUIRE(written || tensors_are(same_storage, &args[i], &pristine[i]));
  }
}

static void check_again(opd_operator *op, fuzz_draw draw, const outcome *first) {
  outcome again;
  call(op, draw, !draw.on_meta, &again);
  bool lacks_room = again.status == OPD_RESOURCE_EXHAUSTED; /* the first results are still there */
  FUZZ_REQUIRE(draw.on_meta || lacks_room || again.status == first->status);
  for (size_t i = 0; !first->status && !again.status && i < op->schema->nreturns; i++)
    FUZZ_REQUIRE(tensors_are(draw.on_meta ? fuzz_same_shape : same_storage, &first->results[i],
                             &again.results[i]));
  opd_value_clear(again.results, op->schema->nreturns);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!candidate_count) start();
  opd_bytes input = {(const char *)data, size};
  uint64_t seed = fuzz_take(&input, 4);
  candidate *chosen = choose((uint32_t)seed);
  const opd_schema *schema = chosen->op->schema;
  fuzz_draw draw = {fuzz_arena(), input, seed << 32};
  layer = (seed >> PICK_BITS) % LAYER_COUNT;
  if (layer < FUZZ_COUNT(vmaps)) {
    draw.level = levels[layer].layer->id;
    draw.batch_size = vmaps[layer].size;
  }
  outcome first;
  call(chosen->op, draw, false, &first);
  call_count++;
  chosen->successes += first.status == OPD_OK;
  bool is_cut_short = first.status == OPD_CANCELLED || first.status == OPD_RESOURCE_EXHAUSTED;
  refusal_count += first.status != OPD_OK && !is_cut_short;
  if (first.status == OPD_OK)
    check_unwritten(schema, first.args, fuzz_draw_arguments(draw, schema));
  if (first.status == OPD_OK || first.status == OPD_CANCELLED)
    check_again(chosen->op, draw, &first);
  draw.on_meta = true;
  if (layer != AUTOCAST) check_again(chosen->op, draw, &first); /* it casts only on the CPU */
  opd_value_clear(first.results, schema->nreturns);
  opd_arena_free(draw.arena);
  FUZZ_REQUIRE(opd_runtime_tensor_bytes() == 0);
  return 0;
}
