#include "spare.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "asan.h"

static const bool keeping = !OPD_ASAN;

/* A shelf holds blocks of one multiple of STEP: enough for a deep pipeline, or SHELF_BYTES. */
enum { STEP = 64, SHELF_COUNT = OPD_SPARE_LARGEST / STEP + 1, SHELF_BYTES = 256 << 10 };

typedef struct spare {
  struct spare *next;
} spare;

typedef struct {
  spare *top;
  size_t bytes;
} shelf;

typedef struct {
  bool watched; /* the end of the thread will empty it */
  shelf shelves[SHELF_COUNT];
} store;

static _Thread_local store own;
static pthread_key_t thread_end;
static bool has_thread_end;

static void empty(void *arg) {
  store *ending = arg;
  for (shelf *at = ending->shelves; at < ending->shelves + SHELF_COUNT; at++) {
    for (spare *block = at->top, *next; block; block = next) {
      next = block->next;
      free(block);
    }
  }
  *ending = (store){0};
}

void opd_spare_trim(void) { empty(&own); }

static void make_key(void) { has_thread_end = pthread_key_create(&thread_end, empty) == 0; }

static bool watch_thread(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, make_key);
  own.watched = has_thread_end && pthread_setspecific(thread_end, &own) == 0;
  return own.watched;
}

static bool is_kept(size_t size) { return keeping && size <= OPD_SPARE_LARGEST; }
static size_t steps_in(size_t size) { return size ? (size + STEP - 1) / STEP : 1; }

void *opd_spare_take(size_t size) {
  if (!is_kept(size)) return malloc(size);
  size_t steps = steps_in(size);
  shelf *from = &own.shelves[steps];
  spare *block = from->top;
  if (!block) return malloc(steps * STEP);
  from->top = block->next;
  from->bytes -= steps * STEP;
  return block;
}

void *opd_spare_take_zeroed(size_t size) {
  if (!is_kept(size)) return calloc(1, size);
  void *block = opd_spare_take(size);
  return block ? memset(block, 0, size) : NULL;
}

void opd_spare_give(void *block, size_t size) {
  size_t steps = steps_in(size);
  shelf *to = block && is_kept(size) ? &own.shelves[steps] : NULL;
  if (!to || to->bytes >= SHELF_BYTES || !(own.watched || watch_thread())) {
    free(block);
    return;
  }
  *(spare *)block = (spare){to->top};
  to->top = block;
  to->bytes += steps * STEP;
}
