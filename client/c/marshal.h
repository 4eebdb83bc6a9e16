/* marshal.h: turns a program's values into those of a message, and back. Only tensors differ. */
#ifndef OPD_MARSHAL_H
#define OPD_MARSHAL_H

#include "handle.h"

/* A message in the making. The first failure sticks, makes later steps do nothing, and is what
 * sending reports. So a draft must always be sent or ended. */
typedef struct {
  opd_client *client;
  opd_error *err;
  opd_status status;
  opd_arena *arena;
  opd_value fields;
  opd_handles handles;
  size_t inline_bytes; /* of the tensors so far */
  int *descriptor;     /* NULL, or one that goes with the request, which then sets it to -1 */
  /* A tensor that stands for a bare number goes as a tensor all the same. And none goes in a
   * segment, since no answer would say when the daemon has read it. */
  bool is_reply;
} opd_draft;

/* Has room for `nfields`, and for `parent`. */
opd_draft opd_draft_new(opd_client *client, size_t nfields, opd_error *err);
/* Starts a request whose `id` is that of `handle`, with room for `nfields` more. */
opd_draft opd_draft_about(opd_client *client, opd_handle *handle, size_t nfields, opd_error *err);
void opd_draft_end(opd_draft *draft);

/* Room for `count` values, or NULL if the draft has failed. */
opd_value *opd_draft_values(opd_draft *draft, size_t count);

/* Adds a field as it is. The draft borrows what that points to. */
void opd_draft_set(opd_draft *draft, const char *name, opd_value value);
/* Adds a field unless `text` is NULL. */
void opd_draft_text(opd_draft *draft, const char *name, const char *text);
/* Adds a field with each of its tensors in wire form. It waits for large ones to upload. */
void opd_draft_value(opd_draft *draft, const char *name, opd_value value);
/* The same for a map of `items`, unless there are none. */
void opd_draft_map(opd_draft *draft, const char *name, const opd_kwarg *items, size_t count);
/* Adds a field that holds `handle` as a tensor. It must be this client's. */
void opd_draft_handle(opd_draft *draft, const char *name, opd_handle *handle);
/* Adds a field that holds a local tensor: whole, or only the bytes of its elements. */
void opd_draft_tensor(opd_draft *draft, const char *name, const opd_tensor *tensor);
void opd_draft_bytes(opd_draft *draft, const char *name, const opd_tensor *tensor);

/* Adds a field that holds a tensor in one of this client's segments, for the daemon to copy. */
void opd_draft_placed(opd_draft *draft, const char *name, const opd_tensor *tensor);
/* The same with a staged copy of a local tensor, unless that is contiguous in a segment already.
 * False, with nothing added, if it is not staged. */
bool opd_draft_try_placed(opd_draft *draft, const char *name, const opd_tensor *local);

/* Has a call's results come as stand-ins if they are too large for its reply. */
void opd_draft_limit_results(opd_draft *draft);

/* Adds the field `levels`, if a vmap is under way. */
void opd_draft_levels(opd_draft *draft);

/* The wire form of `value`, which borrows from it and from the draft. */
opd_status opd_marshal(opd_draft *draft, const opd_value *value, opd_value *out);

/* Makes an owned value from part of a message, which it may spoil. A description gives a handle:
 * one of `known`, or else a new one. A borrowed tensor that has data becomes a mirror in the
 * current frame. On failure `out` is None. */
opd_status opd_unmarshal(opd_client *client, opd_handles *known, opd_value *value, opd_value *out,
                         opd_error *err);

#endif
