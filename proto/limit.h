/* limit.h: the one table of limits, which also feeds the flags, `opd --help`, `info` and
 * docs/limits.md. Each row needs a test in tests/e2e that is marked `edge`. */
#ifndef OPD_LIMIT_H
#define OPD_LIMIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "limit_fixed.h"
#include "opd/status.h"

#define OPD_MIB ((size_t)1 << 20)

/* Defaults that opd_limits_fit works out. Until then they are as good as no limit. */
#define OPD_SIXTEENTHS(n) (SIZE_MAX - (n)) /* of the machine's memory */
#define OPD_MOST_OF_TOTAL SIZE_MAX         /* which is the row before */

/* clang-format off */
#define OPD_LIMITS(X) /* field, flag, unit, default, most, what it bounds */ \
  X(max_memory, "max-memory", "BYTES", OPD_SIXTEENTHS(8), INT64_MAX, \
    "memory for tensors") \
  X(max_client_memory, "max-client-memory", "BYTES", OPD_MOST_OF_TOTAL, INT64_MAX, \
    "memory for the tensors that one client's requests made") \
  X(max_snapshot_memory, "max-snapshot-memory", "BYTES", OPD_SIXTEENTHS(1), INT64_MAX, \
    "memory for copies of tensors on their way to clients") \
  X(max_message, "max-message", "BYTES", 512 * OPD_MIB, UINT32_MAX, \
    "bytes in one message") \
  X(max_values, "max-values", "N", 1 << 22, INT32_MAX, \
    "values in one message") \
  X(max_nesting, "max-nesting", "N", OPD_MAX_NESTING, OPD_MAX_NESTING, \
    "nesting of a message") \
  X(max_rank, "max-rank", "N", OPD_MAX_DIMS, OPD_MAX_DIMS, \
    "dimensions of a tensor") \
  X(max_all_arriving, "max-all-arriving", "BYTES", OPD_SIXTEENTHS(1), INT64_MAX, \
    "bytes of all messages that are still arriving") \
  X(max_connections, "max-connections", "N", 8192, 1 << 20, \
    "connections") \
  X(max_strangers, "max-strangers", "N", 1024, 1 << 20, \
    "TCP connections that have shown no token") \
  X(max_greeting, "max-greeting", "BYTES", 8192, OPD_MIB, \
    "bytes from a TCP connection before its token") \
  X(greeting_timeout, "greeting-timeout", "MS", 5000, INT32_MAX, \
    "time for a TCP connection to show its token") \
  X(max_all_grpc_calls, "max-all-grpc-calls", "N", 1 << 18, INT32_MAX, \
    "open gRPC calls of all connections") \
  X(max_all_passed, "max-all-passed", "N", 1024, 1 << 20, \
    "descriptors of all connections that wait for their messages") \
  X(max_handles, "max-handles", "N", 1 << 20, INT32_MAX, \
    "handles of one client") \
  X(max_all_handles, "max-all-handles", "N", 1 << 22, INT32_MAX, \
    "handles of all clients") \
  X(max_segments, "max-segments", "N", 1024, INT32_MAX, \
    "mapped segments of one client") \
  X(max_all_segments, "max-all-segments", "N", 16384, INT32_MAX, \
    "mapped segments of all clients") \
  X(max_segment_memory, "max-segment-memory", "BYTES", OPD_SIXTEENTHS(8), INT64_MAX, \
    "bytes in the mapped segments of all clients") \
  X(max_client_segment_memory, "max-client-segment-memory", "BYTES", OPD_MOST_OF_TOTAL, INT64_MAX, \
    "bytes in the mapped segments of one client") \
  X(max_registrations, "max-registrations", "N", 65536, INT32_MAX, \
    "definitions and registrations of one client") \
  X(max_all_registrations, "max-all-registrations", "N", 1 << 20, INT32_MAX, \
    "definitions and registrations of all clients") \
  X(max_operators, "max-operators", "N", 1 << 17, INT32_MAX, \
    "operators, with those that are built in") \
  X(max_keys, "max-keys", "N", 16, OPD_MAX_OWN_KEYS, \
    "keys that one client creates") \
  X(max_program, "max-program", "BYTES", 16 * OPD_MIB, UINT32_MAX, \
    "bytes in the text or code of one program") \
  X(max_program_memory, "max-program-memory", "BYTES", 1024 * OPD_MIB, INT64_MAX, \
    "memory for the code of all programs, and the registers of their runs") \
  X(max_client_program_memory, "max-client-program-memory", "BYTES", OPD_MOST_OF_TOTAL, INT64_MAX, \
    "memory for the programs that one client loaded, and for its runs") \
  X(max_pending, "max-pending", "N", 65536, INT32_MAX, \
    "pending requests of one client") \
  X(max_all_pending, "max-all-pending", "N", 1 << 20, INT32_MAX, \
    "pending requests of all clients") \
  X(max_pending_memory, "max-pending-memory", "BYTES", 1024 * OPD_MIB, INT64_MAX, \
    "bytes in the pending requests of one client") \
  X(max_all_pending_memory, "max-all-pending-memory", "BYTES", OPD_SIXTEENTHS(1), INT64_MAX, \
    "bytes in the pending requests of all clients") \
  X(max_streams, "max-streams", "N", 4096, INT32_MAX, \
    "busy streams of one client") \
  X(max_running, "max-running", "N", 16384, INT32_MAX, \
    "requests running at once") \
  X(max_unread, "max-unread", "BYTES", 64 * OPD_MIB, INT64_MAX, \
    "unread replies, past which a client's requests wait") \
  X(max_unread_invokes, "max-unread-invokes", "BYTES", 512 * OPD_MIB, INT64_MAX, \
    "unread invokes, past which calls of a client's kernels fail") \
  X(max_all_unread, "max-all-unread", "BYTES", OPD_SIXTEENTHS(1), INT64_MAX, \
    "unread replies and invokes of all clients") \
  X(max_depth, "max-depth", "N", 256, 1024, \
    "kernels nested in one call") \
  X(max_series, "max-series", "N", 1024, 1 << 15, \
    "metrics' pairs of operator and key that are not built in; the rest count as 'other'") \
  X(max_watch_wait, "max-watch-wait", "MS", 60000, INT32_MAX, \
    "time that one read of a watch waits, after which it gives no calls") \
  X(stall_timeout, "stall-timeout", "MS", 120000, INT32_MAX, \
    "time for a client to go on with a large message, or with reading") \
  X(kernel_timeout, "kernel-timeout", "MS", 30000, INT32_MAX, \
    "time for a remote kernel to answer") \
  X(stop_timeout, "stop-timeout", "MS", 10000, INT32_MAX, \
    "time for running requests to finish after SIGTERM")
