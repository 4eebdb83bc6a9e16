#include "keyset.h"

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
  FUNCTIONALITY_COUNT
} functionality;

enum { BACKEND_COUNT = OPD_DEVICE_END - 1 };
#define BACKEND_BIT(device) ((UINT64_C(1) << (device)) >> 1)
#define FUNCTIONALITY_BIT(f) (UINT64_C(1) << (BACKEND_COUNT + (f)))
#define ALL_BACKENDS (FUNCTIONALITY_BIT(0) - 1)

#define ROW(name, f, device) \
  [OPD_KEY_##name] = {#name, FUNCTIONALITY_BIT(f) | BACKEND_BIT(device), device},
static const struct {
  const char *name;
  uint64_t bits;
  opd_device device;
} keys[OPD_KEY_COUNT] = {[OPD_KEY_Undefined] = {"Undefined"},
                         [OPD_KEY_Autograd] = {"Autograd"},
                         [OPD_KEY_CompositeExplicitAutograd] = {"CompositeExplicitAutograd"},
                         [OPD_KEY_CompositeImplicitAutograd] = {"CompositeImplicitAutograd"},
                         OPD_RUNTIME_KEYS(ROW)};

#define CELL(name, f, device) [f][device] = OPD_KEY_##name,
static const uint8_t key_at[FUNCTIONALITY_COUNT][OPD_DEVICE_END] = {OPD_RUNTIME_KEYS(CELL)};

const char *opd_key_name(opd_key key) { return keys[key].name; }

bool opd_key_parse(const char *name, size_t len, opd_key *out) {
  for (opd_key key = 0; key < OPD_KEY_COUNT; key++) {
    if (strlen(keys[key].name) == len && memcmp(keys[key].name, name, len) == 0) {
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
opd_device opd_key_device(opd_key key) { return keys[key].device; }
opd_key opd_key_of_device(opd_device device) { return key_at[DENSE][device]; }

opd_keyset opd_keyset_of(opd_key key) { return (opd_keyset){keys[key].bits}; }

opd_keyset opd_keyset_of_device(opd_device device) {
  uint64_t bits = BACKEND_BIT(device) | FUNCTIONALITY_BIT(DENSE) |
                  FUNCTIONALITY_BIT(INPLACE_OR_VIEW) | FUNCTIONALITY_BIT(AUTOGRAD);
  return (opd_keyset){device == OPD_CPU ? bits | FUNCTIONALITY_BIT(AUTOCAST) : bits};
}

opd_keyset opd_keyset_full(void) {
  return (opd_keyset){FUNCTIONALITY_BIT(FUNCTIONALITY_COUNT) - 1};
}

opd_keyset opd_keyset_full_after(opd_key key) {
  uint64_t bit = keys[key].bits & ~ALL_BACKENDS;
  return (opd_keyset){bit ? bit - 1 : ALL_BACKENDS};
}

opd_keyset opd_keyset_difference(opd_keyset a, opd_keyset b) {
  return (opd_keyset){a.bits & (~b.bits | ALL_BACKENDS)};
}

bool opd_keyset_has(opd_keyset set, opd_key key) {
  return keys[key].bits && (set.bits & keys[key].bits) == keys[key].bits;
}

static int bit_width(uint64_t bits) { return bits ? 64 - __builtin_clzll(bits) : 0; }

opd_device opd_keyset_highest_backend(opd_keyset set) { return bit_width(set.bits & ALL_BACKENDS); }

opd_key opd_keyset_highest(opd_keyset set) {
  int top = bit_width(set.bits >> BACKEND_COUNT) - 1;
  if (top < 0) return OPD_KEY_Undefined;
  opd_key plain = key_at[top][OPD_NO_DEVICE];
  return plain ? plain : key_at[top][opd_keyset_highest_backend(set)];
}

size_t opd_keyset_members(opd_keyset set, opd_key out[OPD_SLOT_COUNT]) {
  size_t count = 0;
  for (int f = 0; f < FUNCTIONALITY_COUNT; f++) {
    for (int device = 0; device < OPD_DEVICE_END; device++)
      if (opd_keyset_has(set, key_at[f][device])) out[count++] = key_at[f][device];
  }
  return count;
}
