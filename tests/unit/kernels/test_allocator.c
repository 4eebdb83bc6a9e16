#include "allocator.h"
#include "limit.h"
#include "unit.h"

#define MB ((size_t)1 << 20)

static opd_storage *take(opd_allocator *allocator, size_t size) {
  opd_error err;
  opd_storage *storage = NULL;
  assert_int_equal(opd_allocator_take(allocator, size, &storage, &err), OPD_OK);
  return storage;
}

static void storages_are_aligned_counted_and_apart(void **state) {
  (void)state;
  enum { SLOTS = 32 };
  opd_allocator *allocator = opd_allocator_new(SIZE_MAX, "--max-memory");
  opd_storage *live[SLOTS] = {0};
  size_t used = 0;
  uint64_t seed = 1;
  for (int round = 0; round < 2000; round++) {
    uint8_t slot = unit_random(&seed) % SLOTS;
    if (live[slot]) {
      const uint8_t *bytes = live[slot]->data;
      for (size_t i = live[slot]->size; i > 0; i /= 2) assert_int_equal(bytes[i - 1], slot);
      used -= live[slot]->size;
      opd_storage_release(live[slot]);
    }
    size_t scale = (size_t)1 << unit_random(&seed) % 23;
    size_t size = unit_random(&seed) % scale;
    live[slot] = take(allocator, size);
    assert_int_equal(live[slot]->size, size);
    assert_non_null(live[slot]->data);
    assert_int_equal((uintptr_t)live[slot]->data % 64, 0);
    memset(live[slot]->data, slot, size);
    used += size;
    assert_int_equal(opd_allocator_used(allocator), used);
  }
  for (int slot = 0; slot < SLOTS; slot++) opd_storage_release(live[slot]);
  opd_allocator_free(allocator);
}

static void a_released_block_serves_the_next_take_of_a_like_size(void **state) {
  (void)state;
  opd_allocator *allocator = opd_allocator_new(64 * MB, "--max-memory");
  for (size_t size = 1000; size <= 10000000; size *= 100) {
    opd_storage *first = take(allocator, size);
    void *data = first->data;
    opd_storage_release(first);
    opd_storage *second = take(allocator, size - 1);
    assert_ptr_equal(second->data, data);
    opd_storage_release(second);
  }
  opd_allocator_free(allocator);
}

static void a_take_past_the_limit_names_the_limit_and_its_flag(void **state) {
  (void)state;
  opd_allocator *allocator = opd_allocator_new(1000, "--max-memory");
  opd_storage *most = take(allocator, 900);
  opd_storage *refused = NULL;
  opd_error err;
  assert_int_equal(opd_allocator_take(allocator, SIZE_MAX, &refused, &err), OPD_RESOURCE_EXHAUSTED);
  assert_int_equal(opd_allocator_take(allocator, 101, &refused, &err), OPD_RESOURCE_EXHAUSTED);
  assert_string_equal(err.message,
                      "out of memory: 101 bytes more, with 900 in use, would pass the limit of "
                      "1000 bytes (--max-memory)");
  opd_storage_release(take(allocator, 100));
  opd_storage_release(most);
  opd_allocator_free(allocator);
}

static void a_take_that_the_system_refuses_is_an_error(void **state) {
  (void)state;
  opd_allocator *allocator = opd_allocator_new(SIZE_MAX, "--max-memory");
  opd_storage *refused = NULL;
  opd_error err;
  for (size_t size = SIZE_MAX; size > SIZE_MAX / 32; size /= 2)
    assert_int_equal(opd_allocator_take(allocator, size, &refused, &err), OPD_RESOURCE_EXHAUSTED);
  assert_int_equal(opd_allocator_used(allocator), 0);
  opd_allocator_free(allocator);
}

static void the_cache_makes_way_for_live_storage(void **state) {
  (void)state;
  opd_allocator *allocator = opd_allocator_new(64 * MB, "--max-memory");
  for (size_t size = MB / 2; size <= 64 * MB; size *= 2) {
    opd_storage *storage = take(allocator, size);
    assert_true(size + opd_allocator_cached(allocator) <= 64 * MB);
    opd_storage_release(storage);
  }
  opd_allocator_free(allocator);
}

static void ever_new_sizes_do_not_grow_the_cache_without_bound(void **state) {
  (void)state;
  opd_allocator *allocator = opd_allocator_new(SIZE_MAX, "--max-memory");
  for (size_t size = MB; size < 200 * MB; size += size / 8) {
    opd_storage *storage = take(allocator, size);
    assert_true(opd_allocator_cached(allocator) <= 256 * MB);
    opd_storage_release(storage);
  }
  opd_allocator_free(allocator);
}

