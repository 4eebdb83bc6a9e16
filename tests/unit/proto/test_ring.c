/* The two ends of a ring, in step, on two threads, and against a peer that writes anything. */
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ring.h"
#include "unit.h"

enum { ORDER = OPD_RING_MIN_ORDER, CAPACITY = 1 << ORDER, SIZE = OPD_RING_HEADER + 2 * CAPACITY };
enum { REQUESTS_WRITTEN = 0, REPLIES_READ = 512 + 128 }; /* offsets, from docs/protocol.md */

static char *memory;
static opd_ring client, server;
static char buffer[3 * CAPACITY];
static bool wake;

/* Any access past the end meets a guard page. */
static int map(void **state) {
  (void)state;
  size_t page = (size_t)getpagesize();
  size_t usable = (SIZE + page - 1) / page * page;
  static char *pages;
  if (!pages) pages = mmap(NULL, usable + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mprotect(pages, usable, PROT_READ | PROT_WRITE) != 0) return 1;
  memory = memset(pages + usable - SIZE, 0, SIZE);
  opd_ring_init(&client, memory, ORDER, OPD_RING_CLIENT);
  opd_ring_init(&server, memory, ORDER, OPD_RING_DAEMON);
  return 0;
}

static ssize_t put(opd_ring *ring, size_t len) {
  wake = false;
  return opd_ring_write(ring, &(struct iovec){buffer, len}, 1, &wake);
}

static ssize_t take(opd_ring *ring, size_t len) {
  wake = false;
  return opd_ring_read(ring, buffer, len, &wake);
}

static void poke(size_t offset, uint32_t word) { memcpy(memory + offset, &word, sizeof word); }

static void a_reader_that_dozes_is_woken_once(void **state) {
  (void)state;
  assert_true(opd_ring_doze(&server, OPD_RING_INPUT));
  assert_true(put(&client, 1) == 1 && wake);
  assert_true(put(&client, 1) == 1 && !wake);
  assert_false(opd_ring_doze(&server, OPD_RING_INPUT));
  opd_ring_rouse(&server);
  assert_true(put(&client, 1) == 1 && !wake);
  assert_int_equal(take(&client, 9), 0);
  assert_int_equal(take(&server, 9), 3);
}

static void a_writer_that_dozes_is_woken_by_room(void **state) {
  (void)state;
  assert_int_equal(put(&server, CAPACITY + 1), CAPACITY);
  assert_int_equal(put(&server, 1), 0);
  assert_true(opd_ring_doze(&server, OPD_RING_ROOM));
  assert_true(take(&client, 5) == 5 && wake);
  assert_false(opd_ring_doze(&server, OPD_RING_ROOM));
  assert_int_equal(put(&server, 9), 5);
}

static void an_impossible_cursor_is_refused(void **state) {
  (void)state;
  uint32_t written[] = {CAPACITY + 1, 1U << 31, UINT32_MAX};
  uint32_t read[] = {1, 1U << 31, -(uint32_t)CAPACITY - 1};
  for (int i = 0; i < 3; i++) {
    poke(REQUESTS_WRITTEN, written[i]);
    assert_true(opd_ring_is_ready(&server, OPD_RING_INPUT));
    assert_int_equal(take(&server, sizeof buffer), -1);
    poke(REPLIES_READ, read[i]);
    assert_true(opd_ring_is_ready(&server, OPD_RING_ROOM));
    assert_int_equal(put(&server, 1), -1);
  }
}

static void no_header_takes_an_end_out_of_bounds(void **state) {
  (void)state;
  uint64_t seed = 1;
  uint32_t read = 0;
  uint32_t written = 0;
  for (int i = 0; i < 20000; i++) {
    for (size_t offset = 0; offset < 1024; offset += 128) poke(offset, unit_random(&seed));
    uint32_t unread = unit_random(&seed) % (2 * CAPACITY);
    poke(REQUESTS_WRITTEN, read + unread);
    poke(REPLIES_READ, written - unread);
    bool possible = unread <= CAPACITY;
    assert_int_equal(take(&server, sizeof buffer), possible ? (ssize_t)unread : -1);
    assert_int_equal(put(&server, sizeof buffer), possible ? CAPACITY - (ssize_t)unread : -1);
    if (possible) read += unread, written += CAPACITY - unread;
  }
}

static void cursors_wrap_around(void **state) {
  (void)state;
  for (uint64_t moved = 0; moved < (1ULL << 32) + CAPACITY; moved += CAPACITY - 1)
    if (put(&client, CAPACITY - 1) != CAPACITY - 1 || take(&server, CAPACITY) != CAPACITY - 1)
      fail();
}

/* Two threads */

enum { STREAM = 4 << 20 };

typedef struct end {
  opd_ring *ring;
  uint64_t seed;
  struct end *peer;
  sem_t bell;
  size_t sent, received, wrong;
} end;

static char byte_at(size_t position) { return (char)(position * 2654435761U >> 13); }

static size_t some_length(end *e) {
  uint32_t longest = unit_random(&e->seed) % 4 ? 64 : 2 * CAPACITY;
  return 1 + unit_random(&e->seed) % longest;
}

/* Sleeps whenever it can do nothing, so a lost wake-up is a deadlock. */
static void *converse(void *arg) {
  end *e = arg;
  char bytes[2 * CAPACITY];
  while (e->sent < STREAM || e->received < STREAM) {
    bool must_wake = false;
    size_t len = some_length(e);
    if (len > STREAM - e->sent) len = STREAM - e->sent;
    for (size_t i = 0; i < len; i++) bytes[i] = byte_at(e->sent + i);
    struct iovec parts[] = {{bytes, len / 3}, {bytes + len / 3, len - len / 3}};
    e->sent += (size_t)opd_ring_write(e->ring, parts, 2, &must_wake);
    ssize_t got = opd_ring_read(e->ring, bytes, some_length(e), &must_wake);
    for (ssize_t i = 0; i < got; i++) e->wrong += bytes[i] != byte_at(e->received++);
    if (must_wake) sem_post(&e->peer->bell);
    int wanted =
        (e->sent < STREAM ? OPD_RING_ROOM : 0) | (e->received < STREAM ? OPD_RING_INPUT : 0);
    if (wanted && !opd_ring_is_ready(e->ring, wanted) && opd_ring_doze(e->ring, wanted))
      sem_wait(&e->bell);
  }
  return NULL;
}

static void two_threads_get_every_byte_in_order_and_miss_no_wake_up(void **state) {
  (void)state;
  end ends[2] = {{&client, 1, &ends[1]}, {&server, 2, &ends[0]}};
  pthread_t threads[2];
  alarm(120);
  for (int i = 0; i < 2; i++) sem_init(&ends[i].bell, 0, 0);
  for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, converse, &ends[i]);
  for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
  alarm(0);
  for (int i = 0; i < 2; i++) {
    assert_int_equal(ends[i].received, STREAM);
    assert_int_equal(ends[i].wrong, 0);
  }
}

/* An argument picks tests by name. */
int main(int argc, char **argv) {
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup(a_reader_that_dozes_is_woken_once, map),
      cmocka_unit_test_setup(a_writer_that_dozes_is_woken_by_room, map),
      cmocka_unit_test_setup(an_impossible_cursor_is_refused, map),
      cmocka_unit_test_setup(no_header_takes_an_end_out_of_bounds, map),
      cmocka_unit_test_setup(cursors_wrap_around, map),
      cmocka_unit_test_setup(two_threads_get_every_byte_in_order_and_miss_no_wake_up, map),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
