/* fuzz.h: what the fuzz targets share. A target aborts when a property fails. */
#ifndef OPD_FUZZ_H
#define OPD_FUZZ_H

#include "arena.h"
#include "opd/kernel.h"
#include "outbox.h"

/* libFuzzer's interface. Each target defines the first, which replay.c calls too. A mutate_NAME.c
 * defines the second, and may fall back on the third. */
/* NOLINTBEGIN(readability-identifier-naming) */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
/* NOLINTEND(readability-identifier-naming) */

#define FUZZ_COUNT(array) (sizeof(array) / sizeof *(array))

extern opd_error fuzz_err;

_Noreturn void fuzz_fail(const char *file, int line, const char *what);
#define FUZZ_REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
#define FUZZ_OK(call) ((call) == OPD_OK ? (void)0 : fuzz_fail(__FILE__, __LINE__, fuzz_err.message))

/* Whether `status` is OPD_OK. If not, `fuzz_err` must blame the input, in valid UTF-8. */
bool fuzz_accepted(opd_status status);

/* Takes a little-endian number of up to four bytes off the input. Past its end come zeros. */
uint32_t fuzz_take(opd_bytes *input, size_t bytes);

uint64_t fuzz_mix(uint64_t x);
uint64_t fuzz_hash(opd_bytes bytes);
static inline uint64_t fuzz_random(uint64_t *state) { return fuzz_mix(++*state); }

opd_arena *fuzz_arena(void);

/* A copy in a block of just that size, so that a sanitizer sees any step outside it. */
char *fuzz_exact(opd_arena *arena, const void *bytes, size_t len);
opd_storage *fuzz_storage(size_t size); /* likewise, and uninitialised */

/* Empties an outbox into such a block. */
opd_bytes fuzz_drain(opd_arena *arena, opd_outbox *outbox);

bool fuzz_same_bytes(opd_bytes a, opd_bytes b);
bool fuzz_same_shape(const opd_tensor *a, const opd_tensor *b); /* and dtype */

/* Floats compare by their bits, and tensors by identity. An EXTENSION counts as None. */
bool fuzz_same(const opd_value *a, const opd_value *b);

#endif
