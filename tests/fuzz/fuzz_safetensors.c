/* The safetensors reader. An input is a file; or, if it starts with '{', a header up to the first
 * NUL and then the data, so that a header may change its length. The tensors of a file that is
 * accepted have distinct names, and share out its data with no gap or overlap. */
#include "fuzz.h"
#include "safetensors.h"

static opd_bytes with_length(opd_arena *arena, opd_bytes input) {
  uint64_t header = strnlen(input.at, input.len);
  size_t data = input.len - header - (header < input.len);
  size_t size = sizeof header + header + data;
  char *file = fuzz_exact(arena, NULL, size);
  memcpy(mempcpy(mempcpy(file, &header, sizeof header), input.at, header),
         input.at + input.len - data, data);
  return (opd_bytes){file, size};
}

static void check(opd_arena *arena, opd_bytes file, const opd_safetensors *tensors) {
  uint64_t header;
  memcpy(&header, file.at, sizeof header);
  const char *data = file.at + sizeof header + header;
  size_t len = file.len - sizeof header - header;
  char *claimed = memset(fuzz_exact(arena, NULL, len), 0, len);
  for (size_t i = 0; i < tensors->len; i++) {
    const opd_stored *t = &tensors->at[i];
    FUZZ_REQUIRE(i == 0 || strcmp(t[-1].name, t->name) < 0);
    FUZZ_REQUIRE(opd_safetensors_find(tensors, t->name) == t);
    FUZZ_REQUIRE(t->data.at >= data && t->data.len <= (size_t)(data + len - t->data.at));
    double needed = (double)opd_dtype_size(t->dtype);
    for (size_t d = 0; d < t->ndim; d++) needed = t->size[d] ? needed * (double)t->size[d] : 0;
    FUZZ_REQUIRE(needed == (double)t->data.len);
    char *own = claimed + (t->data.at - data);
    FUZZ_REQUIRE(!memchr(own, 1, t->data.len));
    memset(own, 1, t->data.len);
  }
  FUZZ_REQUIRE(!memchr(claimed, 0, len));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  opd_bytes file = {(const char *)data, size};
  opd_arena *arena = fuzz_arena();
  if (size && *data == '{') file = with_length(arena, file);
  opd_code_file_kind((opd_bytes){file.at, file.len < OPD_FILE_START ? file.len : OPD_FILE_START});
  opd_safetensors tensors;
  if (fuzz_accepted(opd_safetensors_read(arena, file, NULL, &tensors, &fuzz_err)))
    check(arena, file, &tensors);
  opd_arena_free(arena);
  return 0;
}
