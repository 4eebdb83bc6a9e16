/* opctl's .npy reader. An input is a file, which must read the same from a pipe, and again after
 * opctl has written it. */
#include <limits.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz.h"
#include "npy.h"

/* Closes both. NULL if the bytes are refused. */
static opd_tensor *load_through(opd_arena *arena, opd_bytes bytes, int from, int to) {
  FUZZ_REQUIRE(write(to, bytes.at, bytes.len) == (ssize_t)bytes.len && close(to) == 0);
  char path[32];
  (void)snprintf(path, sizeof path, "/proc/self/fd/%d", from);
  opd_tensor *tensor;
  bool loaded = fuzz_accepted(opctl_npy_load(path, true, arena, &tensor, &fuzz_err));
  close(from);
  return loaded ? tensor : NULL;
}

static opd_tensor *load_file(opd_arena *arena, opd_bytes bytes) {
  int file = memfd_create("npy", 0);
  return load_through(arena, bytes, file, dup(file));
}

static opd_tensor *load_pipe(opd_arena *arena, opd_bytes bytes) {
  int ends[2];
  FUZZ_REQUIRE(pipe(ends) == 0);
  return load_through(arena, bytes, ends[0], ends[1]);
}

static bool same(const opd_tensor *a, const opd_tensor *b) {
  if (!a || !b) return a == b;
  return fuzz_same_shape(a, b) && fuzz_same_bytes((opd_bytes){a->data, opd_tensor_span(a)},
                                                  (opd_bytes){b->data, opd_tensor_span(b)});
}

static void check_round_trip(opd_arena *arena, const opd_tensor *tensor) {
  char *bytes;
  size_t len;
  FILE *to = open_memstream(&bytes, &len);
  FUZZ_REQUIRE(to);
  opctl_npy_write(to, tensor);
  FUZZ_REQUIRE(fclose(to) == 0);
  opd_tensor *again = load_file(arena, (opd_bytes){bytes, len});
  FUZZ_REQUIRE(tensor->dtype == OPD_BF16 || same(tensor, again)); /* which is widened */
  free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  opd_bytes input = {(const char *)data, size};
  opd_arena *arena = fuzz_arena();
  opd_tensor *tensor = load_file(arena, input);
  if (size <= PIPE_BUF) FUZZ_REQUIRE(same(tensor, load_pipe(arena, input)));
  if (tensor && opd_tensor_is_contiguous(tensor)) check_round_trip(arena, tensor);
  opd_arena_free(arena);
  return 0;
}
