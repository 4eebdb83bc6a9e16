/* The protobuf codec. An input is a byte that picks a type, and a message. What is decoded can be
 * encoded, and after that it comes back the same. A request's first bytes are read too. */
#include "envelope.h"
#include "fuzz.h"

enum { MAX_VALUES = 512 };

static const char *const type_names[] = {
    "opd.v1.SessionRequest",
    "opd.v1.SessionResponse",
    "opd.v1.Value",
    "grpc.health.v1.HealthCheckRequest",
    "grpc.reflection.v1.ServerReflectionRequest",
};

static opd_bytes encoded(opd_arena *arena, const opd_pb_type *type, const opd_value *value) {
  opd_outbox outbox = {0};
  FUZZ_OK(opd_pb_encode_bare(&outbox, type, value, &fuzz_err));
  return fuzz_drain(arena, &outbox);
}

static bool decodes(opd_arena *arena, const opd_pb_type *type, opd_bytes bytes, size_t max_values,
                    opd_value *out) {
  opd_pb_decoder decoder = {arena, max_values, &fuzz_err};
  return fuzz_accepted(opd_pb_decode(&decoder, type, bytes, out));
}

/* The first encoding may drop what says nothing, such as a field that has its default. */
static void check_round_trip(opd_arena *arena, const opd_pb_type *type, opd_bytes bytes) {
  opd_value value;
  if (!decodes(arena, type, bytes, MAX_VALUES, &value)) return;
  FUZZ_REQUIRE(decodes(arena, type, encoded(arena, type, &value), SIZE_MAX, &value));
  opd_value again;
  FUZZ_REQUIRE(decodes(arena, type, encoded(arena, type, &value), SIZE_MAX, &again));
  FUZZ_REQUIRE(fuzz_same(&value, &again));
}

static void read_request(opd_arena *arena, opd_bytes bytes) {
  static const opd_pb_method *session;
  if (!session) session = opd_pb_find_method(opd_value_string("/opd.v1.Dispatcher/Session").string);
  opd_pb_identify((opd_bytes){fuzz_exact(arena, bytes.at, bytes.len / 2), bytes.len / 2});
  opd_pb_decoder decoder = {arena, MAX_VALUES, &fuzz_err};
  opd_message message;
  opd_pb_answering answering;
  if (!fuzz_accepted(opd_pb_read_session(&decoder, session, bytes, &message, &answering))) return;
  opd_message head = opd_pb_identify(bytes);
  FUZZ_REQUIRE(head.type == message.type && fuzz_same(&head.id, &message.id));
  FUZZ_REQUIRE(message.type == OPD_RESPONSE || message.body.kind == OPD_VALUE_MAP);
  FUZZ_REQUIRE(decoder.values <= MAX_VALUES);
  opd_value copy; /* which visits all of it */
  FUZZ_OK(opd_value_copy(&message.body, &copy, &fuzz_err));
  opd_value_clear(&copy, 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const opd_pb_type *types[FUZZ_COUNT(type_names)];
  FUZZ_OK(opd_pb_load(&fuzz_err));
  opd_bytes input = {(const char *)data, size};
  size_t pick = fuzz_take(&input, 1) % FUZZ_COUNT(type_names);
  if (!types[pick]) types[pick] = opd_pb_find_type(type_names[pick]);
  FUZZ_REQUIRE(types[pick]);
  opd_arena *arena = fuzz_arena();
  if (pick == 0) read_request(arena, input);
  check_round_trip(arena, types[pick], input);
  opd_arena_free(arena);
  return 0;
}
