#include "janitor.h"

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

/* No limit counts what waits here, so it has a bound of its own. */
enum { MOST_JOBS = 1024, MOST_BYTES = 1 << 30 };

typedef struct {
  opd_disposal *dispose;
  void *what;
  size_t size;
} job;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static job jobs[MOST_JOBS];
static size_t count, bytes;
static bool working; /* the thread will look at the jobs again */

static pthread_t thread;
static bool joinable;

static void *work(void *unused) {
  pthread_mutex_lock(&lock);
  while (count) {
    job next = jobs[--count];
    bytes -= next.size;
    pthread_mutex_unlock(&lock);
    next.dispose(next.what, next.size);
    pthread_mutex_lock(&lock);
  }
  working = false;
  pthread_mutex_unlock(&lock);
  return unused;
}

static void finish(void) {
  if (joinable) pthread_join(thread, NULL);
  joinable = false;
}

static bool start(void) {
  finish();
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  joinable = pthread_create(&thread, NULL, work, NULL) == 0;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return joinable;
}

static void take(opd_disposal *dispose, void *what, size_t size) {
  pthread_mutex_lock(&lock);
  if (!working) working = start();
  bool taken = working && count < MOST_JOBS && bytes < MOST_BYTES;
  if (taken) {
    jobs[count++] = (job){dispose, what, size};
    bytes += size;
  }
  pthread_mutex_unlock(&lock);
  if (!taken) dispose(what, size);
}

const opd_discarder opd_janitor = {take, finish};
