/* Preloaded into a program, counts its trips to glibc's allocator in the file $OPD_MALLOC_COUNT. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

void *glibc_malloc(size_t size) __asm__("__libc_malloc");
void *glibc_calloc(size_t nmemb, size_t size) __asm__("__libc_calloc");
void *glibc_realloc(void *ptr, size_t size) __asm__("__libc_realloc");
void *glibc_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");

static _Atomic uint64_t before_start;
static _Atomic uint64_t *trips = &before_start;

__attribute__((constructor)) static void start(void) {
  const char *path = getenv("OPD_MALLOC_COUNT");
  int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
  if (file < 0) abort();
  trips = mmap(NULL, sizeof *trips, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (trips == MAP_FAILED) abort();
  close(file);
}

static void *counted(void *block) {
  ++*trips;
  return block;
}

#pragma GCC visibility push(default)
void *malloc(size_t size) { return counted(glibc_malloc(size)); }
void *calloc(size_t nmemb, size_t size) { return counted(glibc_calloc(nmemb, size)); }
void *realloc(void *ptr, size_t size) { return counted(glibc_realloc(ptr, size)); }
void *aligned_alloc(size_t alignment, size_t size) {
  return counted(glibc_memalign(alignment, size));
}
#pragma GCC visibility pop
