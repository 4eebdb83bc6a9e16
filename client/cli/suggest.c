#include "suggest.h"

#include <ctype.h>
#include <string.h>

enum { LONGEST = 96 };

static size_t least(size_t a, size_t b) { return a < b ? a : b; }
static bool alike(char a, char b) { return tolower((unsigned char)a) == tolower((unsigned char)b); }

/* The fewest insertions, deletions, changes and swaps of neighbours that turn `a` into `b`. */
static size_t distance(const char *a, size_t a_len, const char *b, size_t b_len) {
  unsigned char edits[LONGEST + 1][LONGEST + 1];
  for (size_t i = 0; i <= a_len; i++) {
    for (size_t j = 0; j <= b_len; j++) {
      size_t best = i + j;
      if (i && j) {
        best = least(edits[i - 1][j], edits[i][j - 1]) + 1;
        best = least(best, edits[i - 1][j - 1] + !alike(a[i - 1], b[j - 1]));
      }
      if (i > 1 && j > 1 && alike(a[i - 1], b[j - 2]) && alike(a[i - 2], b[j - 1]))
        best = least(best, edits[i - 2][j - 2] + 1);
      edits[i][j] = (unsigned char)best;
    }
  }
  return edits[a_len][b_len];
}

opctl_guess opctl_guess_for(const char *typed) {
  return (opctl_guess){typed, least(strlen(typed) / 5, 2) + 2};
}

bool opctl_guess_consider(opctl_guess *guess, const char *candidate, size_t len) {
  size_t typed_len = strlen(guess->typed);
  if (typed_len > LONGEST || len > LONGEST) return false;
  size_t edits = distance(guess->typed, typed_len, candidate, len);
  if (edits >= guess->to_beat) return false;
  guess->to_beat = edits;
  return true;
}
