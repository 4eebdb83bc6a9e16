/* registry.h: owns every operator and registration, and decides who may add one.
 *
 * Note [Newest kernel wins]: each key holds a stack of registrations and the dispatch table caches
 * the winner, so dropping a client's registration uncovers the one that it had covered.
 *
 * Note [Tables on demand]: a change only marks tables as out of date: its operator's, or by a new
 * epoch all of them. The next look at one fills it again. So a fallback or a key comes and goes at
 * the same cost however many operators there are. Don't keep a table across a wait.
 *
 * Note [Absent owners]: the tables pass over all that a client which has gone still has, so it can
 * be dropped a little at a time. While a host is silent they pass over the kernels that it imposes
 * on everyone, or each call in the daemon would wait for --kernel-timeout.
 *
 * A running call retains its operator and its registration, which may then outlive their removal.
 */
#ifndef OPD_REGISTRY_H
#define OPD_REGISTRY_H

#include <sys/queue.h>

#include "keyset.h"
#include "map.h"
#include "process.h"
#include "schema.h"

typedef struct opd_operator opd_operator;
typedef struct opd_registration opd_registration;
typedef LIST_HEAD(opd_stack, opd_registration) opd_stack; /* newest first */

/* Who an owner or a caller is, for reports. A copy may outlive it. */
typedef struct opd_identity {
  enum { OPD_BUILT_IN, OPD_A_LIBRARY, OPD_A_CLIENT } kind;
  int64_t client; /* counts connections and sessions from 1 */
  opd_process process;
} opd_identity;

/* See Note [Absent owners]. */
typedef enum {
  OPD_PRESENT,
  OPD_SILENT, /* an imposed kernel timed out, and it has sent nothing since */
  OPD_GONE,
} opd_presence;

typedef enum {
  OPD_A_KERNEL, /* or a fallthrough */
  OPD_A_DEFINITION,
  OPD_A_PROGRAM,
  OPD_A_KEY, /* or a backend's name. This and the rest are held apart from the tables */
  OPD_A_MODE,
  OPD_A_HANDLER,
  OPD_A_LEVEL,
  OPD_A_TRACE,
  OPD_A_WATCH,
  OPD_KIND_COUNT
} opd_registration_kind;

/* Whoever made some registrations. Set up by opd_owner_init, but for `identity`. */
typedef struct {
  TAILQ_HEAD(opd_owned, opd_registration) registrations; /* oldest first */
  size_t count;
  uint32_t of_kind[OPD_KIND_COUNT];
  opd_presence presence;
  opd_identity identity;
} opd_owner;

static inline opd_user opd_owner_user(const opd_owner *owner) {
  return owner->identity.process.user;
}

/* A kernel that was made at run time, and ends with its last reference. */
typedef struct opd_shared_kernel {
  opd_kernel kernel;
  int refs;
  void (*destroy)(struct opd_shared_kernel *shared);
} opd_shared_kernel;

static inline void opd_shared_kernel_release(opd_shared_kernel *shared) {
  if (shared && --shared->refs == 0) shared->destroy(shared);
}

/* A kernel or fallthrough at a key, or a definition; or something that is held apart from the
 * tables, such as a mode, whose structure starts with this. */
struct opd_registration {
  int refs;
  opd_registration_kind kind;
  int64_t id; /* higher for a newer one; clients see it only if `built_in` is false */
  bool built_in;
  bool is_published;         /* of a program's body: every user may run it */
  opd_user user;             /* who made it */
  opd_owner *owner;          /* NULL once it is removed */
  opd_operator *op;          /* NULL for a fallback */
  opd_key key;               /* Undefined for a definition */
  const opd_kernel *kernel;  /* NULL for a fallthrough or a definition */
  opd_shared_kernel *shared; /* a reference, if the kernel is one of those */
  bool in_daemon;            /* the kernel is built in or loaded, and not a client's */
  bool mixes_devices;        /* see opd_impl */
  bool is_imposed;           /* a remote kernel that runs for callers who did not ask for it */
  int64_t
      inline_limit; /* of a remote kernel: bytes of tensor data in an invoke; -1 for none at all */
  void (*end)(opd_registration *held); /* of one that is held apart: called as it is removed */
  opd_map_node by_id;
  LIST_ENTRY(opd_registration) in_stack;
  LIST_ENTRY(opd_registration) in_key;
  TAILQ_ENTRY(opd_registration) in_owner;
};

typedef struct {
  opd_keyset masks[OPD_DEVICE_END];        /* by backend: the keys that don't fall through */
  opd_registration *slots[OPD_SLOT_COUNT]; /* the winner at each key, or NULL */
} opd_table;

