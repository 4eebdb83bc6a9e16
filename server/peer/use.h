/* use.h: the handles and segments that a message names. See Note [Ids are resolved on arrival]. */
#ifndef OPD_USE_H
#define OPD_USE_H

#include "arena.h"
#include "client.h"

typedef struct opd_use {
  struct opd_use *next;
  opd_value *slot;       /* where the message names it */
  const opd_value *item; /* the argument or result that holds the slot */
  int64_t id;
  opd_handle *handle;         /* NULL if the id was unknown */
  opd_attachment *attachment; /* likewise, if it is `placed` */
  opd_tensor *tensor;         /* once pinned */
  struct opd_frame *lender;   /* that waits for it; see Note [Lending a segment] */
  bool placed;                /* the slot names a segment, not a handle */
  bool temporary; /* the handle only carries a tensor that was too large to come inline */
} opd_use;

/* All zeros is none. Its memory is the message's arena. */
typedef struct {
  opd_use *first, *last;
  bool paced; /* collecting may give way */
} opd_uses;

/* On arrival: notes that `slot` names `id`. */
opd_status opd_uses_add(opd_uses *uses, const opd_handles *table, opd_arena *arena, opd_value *slot,
                        int64_t id, opd_error *err);

/* On arrival: notes each {id} and {segment} in `item`, through any lists. */
opd_status opd_uses_collect(opd_uses *uses, const opd_client *client, opd_arena *arena,
                            opd_value *item, opd_error *err);

/* When the message takes effect: puts each TENSOR in its slot, and holds it. If one can't be had,
 * `*culprit` is its item. */
opd_status opd_uses_pin(opd_uses *uses, const opd_value **culprit, opd_error *err);

/* After pinning: makes each temporary look as if it had come inline. Its elements stay shared. */
opd_status opd_uses_unname_temporaries(opd_uses *uses, opd_error *err);

/* The handle that gave a pinned tensor, or NULL if none did, or a temporary. */
opd_handle *opd_uses_handle_of(const opd_uses *uses, const opd_tensor *tensor);

/* Whether a pinned tensor is `use`'s alone: its handle has been freed, and nothing else has a way
 * to its elements. */
bool opd_use_is_last(const opd_use *use);

void opd_uses_release(opd_uses *uses);

#endif
