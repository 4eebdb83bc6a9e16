/* Note [A bounded cache]: releasing a storage only files its block, so it never stalls the caller,
 * however large. Once the cache is past its allowance, a take that needs fresh memory first gives
 * back as much, oldest blocks first. So the process holds at most its peak of live bytes plus the
 * allowance, and opd_allocator_trim returns the rest in slices. A take reuses the newest block of
 * its class, so those that only a past peak needed grow stale, and can go while work goes on. */
#include "allocator.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/queue.h>

#include "asan.h"
#include "discard.h"
#include "limit.h"
#include "pages.h"

enum { RED_ZONE = OPD_ASAN ? 64 : 0 };

enum {
  ALIGNMENT = 64,
  STEP_BITS = 3, /* eight classes to each doubling, so a block wastes an eighth at most */
  CLASS_COUNT = 64 << STEP_BITS,
  MAPPED_FROM = 1 << 20, /* smaller blocks come from malloc */
  ALLOWANCE = 256 << 20,
  TRIM_SLICE = 8 << 20,
  TRIM_BLOCK_COST = 4096, /* freeing a block takes as long as unmapping this many bytes */
  STALE_AGE = 5,

  /* Mappings start on a huge page, so the same element of two tensors would share a cache set, and
   * a load from one would wait on a store to the other. Each starts at one of several offsets. */
  COLOR_STEP = 4096 + 1024,
  COLOR_COUNT = 8,
  COLOR_ROOM = 64 << 10,
};

typedef struct block {
  opd_storage storage; /* first, so that a storage is its block */
  opd_allocator *owner;
  opd_account *account; /* or NULL */
  char *base, *data;
  size_t length; /* from `base` */
  size_t size_class;
  size_t filed; /* the period in which it was last released */
  LIST_ENTRY(block) by_class;
  TAILQ_ENTRY(block) by_age;
} block;

struct opd_allocator {
  size_t limit; /* without what is set aside */
  size_t aside;
  const opd_limit_row *row;
  size_t used;
  size_t cached; /* the lengths of the blocks in `by_age`, and `dying_length` */
  size_t mappings;
  size_t period;
  char *dying; /* what is left of a mapping that is being given back */
  size_t dying_length;
  TAILQ_HEAD(, block) by_age;
  LIST_HEAD(, block) by_class[CLASS_COUNT];
};

opd_account *opd_account_open(void) {
  opd_account *account = malloc(sizeof *account);
  if (account) *account = (opd_account){.refs = 1};
  return account;
}

void opd_account_close(opd_account *account) {
  if (--account->refs == 0) free(account);
}

size_t opd_account_used(const opd_account *account) { return account->used; }

static size_t room_in(const opd_allocator *a) {
  return a->used < a->limit ? a->limit - a->used : 0;
}

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

/* The class of a size, and how many bytes a block of that class has room for. */
static size_t classify(size_t size, size_t *capacity) {
  size_t last = (size ? size - 1 : 0) / ALIGNMENT;
  int shift = 63 - __builtin_clzll(last | 1U << STEP_BITS) - STEP_BITS;
  *capacity = (((last >> shift) + 1) << shift) * ALIGNMENT;
  return ((size_t)shift << STEP_BITS) + (last >> shift);
}

static void file_block(opd_storage *storage) {
  block *b = (block *)storage;
  opd_allocator *a = b->owner;
  a->used -= storage->size;
  if (b->account) {
    b->account->used -= storage->size;
    opd_account_close(b->account);
  }
  a->cached += b->length;
  b->filed = a->period;
  LIST_INSERT_HEAD(&a->by_class[b->size_class], b, by_class);
  TAILQ_INSERT_TAIL(&a->by_age, b, by_age);
  ASAN_POISON_MEMORY_REGION(b->data, storage->size);
  ASAN_POISON_MEMORY_REGION(storage, sizeof *storage);
}

static void unfile_block(opd_allocator *a, block *b) {
  ASAN_UNPOISON_MEMORY_REGION(&b->storage, sizeof b->storage);
  LIST_REMOVE(b, by_class);
  TAILQ_REMOVE(&a->by_age, b, by_age);
}

/* Frees the oldest cached block, or if it is a mapping, leaves that dying. */
static void evict_oldest(opd_allocator *a) {
  block *b = TAILQ_FIRST(&a->by_age);
  /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): TAILQ_REMOVE moves the head through a pointer. */
  unfile_block(a, b);
  ASAN_UNPOISON_MEMORY_REGION(b->base, b->length);
  if (b->length >= MAPPED_FROM) {
    a->dying = b->base;
    a->dying_length = b->length;
  } else {
    a->cached -= b->length;
    free(b->base);
  }
  free(b);
}

/* Gives back one small block, or about `wanted` bytes of a mapping. The cache is not empty. */
static void shed_some(opd_allocator *a, size_t wanted) {
  if (!a->dying_length) evict_oldest(a);
  if (!a->dying_length) return;
  size_t whole_pages = (least(wanted, a->dying_length) / OPD_HUGE_PAGE + 1) * OPD_HUGE_PAGE;
  size_t length = least(whole_pages, a->dying_length);
  opd_discard_mapping(a->dying, length);
  a->dying += length;
  a->dying_length -= length;
  a->cached -= length;
}

static void shed_to(opd_allocator *a, size_t target) {
  while (a->cached > target) shed_some(a, a->cached - target);
}

static block *new_block(opd_allocator *a, size_t size_class, size_t capacity) {
  bool mapped = capacity >= MAPPED_FROM;
  size_t length = mapped ? capacity + COLOR_ROOM : capacity;
  block *b = malloc(sizeof *b);
  if (!b) return NULL;
  char *base = mapped ? opd_pages_map(length) : aligned_alloc(ALIGNMENT, length);
  if (!base) {
    free(b);
    return NULL;
  }
  size_t color = mapped ? a->mappings++ % COLOR_COUNT * COLOR_STEP : 0;
  *b = (block){
      .owner = a, .base = base, .data = base + color, .length = length, .size_class = size_class};
  ASAN_POISON_MEMORY_REGION(base, length);
  return b;
}

