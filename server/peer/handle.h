/* handle.h: a client's ids for tensors.
 *
 * Note [Ids are resolved on arrival]: an id names a cell. A request takes references to its cells
 * when it arrives, and looks into them when it runs. One that will bind an id promises it on
 * arrival, which makes an empty cell for later requests to find. `free` only takes a cell out of
 * the table. So a client can send a chain of dependent calls, and reuse ids, without waiting. */
#ifndef OPD_HANDLE_H
#define OPD_HANDLE_H

#include "loan.h"
#include "map.h"

#define OPD_MAX_CLIENT_ID INT32_MAX /* the daemon chooses ids above this, and below 0 */

/* All zeros is an empty table. */
typedef struct {
  opd_map cells;
  int64_t chosen; /* how many ids the daemon has chosen */
  uint64_t made;  /* how many cells it has had */
} opd_handles;

typedef struct opd_handle {
  opd_map_node by_id;
  uint64_t serial; /* counts its table's cells from 1 */
  int refs;
  int promises;       /* requests that may yet bind it */
  opd_handles *table; /* NULL once it is freed */
  opd_tensor
      *tensor; /* NULL until bound. No other cell has this object, whose `handle` is the id */
  LIST_ENTRY(opd_handle) in_loan;
  bool on_loan;
} opd_handle;

size_t opd_handle_count(void); /* in all tables */

/* Gives a reference to the cell, or NULL. */
opd_handle *opd_handles_find(const opd_handles *table, int64_t id);
void opd_handle_release(opd_handle *handle);

/* Gives a reference to a cell that is not bound, to be given back with opd_handle_settle. With an
 * id of 0 the daemon chooses one. */
opd_status opd_handles_promise(opd_handles *table, int64_t id, opd_handle **out, opd_error *err);
void opd_handle_settle(opd_handle *handle);

/* Refuses a cell that is bound. */
opd_status opd_handle_check_free(const opd_handle *handle, opd_error *err);

/* Points the cell at `tensor`, to which the caller has a reference, in place of what it had. */
opd_status opd_handle_bind(opd_handle *handle, const opd_tensor *tensor, opd_error *err);
void opd_handle_unbind(opd_handle *handle);

void opd_handles_free(opd_handles *table, int64_t id);         /* an unknown id is fine */
bool opd_handles_free_next(opd_handles *table, size_t *place); /* see opd_map_seek */
void opd_handles_free_all(opd_handles *table);

/* Ends a loan, and every handle on it. */
void opd_handles_recall(opd_loan *loan);

#endif
