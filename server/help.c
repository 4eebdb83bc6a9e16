#include "help.h"

#include <stdio.h>
#include <string.h>

#include "limit.h"

enum { COLUMN = 37 };

static void print_flag(const char *name, const char *unit, const char *help) {
  printf("  --%s %-*s", name, COLUMN - 5 - (int)strlen(name), unit);
  for (const char *end; (end = strchr(help, '\n')); help = end + 1)
    printf("%.*s\n%*s", (int)(end - help), help, COLUMN, "");
  (void)fputs(help, stdout);
}

static void print_default(const opd_limit_row *row) {
  static const char *const suffixes[] = {"", "K", "M", "G"};
  size_t number = row->usual;
  if (number == OPD_MOST_OF_TOTAL) {
    printf(" (7/8 of --%s)\n", row[-1].flag);
  } else if (number == OPD_SIXTEENTHS(1)) {
    puts(" (1/16 to 1/8 of the memory)");
  } else if (number > row->most) {
    size_t sixteenths = SIZE_MAX - number;
    int common = __builtin_ctzll(sixteenths);
    printf(" (%zu/%d of the memory)\n", sixteenths >> common, 16 >> common);
  } else {
    int scale = 0;
    for (; strcmp(row->unit, "BYTES") == 0 && scale < 3 && number % 1024 == 0; scale++)
      number /= 1024;
    printf(" (%zu%s)\n", number, suffixes[scale]);
  }
}

void opd_help_begin(void) {
  puts(
      "usage: opd [OPTION]...\n"
      "Runs PyTorch's operators for other processes, until SIGTERM or SIGINT.\n");
}

void opd_help_add(const char *name, const char *unit, const char *help) {
  print_flag(name, unit, help);
  putchar('\n');
}

void opd_help_end(void) {
  puts(
      "  --help, --version\n\n"
      "An option --foo-bar that is not given is read from $OPD_FOO_BAR. There, commas\n"
      "separate the values of a repeatable one.\n\n"
      "Limits. BYTES may end in K, M, G or T, which are powers of 1024.");
  const opd_limit_row *row = opd_limit_rows;
  for (; row->flag; row++) {
    print_flag(row->flag, row->unit, row->what);
    print_default(row);
  }
  puts("\nFixed limits.");
  for (; row < opd_limit_rows + OPD_LIMIT_COUNT; row++) {
    printf("  %-*s%s", COLUMN - 2, row->name, row->what);
    print_default(row);
  }
}
