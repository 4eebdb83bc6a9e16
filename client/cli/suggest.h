/* suggest.h: finds the name that a mistyped one was meant to be. */
#ifndef OPCTL_SUGGEST_H
#define OPCTL_SUGGEST_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
  const char *typed;
  size_t to_beat; /* a candidate must be fewer edits away than this */
} opctl_guess;

opctl_guess opctl_guess_for(const char *typed);

/* Says whether this candidate is plausible, and nearer than all before it. */
bool opctl_guess_consider(opctl_guess *guess, const char *candidate, size_t len);

#endif