/* clang-format on */

#define OPD_LIMIT_FIELD(field, ...) size_t field;
typedef struct {
  OPD_LIMITS(OPD_LIMIT_FIELD)
} opd_limits;

/* The limits in force. They are set at start-up and never change afterwards. */
extern opd_limits opd_limit;

typedef struct {
  size_t *value; /* in opd_limit; NULL if it is fixed */
  const char *name;
  const char *flag; /* NULL if it is fixed */
  const char *unit;
  size_t usual;
  size_t most;
  const char *what;
} opd_limit_row;

/* The rows with a flag come first. */
#define OPD_LIMIT_INDEX(field, ...) OPD_LIMIT_##field,
enum { OPD_LIMITS(OPD_LIMIT_INDEX) OPD_FIXED_LIMITS(OPD_LIMIT_INDEX) OPD_LIMIT_COUNT };
extern const opd_limit_row opd_limit_rows[OPD_LIMIT_COUNT];

static inline size_t opd_limit_value(const opd_limit_row *row) {
  return row->value ? *row->value : row->usual;
}

/* Note [Totals]: a limit over all clients turns away only those that hold more than a few items or
 * bytes of it, so a modest client is served whatever the others do. The true bound is thus the
 * limit, plus that allowance for each connection. `total` and `own` include what is asked for. */
enum { OPD_FEW_ITEMS = 32, OPD_FEW_BYTES = 64 << 10 };
static inline bool opd_crowds(size_t total, size_t limit, size_t own, size_t few) {
  return own > few && total > limit;
}

/* The row of a flag such as "--max-memory", which must exist. */
const opd_limit_row *opd_limit_find(const char *flag);

/* Works out the defaults that no flag has replaced, for a machine with this much memory. */
void opd_limits_fit(size_t memory);

/* Every refusal passes through here. The message ends with the limit's flag, or its name if it has
 * none. `format` may be NULL, for the row's own words. */
void opd_limit_refuse(opd_error *err, const opd_limit_row *row, opd_status code, const char *format,
                      ...) OPD_PRINTF(4);

/* If set, it is told of each refusal, on the thread that refuses. */
extern void (*opd_limit_hook)(const opd_limit_row *row, const char *cause);

size_t opd_limit_refusals(const opd_limit_row *row); /* so far, in this process */

/* Like opd_fail, for a limit. */
#define opd_refuse(err, field, code, ...) \
  (opd_limit_refuse(err, &opd_limit_rows[OPD_LIMIT_##field], code, __VA_ARGS__), (code))
#define opd_past_limit(err, field) opd_refuse(err, field, OPD_RESOURCE_EXHAUSTED, NULL)

#endif
