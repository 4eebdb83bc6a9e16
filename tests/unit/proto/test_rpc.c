#include <stdlib.h>

#include "rpc.h"
#include "unit.h"

#define BYTES(literal) ((opd_bytes){literal, sizeof(literal) - 1})
#define INFO         \
  "\x94\x00\x07\xa4" \
  "info"             \
  "\x90"
#define HEAD         \
  "\x94\x00\x09\xa1" \
  "m" /* request 9, up to its params */

static opd_error err;

static opd_rpc_reader new_reader(void) { return (opd_rpc_reader){1 << 20, 1000}; }

static void assert_reads_info(opd_rpc_reader *reader, opd_bytes input) {
  opd_message message = {0};
  while (input.len) assert_int_equal(opd_rpc_read(reader, &input, &message, &err), OPD_OK);
  assert_int_equal(message.type, OPD_REQUEST);
  assert_int_equal(message.id.integer, 7);
  assert_string_equal(message.method.at, "info");
  assert_int_equal(message.body.kind, OPD_VALUE_MAP);
  opd_arena_free(message.arena);
}

static void assert_refuses_request_9(opd_rpc_reader *reader, opd_bytes *input, const char *words) {
  opd_message message;
  assert_int_equal(opd_rpc_read(reader, input, &message, &err), OPD_RESOURCE_EXHAUSTED);
  assert_int_equal(message.type, OPD_REQUEST);
  assert_int_equal(message.id.integer, 9);
  assert_non_null(strstr(err.message, words));
}

/* Everything queued, in one block. */
static opd_bytes drain(opd_outbox *writer, uint64_t *seed) {
  char *bytes = malloc(writer->size + 1);
  size_t len = 0;
  for (struct iovec next; opd_outbox_peek(writer, &next, 1);) {
    size_t step = 1 + unit_random(seed) % next.iov_len;
    memcpy(bytes + len, next.iov_base, step);
    opd_outbox_sent(writer, step);
    len += step;
  }
  assert_int_equal(writer->size, 0);
  return (opd_bytes){bytes, len};
}

static opd_value random_value(opd_arena *arena, uint64_t *seed, int depth) {
  static const size_t lengths[] = {0, 1, 15, 16, 31, 32, 255, 256, 65535, 65536};
  uint32_t choice = unit_random(seed);
  size_t len = lengths[unit_random(seed) % (choice % 7 > 4 ? 4 : 10)];
  opd_value value = opd_value_none();
  switch (choice % 7 > 4 && depth == 0 ? 0 : choice % 7) {
    case 0: return choice & 64 ? value : opd_value_bool(choice & 128);
    case 1: return opd_value_int((int64_t)*seed >> (choice >> 26));
    case 2: return opd_value_float(choice / 7.0);
    case 3:
    case 4:
      value.kind = choice % 7 == 3 ? OPD_VALUE_STRING : OPD_VALUE_BYTES;
      value.string = (opd_bytes){memset(opd_arena_alloc(arena, len, 1), 0xc1, len), len};
      return value;
    default:
      value = opd_value_list(opd_arena_alloc(arena, 2 * len, sizeof value), len);
      if (choice % 7 == 6) value.kind = OPD_VALUE_MAP;
      for (size_t i = 0; i < 2 * len; i++) value.list.at[i] = random_value(arena, seed, depth - 1);
      return value;
  }
}

static void assert_same(const opd_value *a, const opd_value *b) {
  assert_int_equal(a->kind, b->kind);
  if (a->kind == OPD_VALUE_BOOL) assert_int_equal(a->boolean, b->boolean);
  if (a->kind == OPD_VALUE_INT || a->kind == OPD_VALUE_FLOAT)
    assert_int_equal(a->integer, b->integer);
  if (a->kind == OPD_VALUE_STRING || a->kind == OPD_VALUE_BYTES) {
    assert_int_equal(a->string.len, b->string.len);
    assert_int_equal(memcmp(a->string.at, b->string.at, a->string.len), 0);
  }
  if (a->kind != OPD_VALUE_LIST && a->kind != OPD_VALUE_MAP) return;
  assert_int_equal(a->list.len, b->list.len);
  for (size_t i = 0; i < a->list.len << (a->kind == OPD_VALUE_MAP); i++)
    assert_same(&a->list.at[i], &b->list.at[i]);
}

