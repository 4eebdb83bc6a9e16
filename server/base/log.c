#include "log.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <uv.h>

#include "escape.h"
#include "spool.h"

enum { BURST = 256, MS_PER_LINE = 100 }; /* each event's allowance */
enum { VALUE_SIZE = 512, FAILURE_SIZE = OPD_ESCAPE_GROWTH * OPD_MESSAGE_SIZE };

static const struct {
  const char *name;
  const char *for_journal; /* syslog's priority */
} levels[] = {{"error", "<3>"}, {"warn", "<4>"}, {"info", "<6>"}, {"debug", "<7>"}};

#define ROW(name, level) {#name, OPD_LOG_##level},
static const struct {
  const char *name;
  opd_log_level level;
} events[] = {OPD_EVENTS(ROW)};

static opd_log_level threshold = OPD_LOG_INFO;
static bool is_json;
static bool is_journal;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* of all that follows */
static struct {
  uint64_t paid_until; /* the time, in ms, at which it has its whole allowance again */
  int64_t dropped;
} accounts[OPD_EVENT_COUNT];

/* Quoting can double a value. The longest line is a failure's, which has one field. */
static char line[2 * FAILURE_SIZE + VALUE_SIZE];
static size_t len;

/* Formats */

static void put_char(char c) {
  if (len < sizeof line) line[len++] = c;
}

static void put(const char *text) {
  while (*text) put_char(*text++);
}

/* Escaped text has no controls, so JSON and logfmt quote it alike. */
static void put_text(const char *text, size_t size) {
  static char escaped[FAILURE_SIZE];
  opd_bytes rest = {text, strlen(text)};
  opd_escape(escaped, size, &rest, "");
  bool is_quoted = is_json || rest.len;
  for (const char *at = escaped; *at; at++) is_quoted |= (*at & 0x80) || strchr(" \"\\=", *at);
  if (is_quoted) put_char('"');
  for (const char *at = escaped; *at; at++) {
    if (*at == '"' || *at == '\\') put_char('\\');
    put_char(*at);
  }
  if (rest.len) put(" ...");
  if (is_quoted) put_char('"');
}

static void put_field(opd_log_field field, size_t size) {
  if (!field.key) return;
  put(is_json ? ",\"" : " ");
  put(field.key);
  put(is_json ? "\":" : "=");
  if (field.text) {
    put_text(field.text, size);
  } else {
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%" PRId64, field.number);
    put(digits);
  }
}

static void put_time(void) {
  struct timespec now;
  struct tm parts;
  char text[40];
  clock_gettime(CLOCK_REALTIME, &now);
  size_t end = strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
  (void)snprintf(text + end, sizeof text - end, ".%03dZ", (int)(now.tv_nsec / 1000000));
  put(is_json ? "{\"time\":" : "time=");
  put_text(text, VALUE_SIZE);
}

static bool emit(opd_event event, const opd_log_field *fields, size_t count) {
  opd_log_level level = events[event].level;
  len = 0;
  if (is_journal) put(levels[level].for_journal);
  put_time();
  put_field(opd_log_text("level", levels[level].name), VALUE_SIZE);
  put_field(opd_log_text("event", events[event].name), VALUE_SIZE);
  for (size_t i = 0; i < count; i++)
    put_field(fields[i], event == OPD_EVENT_failed ? FAILURE_SIZE : VALUE_SIZE);
  put(is_json ? "}\n" : "\n");
  return opd_spool_add(line, len);
}

/* Allowances */

static bool can_afford(opd_event event) {
  uint64_t now = uv_hrtime() / 1000000;
  uint64_t *paid_until = &accounts[event].paid_until;
  if (*paid_until < now) *paid_until = now;
  if (*paid_until - now >= (uint64_t)BURST * MS_PER_LINE) return false;
  *paid_until += MS_PER_LINE;
  return true;
}

void opd_log_write(opd_event event, const opd_log_field *fields, size_t count) {
  if (events[event].level > threshold) return;
  pthread_mutex_lock(&lock);
  if (!can_afford(event) || !emit(event, fields, count)) accounts[event].dropped++;
  pthread_mutex_unlock(&lock);
}

void opd_log_tend(void) {
  pthread_mutex_lock(&lock);
  for (opd_event event = 0; event < OPD_EVENT_COUNT; event++) {
    opd_log_field fields[] = {opd_log_text("of", events[event].name),
                              opd_log_number("count", accounts[event].dropped)};
    if (accounts[event].dropped && emit(OPD_EVENT_dropped, fields, 2)) accounts[event].dropped = 0;
  }
  pthread_mutex_unlock(&lock);
}

/* Starting and ending */

opd_status opd_log_set_level(const char *name, opd_error *err) {
  for (opd_log_level level = 0; level <= OPD_LOG_DEBUG; level++) {
    if (strcmp(name, levels[level].name) != 0) continue;
    threshold = level;
    return OPD_OK;
  }
  return opd_invalid(err, "expected error, warn, info or debug, got '%s'", name);
}

opd_status opd_log_set_format(const char *name, opd_error *err) {
  is_json = strcmp(name, "json") == 0;
  if (is_json || strcmp(name, "text") == 0) return OPD_OK;
  return opd_invalid(err, "expected text or json, got '%s'", name);
}

/* The variable is inherited, so it counts only if it names this very stream. */
static bool goes_to_journal(void) {
  const char *named = getenv("JOURNAL_STREAM");
  struct stat about;
  char stream[48];
  if (!named || fstat(STDERR_FILENO, &about) != 0) return false;
  (void)snprintf(stream, sizeof stream, "%ju:%ju", (uintmax_t)about.st_dev,
                 (uintmax_t)about.st_ino);
  return strcmp(named, stream) == 0;
}

opd_status opd_log_open(opd_error *err) {
  is_journal = goes_to_journal();
  return opd_spool_start(err);
}

void opd_log_close(void) {
  opd_spool_drain();
  opd_log_tend();
  opd_spool_drain();
}
