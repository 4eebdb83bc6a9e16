/* runtime.h: the memory and threads that the daemon's kernels run on, and the context that offers
 * them. Use it from inside a task. */
#ifndef OPD_RUNTIME_H
#define OPD_RUNTIME_H

#include "keyset.h"
#include "opd/kernel.h"
#include "rights.h"

/* Why some work must stop. Whoever starts the work sets this, and the work looks now and then. */
typedef struct {
  opd_status code; /* OPD_OK until then */
  const char *why; /* outlives the work */
} opd_stop;

/* A client's source of random numbers. All zeros is one that the system will seed. */
typedef struct {
  opd_series next;
  bool seeded;
} opd_generator;

/* A stack of modes or of vmap levels, from its top. It lasts as long as the request that pushed. */
typedef struct opd_layer_stack {
  struct opd_registration *layer;
  const struct opd_layer_stack *next;
} opd_layer_stack;

/* What a call passes on to every call nested in it, in this process or another. */
typedef struct {
  opd_keyset include;
  opd_keyset exclude;
  size_t depth; /* how many kernels are running around it */
  const opd_stop *stop;
  opd_generator *generator;      /* of the client that made the outermost call */
  const opd_layer_stack *modes;  /* Python is included while there are any */
  const opd_layer_stack *levels; /* and likewise FuncTorchBatched */
  const opd_layer_stack *ruled;  /* the level that the innermost batching rule serves */
  opd_dtype autocast;            /* what AutocastCPU casts to */
  bool may_not_draw; /* a vmap around it would give wrong samples if it drew random numbers */
  opd_user user;     /* whose call it is; see Note [Confined users] */
  const struct opd_identity *caller; /* the client that made the outermost call */
  struct opd_entry *entry;           /* the journal's for the innermost call, if it is watched */
  struct opd_account *account;       /* of the client whose request this is, or NULL */
  struct opd_timing *timing;         /* of the outermost call, or NULL */
} opd_scope;

/* The daemon's form of a context. `cx` is first, so that it converts to this. */
typedef struct {
  opd_ctx cx;
  opd_scope scope;
} opd_context;

opd_status opd_runtime_start(int threads, opd_error *err);
void opd_runtime_end(void);
int opd_runtime_threads(void);
size_t opd_runtime_tensor_bytes(void);
size_t opd_runtime_snapshot_bytes(void);
size_t opd_runtime_cached_bytes(void); /* freed, and kept for reuse */

/* Gives some cached memory back to the system. True if there is more. */
bool opd_runtime_trim(void);

/* See allocator.h. */
void opd_runtime_age(void);
bool opd_runtime_trim_stale(void);
opd_status opd_runtime_set_aside(size_t bytes, opd_error *err); /* of --max-memory */

/* The scope of a call with the default key sets. */
opd_scope opd_scope_default(const opd_stop *stop, opd_generator *generator);

/* Puts a key in the default `include`, or takes it out. */
void opd_scope_include_by_default(opd_key key, bool include);

/* Has the system seed a generator, unless it is seeded. */
opd_status opd_generator_prepare(opd_generator *generator, opd_error *err);

/* Fails if the scope's work has been stopped. */
opd_status opd_scope_check(const opd_scope *scope, opd_error *err);

/* A context for work outside any kernel, which can allocate and compute but not dispatch. */
opd_context opd_context_make(const opd_scope *scope, opd_error *err);

static inline struct opd_account *opd_context_account(const opd_ctx *cx) {
  return ((const opd_context *)cx)->scope.account;
}

/* Its members, for a context that can do more. opd_context_pause gives way, then checks. */
opd_status opd_context_allocate(opd_ctx *cx, size_t size, opd_storage **out);
opd_status opd_context_parallel(opd_ctx *cx, int64_t count, int64_t grain, opd_work *work,
                                void *arg);
opd_status opd_context_reserve(opd_ctx *cx, opd_series *out);
opd_status opd_context_pause(opd_ctx *cx);

/* A context like `cx` whose tensors count against --max-snapshot-memory, so that a client can still
 * read its own when they fill --max-memory. */
opd_context opd_context_for_snapshots(const opd_ctx *cx);

#endif
