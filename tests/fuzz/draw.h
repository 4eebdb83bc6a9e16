/* draw.h: makes boxed arguments for a schema from the bytes of an input.
 *
 * Note [Plausible, then odd]: arguments drawn apart would seldom suit each other. So a call first
 * draws a dtype and some sizes, each named by a letter, and a hint spells an argument's shape or
 * value in those letters. Then, at a rate that is drawn too, a choice is made oddly instead.
 *
 * A change to the order of the draws changes what the inputs in the corpus mean. */
#ifndef OPD_FUZZ_DRAW_H
#define OPD_FUZZ_DRAW_H

#include "fuzz.h"
#include "schema.h"

typedef struct {
  opd_arena *arena; /* holds the values */
  opd_bytes input;  /* each byte alters one draw of... */
  uint64_t state;   /* ...this generator */
  bool on_meta;     /* the same tensors, with no data */
  int64_t level;    /* of a vmap, at which most tensors are batched; or 0 */
  int64_t batch_size;
  /* The rest is private. */
  const char *op;
  unsigned odd_rate; /* in 256 */
  opd_dtype dtype;
  size_t rank;
  int64_t letters[128];
  opd_tensor *latest;
} fuzz_draw;

/* The same draw gives the same values, in new memory. */
opd_value *fuzz_draw_arguments(fuzz_draw draw, const opd_schema *schema);

void fuzz_print_value(const opd_value *value); /* on the standard error */

/* Between the files that draw */

static inline unsigned fuzz_below(fuzz_draw *d, unsigned bound) { /* 256 at most */
  return ((fuzz_random(&d->state) ^ fuzz_take(&d->input, 1)) & 255) % bound;
}
static inline bool fuzz_is_odd(fuzz_draw *d) { return fuzz_below(d, 256) < d->odd_rate; }
#define FUZZ_PICK(d, array) ((array)[fuzz_below(d, FUZZ_COUNT(array))])

int64_t fuzz_odd_int(uint64_t which);
double fuzz_odd_float(uint64_t which);

void fuzz_draw_letters(fuzz_draw *d);
const char *fuzz_hint(const fuzz_draw *d, const char *argument); /* or NULL */

/* Fills `out`, which has room for OPD_MAX_DIMS + 1, and returns the count. */
size_t fuzz_spell(fuzz_draw *d, const char *hint, int64_t *out);

opd_tensor *fuzz_draw_tensor(fuzz_draw *d, const opd_argument *arg, const char *hint);

#endif
