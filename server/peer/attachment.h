/* attachment.h: the segments that a client has attached, and the tensors that lie in them.
 *
 * Note [Sharing is asked for]: a tensor in a segment has a storage of its own, a window, which
 * keeps the segment mapped and says on what terms its bytes were given. Every view has the same
 * window, so whatever is about to outlast a message can tell if it must be copied first. No window
 * reaches another client but under a loan, which ends with its frame. */
#ifndef OPD_ATTACHMENT_H
#define OPD_ATTACHMENT_H

#include <sys/queue.h>

#include "arena.h"
#include "map.h"
#include "opd/value.h"

typedef struct opd_attachment opd_attachment;

/* All zeros is an empty table. */
typedef struct {
  opd_map by_id;
  LIST_HEAD(, opd_attachment) mapped; /* those, and the detached ones that are still in use */
  size_t count, bytes;                /* of `mapped` */
} opd_attachments;

/* These count all clients' segments that are mapped. */
size_t opd_attachment_count(void);
size_t opd_attachment_bytes(void);

/* Borrows `fd`. */
opd_status opd_attachments_add(opd_attachments *table, int64_t id, int fd, size_t size,
                               bool read_only, opd_error *err);
void opd_attachments_detach(opd_attachments *table, int64_t id); /* an unknown id is fine */
void opd_attachments_clear(opd_attachments *table);

size_t opd_attachment_size(const opd_map_node *node); /* of one in a table's `by_id` */

/* Gives a reference, or NULL. */
opd_attachment *opd_attachments_find(const opd_attachments *table, int64_t id);
void opd_attachment_release(opd_attachment *attachment);

typedef enum {
  OPD_NO_WINDOW,
  OPD_WINDOW_TEMPORARY, /* for one message, which treats it as an inline tensor */
  OPD_WINDOW_NAMED,     /* for one message, whose writes to it are meant to stay there */
  OPD_WINDOW_SHARED,    /* for as long as any handle has it */
} opd_window_terms;

/* Makes the tensor that a MAP with `segment` describes. `attachment` is what that id named as the
 * message arrived, and may be NULL. */
opd_status opd_window_open(opd_attachment *attachment, const opd_value *map, opd_tensor **out,
                           opd_error *err);

opd_window_terms opd_window_terms_of(const opd_tensor *tensor);

/* Whether `tensor` must be copied in order to outlast its message. */
static inline bool opd_window_is_fleeting(const opd_tensor *tensor) {
  opd_window_terms terms = opd_window_terms_of(tensor);
  return terms == OPD_WINDOW_TEMPORARY || terms == OPD_WINDOW_NAMED;
}

/* Whether its client looks for writes to `tensor` in the segment. */
static inline bool opd_window_is_watched(const opd_tensor *tensor) {
  opd_window_terms terms = opd_window_terms_of(tensor);
  return terms == OPD_WINDOW_NAMED || terms == OPD_WINDOW_SHARED;
}

/* For a tensor that opd_window_open has just made. */
void opd_window_share(opd_tensor *tensor);

/* Makes the MAP that names a tensor which has a window. */
opd_status opd_window_describe(opd_arena *arena, const opd_tensor *tensor, opd_value *out,
                               opd_error *err);

#endif
