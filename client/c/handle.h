/* handle.h: the ids under which the daemon holds a client's tensors.
 *
 * A handle is the storage of the tensors that stand for it, so it ends with the last of them, on
 * whatever thread releases that.
 *
 * Note [Stand-ins]: a local argument or result that is too large for a message crosses as a handle
 * that the program never sees. No request of the program's can be using that, so its elements move
 * on a stream apart, and wait for none of them. */
#ifndef OPD_HANDLE_H
#define OPD_HANDLE_H

#include "client.h"

struct opd_handle {
  opd_storage storage; /* `foreign` if it holds a segment, not a tensor; see shared.h */
  opd_client *client;
  int64_t id;
  size_t bytes;  /* of its elements, when it was last described; SIZE_MAX for a promise */
  int64_t level; /* of the vmap that it is batched in, or 0 */
  bool large;    /* worth freeing at once */
  bool stand_in;
  opd_handle *next; /* once it is released */
};

/* Takes charge of `id`, or chooses one that is not in use if that is 0. */
opd_status opd_handle_new(opd_client *client, int64_t id, opd_handle **out, opd_error *err);

/* Makes a tensor that stands for `handle`, with the geometry of `like`, or none if that is NULL. */
opd_status opd_handle_tensor(opd_handle *handle, const opd_tensor *like, opd_tensor **out,
                             opd_error *err);

/* NULL for a local tensor, unless it is in a segment. */
opd_handle *opd_handle_of(const opd_tensor *tensor);

/* Queues a `free` or `detach` for the handles that have been released. */
void opd_handle_collect(opd_client *client);

/* Frees what is left when the client ends. */
void opd_handle_clear(opd_client *client);

/* The handles and places that a message names. They are held until it is answered, since the answer
 * may name them too. All zeros is an empty set. */
typedef struct {
  opd_handle **at;
  size_t len;
  size_t capacity;
  size_t last_found;
  opd_place *places;
  bool none;          /* the answer has no tensors: what looks like one is a report of one */
  bool rest_stand_in; /* any other handle in the answer is borrowed, or a stand-in */
} opd_handles;

opd_status opd_handles_add(opd_handles *set, opd_handle *handle, opd_error *err);
opd_handle *opd_handles_find(opd_handles *set, int64_t id);
void opd_handles_clear(opd_handles *set);

#endif