static void what_is_written_is_read_back_however_it_is_split(void **state) {
  (void)state;
  uint64_t seed = 1;
  opd_outbox writer = {0};
  opd_rpc_reader reader = {1 << 30, 1 << 20};
  for (int round = 0; round < 300; round++) {
    opd_arena *arena = opd_arena_new();
    opd_message sent = {OPD_RESPONSE, opd_value_int(round), .body = random_value(arena, &seed, 2)};
    assert_int_equal(opd_rpc_write(&writer, &sent, &err), OPD_OK);
    opd_bytes all = drain(&writer, &seed);
    opd_message got = {0};
    for (size_t at = 0; at < all.len;) {
      assert_int_equal(got.type, OPD_NO_MESSAGE);
      size_t most = round % 2 && all.len - at > 5 ? 5 : all.len - at;
      opd_bytes piece = {all.at + at, 1 + unit_random(&seed) % most};
      at += piece.len;
      assert_int_equal(opd_rpc_read(&reader, &piece, &got, &err), OPD_OK);
    }
    assert_int_equal(got.type, OPD_RESPONSE);
    assert_same(&got.body, &sent.body);
    opd_arena_free(got.arena);
    opd_arena_free(arena);
    free((void *)all.at);
  }
  opd_outbox_clear(&writer);
}

static void forms_that_opd_never_writes_are_read_too(void **state) {
  (void)state;
  opd_value one = opd_value_int(1);
  opd_value extension = {.kind = OPD_VALUE_EXTENSION};
  const struct {
    opd_bytes bytes;
    opd_value value;
  } forms[] = {
      {BYTES("\xca\xbf\xc0\0\0"), opd_value_float(-1.5)},
      {BYTES("\xd0\x7f"), opd_value_int(127)},
      {BYTES("\xd3\xff\xff\xff\xff\xff\xff\xff\xfe"), opd_value_int(-2)},
      {BYTES("\xcf\0\0\0\0\0\0\0\x01"), one},
      {BYTES("\xcf\x80\0\0\0\0\0\0\0"), {.kind = OPD_VALUE_BIG_INT}},
      {BYTES("\xdb\0\0\0\x01x"), opd_value_string("x")},
      {BYTES("\xdd\0\0\0\x01\x01"), opd_value_list(&one, 1)},
      {BYTES("\xdf\0\0\0\0"), opd_value_map(NULL, 0)},
      {BYTES("\xd5\x01xy"), extension},
      {BYTES("\xc7\x03\x01xyz"), extension},
  };
  for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
    char bytes[32] = "\x94\x01\x01"; /* the form is the error, and the result is 7 */
    memcpy(bytes + 3, forms[i].bytes.at, forms[i].bytes.len);
    bytes[3 + forms[i].bytes.len] = 7;
    opd_bytes input = {bytes, 4 + forms[i].bytes.len};
    opd_rpc_reader reader = new_reader();
    opd_message message;
    assert_int_equal(opd_rpc_read(&reader, &input, &message, &err), OPD_OK);
    assert_same(&message.error, &forms[i].value);
    assert_int_equal(message.body.integer, 7);
    opd_arena_free(message.arena);
  }
}

