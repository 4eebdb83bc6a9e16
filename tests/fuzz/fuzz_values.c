/* Coercion, binding and the wire forms of tensors. An input is a byte that picks a type or a
 * schema, and a msgpack value. What binds is boxed as its type says, and then binds to itself. A
 * tensor lies within its storage, and comes back the same from its wire form. */
#include "bind.h"
#include "coerce.h"
#include "element.h"
#include "fuzz.h"
#include "rpc.h"
#include "rpc_unpack.h"
#include "wire_tensor.h"

enum { MAX_BYTES = 1 << 20, MAX_VALUES = 4096, SEGMENT_SIZE = 256 };

/* The first gives the types. */
static const char *const schema_texts[] = {
    ("t::types(Tensor a, Tensor? b, Tensor[] c, Tensor?[] d, int e, int[] f, int[2] g, float h, "
     "float[]? i, bool j, bool[3] k, Scalar l, Scalar[] m, str n, ScalarType o, Device p, "
     "Layout q, MemoryFormat r, Generator? s, int[][] t, Tensor[2] u, str[] v) -> ()"),
    "t::add(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
    "t::pool(Tensor self, int[2] size, int[2] stride=[], bool ceil=False) -> Tensor",
    "t::full(int[] size, Scalar x, *, ScalarType? dtype=None, Device? device=None) -> Tensor",
};
static opd_schema *schemas[FUZZ_COUNT(schema_texts)];

static opd_status allocate(opd_ctx *cx, size_t size, opd_storage **out) {
  if (size > MAX_BYTES) return opd_no_memory(cx->err);
  *out = fuzz_storage(size);
  return OPD_OK;
}

static opd_status in_one_piece(opd_ctx *cx, int64_t count, int64_t grain, opd_work *work,
                               void *arg) {
  (void)cx, (void)grain;
  if (count) work(arg, 0, count, NULL);
  return OPD_OK;
}

static const opd_runtime runtime = {allocate, in_one_piece};
static opd_ctx context = {&runtime, &fuzz_err, .device = OPD_CPU, .threads = 1};

static opd_value by_the_wire(opd_arena *arena, opd_value value) {
  opd_outbox outbox = {0};
  opd_message message = {OPD_RESPONSE, opd_value_int(0), .body = value};
  FUZZ_OK(opd_rpc_write(&outbox, &message, &fuzz_err));
  opd_bytes bytes = fuzz_drain(arena, &outbox);
  opd_unpacked whole;
  FUZZ_REQUIRE(opd_rpc_unpack(opd_arena_string(arena, bytes.at, bytes.len), bytes.len, MAX_VALUES,
                              arena, &whole));
  return whole.root.list.at[3];
}

static void check_tensor(opd_arena *arena, const opd_tensor *tensor) {
  if (tensor->data && tensor->numel) {
    size_t start = (size_t)tensor->offset * opd_dtype_size(tensor->dtype);
    FUZZ_REQUIRE(start + opd_tensor_span(tensor) <= tensor->storage->size);
    opd_element_print(opd_element_load(tensor, 0));
  }
  if (!opd_tensor_is_contiguous(tensor)) return;
  const opd_tensor *contents = tensor->device == OPD_META ? NULL : tensor;
  opd_value map;
  opd_tensor *again;
  FUZZ_OK(opd_wire_write_tensor(arena, tensor, 0, contents, &map, &fuzz_err));
  map = by_the_wire(arena, map);
  FUZZ_OK(opd_wire_read_tensor(&context, &map, &again));
  FUZZ_REQUIRE(fuzz_same_shape(tensor, again) && tensor->device == again->device);
  size_t len = contents ? opd_tensor_bytes(tensor) : 0;
  FUZZ_REQUIRE(fuzz_same_bytes((opd_bytes){tensor->data, len}, (opd_bytes){again->data, len}));
  opd_tensor_release(again);
}

