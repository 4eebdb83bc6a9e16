#include <stdlib.h>

#include "envelope.h"
#include "unit.h"

#define BYTES(literal) ((opd_bytes){literal, sizeof(literal) - 1})
#define TEXT opd_value_string
#define ITEMS(...) ((opd_value[]){__VA_ARGS__})
#define COUNT(...) (sizeof ITEMS(__VA_ARGS__) / sizeof(opd_value))
#define LIST(...) opd_value_list(ITEMS(__VA_ARGS__), COUNT(__VA_ARGS__))
#define MAP(...) opd_value_map(ITEMS(__VA_ARGS__), COUNT(__VA_ARGS__) / 2)

enum { MAX_VALUES = 1000, ROOM = 4096 };

static opd_error err;
static const opd_pb_method *session;

typedef struct {
  char at[ROOM];
  size_t len;
} buffer;

static int load(void **state) {
  (void)state;
  if (opd_pb_load(&err) != OPD_OK) return 1;
  session = opd_pb_find_method(BYTES("/opd.v1.Dispatcher/Session"));
  return !session;
}

/* Without the prefix. */
static void encode(const opd_pb_type *type, opd_value value, buffer *out) {
  opd_outbox outbox = {0};
  assert_int_equal(opd_pb_encode(&outbox, type, &value, &err), OPD_OK);
  opd_outbox_sent(&outbox, OPD_PB_PREFIX_SIZE);
  struct iovec rest = {out->at, 0};
  opd_outbox_peek(&outbox, &rest, 1);
  assert_int_equal(rest.iov_len, outbox.size);
  memmove(out->at, rest.iov_base, out->len = rest.iov_len);
  opd_outbox_clear(&outbox);
}

static void encode_request(const char *method, opd_value fields, buffer *out) {
  encode(session->input, MAP(TEXT("id"), opd_value_int(9), TEXT(method), fields), out);
}

/* Reads from a block of just the right size, so that a sanitizer sees any step outside it. */
static opd_status read_request(const char *bytes, size_t len, opd_message *out) {
  opd_pb_decoder decoder = {opd_arena_new(), MAX_VALUES, &err};
  char *exact = malloc(len + !len);
  assert_non_null(exact);
  memcpy(exact, bytes, len);
  assert_int_equal(opd_arena_defer(decoder.arena, free, exact, &err), OPD_OK);
  opd_pb_answering answering;
  opd_status status =
      opd_pb_read_session(&decoder, session, (opd_bytes){exact, len}, out, &answering);
  if (status != OPD_OK) opd_arena_free(decoder.arena);
  return status;
}

static void assert_refuses_request_9(opd_bytes bytes, opd_status code, const char *words) {
  opd_message message;
  assert_int_equal(read_request(bytes.at, bytes.len, &message), code);
  assert_non_null(strstr(err.message, words));
  assert_int_equal(message.type, OPD_REQUEST);
  assert_int_equal(message.id.integer, 9);
}

static void encode_sample(uint32_t which, buffer *out) {
  opd_value one = opd_value_int(1);
  opd_value data = {.kind = OPD_VALUE_BYTES, .string = BYTES("\x01\x02")};
  opd_value tensor = MAP(TEXT("dtype"), TEXT("int8"), TEXT("shape"), LIST(opd_value_int(2)),
                         TEXT("data"), data, TEXT("strides"), LIST(one));
  opd_value typed = MAP(TEXT("values"), LIST(LIST(opd_value_float(1.5), TEXT("x"))));
  opd_value args = LIST(tensor, opd_value_none(), opd_value_bool(false), opd_value_int(0),
                        opd_value_float(0), LIST(opd_value_int(-1), TEXT("")), typed);
  opd_value call = MAP(TEXT("op"), TEXT("add"), TEXT("args"), args, TEXT("kwargs"),
                       MAP(TEXT("alpha"), one), TEXT("keep"), LIST(one, one));
  opd_value failure = MAP(TEXT("code"), one, TEXT("message"), TEXT("boom"));
  opd_value bodies[] = {call, MAP(TEXT("results"), args), MAP(TEXT("error"), failure)};
  encode_request(which % 3 ? "reply" : "call", bodies[which % 3], out);
}

static void every_kind_of_value_comes_back_as_that_kind(void **state) {
  (void)state;
  buffer sample;
  encode_sample(0, &sample);
  opd_message message;
  assert_int_equal(read_request(sample.at, sample.len, &message), OPD_OK);
  assert_string_equal(message.method.at, "call");
  opd_list args = opd_value_get(&message.body, "args")->list;
  opd_value_kind kinds[] = {OPD_VALUE_MAP,   OPD_VALUE_NONE, OPD_VALUE_BOOL, OPD_VALUE_INT,
                            OPD_VALUE_FLOAT, OPD_VALUE_LIST, OPD_VALUE_MAP};
  assert_int_equal(args.len, sizeof kinds / sizeof *kinds);
  for (size_t i = 0; i < args.len; i++) assert_int_equal(args.at[i].kind, kinds[i]);
  buffer again;
  encode_request("call", message.body, &again);
  assert_int_equal(again.len, sample.len);
  assert_memory_equal(again.at, sample.at, sample.len);
  opd_arena_free(message.arena);
}