static void a_large_message_is_refused_at_its_header_and_then_passed_over(void **state) {
  (void)state;
  opd_rpc_reader reader = new_reader();
  opd_bytes input = BYTES(HEAD "\xc6\x00\x20\x00\x00");
  assert_refuses_request_9(&reader, &input, "1048576 bytes (--max-message)");
  char *rest = calloc(1, (2 << 20) + sizeof INFO);
  memcpy(rest + (2 << 20), INFO, sizeof INFO);
  assert_reads_info(&reader, (opd_bytes){rest, (2 << 20) + sizeof INFO - 1});
  free(rest);
}

static void a_declared_count_allocates_nothing(void **state) {
  (void)state;
  opd_rpc_reader reader = new_reader();
  opd_bytes input = BYTES(HEAD "\xdd\xff\xff\xff\xff");
  assert_refuses_request_9(&reader, &input, "1000 values");
  assert_null(reader.at.held);
}

static void nesting_stops_where_msgpack_c_does(void **state) {
  (void)state;
  for (size_t lists = OPD_MAX_NESTING - 1; lists <= OPD_MAX_NESTING; lists++) {
    char bytes[64] = HEAD;
    memset(bytes + sizeof HEAD - 1, 0x91, lists);
    opd_bytes input = {bytes, sizeof HEAD + lists};
    opd_rpc_reader reader = new_reader();
    opd_message message;
    if (lists == OPD_MAX_NESTING) assert_refuses_request_9(&reader, &input, "nesting");
    assert_int_equal(opd_rpc_read(&reader, &input, &message, &err), OPD_OK);
    assert_int_equal(message.type, lists == OPD_MAX_NESTING ? OPD_NO_MESSAGE : OPD_REQUEST);
    opd_arena_free(message.arena);
    assert_reads_info(&reader, BYTES(INFO));
  }
}

static void what_is_not_msgpack_rpc_loses_the_connection(void **state) {
  (void)state;
  opd_bytes inputs[] = {BYTES("GET /"), BYTES("\x90"), BYTES("\x94\xc1"),
                        BYTES("\x93\x05\x01\x01")};
  for (size_t i = 0; i < sizeof inputs / sizeof *inputs; i++) {
    opd_rpc_reader reader = new_reader();
    opd_message message;
    assert_int_equal(opd_rpc_read(&reader, &inputs[i], &message, &err), OPD_INVALID_ARGUMENT);
    assert_int_equal(message.type, OPD_NO_MESSAGE);
    opd_rpc_reader_clear(&reader);
  }
}

static void a_message_that_scans_always_unpacks(void **state) {
  (void)state;
  uint64_t seed = 2;
  int decoded = 0;
  for (int round = 0; round < 20000; round++) {
    char bytes[48] = "\x94\x01\x01";
    for (size_t i = 3; i < sizeof bytes; i++)
      bytes[i] = (char)(unit_random(&seed) % (i % 3 ? 4 : 256));
    opd_rpc_reader reader = new_reader();
    opd_bytes input = {bytes, sizeof bytes};
    opd_message message;
    if (opd_rpc_read(&reader, &input, &message, &err) != OPD_OK)
      assert_string_not_equal(err.message, "out of memory");
    decoded += message.arena != NULL;
    opd_arena_free(message.arena);
    opd_rpc_reader_clear(&reader);
  }
  assert_in_range(decoded, 10000, 20000);
}