/* See Note [A bounded cache]. */
static block *take_fresh(opd_allocator *a, size_t size, size_t size_class, size_t capacity) {
  size_t keep = a->cached > ALLOWANCE + capacity ? a->cached - capacity : ALLOWANCE;
  shed_to(a, least(keep, room_in(a) - least(room_in(a), size)));
  block *b = new_block(a, size_class, capacity);
  if (b) return b;
  shed_to(a, 0);
  opd_discard_finish();
  return new_block(a, size_class, capacity);
}

/* See Note [Totals]. Storages can outlast their accounts, so the sum of allowances is bounded too.
 */
static bool is_allowance(const opd_allocator *a, const opd_account *account, size_t size) {
  return account && size <= OPD_FEW_BYTES && account->used + size <= OPD_FEW_BYTES &&
         a->used + size <= a->limit + opd_limit.max_connections * OPD_FEW_BYTES;
}

static opd_status refuse(const opd_allocator *a, size_t size, opd_error *err) {
  opd_limit_refuse(
      err, a->row, OPD_RESOURCE_EXHAUSTED,
      "out of memory: %zu bytes more, with %zu in use%s, would pass the limit of %zu bytes", size,
      a->used + a->aside, a->aside ? " by tensors and segments" : "", a->limit + a->aside);
  return OPD_RESOURCE_EXHAUSTED;
}

/* Out of line, since nearly every take is plainly within both limits. */
__attribute__((noinline)) static opd_status check_room(const opd_allocator *a,
                                                       const opd_account *account, size_t size,
                                                       opd_error *err) {
  if (size > room_in(a) && !is_allowance(a, account, size)) return refuse(a, size, err);
  if (!account || size <= opd_limit.max_client_memory - account->used)
    return size > INT64_MAX / 2 ? opd_no_memory(err) : OPD_OK;
  return opd_refuse(err, max_client_memory, OPD_RESOURCE_EXHAUSTED,
                    "out of memory: %zu bytes more, with %zu in use by this client, would pass "
                    "its share of --max-memory, %zu bytes",
                    size, account->used, opd_limit.max_client_memory);
}

opd_status opd_allocator_take(opd_allocator *allocator, size_t size, opd_storage **out,
                              opd_error *err) {
  return opd_allocator_charge(allocator, NULL, size, out, err);
}

opd_status opd_allocator_charge(opd_allocator *allocator, opd_account *account, size_t size,
                                opd_storage **out, opd_error *err) {
  if (size > INT64_MAX / 2 || allocator->used + size > allocator->limit ||
      (account && account->used + size > opd_limit.max_client_memory))
    OPD_TRY(check_room(allocator, account, size, err));
  size_t capacity;
  size_t size_class = classify(size + RED_ZONE, &capacity);
  block *b = LIST_FIRST(&allocator->by_class[size_class]);
  if (b) {
    unfile_block(allocator, b);
    allocator->cached -= b->length;
  } else {
    b = take_fresh(allocator, size, size_class, capacity);
    if (!b)
      return opd_fail(err, OPD_RESOURCE_EXHAUSTED, "out of memory: the system refused %zu bytes",
                      size);
  }
  ASAN_UNPOISON_MEMORY_REGION(b->data, size);
  b->storage = (opd_storage){.refs = 1, .data = b->data, .size = size, .destroy = file_block};
  allocator->used += size;
  b->account = account;
  if (account) {
    account->refs++;
    account->used += size;
  }
  *out = &b->storage;
  return OPD_OK;
}

opd_status opd_allocator_set_aside(opd_allocator *allocator, size_t bytes, opd_error *err) {
  if (bytes > allocator->aside && bytes - allocator->aside > room_in(allocator))
    return refuse(allocator, bytes - allocator->aside, err);
  allocator->limit = allocator->limit + allocator->aside - bytes;
  allocator->aside = bytes;
  return OPD_OK;
}

size_t opd_allocator_used(const opd_allocator *allocator) { return allocator->used; }
size_t opd_allocator_cached(const opd_allocator *allocator) { return allocator->cached; }

static bool has_aged(const opd_allocator *a, size_t age) {
  const block *oldest = TAILQ_FIRST(&a->by_age);
  /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): see evict_oldest. */
  return a->dying_length || (oldest && a->period - oldest->filed >= age);
}

static bool trim(opd_allocator *a, size_t age) {
  for (size_t spent = 0; has_aged(a, age) && spent < TRIM_SLICE;) {
    size_t before = a->cached;
    shed_some(a, TRIM_SLICE - spent);
    spent += before - a->cached + TRIM_BLOCK_COST;
  }
  return has_aged(a, age);
}

bool opd_allocator_trim(opd_allocator *allocator) { return trim(allocator, 0); }
bool opd_allocator_trim_stale(opd_allocator *allocator) { return trim(allocator, STALE_AGE); }
void opd_allocator_age(opd_allocator *allocator) { allocator->period++; }

opd_allocator *opd_allocator_new(size_t limit, const char *flag) {
  opd_allocator *allocator = calloc(1, sizeof *allocator);
  if (!allocator) return NULL;
  allocator->limit = limit;
  allocator->row = opd_limit_find(flag);
  TAILQ_INIT(&allocator->by_age);
  return allocator;
}

void opd_allocator_free(opd_allocator *allocator) {
  if (!allocator) return;
  assert(allocator->used == 0);
  shed_to(allocator, 0);
  free(allocator);
}
