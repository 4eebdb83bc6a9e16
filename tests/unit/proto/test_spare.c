#include <malloc.h>
#include <pthread.h>
#include <string.h>

#include "spare.h"
#include "unit.h"

enum { COUNT = 20000, SIZE = 500 };

static void *blocks[COUNT];

static void take_all(void) {
  for (int i = 0; i < COUNT; i++) blocks[i] = opd_spare_take(SIZE);
}

static void *give_all(void *unused) {
  for (int i = 0; i < COUNT; i++) opd_spare_give(blocks[i], SIZE);
  return unused;
}

static void a_zeroed_block_shows_nothing_of_its_last_use(void **state) {
  (void)state;
  static const char zeros[2 * OPD_SPARE_LARGEST];
  for (size_t size = 1; size <= sizeof zeros; size++) {
    char *block = opd_spare_take_zeroed(size);
    assert_int_equal(memcmp(block, zeros, size), 0);
    opd_spare_give(memset(block, 0xff, size), size);
  }
}

static void a_thread_keeps_only_a_few_of_the_blocks_that_it_ends(void **state) {
  (void)state;
  size_t before = mallinfo2().uordblks;
  take_all();
  give_all(NULL);
  assert_in_range(mallinfo2().uordblks, 0, before + COUNT * SIZE / 20);
}

static void what_a_thread_keeps_ends_with_it(void **state) {
  (void)state;
  size_t before = mallinfo2().uordblks;
  for (int round = 0; round < 20; round++) {
    take_all();
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, give_all, NULL), 0);
    pthread_join(thread, NULL);
  }
  assert_in_range(mallinfo2().uordblks, 0, before + COUNT * SIZE / 20);
}

static void trimming_frees_what_a_thread_keeps(void **state) {
  (void)state;
  opd_spare_trim();
  size_t before = mallinfo2().uordblks;
  take_all();
  give_all(NULL);
  opd_spare_trim();
  assert_in_range(mallinfo2().uordblks, 0, before + 16 * (size_t)SIZE); /* malloc's own cache */
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_zeroed_block_shows_nothing_of_its_last_use),
      cmocka_unit_test(a_thread_keeps_only_a_few_of_the_blocks_that_it_ends),
      cmocka_unit_test(trimming_frees_what_a_thread_keeps),
      cmocka_unit_test(what_a_thread_keeps_ends_with_it),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
