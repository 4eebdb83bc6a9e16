#include <stdlib.h>

#include "safetensors.h"
#include "unit.h"

/* Headers here are written with ' for ". */
#define ENTRY(name, dtype, shape, offsets) \
  "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" offsets "]}"

static opd_arena *arena;
static opd_error err;
static opd_safetensors found;

static const char sample[] =
    "{" ENTRY("w", "F32", "2,1", "2,10") ",'__metadata__':{'k':'[\\'['}," /**/
    ENTRY("empty", "I64", "3,0", "2,2") "," ENTRY("\\u00e9", "BF16", "", "0,2") "}   ";
enum { SAMPLE_DATA = 10 };

static opd_bytes file_of(const char *header, size_t data) {
  size_t len = strlen(header);
  char *at = opd_arena_alloc(arena, 8 + len + data, 1);
  assert_non_null(at);
  memset(at, 0, 8 + len + data);
  for (size_t i = 0; i < 8; i++) at[i] = (char)(len >> 8 * i);
  for (size_t i = 0; i < len; i++) at[8 + i] = (char)(header[i] == '\'' ? '"' : header[i]);
  return (opd_bytes){at, 8 + len + data};
}

static opd_status read_file(opd_bytes file) {
  return opd_safetensors_read(arena, file, NULL, &found, &err);
}

static void tensors_are_found_by_name_in_any_order(void **state) {
  (void)state;
  opd_bytes file = file_of(sample, SAMPLE_DATA);
  assert_int_equal(read_file(file), OPD_OK);
  assert_int_equal(found.len, 3);
  const opd_stored *w = opd_safetensors_find(&found, "w");
  assert_int_equal(w->dtype, OPD_F32);
  assert_string_equal(opd_sizes(w->ndim, w->size).text, "[2, 1]");
  assert_ptr_equal(w->data.at, file.at + file.len - 8);
  assert_int_equal(w->data.len, 8);
  assert_int_equal(opd_safetensors_find(&found, "é")->ndim, 0);
  assert_int_equal(opd_safetensors_find(&found, "empty")->data.len, 0);
  assert_null(opd_safetensors_find(&found, "__metadata__"));
}

static void a_file_may_have_no_tensors(void **state) {
  (void)state;
  assert_int_equal(read_file(file_of("{}", 0)), OPD_OK);
  assert_null(opd_safetensors_find(&found, "w"));
}

