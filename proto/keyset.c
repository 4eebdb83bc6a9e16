#include "keyset.h"

#include <stdio.h>

/* Lowest first. Backends take the low bits, in the order of opd_device, and these the next. */
typedef enum {
  DENSE,
  BACKEND_SELECT,
  PYTHON,
  INPLACE_OR_VIEW,
  AUTOGRAD,
  TRACER,
  AUTOCAST,
  BATCHED,
  BUILT_IN_COUNT, /* own keys follow, in no order */
  FUNCTIONALITY_COUNT = BUILT_IN_COUNT + OPD_MAX_OWN_KEYS
} functionality;

enum { BACKEND_COUNT = OPD_DEVICE_END - 1 };
#define BACKEND_BIT(device) ((UINT64_C(1) << (device)) >> 1)
#define FUNCTIONALITY_BIT(f) (UINT64_C(1) << (BACKEND_COUNT + (f)))
#define ALL_BACKENDS (FUNCTIONALITY_BIT(0) - 1)
#define ALL_OWN (FUNCTIONALITY_BIT(FUNCTIONALITY_COUNT) - FUNCTIONALITY_BIT(BUILT_IN_COUNT))

#define ROW(name, f, device) \
  [OPD_KEY_##name] = {#name, FUNCTIONALITY_BIT(f) | BACKEND_BIT(device), device},
static const struct {
  const char *name;
  uint64_t bits;
  opd_device device;
} keys[OPD_KEY_COUNT] = {[OPD_KEY_Undefined] = {"Undefined"},
                         [OPD_KEY_BatchRule] = {"BatchRule"},
                         [OPD_KEY_Program] = {"Program"},
                         [OPD_KEY_Autograd] = {"Autograd"},
                         [OPD_KEY_CompositeExplicitAutograd] = {"CompositeExplicitAutograd"},
                         [OPD_KEY_CompositeImplicitAutograd] = {"CompositeImplicitAutograd"},
                         OPD_RUNTIME_KEYS(ROW)};

#define CELL(name, f, device) [f][device] = OPD_KEY_##name,
static const uint8_t key_at[BUILT_IN_COUNT][OPD_DEVICE_END] = {OPD_RUNTIME_KEYS(CELL)};

/* See Note [Own keys]. */
static struct {
  char name[OPD_MAX_LAYER_NAME + 1];
  size_t holds; /* one until it ends, and one for each pin */
} own[FUNCTIONALITY_COUNT];
static uint64_t live_own;
/* What each functionality outranks, apart from what follows from the order of the built-in ones. */
static uint64_t outranks[FUNCTIONALITY_COUNT];

static const char *nicknames[OPD_DEVICE_END];

static int bit_width(uint64_t bits) { return bits ? 64 - __builtin_clzll(bits) : 0; }
/* The functionality with the highest bit, or -1. */
static int last_of(uint64_t bits) { return bit_width(bits >> BACKEND_COUNT) - 1; }
static int functionality_of_own(opd_key key) { return BUILT_IN_COUNT + (key - OPD_FIRST_OWN_KEY); }
static opd_key own_key_of(int f) { return OPD_FIRST_OWN_KEY + (f - BUILT_IN_COUNT); }

static uint64_t bits_of(opd_key key) {
  return opd_key_is_own(key) ? FUNCTIONALITY_BIT(functionality_of_own(key)) : keys[key].bits;
}

static uint64_t below(int f) {
  return outranks[f] | (f < BUILT_IN_COUNT ? FUNCTIONALITY_BIT(f) - 1 : ALL_BACKENDS);
}

/* Keys */

const char *opd_key_name(opd_key key) {
  return opd_key_is_own(key) ? own[functionality_of_own(key)].name : keys[key].name;
}

static bool is_called(opd_key key, const char *name, size_t len) {
  if (opd_key_is_own(key) && !(live_own & bits_of(key))) return false;
  const char *names[] = {opd_key_name(key),
                         opd_key_is_backend(key) ? nicknames[keys[key].device] : NULL};
  for (size_t i = 0; i < 2 && names[i]; i++)
    if (strlen(names[i]) == len && memcmp(names[i], name, len) == 0) return true;
  return false;
}

bool opd_key_parse(const char *name, size_t len, opd_key *out) {
  for (opd_key key = 0; key < OPD_KEY_COUNT; key++) {
    if (is_called(key, name, len)) {
      *out = key;
      return true;
    }
  }
  return false;
}

bool opd_key_is_backend(opd_key key) { return keys[key].bits & FUNCTIONALITY_BIT(DENSE); }
bool opd_key_is_private_backend(opd_key key) {
  return opd_key_is_backend(key) && key != OPD_KEY_CPU && key != OPD_KEY_Meta;
}
bool opd_key_is_autograd(opd_key key) { return keys[key].bits & FUNCTIONALITY_BIT(AUTOGRAD); }
bool opd_key_sees_batches(opd_key key) {
  if (opd_key_is_own(key)) return outranks[functionality_of_own(key)] & FUNCTIONALITY_BIT(BATCHED);
  return key == OPD_KEY_FuncTorchBatched || key == OPD_KEY_BatchRule || key == OPD_KEY_Program;
}
opd_device opd_key_device(opd_key key) { return keys[key].device; }
opd_key opd_key_of_device(opd_device device) { return key_at[DENSE][device]; }

/* Sets */

opd_keyset opd_keyset_of(opd_key key) { return (opd_keyset){bits_of(key)}; }

opd_keyset opd_keyset_of_device(opd_device device) {
  uint64_t bits = BACKEND_BIT(device) | FUNCTIONALITY_BIT(DENSE) |
                  FUNCTIONALITY_BIT(INPLACE_OR_VIEW) | FUNCTIONALITY_BIT(AUTOGRAD);
  return (opd_keyset){device == OPD_CPU ? bits | FUNCTIONALITY_BIT(AUTOCAST) : bits};
}

opd_keyset opd_keyset_full(void) {
  return (opd_keyset){FUNCTIONALITY_BIT(FUNCTIONALITY_COUNT) - 1};
}

opd_keyset opd_keyset_full_after(opd_key key) {
  int f = last_of(bits_of(key));
  return (opd_keyset){f < 0 ? ALL_BACKENDS : below(f)};
}

opd_keyset opd_keyset_above(opd_key key) {
  return (opd_keyset){opd_keyset_full().bits & ~opd_keyset_full_after(key).bits & ~bits_of(key)};
}

opd_keyset opd_keyset_difference(opd_keyset a, opd_keyset b) {
  return (opd_keyset){a.bits & (~b.bits | ALL_BACKENDS)};
}

bool opd_keyset_has(opd_keyset set, opd_key key) {
  uint64_t bits = bits_of(key);
  return bits && (set.bits & bits) == bits;
}

opd_device opd_keyset_highest_backend(opd_keyset set) { return bit_width(set.bits & ALL_BACKENDS); }

/* The functionality that outranks the others, or -1. */
static int top_of(uint64_t bits) {
  int top = last_of(bits & ~ALL_OWN);
  for (int f; bits & ALL_OWN; bits &= ~FUNCTIONALITY_BIT(f)) {
    f = last_of(bits);
    if (top < 0 || (outranks[f] & FUNCTIONALITY_BIT(top))) top = f;
  }
  return top;
}

opd_key opd_keyset_highest(opd_keyset set) {
  int top = top_of(set.bits);
  if (top < 0) return OPD_KEY_Undefined;
  if (top >= BUILT_IN_COUNT) return own_key_of(top);
  opd_key plain = key_at[top][OPD_NO_DEVICE];
  return plain ? plain : key_at[top][opd_keyset_highest_backend(set)];
}

/* Appends the members of `bits` to the `count` that `out` has. */
static size_t list_members(uint64_t bits, opd_key *out, size_t count) {
  int top = top_of(bits);
  if (top < 0) return count;
  count = list_members(bits & ~FUNCTIONALITY_BIT(top), out, count);
  if (top >= BUILT_IN_COUNT) out[count++] = own_key_of(top);
  for (int device = 0; top < BUILT_IN_COUNT && device < OPD_DEVICE_END; device++)
    if (opd_keyset_has((opd_keyset){bits}, key_at[top][device])) out[count++] = key_at[top][device];
  return count;
}

size_t opd_keyset_members(opd_keyset set, opd_key out[OPD_SLOT_COUNT]) {
  return list_members(set.bits & (~ALL_OWN | live_own), out, 0);
}

/* Own keys */

bool opd_key_create(const char *name, opd_key above, opd_key *out) {
  int f = BUILT_IN_COUNT;
  while (f < FUNCTIONALITY_COUNT && own[f].holds) f++;
  if (f == FUNCTIONALITY_COUNT) return false;
  int base = last_of(bits_of(above));
  for (int other = 0; other < FUNCTIONALITY_COUNT; other++) {
    outranks[other] &= ~FUNCTIONALITY_BIT(f);
    if (below(other) & FUNCTIONALITY_BIT(base)) outranks[other] |= FUNCTIONALITY_BIT(f);
  }
  outranks[f] = below(base) | FUNCTIONALITY_BIT(base);
  (void)snprintf(own[f].name, sizeof own[f].name, "%s", name);
  own[f].holds = 1;
  live_own |= FUNCTIONALITY_BIT(f);
  *out = own_key_of(f);
  return true;
}

void opd_key_end(opd_key key) {
  live_own &= ~bits_of(key);
  opd_keyset_unpin(opd_keyset_of(key));
}

void opd_keyset_pin(opd_keyset *pinned, opd_keyset more) {
  for (uint64_t rest; (rest = more.bits & ALL_OWN & ~pinned->bits);) {
    own[last_of(rest)].holds++;
    pinned->bits |= FUNCTIONALITY_BIT(last_of(rest));
  }
}

void opd_keyset_unpin(opd_keyset pinned) {
  for (uint64_t rest = pinned.bits; rest; rest &= ~FUNCTIONALITY_BIT(last_of(rest)))
    own[last_of(rest)].holds--;
}

/* Names of backends */

void opd_device_set_nickname(opd_device device, const char *name) { nicknames[device] = name; }
const char *opd_device_nickname(opd_device device) { return nicknames[device]; }

opd_device opd_device_called(const char *name) {
  opd_device found = opd_device_parse(name);
  for (opd_device device = 0; !found && device < OPD_DEVICE_END; device++)
    if (nicknames[device] && strcmp(nicknames[device], name) == 0) found = device;
  return found;
}
