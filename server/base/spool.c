#include "spool.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

enum { BATCH_SIZE = 128 << 10, PATIENCE_NS = 500000000 };

typedef struct {
  size_t len;
  char bytes[BATCH_SIZE];
} batch;

static bool has_thread;
static uv_mutex_t lock;
static uv_cond_t changed;
static batch batches[2]; /* one fills while the thread writes the other */
static batch *filling = batches;

static bool write_line(const char *at, size_t len) {
  while (len) {
    ssize_t written = write(STDERR_FILENO, at, len);
    if (written > 0) {
      at += written;
      len -= (size_t)written;
    } else if (written < 0 && errno == EAGAIN) {
      poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
    } else if (written == 0 || errno != EINTR) {
      return false;
    }
  }
  return true;
}

/* One write for each line, so that no other program's comes in the middle of it. */
static void write_batch(const batch *lines) {
  for (const char *at = lines->bytes, *end = at + lines->len; at < end;) {
    const char *newline = memchr(at, '\n', (size_t)(end - at));
    const char *next = newline ? newline + 1 : end;
    write_line(at, (size_t)(next - at));
    at = next;
  }
}

/* Nothing can call it out of a write, so it ends only with the process. */
static _Noreturn void *work(void *unused) {
  (void)unused;
  uv_mutex_lock(&lock);
  for (;;) {
    while (!filling->len) uv_cond_wait(&changed, &lock);
    batch *taken = filling;
    filling = &batches[taken == batches];
    uv_mutex_unlock(&lock);
    write_batch(taken);
    uv_mutex_lock(&lock);
    taken->len = 0;
    uv_cond_broadcast(&changed);
  }
}

opd_status opd_spool_start(opd_error *err) {
  struct stat about;
  if (fstat(STDERR_FILENO, &about) == 0 && S_ISREG(about.st_mode)) return OPD_OK;
  sigset_t all;
  sigset_t before;
  pthread_t thread;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  has_thread = uv_mutex_init(&lock) == 0 && uv_cond_init(&changed) == 0 &&
               pthread_create(&thread, NULL, work, NULL) == 0;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (!has_thread) return opd_fail(err, OPD_RESOURCE_EXHAUSTED, "cannot start the log's thread");
  pthread_detach(thread);
  return OPD_OK;
}

bool opd_spool_add(const char *line, size_t len) {
  if (!has_thread) return write_line(line, len);
  uv_mutex_lock(&lock);
  bool fits = len <= BATCH_SIZE - filling->len;
  if (fits) {
    memcpy(filling->bytes + filling->len, line, len);
    filling->len += len;
    uv_cond_broadcast(&changed);
  }
  uv_mutex_unlock(&lock);
  return fits;
}

void opd_spool_drain(void) {
  static uint64_t deadline;
  if (!has_thread) return;
  if (!deadline) deadline = uv_hrtime() + PATIENCE_NS;
  uv_mutex_lock(&lock);
  for (uint64_t now; (batches[0].len || batches[1].len) && (now = uv_hrtime()) < deadline;)
    (void)uv_cond_timedwait(&changed, &lock, deadline - now);
  uv_mutex_unlock(&lock);
}
