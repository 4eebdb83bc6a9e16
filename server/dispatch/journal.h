/* journal.h: a record of each call that has ended lately, kept while anyone watches.
 *
 * Note [Callers never wait for watchers]: records have a fixed size, and go round one ring over the
 * oldest. A call knows nothing of who reads them; a reader has a cursor, and looks now and then.
 *
 * A hop is one run of a kernel in another process. A call's hops and nested calls never overlap
 * unless one is inside another, since a frame's requests run one at a time. */
#ifndef OPD_JOURNAL_H
#define OPD_JOURNAL_H

#include "limit_fixed.h"
#include "registry.h"
#include "runtime.h"

enum { OPD_ENTRY_TENSORS = 8, OPD_ENTRY_SIZES = 32 };

typedef struct opd_entry {
  int64_t id;
  int64_t parent; /* the call that it is nested in, or 0 */
  int64_t within; /* the innermost call or hop around it, or 0 */
  int64_t inner;  /* while a call runs: its innermost hop, or else itself */
  bool is_hop;
  opd_operator *op;
  opd_identity caller; /* of a hop: the host */
  uint64_t start, end; /* by opd_journal_now */
  size_t depth;
  opd_status status;
  bool cut; /* some tensors or keys did not fit */
  uint8_t tensor_count, size_count, keys_len, last_key;
  struct {
    uint8_t dtype, device, ndim;
  } tensors[OPD_ENTRY_TENSORS];
  int64_t sizes[OPD_ENTRY_SIZES]; /* of each tensor in turn */
  char keys[128];                 /* names, each with its NUL, since a key may end meanwhile */
} opd_entry;

/* For the dispatcher */

extern size_t opd_journal_readers;
extern size_t opd_journal_hop_readers; /* those of them that want hops; they keep this count */

void opd_entry_begin(opd_entry *entry, const opd_scope *scope, opd_operator *op,
                     const opd_value *args);
void opd_entry_add_key(opd_entry *entry, opd_key key);
void opd_entry_end(opd_entry *entry, opd_status status); /* copies it to the ring */

/* Likewise for a hop of `call`. */
void opd_hop_begin(opd_entry *hop, opd_entry *call, const opd_identity *host, opd_key key);
void opd_hop_end(opd_entry *hop, opd_entry *call, opd_status status);

/* For readers */

opd_status opd_journal_open(opd_error *err);
void opd_journal_close(void);

uint64_t opd_journal_now(void); /* in nanoseconds */

/* Entries are numbered as they end. The last OPD_JOURNAL_SIZE before this number can be read. */
uint64_t opd_journal_end(void);
const opd_entry *opd_journal_at(uint64_t number); /* good until another call ends */

#endif
