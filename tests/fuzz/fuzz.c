#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>

#include "utf8.h"

opd_error fuzz_err;

void fuzz_fail(const char *file, int line, const char *what) {
  (void)fprintf(stderr, "%s:%d: failed: %s\nthe last error: %s\n", file, line, what,
                fuzz_err.message);
  abort();
}

bool fuzz_accepted(opd_status status) {
  if (status == OPD_OK) return true;
  size_t len = strlen(fuzz_err.message);
  FUZZ_REQUIRE(status == fuzz_err.code && status != OPD_INTERNAL);
  FUZZ_REQUIRE(len && opd_utf8_valid(fuzz_err.message, len) == len);
  return false;
}

uint32_t fuzz_take(opd_bytes *input, size_t bytes) {
  uint32_t number = 0;
  for (size_t i = 0; i < bytes && input->len; i++, input->len--)
    number |= (uint32_t)(uint8_t)*input->at++ << 8 * i;
  return number;
}

uint64_t fuzz_mix(uint64_t x) {
  for (int round = 0; round < 3; round++) x = (x ^ x >> 31) * 0x9e3779b97f4a7c15U;
  return x ^ x >> 32;
}

uint64_t fuzz_hash(opd_bytes bytes) {
  uint64_t hash = bytes.len;
  while (bytes.len) hash = fuzz_mix(hash + fuzz_take(&bytes, 4));
  return hash;
}

opd_arena *fuzz_arena(void) {
  opd_arena *arena = opd_arena_new();
  FUZZ_REQUIRE(arena);
  return arena;
}

char *fuzz_exact(opd_arena *arena, const void *bytes, size_t len) {
  char *copy = malloc(len + !len);
  FUZZ_REQUIRE(copy);
  if (bytes) memcpy(copy, bytes, len);
  FUZZ_OK(opd_arena_defer(arena, free, copy, &fuzz_err));
  return copy;
}

static void free_storage(opd_storage *storage) {
  free(storage->data);
  free(storage);
}

opd_storage *fuzz_storage(size_t size) {
  opd_storage *storage = malloc(sizeof *storage);
  void *data = malloc(size + !size);
  FUZZ_REQUIRE(storage && data);
  *storage = (opd_storage){.refs = 1, .data = data, .size = size, .destroy = free_storage};
  return storage;
}

opd_bytes fuzz_drain(opd_arena *arena, opd_outbox *outbox) {
  char *end = fuzz_exact(arena, NULL, outbox->size);
  opd_bytes all = {end, outbox->size};
  for (struct iovec next; opd_outbox_peek(outbox, &next, 1); opd_outbox_sent(outbox, next.iov_len))
    end = mempcpy(end, next.iov_base, next.iov_len);
  opd_outbox_clear(outbox);
  return all;
}

bool fuzz_same_bytes(opd_bytes a, opd_bytes b) {
  return a.len == b.len && (!a.len || memcmp(a.at, b.at, a.len) == 0);
}

bool fuzz_same_shape(const opd_tensor *a, const opd_tensor *b) {
  return a->dtype == b->dtype && a->ndim == b->ndim &&
         memcmp(a->size, b->size, (size_t)a->ndim * sizeof *a->size) == 0;
}

static opd_value_kind kind_of(const opd_value *value) {
  return value->kind == OPD_VALUE_EXTENSION ? OPD_VALUE_NONE : value->kind;
}

static opd_bytes bytes_of(opd_ints ints) {
  return (opd_bytes){(const char *)ints.at, ints.len * sizeof *ints.at};
}

static bool same_items(opd_list a, opd_list b, size_t width) {
  for (size_t i = 0; a.len == b.len && i < a.len * width; i++)
    if (!fuzz_same(&a.at[i], &b.at[i])) return false;
  return a.len == b.len;
}

bool fuzz_same(const opd_value *a, const opd_value *b) {
  if (kind_of(a) != kind_of(b)) return false;
  switch (kind_of(a)) {
    case OPD_VALUE_NONE: return true;
    case OPD_VALUE_BOOL: return a->boolean == b->boolean;
    case OPD_VALUE_STRING:
    case OPD_VALUE_BYTES: return fuzz_same_bytes(a->string, b->string);
    case OPD_VALUE_INTS: return fuzz_same_bytes(bytes_of(a->ints), bytes_of(b->ints));
    case OPD_VALUE_LIST: return same_items(a->list, b->list, 1);
    case OPD_VALUE_MAP: return same_items(a->list, b->list, 2);
    case OPD_VALUE_TENSOR: return a->tensor == b->tensor;
    default: return a->integer == b->integer;
  }
}