static void a_corrupt_header_is_refused_by_name(void **state) {
  (void)state;
  static const struct {
    const char *header;
    size_t data;
    const char *message;
  } cases[] = {
      {"[]", 0, "the header must be a JSON object"},
      {"{'a':1}", 0, "tensor 'a': its entry must be an object"},
      {"{'a':{}}", 0, "tensor 'a': 'dtype' must be a string"},
      {"{'__metadata__':{'a':1}}", 0, "'__metadata__' must be an object of strings"},
      {"{'a':1,'a':1}", 0,
       "the safetensors header is not valid: duplicate object key near '\"a\"'"},
      {"[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[", 0,
       "the safetensors header is not valid: it is nested too deeply (max_header_depth, fixed)"},
      {"{" ENTRY("a", "U16", "", "0,2") "}", 2, "tensor 'a': opd does not support the dtype U16"},
      {"{" ENTRY("a", "U8", "-1", "0,1") "}", 1, "tensor 'a': 'shape' must be a list of sizes"},
      {"{" ENTRY("a", "U8", "1.0", "0,1") "}", 1, "tensor 'a': 'shape' must be a list of sizes"},
      {"{" ENTRY("a", "U8", "1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1", "0,1") "}", 1,
       "tensor 'a': 17 dimensions are past the limit of 16 (--max-rank)"},
      {"{" ENTRY("a", "U8", "4294967296,4294967296", "0,0") "}", 0,
       "tensor 'a': the size of its shape overflows"},
      {"{" ENTRY("a", "U8", "", "1,0") "}", 1, "tensor 'a': 'data_offsets' must be [begin, end]"},
      {"{" ENTRY("a", "U8", "", "0") "}", 1, "tensor 'a': 'data_offsets' must be [begin, end]"},
      {"{" ENTRY("a", "F16", "3", "0,4") "}", 4,
       "tensor 'a': F16 [3] needs 6 bytes, and 'data_offsets' gives it 4"},
      {"{" ENTRY("a", "U8", "4", "0,4") "}", 3,
       "tensor 'a': the file is cut short: its data has 3 bytes, and this ends at 4"},
      {"{" ENTRY("a", "U8", "2", "0,2") "," ENTRY("b", "U8", "2", "1,3") "}", 3,
       "tensors 'a' and 'b' overlap"},
      {"{" ENTRY("a", "U8", "", "2,3") "}", 3, "no tensor has the 2 bytes before 'a'"},
      {"{" ENTRY("a", "U8", "", "0,1") "}", 3, "no tensor has the last 2 bytes"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    assert_int_not_equal(read_file(file_of(cases[i].header, cases[i].data)), OPD_OK);
    assert_string_equal(err.message, cases[i].message);
  }
}

static void another_kind_of_file_is_named(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"", "not a safetensors file: it is too short"},
      {"version https://git-lfs", "not a safetensors file: it is a Git LFS pointer"},
      {"PK\3\4 and more", "not a safetensors file: it is a zip archive, as torch.save writes"},
      {"<!DOCTYPE html>", "not a safetensors file: it has no JSON header"},
      {"\xff\xff\xff\xff\xff\xff\xff\xff{}",
       "a safetensors header of 18446744073709551615 bytes is past the limit of 16 MiB "
       "(max_header, fixed)"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    assert_int_not_equal(read_file(opd_value_string(cases[i][0]).string), OPD_OK);
    assert_string_equal(err.message, cases[i][1]);
  }
}

static void a_file_that_is_cut_short_is_refused(void **state) {
  (void)state;
  for (opd_bytes file = file_of(sample, SAMPLE_DATA); file.len--;)
    assert_int_equal(read_file(file), OPD_INVALID_ARGUMENT);
}

static void a_damaged_file_is_refused_or_its_tensors_lie_within_it(void **state) {
  (void)state;
  opd_bytes whole = file_of(sample, SAMPLE_DATA);
  char *copy = malloc(whole.len);
  assert_non_null(copy);
  uint64_t seed = 1;
  size_t seen = 0;
  for (int round = 0; round < 5000; round++) {
    memcpy(copy, whole.at, whole.len);
    for (int i = 0; i <= round % 2; i++) {
      char other = whole.at[unit_random(&seed) % whole.len];
      copy[unit_random(&seed) % whole.len] = other;
    }
    if (read_file((opd_bytes){copy, whole.len}) != OPD_OK) continue;
    for (const opd_stored *t = found.at; t < found.at + found.len; t++, seen++) {
      size_t bytes = opd_dtype_size(t->dtype);
      for (size_t i = 0; i < t->ndim; i++) bytes *= (size_t)t->size[i];
      assert_int_equal(t->data.len, bytes);
      assert_in_range(t->data.at - copy, whole.len - SAMPLE_DATA, whole.len - bytes);
    }
  }
  free(copy);
  assert_true(seen > 100);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(tensors_are_found_by_name_in_any_order),
      cmocka_unit_test(a_file_may_have_no_tensors),
      cmocka_unit_test(a_corrupt_header_is_refused_by_name),
      cmocka_unit_test(another_kind_of_file_is_named),
      cmocka_unit_test(a_file_that_is_cut_short_is_refused),
      cmocka_unit_test(a_damaged_file_is_refused_or_its_tensors_lie_within_it),
  };
  arena = opd_arena_new();
  int failed = cmocka_run_group_tests(tests, NULL, NULL);
  opd_arena_free(arena);
  return failed;
}
