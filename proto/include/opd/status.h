/* status.h: the one status type, and the message that goes with a failure. */
#ifndef OPD_STATUS_H
#define OPD_STATUS_H

/* Marks what libopd exports. */
#ifdef __cplusplus
#define OPD_API extern "C" __attribute__((visibility("default")))
#else
#define OPD_API __attribute__((visibility("default")))
#endif
#define OPD_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

#define OPD_STATUSES(X) /* name, number on the wire (gRPC's) */ \
  X(CANCELLED, 1)                                               \
  X(UNKNOWN, 2)                                                 \
  X(INVALID_ARGUMENT, 3)                                        \
  X(DEADLINE_EXCEEDED, 4)                                       \
  X(NOT_FOUND, 5)                                               \
  X(ALREADY_EXISTS, 6)                                          \
  X(PERMISSION_DENIED, 7)                                       \
  X(RESOURCE_EXHAUSTED, 8)                                      \
  X(FAILED_PRECONDITION, 9)                                     \
  X(ABORTED, 10)                                                \
  X(OUT_OF_RANGE, 11)                                           \
  X(UNIMPLEMENTED, 12)                                          \
  X(INTERNAL, 13)                                               \
  X(UNAVAILABLE, 14)                                            \
  X(DATA_LOSS, 15)                                              \
  X(UNAUTHENTICATED, 16)

#define OPD_STATUS_ENUM(name, number) OPD_##name = (number),
typedef enum { OPD_OK = 0, OPD_STATUSES(OPD_STATUS_ENUM) OPD_STATUS_END } opd_status;

enum { OPD_MESSAGE_SIZE = 4096 };

/* Written only on failure, so it needs no initialising. `message` is always valid UTF-8. A longer
 * one loses its middle: the start names the operator, and the end the cause. */
typedef struct {
  opd_status code;
  char message[OPD_MESSAGE_SIZE];
} opd_error;

/* As in "NOT_FOUND". */
OPD_API const char *opd_status_name(opd_status code);

OPD_API void opd_error_set(opd_error *err, opd_status code, const char *format, ...) OPD_PRINTF(3);

/* Puts "<formatted text>: " before the message, unless it starts with that already. */
OPD_API void opd_error_prefix(opd_error *err, const char *format, ...) OPD_PRINTF(2);

/* Records a failure and evaluates to its code: `return opd_fail(err, OPD_NOT_FOUND, "...")`.
 * These are macros so that compilers and analysers see which code comes back. */
#define opd_fail(err, code, ...) (opd_error_set(err, code, __VA_ARGS__), (code))
#define opd_invalid(err, ...) opd_fail(err, OPD_INVALID_ARGUMENT, __VA_ARGS__)
#define opd_no_memory(err) opd_fail(err, OPD_RESOURCE_EXHAUSTED, "out of memory")

/* Returns from the calling function if `call` fails. */
#define OPD_TRY(call)                                    \
  do {                                                   \
    opd_status opd_try_status = (call);                  \
    if (opd_try_status != OPD_OK) return opd_try_status; \
  } while (0)

/* The same, and says where the failure happened: OPD_TRY_AT(f(err), err, "argument '%s'", name). */
#define OPD_TRY_AT(call, err, ...)        \
  do {                                    \
    opd_status opd_try_status = (call);   \
    if (opd_try_status != OPD_OK) {       \
      opd_error_prefix(err, __VA_ARGS__); \
      return opd_try_status;              \
    }                                     \
  } while (0)

#endif
