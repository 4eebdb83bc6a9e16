/* opctl trace: reads a watch as fast as it can, and writes the timeline afterwards. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <unistd.h>

#include "limit_fixed.h"
#include "options.h"
#include "quantity.h"
#include "report.h"
#include "timeline.h"

enum { FULL_BATCH = 512, DEFAULT_COUNT = 1000000 };

typedef struct {
  opctl_timeline timeline;
  int64_t watch;
  size_t most;    /* records */
  double seconds; /* to record for */
  size_t last;    /* the records in the last batch */
} recording;

static opd_status add_batch(opctl_session *session, recording *r, bool waits) {
  const opd_value *batch;
  OPD_TRY(opctl_read_watch(session, r->watch, waits, &batch));
  opctl_timeline_lose(&r->timeline, opctl_int_of(batch, "lost"));
  opd_list calls = opctl_list_of(batch, "calls");
  r->last = calls.len;
  for (size_t i = 0; i < calls.len && r->timeline.len < r->most; i++)
    if ((double)opctl_int_of(&calls.at[i], "start_ns") <= r->seconds * 1e9)
      OPD_TRY(opctl_timeline_add(&r->timeline, &calls.at[i], session->err));
  return OPD_OK;
}

static opd_status read_batch(opctl_session *session, recording *r, bool waits) {
  opd_arena *lasting = session->arena;
  session->arena = opd_arena_new();
  opd_status status = session->arena ? add_batch(session, r, waits) : opd_no_memory(session->err);
  opd_arena_free(session->arena);
  session->arena = lasting;
  return status;
}

static opd_status record(opctl_session *session, recording *r) {
  double until = opctl_seconds() + r->seconds;
  while (!opctl_interrupted && opctl_seconds() < until && r->timeline.len < r->most)
    OPD_TRY(read_batch(session, r, r->last < FULL_BATCH));
  /* What the journal holds now, but no more, since calls may keep coming. */
  for (int i = 0; i < OPD_JOURNAL_SIZE / FULL_BATCH && r->timeline.len < r->most; i++) {
    OPD_TRY(read_batch(session, r, false));
    if (r->last < FULL_BATCH) break;
  }
  return OPD_OK;
}

static void summarize(const recording *r) {
  (void)fprintf(stderr, "%zu records", r->timeline.len);
  if (r->timeline.len == r->most) (void)fputs(", which is the limit (--count)", stderr);
  if (r->timeline.lost)
    (void)fprintf(stderr,
                  "; %" PRId64 " more were lost, since calls came faster than they were read",
                  r->timeline.lost);
  (void)fputc('\n', stderr);
}

/* What came before a failure, such as the daemon's end, is still written. */
static opd_status record_and_write(opctl_session *session, recording *r, FILE *to) {
  opctl_catch_interrupts();
  (void)fputs("recording\n", stderr);
  opd_status status = record(session, r);
  opd_disconnect(session->client); /* so that callers stop paying for the journal */
  session->client = NULL;
  OPD_TRY(opctl_timeline_write(&r->timeline, to, session->err));
  summarize(r);
  return status;
}

opd_status opctl_trace(opctl_session *session) {
  recording r = {{session->arena}, .seconds = INFINITY};
  double most = DEFAULT_COUNT;
  OPD_TRY(opctl_number_option(session, "duration", &opctl_duration, &r.seconds));
  OPD_TRY(opctl_number_option(session, "count", &opctl_count, &most));
  r.most = (size_t)most;
  const char *path = opctl_text_option(session, "out");
  if (!path && isatty(STDOUT_FILENO))
    return opctl_misuse(session, "name a file for the timeline, as in -o trace.json");
  const opd_value *watch;
  OPD_TRY(opctl_ask(session, "watch", &(opd_kwarg){"hops", opd_value_bool(true)}, 1, &watch));
  r.watch = watch->integer;

  /* It is opened first, so that a bad path costs no recording. */
  FILE *to = !path || strcmp(path, "-") == 0 ? stdout : fopen(path, "we");
  if (!to)
    return opd_fail(session->err, OPD_FAILED_PRECONDITION, "cannot write %s: %s", path,
                    strerror(errno));
  opd_status status = record_and_write(session, &r, to);
  opctl_timeline_clear(&r.timeline);
  if (to == stdout) return status;
  bool failed = ferror(to);
  if (fclose(to) == 0 && !failed) return status;
  return opd_fail(session->err, OPD_DATA_LOSS, "cannot write %s: %s", path, strerror(errno));
}
