/* Linked into a copy of the daemon, fails the allocation that a test chooses and counts what is
 * live. The two share a `control`, in the file $OPD_FAULTS.
 *
 * The malloc family is replaced, so it fails inside libraries too. The rest is reached with the
 * linker's --wrap: mmap, and the daemon's own caches, which would otherwise serve most requests
 * for memory with no chance of failure. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "allocator.h"
#include "arena.h"
#include "asan.h"
#include "spare.h"
#include "task.h"

/* tests/harness/failing_daemon.py has the same layout. */
typedef struct {
  _Atomic int64_t first, last; /* the allocations that fail; none if `last` is 0 */
  _Atomic int64_t count;       /* allocations since the test last set this */
  _Atomic int64_t blocks, pages;
} control;

static control before_start;
static control *shared = &before_start;

/* Declares real_NAME, and begins the function that the daemon's calls of NAME go to. */
#define WRAP(name)                                       \
  __typeof__(name) real_##name __asm__("__real_" #name); \
  __typeof__(name) wrap_##name __asm__("__wrap_" #name)

/* For what the loader may call before AddressSanitizer is ready. */
#define EARLY __attribute__((no_sanitize("address")))

EARLY static bool fails(void) {
  if (!shared->last) return false;
  int64_t number = ++shared->count;
  if (number < shared->first || number > shared->last) return false;
  errno = ENOMEM;
  return true;
}

/* Mappings */

static int64_t pages_in(size_t len) {
  return (int64_t)((len + (size_t)getpagesize() - 1) / (size_t)getpagesize());
}

WRAP(mmap);
void *wrap_mmap(void *at, size_t len, int rights, int flags, int file, off_t offset) {
  void *mapped = fails() ? MAP_FAILED : real_mmap(at, len, rights, flags, file, offset);
  if (mapped != MAP_FAILED) shared->pages += pages_in(len);
  return mapped;
}

WRAP(munmap);
int wrap_munmap(void *at, size_t len) {
  shared->pages -= pages_in(len);
  return real_munmap(at, len);
}

__attribute__((constructor)) static void start(void) {
  const char *path = getenv("OPD_FAULTS");
  int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
  if (file < 0) abort();
  shared = real_mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (shared == MAP_FAILED) abort();
  close(file);
}

/* The malloc family. AddressSanitizer makes some blocks without it, so there the count of blocks
 * stays 0, and LeakSanitizer finds leaks instead. */

#if OPD_ASAN
#define NEXT(name) __asm__("__interceptor_" #name)
#else
#define NEXT(name) __asm__("__libc_" #name)
#endif
void *next_malloc(size_t size) NEXT(malloc);
void *next_calloc(size_t nmemb, size_t size) NEXT(calloc);
void *next_realloc(void *ptr, size_t size) NEXT(realloc);
void *next_memalign(size_t alignment, size_t size) NEXT(memalign);
void next_free(void *ptr) NEXT(free);

EARLY static void *counted(void *block, int change) {
  if (block && !OPD_ASAN) shared->blocks += change;
  return block;
}

#pragma GCC visibility push(default)
EARLY void *malloc(size_t size) { return fails() ? NULL : counted(next_malloc(size), 1); }

EARLY void *calloc(size_t nmemb, size_t size) {
  return fails() ? NULL : counted(next_calloc(nmemb, size), 1);
}

EARLY void *aligned_alloc(size_t alignment, size_t size) {
  return fails() ? NULL : counted(next_memalign(alignment, size), 1);
}

EARLY void *realloc(void *ptr, size_t size) {
  if (ptr && !size) return next_realloc(counted(ptr, -1), 0);
  return fails() ? NULL : counted(next_realloc(ptr, size), !ptr);
}

EARLY void free(void *ptr) { next_free(counted(ptr, -1)); }
#pragma GCC visibility pop

/* The daemon's caches */

WRAP(opd_spare_take);
void *wrap_opd_spare_take(size_t size) { return malloc(size); }

WRAP(opd_spare_take_zeroed);
void *wrap_opd_spare_take_zeroed(size_t size) { return calloc(1, size); }

WRAP(opd_spare_give);
void wrap_opd_spare_give(void *block, size_t size) {
  (void)size;
  free(block);
}

WRAP(opd_arena_alloc);
void *wrap_opd_arena_alloc(opd_arena *arena, size_t count, size_t size) {
  return count && size && fails() ? NULL : real_opd_arena_alloc(arena, count, size);
}

WRAP(opd_arena_string);
char *wrap_opd_arena_string(opd_arena *arena, const char *text, size_t len) {
  return fails() ? NULL : real_opd_arena_string(arena, text, len);
}

WRAP(opd_arena_defer);
opd_status wrap_opd_arena_defer(opd_arena *arena, void (*end)(void *), void *arg, opd_error *err) {
  if (!fails()) return real_opd_arena_defer(arena, end, arg, err);
  end(arg);
  return opd_no_memory(err);
}

WRAP(opd_arena_own);
opd_status wrap_opd_arena_own(opd_arena *arena, opd_tensor *tensor, opd_error *err) {
  if (!fails()) return real_opd_arena_own(arena, tensor, err);
  opd_tensor_release(tensor);
  return opd_no_memory(err);
}

/* It tries twice, so one failure of malloc would never reach its caller. */
WRAP(opd_allocator_take);
opd_status wrap_opd_allocator_take(opd_allocator *allocator, size_t size, opd_storage **out,
                                   opd_error *err) {
  while (opd_allocator_trim(allocator)) continue;
  return fails() ? opd_no_memory(err) : real_opd_allocator_take(allocator, size, out, err);
}

WRAP(opd_allocator_charge);
opd_status wrap_opd_allocator_charge(opd_allocator *allocator, opd_account *account, size_t size,
                                     opd_storage **out, opd_error *err) {
  while (opd_allocator_trim(allocator)) continue;
  return fails() ? opd_no_memory(err)
                 : real_opd_allocator_charge(allocator, account, size, out, err);
}

WRAP(opd_task_new);
opd_status wrap_opd_task_new(opd_share *share, void (*run)(void *), void *arg, opd_task **out,
                             opd_error *err) {
  opd_tasks_free_spares();
  return real_opd_task_new(share, run, arg, out, err);
}
