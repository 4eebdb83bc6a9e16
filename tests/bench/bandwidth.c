/* THREADS BYTES: prints how many bytes a second those threads read from a block of memory, with
 * whichever number of interleaved streams is fastest. */
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "cpu/vec.h"
#include "measure.h"

enum { MAX_THREADS = 256, MAX_STREAMS = 8, LINE = 64, ROUNDS = 5 };

static char *block;
static long threads, share, streams;

static void *read_share(void *start) {
  const char *from = start;
  long length = share / streams;
  opd_vu32 seen = {0};
  for (long at = 0; at + LINE <= length; at += LINE)
    for (long stream = 0; stream < streams; stream++)
      for (int part = 0; part < LINE; part += OPD_VEC_BYTES)
        seen |= (opd_vu32)opd_vf32_load(from + stream * length + at + part);
  if (!seen[0]) errx(1, "the block has lost its bytes");
  return NULL;
}

static void read_block(void *unused) {
  (void)unused;
  pthread_t others[MAX_THREADS];
  const long count = threads;
  for (long i = 1; i < count; i++)
    if (pthread_create(&others[i], NULL, read_share, block + i * share)) errx(1, "no thread");
  read_share(block);
  for (long i = 1; i < count; i++) pthread_join(others[i], NULL);
}

int main(int argc, char **argv) {
  threads = argc == 3 ? strtol(argv[1], NULL, 10) : 0;
  if (threads < 1 || threads > MAX_THREADS) errx(2, "expected THREADS BYTES");
  share = strtol(argv[2], NULL, 10) / threads;
  size_t size = (size_t)(share * threads);
  block = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) err(1, "mmap");
  madvise(block, size, MADV_HUGEPAGE);
  memset(block, 1, size);
  double best = 0;
  for (streams = 1; streams <= MAX_STREAMS; streams *= 2)
    best = fmax(best, 1e9 * (double)size / bench_median(ROUNDS, read_block, NULL));
  printf("%.0f\n", best);
  return 0;
}