static bool is_boxed(opd_arena *arena, const opd_type *type, const opd_value *value) {
  opd_value_kind kind = value->kind;
  switch (type->kind) {
    case OPD_TYPE_OPTIONAL: return kind == OPD_VALUE_NONE || is_boxed(arena, type->element, value);
    case OPD_TYPE_LIST:
      if (type->element->kind == OPD_TYPE_INT) return kind == OPD_VALUE_INTS;
      for (size_t i = 0; kind == OPD_VALUE_LIST && i < value->list.len; i++)
        if (!is_boxed(arena, type->element, &value->list.at[i])) return false;
      return kind == OPD_VALUE_LIST;
    case OPD_TYPE_TENSOR:
      if (kind == OPD_VALUE_TENSOR) check_tensor(arena, value->tensor);
      return kind == OPD_VALUE_TENSOR;
    case OPD_TYPE_INT: return kind == OPD_VALUE_INT;
    case OPD_TYPE_FLOAT: return kind == OPD_VALUE_FLOAT;
    case OPD_TYPE_BOOL: return kind == OPD_VALUE_BOOL;
    case OPD_TYPE_SCALAR:
      return kind == OPD_VALUE_BOOL || kind == OPD_VALUE_INT || kind == OPD_VALUE_FLOAT;
    default: return kind == OPD_VALUE_STRING;
  }
}

static void check_bound(const opd_binder *binder, const opd_type *type, const opd_value *bound) {
  FUZZ_REQUIRE(is_boxed(binder->arena, type, bound));
  opd_value again;
  FUZZ_OK(opd_bind_value(binder, type, bound, &again));
  FUZZ_REQUIRE(fuzz_same(bound, &again));
}

/* A map at the end of `items` has the keyword arguments. */
static void bind_call(const opd_binder *binder, const opd_schema *schema, opd_list items) {
  opd_given given = {items};
  if (items.len && items.at[items.len - 1].kind == OPD_VALUE_MAP)
    given.kwargs = items.at[--given.args.len].list;
  opd_value bound[OPD_MAX_ARGUMENTS];
  int cost = opd_bind_cost(schema, &given, NULL);
  if (!fuzz_accepted(opd_bind_arguments(binder, schema, &given, bound))) return;
  FUZZ_REQUIRE(cost >= 0);
  for (size_t i = 0; i < schema->nargs; i++) check_bound(binder, schema->args[i].type, &bound[i]);
}

static void place(opd_arena *arena, const opd_value *map) {
  opd_storage *segment;
  opd_tensor *tensor;
  FUZZ_OK(opd_storage_new(SEGMENT_SIZE, &segment, &fuzz_err));
  if (fuzz_accepted(opd_wire_read_placed(segment, map, &tensor, &fuzz_err))) {
    check_tensor(arena, tensor);
    opd_tensor_release(tensor);
  }
  opd_storage_release(segment);
}

static void try_value(opd_arena *arena, size_t pick, const opd_value *value) {
  int64_t integer;
  double real;
  if (opd_coerce_int(value, &integer))
    FUZZ_REQUIRE(opd_coerce_float(value, &real) && real == (double)integer);
  opd_binder binder = {&context, arena};
  opd_value bound;
  if (pick < schemas[0]->nargs) {
    const opd_type *type = schemas[0]->args[pick].type;
    if (fuzz_accepted(opd_bind_value(&binder, type, value, &bound)))
      check_bound(&binder, type, &bound);
  } else if (value->kind == OPD_VALUE_LIST) {
    bind_call(&binder, schemas[pick % FUZZ_COUNT(schema_texts)], value->list);
  } else if (value->kind == OPD_VALUE_MAP) {
    place(arena, value);
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  for (size_t i = 0; i < FUZZ_COUNT(schema_texts) && !schemas[i]; i++)
    FUZZ_OK(opd_schema_parse(schema_texts[i], strlen(schema_texts[i]), &schemas[i], &fuzz_err));
  opd_bytes input = {(const char *)data, size};
  size_t pick = fuzz_take(&input, 1) % 32;
  if (!input.len) return 0;
  opd_arena *arena = fuzz_arena();
  char *bytes = memcpy(fuzz_exact(arena, NULL, input.len + 1), input.at, input.len);
  opd_unpacked whole;
  if (opd_rpc_unpack(bytes, input.len, MAX_VALUES, arena, &whole))
    try_value(arena, pick, &whole.root);
  opd_arena_free(arena);
  return 0;
}
