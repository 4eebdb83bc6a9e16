/* limit.h: the one table of limits, which also feeds the flags, `opd --help` and `info`. */
#ifndef OPD_LIMIT_H
#define OPD_LIMIT_H

#include <stddef.h>
#include <stdint.h>

#include "opd/status.h"

#define OPD_MIB ((size_t)1 << 20)

/* A default of 0 comes from the machine. */
/* clang-format off */
#define OPD_LIMITS(X) /* field, flag, unit, default, most, what it bounds */ \
  X(max_memory, "max-memory", "BYTES", 0, INT64_MAX, \
    "memory for tensors") \
  X(max_snapshot_memory, "max-snapshot-memory", "BYTES", 0, INT64_MAX, \
    "memory for copies of tensors on their way to clients") \
  X(max_message, "max-message", "BYTES", 512 * OPD_MIB, UINT32_MAX, \
    "bytes in one message") \
  X(max_values, "max-values", "N", 1 << 22, INT32_MAX, \
    "values in one message") \
  X(max_connections, "max-connections", "N", 8192, 1 << 20, \
    "connections") \
  X(max_handles, "max-handles", "N", 1 << 20, INT32_MAX, \
    "handles of one client") \
  X(max_segments, "max-segments", "N", 1024, INT32_MAX, \
    "mapped segments of one client") \
  X(max_all_segments, "max-all-segments", "N", 16384, INT32_MAX, \
    "mapped segments of all clients") \
  X(max_segment_memory, "max-segment-memory", "BYTES", 0, INT64_MAX, \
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
    "time for a remote kernel to answer")
/* clang-format on */

#define OPD_LIMIT_FIELD(field, ...) size_t field;
typedef struct {
  OPD_LIMITS(OPD_LIMIT_FIELD)
} opd_limits;

/* The limits in force. They are set at start-up and never change afterwards. */
extern opd_limits opd_limit;

typedef struct {
  size_t *value; /* in opd_limit */
  const char *name;
  const char *flag;
  const char *unit;
  size_t most;
  const char *what;
} opd_limit_row;

#define OPD_LIMIT_INDEX(field, ...) OPD_LIMIT_##field,
enum { OPD_LIMITS(OPD_LIMIT_INDEX) OPD_LIMIT_COUNT };
extern const opd_limit_row opd_limit_rows[OPD_LIMIT_COUNT];

/* Fails with a message that names the limit and its flag. */
#define opd_past_limit(err, field) \
  (opd_limit_describe(err, &opd_limit_rows[OPD_LIMIT_##field]), OPD_RESOURCE_EXHAUSTED)
void opd_limit_describe(opd_error *err, const opd_limit_row *row);

#endif
