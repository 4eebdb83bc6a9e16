/* backlog.h: the bytes on their way in and out, over all connections. See Note [Totals]. */
#ifndef OPD_BACKLOG_H
#define OPD_BACKLOG_H

#include "limit.h"
#include "outbox.h"

typedef struct {
  size_t arriving; /* of messages that have not come whole */
  size_t unread;   /* of messages that have not left */
} opd_backlogs;

extern opd_backlogs opd_backlog;

/* Brings one holder's `*share` of a `*total` to `now`. */
static inline void opd_backlog_count(size_t *total, size_t *share, size_t now) {
  *total += now - *share;
  *share = now;
}

/* For a connection that holds `own` of the bytes counted. */
static inline opd_status opd_backlog_check_arriving(size_t own, opd_error *err) {
  bool crowds = opd_crowds(opd_backlog.arriving, opd_limit.max_all_arriving, own, OPD_FEW_BYTES);
  return crowds ? opd_past_limit(err, max_all_arriving) : OPD_OK;
}

static inline bool opd_backlog_crowds_output(size_t own) {
  return opd_crowds(opd_backlog.unread, opd_limit.max_all_unread, own, OPD_FEW_BYTES);
}

/* Takes back the message that was added to `outbox` since `before`, and is not yet counted, if it
 * is large and there is no room for it. */
static inline opd_status opd_backlog_admit(opd_outbox *outbox, opd_outbox before, opd_error *err) {
  size_t len = outbox->size - before.size;
  if (!opd_crowds(opd_backlog.unread + len, opd_limit.max_all_unread, len, OPD_FEW_BYTES))
    return OPD_OK;
  opd_outbox_undo(outbox, before);
  return opd_past_limit(err, max_all_unread);
}

#endif