struct opd_operator {
  int refs;
  opd_schema *schema;
  opd_schema *rule_schema; /* see opd_operator_schema_at */
  opd_registration *body;  /* of a program's operator: it runs whatever the keys */
  uint64_t table_epoch;
  opd_table table;                      /* see opd_operator_table */
  opd_stack stacks[OPD_KEY_COUNT];      /* at Undefined: the definitions */
  size_t registration_count;            /* it is listed while this is not 0 */
  bool is_random;                       /* it may draw, so vmap can't pass it by */
  size_t cpu_fallbacks[OPD_DEVICE_END]; /* calls that a backend left to the CPU */
  size_t slow_fallbacks;                /* calls that vmap looped over */
  uint16_t tallies[OPD_KEY_COUNT];      /* their numbers, or 0; see opd_tally_of */
  struct opd_family *family;
  TAILQ_ENTRY(opd_operator) in_family;
  LIST_ENTRY(opd_operator) in_all;
};

/* The overloads of one name. */
typedef struct opd_family {
  opd_map_node by_name;
  TAILQ_HEAD(, opd_operator) overloads;
  size_t count;
  opd_user user; /* who last defined one */
  char name[];
} opd_family;

/* What to register. */
typedef struct {
  opd_operator *op; /* NULL for a fallback */
  opd_key key;
  const opd_kernel *kernel; /* NULL for a fallthrough */
  bool override;
  bool in_daemon;
  bool mixes_devices;
  int64_t inline_limit;
  opd_shared_kernel *shared;
} opd_proposal;

#define OPD_PROGRAM_NAMESPACE "program::"

/* The owner of what is built in, who needs no `override` and may define in `aten`. */
opd_owner *opd_registry_daemon(void);

void opd_owner_init(opd_owner *owner);
void opd_owner_drop_all(opd_owner *owner);
bool opd_owner_drop_one(opd_owner *owner); /* false if it had nothing */
void opd_owner_set_presence(opd_owner *owner, opd_presence presence);

/* On failure these leave the registry unchanged. What they give is the owner's, not a reference. */
opd_status opd_registry_define(opd_owner *owner, opd_bytes text, opd_registration **out,
                               opd_error *err);
/* Defines an operator in that namespace, with the proposal's kernel as its body. */
opd_status opd_registry_define_program(opd_owner *owner, opd_bytes text, const opd_proposal *body,
                                       opd_registration **out, opd_error *err);
opd_status opd_registry_add(opd_owner *owner, const opd_proposal *proposal, opd_registration **out,
                            opd_error *err);
/* Makes `size` bytes of zeros that start with a registration which is in no table. */
opd_status opd_registry_hold(opd_owner *owner, opd_registration_kind kind, size_t size,
                             void (*end)(opd_registration *held), opd_registration **out,
                             opd_error *err);
opd_status opd_registry_remove(opd_owner *owner, int64_t id, opd_error *err);

void opd_registry_drop(opd_registration *registration); /* which has not been removed yet */
void opd_registry_drop_at(opd_key key);                 /* all that clients registered there */

opd_registration *opd_registry_find_id(int64_t id); /* a client's, or NULL */

/* Finds one overload: without a namespace in `aten`, and without an overload the unnamed one. */
opd_status opd_registry_find(const char *name, opd_operator **out, opd_error *err);
/* The overloads of `name`, whatever overload that has; or NULL. */
const opd_family *opd_registry_family(const char *name);

/* The operator after `op`, or the first if that is NULL. */
opd_operator *opd_registry_next_operator(const opd_operator *op);

/* Likewise, but it may give way. So it takes over a reference to `op`, and gives one. */
opd_operator *opd_registry_walk(opd_operator *op);

size_t opd_registry_operator_count(void);
size_t opd_registry_client_count(void); /* of registrations that are not built in */

/* The registration that `covering` covers in a slot, passing over fallthroughs; or NULL. */
opd_registration *opd_registry_covered(const opd_operator *op, opd_key key,
                                       const opd_registration *covering);

/* See Note [Tables on demand]. */
extern uint64_t opd_registry_epoch;
const opd_table *opd_operator_refresh(const opd_operator *op);

static inline const opd_table *opd_operator_table(const opd_operator *op) {
  return op->table_epoch == opd_registry_epoch ? &op->table : opd_operator_refresh(op);
}

static inline opd_registration *opd_operator_slot(const opd_operator *op, opd_key key) {
  return opd_operator_table(op)->slots[key];
}

/* The schema of a kernel at `key`. That of batching rules is made when it is first asked for. */
opd_status opd_operator_schema_at(opd_operator *op, opd_key key, const opd_schema **out,
                                  opd_error *err);

opd_operator *opd_operator_retain(opd_operator *op);
void opd_operator_release(opd_operator *op);
opd_registration *opd_registration_retain(opd_registration *registration);
void opd_registration_release(opd_registration *registration);

#endif
