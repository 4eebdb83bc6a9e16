/* log.h: all that the daemon writes to its standard error, one line for each event.
 *
 * Any thread may log. Nothing here allocates, or waits for whoever reads the lines. Each event has
 * an allowance of its own, so a flood of one hides no other. What is dropped is counted. */
#ifndef OPD_LOG_H
#define OPD_LOG_H

#include <stddef.h>

#include "process.h"

typedef enum { OPD_LOG_ERROR, OPD_LOG_WARN, OPD_LOG_INFO, OPD_LOG_DEBUG } opd_log_level;

#define OPD_EVENTS(X) /* name, level; docs/service.md has their fields */ \
  X(start, INFO)                                                          \
  X(listening, INFO)                                                      \
  X(ready, INFO)                                                          \
  X(stopping, INFO)                                                       \
  X(stopped, INFO)                                                        \
  X(failed, ERROR)                                                        \
  X(notify_failed, WARN)                                                  \
  X(connected, DEBUG)                                                     \
  X(disconnected, DEBUG)                                                  \
  X(dismissed, WARN)                                                      \
  X(refused, WARN)                                                        \
  X(denied, WARN)                                                         \
  X(published, INFO)                                                      \
  X(unpublished, INFO)                                                    \
  X(kernel_timeout, WARN)                                                 \
  X(limit, WARN)                                                          \
  X(slow_call, WARN)                                                      \
  X(dropped, WARN)

#define OPD_EVENT_ENUM(name, level) OPD_EVENT_##name,
typedef enum { OPD_EVENTS(OPD_EVENT_ENUM) OPD_EVENT_COUNT } opd_event;

typedef struct {
  const char *key;  /* NULL to leave the field out */
  const char *text; /* anyone's; NULL for a number */
  int64_t number;
} opd_log_field;

static inline opd_log_field opd_log_text(const char *key, const char *text) {
  return (opd_log_field){text && *text ? key : NULL, text, 0};
}

static inline opd_log_field opd_log_number(const char *key, int64_t number) {
  return (opd_log_field){key, NULL, number};
}

static inline opd_log_field opd_log_role(opd_user user) {
  return opd_log_text("role", user == OPD_OWNERS     ? "owner"
                              : user == OPD_TCP_USER ? "tcp"
                                                     : "guest");
}

static inline opd_log_field opd_log_uid(opd_user user) {
  return opd_log_number(user == OPD_OWNERS || user == OPD_TCP_USER ? NULL : "uid", user);
}

/* Each of these stands for several fields. */
#define OPD_LOG_USER(user) opd_log_role(user), opd_log_uid(user)
#define OPD_LOG_PROCESS(of)                                                              \
  opd_log_number((of).pid ? "pid" : NULL, (of).pid), opd_log_text("process", (of).name), \
      OPD_LOG_USER((of).user)
#define OPD_LOG_CLIENT(identity) \
  opd_log_number("client", (identity).client), OPD_LOG_PROCESS((identity).process)
#define OPD_LOG_FAILURE(err) \
  opd_log_text("code", opd_status_name((err)->code)), opd_log_text("reason", (err)->message)

/* As in opd_log(published, opd_log_text("name", name)). See Note [Text stays text]. */
#define opd_log(event, ...)                                        \
  opd_log_write(OPD_EVENT_##event, (opd_log_field[]){__VA_ARGS__}, \
                sizeof((opd_log_field[]){__VA_ARGS__}) / sizeof(opd_log_field))
void opd_log_write(opd_event event, const opd_log_field *fields, size_t count);

/* At start-up, from the values of flags. */
opd_status opd_log_set_level(const char *name, opd_error *err);
opd_status opd_log_set_format(const char *name, opd_error *err);

/* Call it before the first line. If it fails, lines are written at once. */
opd_status opd_log_open(opd_error *err);

/* Reports what has been dropped. Call it every few seconds while there is work, and once after. */
void opd_log_tend(void);

/* Gives a reader a moment to take what is left. */
void opd_log_close(void);

#endif
