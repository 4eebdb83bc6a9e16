/* answer.h: builds a nested result in a request's arena. Strings are borrowed, so the handler must
 * not give way between taking one and returning. */
#ifndef OPD_ANSWER_H
#define OPD_ANSWER_H

#include "arena.h"
#include "registry.h"

/* Running out of memory is remembered here, and reported once by opd_answer_check. */
typedef struct {
  opd_arena *arena;
  bool failed;
  const opd_owner *reader; /* for opd_answer_identity */
} opd_answer;

typedef struct {
  const char *name;
  opd_value value;
} opd_member;

/* A MAP, as in OPD_RECORD(a, {"lost", lost}, {"calls", calls}). */
#define OPD_RECORD(a, ...)                          \
  opd_answer_record(a, (opd_member[]){__VA_ARGS__}, \
                    sizeof((opd_member[]){__VA_ARGS__}) / sizeof(opd_member))
opd_value opd_answer_record(opd_answer *a, const opd_member *members, size_t count);

/* `list` starts as OPD_EMPTY_LIST, and grows only by this. */
#define OPD_EMPTY_LIST opd_value_list(NULL, 0)
void opd_answer_append(opd_answer *a, opd_value *list, opd_value item);
opd_value opd_answer_text(opd_answer *a, const char *text); /* a copy */

opd_value opd_answer_keys(opd_answer *a, opd_keyset keys); /* their names, lowest first */
/* Another user's process is left out, unless the reader may watch. */
opd_value opd_answer_identity(opd_answer *a, const opd_identity *identity);

static inline opd_status opd_answer_check(const opd_answer *a, opd_error *err) {
  return a->failed ? opd_no_memory(err) : OPD_OK;
}

#endif