static void trimming_empties_the_cache_in_slices(void **state) {
  (void)state;
  opd_allocator *allocator = opd_allocator_new(SIZE_MAX, "--max-memory");
  opd_storage_release(take(allocator, 100));
  opd_storage_release(take(allocator, 100 * MB));
  for (bool more = true; more;) {
    size_t before = opd_allocator_cached(allocator);
    more = opd_allocator_trim(allocator);
    assert_in_range(before - opd_allocator_cached(allocator), 1, 16 * MB);
  }
  assert_int_equal(opd_allocator_cached(allocator), 0);
  opd_allocator_free(allocator);
}

static void an_account_outlasts_its_holder_while_its_storages_live(void **state) {
  (void)state;
  opd_error err;
  opd_allocator *allocator = opd_allocator_new(MB, "--max-memory");
  opd_account *account = opd_account_open();
  opd_storage *large;
  opd_storage *empty;
  assert_int_equal(opd_allocator_charge(allocator, account, MB, &large, &err), OPD_OK);
  assert_int_equal(opd_allocator_charge(allocator, account, 0, &empty, &err), OPD_OK);
  assert_int_equal(opd_account_used(account), MB);
  opd_account_close(account);
  opd_storage_release(large);
  assert_int_equal(opd_account_used(account), 0);
  opd_storage_release(empty);
  opd_allocator_free(allocator);
}

static void blocks_that_steady_work_leaves_alone_grow_stale(void **state) {
  (void)state;
  opd_allocator *allocator = opd_allocator_new(SIZE_MAX, "--max-memory");
  opd_storage *peak[] = {take(allocator, 20 * MB), take(allocator, 2 * MB), take(allocator, 2 * MB),
                         take(allocator, 100)};
  const void *reused = peak[2]->data;
  for (size_t i = 0; i < 4; i++) opd_storage_release(peak[i]);
  size_t at_peak = opd_allocator_cached(allocator);
  for (int period = 0; period < 20; period++) {
    opd_storage *steady = take(allocator, 2 * MB);
    assert_ptr_equal(steady->data, reused);
    opd_storage_release(steady);
    opd_allocator_age(allocator);
    while (opd_allocator_trim_stale(allocator)) continue;
    if (period < 2) assert_int_equal(opd_allocator_cached(allocator), at_peak);
  }
  assert_in_range(opd_allocator_cached(allocator), 2 * MB, 3 * MB);
  opd_allocator_free(allocator);
}

static void the_allowances_of_clients_that_have_gone_are_bounded(void **state) {
  (void)state;
  enum { CONNECTIONS = 4 };
  size_t usual = opd_limit.max_connections;
  opd_limit.max_connections = CONNECTIONS;
  opd_allocator *allocator = opd_allocator_new(0, "--max-memory");
  opd_storage *left[CONNECTIONS + 1];
  for (int i = 0; i <= CONNECTIONS; i++) {
    opd_error err;
    opd_account *account = opd_account_open();
    assert_int_equal(opd_allocator_charge(allocator, account, OPD_FEW_BYTES, &left[i], &err),
                     i < CONNECTIONS ? OPD_OK : OPD_RESOURCE_EXHAUSTED);
    opd_account_close(account);
  }
  for (int i = 0; i < CONNECTIONS; i++) opd_storage_release(left[i]);
  opd_allocator_free(allocator);
  opd_limit.max_connections = usual;
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(storages_are_aligned_counted_and_apart),
      cmocka_unit_test(a_released_block_serves_the_next_take_of_a_like_size),
      cmocka_unit_test(an_account_outlasts_its_holder_while_its_storages_live),
      cmocka_unit_test(a_take_past_the_limit_names_the_limit_and_its_flag),
      cmocka_unit_test(a_take_that_the_system_refuses_is_an_error),
      cmocka_unit_test(the_cache_makes_way_for_live_storage),
      cmocka_unit_test(ever_new_sizes_do_not_grow_the_cache_without_bound),
      cmocka_unit_test(trimming_empties_the_cache_in_slices),
      cmocka_unit_test(blocks_that_steady_work_leaves_alone_grow_stale),
      cmocka_unit_test(the_allowances_of_clients_that_have_gone_are_bounded),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
