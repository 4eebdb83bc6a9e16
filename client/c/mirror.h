/* mirror.h: keeps a kernel's local tensors in step with the daemon's.
 *
 * Note [Mirrors]: a hosted kernel works on local tensors, yet must act as if they were the
 * daemon's: its writes reach the caller, it sees what the operators that it calls write, and views
 * stay views. So its frame pairs such a tensor with a handle, which goes in its place in messages.
 * A writable mirror also has a snapshot of what both sides last agreed on, which tells which of
 * them has changed. Changes are pushed before each nested call and before the reply, and pulled
 * after each nested call.
 *
 * Mirrors may overlap in the daemon, and a push sends every element. So one that may have fallen
 * behind is pulled first, and the two sides' changes are merged.
 *
 * Where these take a frame that is NULL, they find or do nothing. */
#ifndef OPD_MIRROR_H
#define OPD_MIRROR_H

#include "handle.h"

/* Pairs the two, read-only, until the kernel ends or has released `local`. Retains both. */
opd_status opd_mirror_add(opd_frame *frame, opd_tensor *local, opd_handle *handle, opd_error *err);

/* Does nothing unless `local` is a mirror, whose sides must agree. */
opd_status opd_mirror_make_writable(opd_frame *frame, const opd_tensor *local, opd_error *err);

opd_handle *opd_mirror_find(const opd_frame *frame, const opd_tensor *local);
bool opd_mirror_is_writable(const opd_frame *frame, const opd_tensor *local);

opd_status opd_mirror_push(opd_frame *frame, opd_error *err);
opd_status opd_mirror_pull(opd_frame *frame, opd_error *err);
void opd_mirror_clear(opd_frame *frame);

#endif
