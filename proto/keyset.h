/* keyset.h: dispatch keys, and sets of them.
 *
 * Note [Two groups of bits]: a set holds functionalities and backends. A per-backend key, such as
 * CPU or AutogradCPU, is one bit of each group; any other is one functionality bit. So {CPU,
 * AutogradMeta} also has Meta and AutogradCPU.
 *
 * Only this module knows which bit is which and which key outranks which. A key's number is an
 * index for tables and says nothing of its priority.
 *
 * Note [Own keys]: the spare bits are functionalities that clients create, at any priority. A bit
 * is given out again only when its key has ended and no running request has it pinned. The daemon
 * alone creates any, from one thread. */
#ifndef OPD_KEYSET_H
#define OPD_KEYSET_H

#include "opd/tensor.h"

#define OPD_RUNTIME_KEYS(X) /* name, functionality, backend; lowest priority first */ \
  X(CPU, DENSE, OPD_CPU)                                                              \
  X(PrivateUse1, DENSE, OPD_PRIVATEUSE1)                                              \
  X(PrivateUse2, DENSE, OPD_PRIVATEUSE2)                                              \
  X(PrivateUse3, DENSE, OPD_PRIVATEUSE3)                                              \
  X(Meta, DENSE, OPD_META)                                                            \
  X(BackendSelect, BACKEND_SELECT, OPD_NO_DEVICE)                                     \
  X(Python, PYTHON, OPD_NO_DEVICE)                                                    \
  X(ADInplaceOrView, INPLACE_OR_VIEW, OPD_NO_DEVICE)                                  \
  X(AutogradCPU, AUTOGRAD, OPD_CPU)                                                   \
  X(AutogradPrivateUse1, AUTOGRAD, OPD_PRIVATEUSE1)                                   \
  X(AutogradPrivateUse2, AUTOGRAD, OPD_PRIVATEUSE2)                                   \
  X(AutogradPrivateUse3, AUTOGRAD, OPD_PRIVATEUSE3)                                   \
  X(AutogradMeta, AUTOGRAD, OPD_META)                                                 \
  X(Tracer, TRACER, OPD_NO_DEVICE)                                                    \
  X(AutocastCPU, AUTOCAST, OPD_NO_DEVICE)                                             \
  X(FuncTorchBatched, BATCHED, OPD_NO_DEVICE)

enum { OPD_MAX_OWN_KEYS = 48, OPD_MAX_LAYER_NAME = 63 };

#define OPD_KEY_ENUM(name, functionality, backend) OPD_KEY_##name,
typedef enum {
  OPD_KEY_Undefined,
  OPD_RUNTIME_KEYS(OPD_KEY_ENUM)
  /* These runtime keys have a name and a priority only while a client has them. */
  OPD_FIRST_OWN_KEY,
  /* Where vmap finds an operator's rule. It is never a member of a set. */
  OPD_KEY_BatchRule = OPD_FIRST_OWN_KEY + OPD_MAX_OWN_KEYS,
  /* The keys so far have a slot in each operator's table. */
  OPD_SLOT_COUNT,
  /* Alias keys take registrations, and are never members of a set. */
  OPD_KEY_Autograd = OPD_SLOT_COUNT,
  OPD_KEY_CompositeExplicitAutograd,
  OPD_KEY_CompositeImplicitAutograd,
  /* Where a program runs that is called by name. It takes no registration. */
  OPD_KEY_Program,
  OPD_KEY_COUNT
} opd_key;

const char *opd_key_name(opd_key key);
bool opd_key_parse(const char *name, size_t len, opd_key *out);

static inline bool opd_key_is_runtime(opd_key key) {
  return key != OPD_KEY_Undefined && key < OPD_KEY_BatchRule;
}
static inline bool opd_key_is_own(opd_key key) {
  return key >= OPD_FIRST_OWN_KEY && key < OPD_KEY_BatchRule;
}
bool opd_key_sees_batches(opd_key key); /* BatchRule, Program, or FuncTorchBatched or above */
bool opd_key_is_backend(opd_key key);   /* CPU, Meta or a PrivateUse key */
bool opd_key_is_private_backend(opd_key key);
bool opd_key_is_autograd(opd_key key);        /* AutogradCPU and the like, but not the alias */
opd_device opd_key_device(opd_key key);       /* of a per-backend key; else OPD_NO_DEVICE */
opd_key opd_key_of_device(opd_device device); /* its backend key */

#define OPD_NO_KEYS ((opd_keyset){0})

opd_keyset opd_keyset_of(opd_key key);              /* empty for Undefined and the alias keys */
opd_keyset opd_keyset_of_device(opd_device device); /* what a tensor on it carries */
opd_keyset opd_keyset_full(void);
/* Every functionality strictly below that of `key`, and every backend. */
opd_keyset opd_keyset_full_after(opd_key key);
opd_keyset opd_keyset_above(opd_key key); /* every functionality strictly above */

static inline opd_keyset opd_keyset_union(opd_keyset a, opd_keyset b) {
  return (opd_keyset){a.bits | b.bits};
}
static inline opd_keyset opd_keyset_intersection(opd_keyset a, opd_keyset b) {
  return (opd_keyset){a.bits & b.bits};
}
/* Clears functionalities only: without AutogradCPU a set has no Autograd key at all. */
opd_keyset opd_keyset_difference(opd_keyset a, opd_keyset b);

static inline opd_keyset opd_keyset_add(opd_keyset set, opd_key key) {
  return opd_keyset_union(set, opd_keyset_of(key));
}
static inline opd_keyset opd_keyset_remove(opd_keyset set, opd_key key) {
  return opd_keyset_difference(set, opd_keyset_of(key));
}
bool opd_keyset_has(opd_keyset set, opd_key key);

/* The top functionality, with the top backend if it is per backend. Else Undefined. */
opd_key opd_keyset_highest(opd_keyset set);
opd_device opd_keyset_highest_backend(opd_keyset set); /* or OPD_NO_DEVICE */

/* Lists the members, lowest first, and returns how many there are. */
size_t opd_keyset_members(opd_keyset set, opd_key out[OPD_SLOT_COUNT]);

/* See Note [Own keys]. `name` fits, and no key has it. False if no bit is free. */
bool opd_key_create(const char *name, opd_key above, opd_key *out);
void opd_key_end(opd_key key);
/* Adds `more` to `*pinned`, which starts empty and is given back at the end. */
void opd_keyset_pin(opd_keyset *pinned, opd_keyset more);
void opd_keyset_unpin(opd_keyset pinned);

/* A second name for a backend, as a key and as a device. It is borrowed, and NULL takes it away. */
void opd_device_set_nickname(opd_device device, const char *name);
const char *opd_device_nickname(opd_device device);
opd_device opd_device_called(const char *name); /* opd_device_parse, with nicknames */

#endif
