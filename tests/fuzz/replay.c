/* Stands in for libFuzzer: fuzz_NAME [--random COUNT] [FILE or FOLDER]... gives the target so many
 * seeded random inputs, and each file. */
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "fuzz.h"

static char current[4096]; /* a line that names the input */
static size_t file_count;

static void name_the_input(int number) {
  (void)!write(STDERR_FILENO, current, strlen(current));
  (void)signal(number, SIG_DFL);
  (void)raise(number);
}

static int replay_file(const char *path, const struct stat *about, int kind, struct FTW *place) {
  (void)place;
  if (kind != FTW_F) return kind != FTW_D;
  (void)snprintf(current, sizeof current, "the input was %s\n", path);
  size_t size = (size_t)about->st_size;
  uint8_t *data = malloc(size + !size);
  FILE *file = fopen(path, "rbe");
  FUZZ_REQUIRE(data && file && fread(data, 1, size, file) == size && fclose(file) == 0);
  LLVMFuzzerTestOneInput(data, size);
  free(data);
  file_count++;
  return 0;
}

static void replay_random(unsigned long count) {
  uint64_t state = 0;
  for (unsigned long i = 0; i < count; i++) {
    uint64_t words[32];
    for (size_t w = 0; w < FUZZ_COUNT(words); w++) words[w] = fuzz_random(&state);
    (void)snprintf(current, sizeof current, "the input was the last of --random %lu\n", i + 1);
    LLVMFuzzerTestOneInput((const uint8_t *)words, sizeof words);
  }
}

/* Nothing calls a mutator here, but it is built, so that it keeps up with the code. */
/* NOLINTNEXTLINE(readability-non-const-parameter) */
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size) {
  (void)data, (void)max_size;
  return size;
}

int main(int argc, char **argv) {
  (void)signal(SIGABRT, name_the_input);
  for (int i = 1; i < argc; i++) {
    size_t before = file_count;
    if (strcmp(argv[i], "--random") == 0 && i + 1 < argc) {
      replay_random(strtoul(argv[++i], NULL, 10));
    } else if (nftw(argv[i], replay_file, 4, 0) != 0 || file_count == before) {
      (void)fprintf(stderr, "%s: found nothing to replay\n", argv[i]);
      return 1;
    }
  }
  return 0;
}