/* A whole message goes straight to the parser, and one that comes byte by byte to the scanner. */
static void the_limits_are_the_same_however_a_message_is_split(void **state) {
  (void)state;
  uint64_t seed = 3;
  int decoded = 0;
  for (int round = 0; round < 20000; round++) {
    char bytes[48] = "\x94\x01\x01";
    for (size_t i = 3; i < sizeof bytes; i++) {
      static const uint8_t tags[] = {0, 0, 0, 0x80, 0x90, 0xa0, 0xc0, 0xc4};
      bytes[i] = (char)(tags[unit_random(&seed) % sizeof tags] + unit_random(&seed) % 4);
    }
    opd_rpc_reader readers[2] = {{4 + unit_random(&seed) % 16, 4 + unit_random(&seed) % 16}};
    readers[1] = readers[0];
    opd_message whole;
    opd_status status = opd_rpc_read(&readers[0], &(opd_bytes){bytes, sizeof bytes}, &whole, &err);
    opd_message split = {0};
    opd_status split_status = OPD_OK;
    for (size_t i = 0; i < sizeof bytes && split_status == OPD_OK && !split.type; i++)
      split_status = opd_rpc_read(&readers[1], &(opd_bytes){bytes + i, 1}, &split, &err);
    assert_int_equal(status == OPD_OK, split_status == OPD_OK);
    if (whole.arena) {
      assert_int_equal(whole.size, split.size);
      assert_same(&whole.error, &split.error);
      assert_same(&whole.body, &split.body);
      decoded++;
    }
    opd_arena_free(whole.arena);
    opd_arena_free(split.arena);
    for (int i = 0; i < 2; i++) opd_rpc_reader_clear(&readers[i]);
  }
  assert_in_range(decoded, 5000, 18000);
}

static void a_large_tensor_is_held_until_it_is_sent(void **state) {
  (void)state;
  int64_t size = OPD_OUTBOX_COPY_BELOW;
  opd_storage *storage;
  opd_tensor *tensor;
  assert_int_equal(opd_storage_new((size_t)size, &storage, &err), OPD_OK);
  assert_int_equal(opd_tensor_wrap(storage, OPD_U8, OPD_CPU, 1, &size, NULL, 0, &tensor, &err),
                   OPD_OK);
  opd_outbox writer = {0};
  opd_message message = {OPD_RESPONSE, opd_value_int(1), .body = opd_value_tensor(tensor)};
  assert_int_equal(opd_rpc_write(&writer, &message, &err), OPD_OK);
  struct iovec vectors[3];
  assert_int_equal(opd_outbox_peek(&writer, vectors, 3), 2);
  assert_ptr_equal(vectors[1].iov_base, tensor->data);
  opd_outbox_sent(&writer, writer.size - 1);
  assert_int_equal(tensor->refs, 2);
  opd_outbox_sent(&writer, 1);
  assert_int_equal(tensor->refs, 1);
  opd_tensor_release(tensor);
  opd_storage_release(storage);
}

static void a_message_that_cannot_be_encoded_leaves_the_queue_as_it_was(void **state) {
  (void)state;
  opd_outbox writer = {0};
  opd_message message = {OPD_REQUEST, opd_value_int(7), BYTES("info"), opd_value_map(NULL, 0)};
  assert_int_equal(opd_rpc_write(&writer, &message, &err), OPD_OK);
  message.body = (opd_value){.kind = OPD_VALUE_BYTES, .string = {"", (size_t)1 << 32}};
  assert_int_equal(opd_rpc_write(&writer, &message, &err), OPD_RESOURCE_EXHAUSTED);
  opd_bytes all = drain(&writer, &(uint64_t){1});
  opd_rpc_reader reader = new_reader();
  assert_reads_info(&reader, all);
  free((void *)all.at);
  opd_outbox_clear(&writer);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(what_is_written_is_read_back_however_it_is_split),
      cmocka_unit_test(forms_that_opd_never_writes_are_read_too),
      cmocka_unit_test(a_large_message_is_refused_at_its_header_and_then_passed_over),
      cmocka_unit_test(a_declared_count_allocates_nothing),
      cmocka_unit_test(nesting_stops_where_msgpack_c_does),
      cmocka_unit_test(what_is_not_msgpack_rpc_loses_the_connection),
      cmocka_unit_test(a_message_that_scans_always_unpacks),
      cmocka_unit_test(the_limits_are_the_same_however_a_message_is_split),
      cmocka_unit_test(a_large_tensor_is_held_until_it_is_sent),
      cmocka_unit_test(a_message_that_cannot_be_encoded_leaves_the_queue_as_it_was),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
