/* The msgpack-RPC reader. An input is two limits and a seed, a byte each, and then a stream.
 * However that is split, the same messages come out or are refused, and each can be written back.
 */
#include "fuzz.h"
#include "rpc.h"

enum { LEAST_LIMIT = 64 }; /* so that a refusal comes after the id */

static void check_round_trip(const opd_message *message) {
  opd_outbox outbox = {0};
  FUZZ_OK(opd_rpc_write(&outbox, message, &fuzz_err));
  opd_bytes bytes = fuzz_drain(message->arena, &outbox);
  opd_rpc_reader reader = {bytes.len, bytes.len};
  opd_message again;
  FUZZ_OK(opd_rpc_read(&reader, &bytes, &again, &fuzz_err));
  FUZZ_REQUIRE(bytes.len == 0 && again.type == message->type);
  FUZZ_REQUIRE(again.type == OPD_NOTIFICATION || fuzz_same(&again.id, &message->id));
  FUZZ_REQUIRE(fuzz_same_bytes(again.method, message->method));
  FUZZ_REQUIRE(fuzz_same(&again.error, &message->error));
  FUZZ_REQUIRE(message->body.kind == OPD_VALUE_NONE || fuzz_same(&again.body, &message->body));
  opd_arena_free(again.arena);
}

/* Reads once, and adds the outcome to the transcript. False if the connection is lost. */
static bool read_next(opd_rpc_reader *reader, opd_bytes *piece, opd_outbox *transcript) {
  size_t before = piece->len;
  opd_message message;
  opd_status status = opd_rpc_read(reader, piece, &message, &fuzz_err);
  FUZZ_REQUIRE(reader->at.held_len <= reader->max_bytes + 4); /* a header is judged when whole */
  FUZZ_REQUIRE(!message.method.at || message.method.at[message.method.len] == '\0');
  if (!fuzz_accepted(status)) {
    FUZZ_REQUIRE(!message.arena);
    opd_value outcome[] = {opd_value_int(status), opd_value_int(message.type), message.id};
    opd_message note = {OPD_NOTIFICATION, .body = opd_value_list(outcome, FUZZ_COUNT(outcome))};
    FUZZ_OK(opd_rpc_write(transcript, &note, &fuzz_err));
  } else if (message.type != OPD_NO_MESSAGE) {
    FUZZ_OK(opd_rpc_write(transcript, &message, &fuzz_err));
    check_round_trip(&message);
    opd_arena_free(message.arena);
  }
  bool goes_on = status == OPD_OK || message.type != OPD_NO_MESSAGE;
  FUZZ_REQUIRE(!goes_on || piece->len < before);
  return goes_on;
}

/* With a seed of 0 the stream comes whole. */
static opd_bytes transcribe(opd_arena *arena, opd_rpc_reader reader, opd_bytes stream,
                            uint64_t seed) {
  opd_outbox transcript = {0};
  size_t longest = (size_t)1 << seed % 10;
  for (bool goes_on = true; goes_on && stream.len;) {
    size_t len = seed ? 1 + fuzz_random(&seed) % longest : stream.len;
    if (len > stream.len) len = stream.len;
    opd_arena *while_read = fuzz_arena();
    opd_bytes piece = {fuzz_exact(while_read, stream.at, len), len};
    while (goes_on && piece.len) goes_on = read_next(&reader, &piece, &transcript);
    opd_arena_free(while_read);
    stream = (opd_bytes){stream.at + len, stream.len - len};
  }
  opd_rpc_reader_clear(&reader);
  return fuzz_drain(arena, &transcript);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  opd_bytes input = {(const char *)data, size};
  opd_rpc_reader reader = {0};
  reader.max_bytes = LEAST_LIMIT + 8 * fuzz_take(&input, 1);
  reader.max_objects = LEAST_LIMIT + 4 * fuzz_take(&input, 1);
  uint64_t seed = 1 + fuzz_take(&input, 1);
  opd_arena *arena = fuzz_arena();
  opd_bytes whole = transcribe(arena, reader, input, 0);
  FUZZ_REQUIRE(fuzz_same_bytes(whole, transcribe(arena, reader, input, seed)));
  opd_arena_free(arena);
  return 0;
}
