/* limit.h: the one table of limits, which also feeds the flags, `opd --help`, `info` and
 * docs/limits.md. Each row needs a test in tests/e2e that is marked `edge`. */
#ifndef OPD_LIMIT_H
#define OPD_LIMIT_H

#include <stddef.h>
#include <stdint.h>

#include "limit_fixed.h"
#include "opd/status.h"

#define OPD_MIB ((size_t)1 << 20)

/* Defaults that opd_limits_fit works out. Until then they are as good as no limit. */
#define OPD_SIXTEENTHS(n) (SIZE_MAX - (n)) /* of the machine's memory */
#define OPD_MOST_OF_MAX_MEMORY SIZE_MAX

/* clang-format off */
#define OPD_LIMITS(X) /* field, flag, unit, default, most, what it bounds */ \
  X(max_memory, "max-memory", "BYTES", OPD_SIXTEENTHS(8), INT64_MAX, \
    "memory for tensors") \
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
  X(max_connections, "max-connections", "N", 8192, 1 << 20, \
    "connections") \
  X(max_strangers, "max-strangers", "N", 1024, 1 << 20, \
    "TCP connections that have shown no token") \
  X(max_greeting, "max-greeting", "BYTES", 8192, OPD_MIB, \
    "bytes from a TCP connection before its token") \
  X(greeting_timeout, "greeting-timeout", "MS", 5000, INT32_MAX, \
    "time for a TCP connection to show its token") \
  X(max_handles, "max-handles", "N", 1 << 20, INT32_MAX, \
    "handles of one client") \
  X(max_segments, "max-segments", "N", 1024, INT32_MAX, \
    "mapped segments of one client") \
  X(max_all_segments, "max-all-segments", "N", 16384, INT32_MAX, \
    "mapped segments of all clients") \
  X(max_segment_memory, "max-segment-memory", "BYTES", OPD_SIXTEENTHS(2), INT64_MAX, \
    "bytes in the mapped segments of all clients") \
  X(max_registrations, "max-registrations", "N", 65536, INT32_MAX, \
    "definitions and registrations of one client") \
  X(max_program, "max-program", "BYTES", 16 * OPD_MIB, UINT32_MAX, \
    "bytes in the text or code of one program") \
  X(max_program_memory, "max-program-memory", "BYTES", 1024 * OPD_MIB, INT64_MAX, \
    "memory for the code of all programs, and the registers of their runs") \
  X(max_pending,  "max-pending", "N", 65536, INT32_MAX, \
    "pending requests of one client") \
  X(max_pending_memory, "max-pending-memory", "BYTES", 1024 * OPD_MIB, INT64_MAX, \
    "bytes in the pending requests of one client") \
  X(max_streams, "max-streams", "N", 4096, INT32_MAX, \
    "busy streams of one client") \
  X(max_running, "max-running", "N", 16384, INT32_MAX, \
    "requests running at once") \
  X(max_unread, "max-unread", "BYTES", 64 * OPD_MIB, INT64_MAX, \
    "unread replies, past which a client's requests wait") \
  X(max_unread_invokes, "max-unread-invokes", "BYTES", 512 * OPD_MIB, INT64_MAX, \
    "unread invokes, past which calls of a client's kernels fail") \
  X(max_depth, "max-depth", "N", 256, 1024, \
    "kernels nested in one call") \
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

/* The row of a flag such as "--max-memory", which must exist. */
const opd_limit_row *opd_limit_find(const char *flag);

/* Works out the defaults that no flag has replaced, for a machine with this much memory. */
void opd_limits_fit(size_t memory);

/* Every refusal passes through here. The message ends with the limit's flag, or its name if it has
 * none. `format` may be NULL, for the row's own words. */
void opd_limit_refuse(opd_error *err, const opd_limit_row *row, opd_status code, const char *format,
                      ...) OPD_PRINTF(4);

/* Like opd_fail, for a limit. */
#define opd_refuse(err, field, code, ...) \
  (opd_limit_refuse(err, &opd_limit_rows[OPD_LIMIT_##field], code, __VA_ARGS__), (code))
#define opd_past_limit(err, field) opd_refuse(err, field, OPD_RESOURCE_EXHAUSTED, NULL)

#endif