static void the_last_member_of_a_oneof_wins(void **state) {
  (void)state;
  opd_pb_decoder decoder = {opd_arena_new(), MAX_VALUES, &err};
  opd_value value;
  opd_bytes int_then_string = BYTES("\x10\x07\x22\x01x");
  assert_int_equal(
      opd_pb_decode(&decoder, opd_pb_find_type("opd.v1.Value"), int_then_string, &value), OPD_OK);
  assert_int_equal(value.kind, OPD_VALUE_STRING);
  assert_string_equal(value.string.at, "x");
  opd_arena_free(decoder.arena);
}

static void packed_and_single_numbers_join_in_order(void **state) {
  (void)state;
  opd_bytes free_ids = BYTES("\x82\x01\x08\x08\x01\x0a\x02\x02\x03\x08\x04");
  opd_message message;
  assert_int_equal(read_request(free_ids.at, free_ids.len, &message), OPD_OK);
  opd_list ids = opd_value_get(&message.body, "ids")->list;
  assert_int_equal(ids.len, 4);
  for (size_t i = 0; i < ids.len; i++) assert_int_equal(ids.at[i].integer, i + 1);
  opd_arena_free(message.arena);
}

static void nesting_and_values_have_their_limits(void **state) {
  (void)state;
  static opd_value items[MAX_VALUES + 1];
  buffer request;
  encode_request("call", MAP(TEXT("args"), opd_value_list(items, MAX_VALUES + 1)), &request);
  assert_refuses_request_9((opd_bytes){request.at, request.len}, OPD_RESOURCE_EXHAUSTED,
                           "--max-values");
  for (int i = 0; i < OPD_MAX_NESTING; i++) items[i] = opd_value_list(&items[i + 1], 1);
  encode_request("call", MAP(TEXT("args"), items[0]), &request);
  assert_refuses_request_9((opd_bytes){request.at, request.len}, OPD_RESOURCE_EXHAUSTED, "nesting");
}

static void a_message_field_given_twice_is_refused(void **state) {
  (void)state;
  assert_refuses_request_9(BYTES("\x08\x09\x62\x04\x12\x00\x12\x00"), OPD_INVALID_ARGUMENT,
                           "'tensor' is given twice");
}

static void a_value_that_does_not_fit_leaves_the_outbox_as_it_was(void **state) {
  (void)state;
  opd_outbox outbox = {0};
  opd_value misfit = MAP(TEXT("id"), TEXT("nine"));
  assert_int_equal(opd_pb_encode(&outbox, session->output, &misfit, &err), OPD_INTERNAL);
  assert_int_equal(outbox.size, 0);
}

static void damage(buffer *b, uint64_t *seed) {
  size_t at = unit_random(seed) % b->len;
  size_t from = unit_random(seed) % b->len;
  switch (unit_random(seed) % 8) {
    case 0: b->len = at + 1; break;
    case 1: memmove(b->at + at, b->at + from, b->len - (at > from ? at : from)); break;
    case 2: b->at[at] = b->at[from]; break;
    case 3: b->at[at] = (char)unit_random(seed); break;
    default: b->at[at] = (char)(b->at[at] ^ 1 << unit_random(seed) % 8); break;
  }
}

static void a_damaged_request_is_read_or_refused(void **state) {
  (void)state;
  uint64_t seed = 1;
  int accepted = 0;
  enum { ROUNDS = 100000 };
  for (uint32_t round = 0; round < ROUNDS; round++) {
    buffer sample;
    encode_sample(round, &sample);
    for (uint32_t n = 1 + unit_random(&seed) % 3; n; n--) damage(&sample, &seed);
    opd_pb_identify((opd_bytes){sample.at, sample.len / 2});
    opd_message message;
    opd_status status = read_request(sample.at, sample.len, &message);
    assert_int_not_equal(status, OPD_INTERNAL);
    if (status != OPD_OK) continue;
    accepted++;
    opd_value copy; /* which visits all of it */
    assert_int_equal(opd_value_copy(&message.body, &copy, &err), OPD_OK);
    opd_value_clear(&copy, 1);
    opd_arena_free(message.arena);
  }
  assert_in_range(accepted, ROUNDS / 20, ROUNDS / 2);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_kind_of_value_comes_back_as_that_kind),
      cmocka_unit_test(the_last_member_of_a_oneof_wins),
      cmocka_unit_test(packed_and_single_numbers_join_in_order),
      cmocka_unit_test(nesting_and_values_have_their_limits),
      cmocka_unit_test(a_message_field_given_twice_is_refused),
      cmocka_unit_test(a_value_that_does_not_fit_leaves_the_outbox_as_it_was),
      cmocka_unit_test(a_damaged_request_is_read_or_refused),
  };
  return cmocka_run_group_tests(tests, load, NULL);
}
