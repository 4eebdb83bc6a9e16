#include "loop.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "loop_state.h"

enum {
  TICK = 100 * MS,     /* the longest sleep, and the time between progress lines */
  GRACE = 100 * MS,    /* calls that were due before the end may be sent for this long after it */
  WAKE_EARLY = MS / 5, /* sleeps overrun, so the last of a wait for the schedule is polled */
  LATE = MS,           /* a shorter delay is not held against the generator */
  MAX_EVENTS = 256,
};

static bool is_open(const state *s) { return s->loop->point.rate > 0; }

static bool has_more(const state *s) {
  int64_t end = s->loop->duration;
  return is_open(s) ? s->schedule.due < (double)end && s->now < end + GRACE : s->now < end;
}

/* Sending */

static opctl_loop_call *pick_call(state *s) {
  opctl_loop_call *call = s->loop->calls;
  opctl_loop_call *last = call + s->loop->ncalls - 1;
  for (double x = call < last ? opctl_random(&s->random) : 0;
       call < last && x >= call->share_up_to;)
    call++;
  return call;
}

/* See Note [Timed from the schedule]. */
static int64_t take_due_time(state *s) {
  if (!is_open(s)) return s->now;
  int64_t due = (int64_t)s->schedule.due;
  int64_t delay = s->now - (due > s->free_from ? due : s->free_from);
  if (delay > LATE) s->loop->late += delay;
  if (delay > s->loop->longest_delay) s->loop->longest_delay = delay;
  s->free_from = s->now;
  opctl_schedule_advance(&s->schedule);
  return due;
}

static opd_status start_calls(state *s) {
  while (s->first_ready && has_more(s) && s->schedule.due <= (double)s->now) {
    client *c = s->first_ready;
    s->first_ready = c->next_ready;
    c->ready = false;
    uint32_t index = c->free[--c->nfree];
    opctl_loop_call *call = pick_call(s);
    c->slots[index] = (slot){call, take_due_time(s), s->now};
    if (!s->in_flight++) s->heard = s->now;
    s->loop->sent++;
    if (!c->link->transport->queue(c->link, index + 1, call->request))
      return opd_no_memory(s->loop->err);
    touch(s, c);
    offer(s, c);
  }
  return OPD_OK;
}

static opd_status watch(state *s, client *c, int how) {
  c->watched_for_room = c->link->blocked;
  struct epoll_event event = {EPOLLIN | (c->link->blocked && !s->has_rings ? EPOLLOUT : 0),
                              {.ptr = c}};
  if (epoll_ctl(s->epoll, how, c->link->socket.socket, &event) == 0) return OPD_OK;
  return opd_fail(s->loop->err, OPD_INTERNAL, "cannot watch a connection: %s", strerror(errno));
}

static opd_status flush(state *s) {
  for (client *c; (c = s->touched);) {
    s->touched = c->next_touched;
    c->touched = false;
    OPD_TRY(c->link->transport->flush(c->link));
    if (c->link->blocked != c->watched_for_room) OPD_TRY(watch(s, c, EPOLL_CTL_MOD));
    offer(s, c);
  }
  return OPD_OK;
}

/* Receiving */

static opd_status serve(state *s, client *c, bool *any) {
  bool heard = false;
  OPD_TRY(opctl_link_receive(c->link, &heard));
  if (heard || c->link->blocked) touch(s, c);
  if (heard) s->heard = s->now;
  *any |= heard;
  /* A client's next call leaves at once, and doesn't wait for the answers to the others. */
  OPD_TRY(start_calls(s));
  return flush(s);
}

/* Their sockets have only wake-ups, which follow a sleep, and the daemon's end, which can wait. */
static opd_status serve_rings(state *s, bool *any) {
  if (s->now - s->polled >= TICK) {
    struct epoll_event events[MAX_EVENTS];
    int count = epoll_wait(s->epoll, events, MAX_EVENTS, 0);
    for (int i = 0; i < count; i++) ((client *)events[i].data.ptr)->link->socket.stirred = true;
    if (count < MAX_EVENTS) s->polled = s->now;
  }
  for (client *c = s->clients; c < s->clients + s->loop->point.clients; c++)
    if (opd_transport_is_ready(&c->link->socket, c->link->blocked)) OPD_TRY(serve(s, c, any));
  return OPD_OK;
}

static opd_status serve_all(state *s, bool *any) {
  if (s->has_rings) return serve_rings(s, any);
  if (s->loop->point.clients == 1) return serve(s, s->clients, any); /* saves a system call */
  struct epoll_event events[MAX_EVENTS];
  int count = epoll_wait(s->epoll, events, MAX_EVENTS, 0);
  for (int i = 0; i < count; i++) OPD_TRY(serve(s, events[i].data.ptr, any));
  return OPD_OK;
}

/* Waiting */

/* False if a ring has something to do after all. */
static bool doze(state *s) {
  s->polled = s->now - TICK;
  for (client *c = s->clients; s->has_rings && c < s->clients + s->loop->point.clients; c++)
    if (!opd_transport_doze(&c->link->socket, c->link->blocked)) return false;
  return true;
}

/* Yields, or sleeps until there is something to do. See Note [Poll, yield, sleep]. */
static void pause_briefly(state *s) {
  if (s->in_flight && s->has_rings && opd_spin_closely(&s->spin)) return;
  if (s->in_flight && opd_spin_again(&s->spin)) return;
  double until = (double)(s->now + TICK);
  if (s->first_ready && has_more(s)) until = fmin(until, s->schedule.due - WAKE_EARLY);
  if (s->now < s->loop->duration) until = fmin(until, (double)s->loop->duration);
  struct timespec wait = {0, (long)until - s->now};
  if (wait.tv_nsec > 0 && doze(s))
    ppoll(&(struct pollfd){s->epoll, POLLIN}, 1, &wait, NULL);
  else if (wait.tv_nsec <= 0 && s->in_flight)
    sched_yield();
}

static void show_progress(const state *s) {
  const opctl_loop *loop = s->loop;
  opctl_counts sum = {0};
  for (size_t i = 0; i < loop->ncalls; i++) {
    sum.calls += loop->calls[i].counts.calls;
    sum.errors += loop->calls[i].counts.errors;
    sum.timeouts += loop->calls[i].counts.timeouts;
  }
  fprintf(stderr,
          "\rrun %zu, %s %.1f/%g s: %.0f calls/s, %" PRId64 " errors, %" PRId64 " timeouts\033[K",
          loop->number, loop->phase, (double)s->now / SECOND, (double)loop->duration / SECOND,
          (double)sum.calls * SECOND / (double)s->now, sum.errors, sum.timeouts);
  fflush(stderr);
}

/* A short --timeout makes calls count as timeouts, but a run outlasts a stall of a few seconds. */
static opd_status check_health(const state *s) {
  opd_error *err = s->loop->err;
  if (opctl_run_interrupted) return opd_fail(err, OPD_CANCELLED, "interrupted");
  int64_t patience = (int64_t)SECOND * (s->now < s->loop->duration ? OPCTL_PATIENCE : 1);
  int64_t silence = s->now - s->heard;
  if (!s->in_flight || silence <= patience || silence <= s->timeout) return OPD_OK;
  return opd_fail(err, OPD_DEADLINE_EXCEEDED, "the daemon did not answer for %.1f s",
                  (double)silence / SECOND);
}

static opd_status drive(state *s, bool shows_progress) {
  int64_t next_progress = TICK;
  s->spin = s->clients->link->socket.spin; /* with the bound that libopd would have */
  opd_spin_begin(&s->spin);
  while (s->in_flight || has_more(s) || s->now < s->loop->duration) {
    int64_t before = s->now;
    int64_t sent = s->loop->sent;
    bool any = false;
    OPD_TRY(start_calls(s));
    OPD_TRY(flush(s));
    OPD_TRY(serve_all(s, &any));
    OPD_TRY(check_health(s));
    bool worked = any || sent != s->loop->sent;
    if (any) opd_spin_end(&s->spin);
    if (worked)
      opd_spin_begin(&s->spin);
    else
      pause_briefly(s);
    update_time(s);
    if (!worked) s->idle += s->now - before;
    if (shows_progress && s->now >= next_progress) {
      show_progress(s);
      next_progress = s->now + TICK;
    }
  }
  return OPD_OK;
}

/* Start and end */

static opd_status enlist(state *s) {
  opctl_loop *loop = s->loop;
  size_t depth = (size_t)loop->point.depth;
  OPD_TRY(opctl_loop_prepare_answers(loop));
  for (int64_t i = 0; i < loop->point.clients; i++) {
    client *c = &s->clients[i];
    *c = (client){s, loop->links[i], opd_arena_alloc(loop->arena, depth, sizeof *c->slots),
                  opd_arena_alloc(loop->arena, depth, sizeof *c->free), depth};
    if (!c->slots || !c->free) return opd_no_memory(loop->err);
    for (size_t k = 0; k < depth; k++) {
      c->slots[k].call = NULL;
      c->free[k] = (uint32_t)(depth - 1 - k);
    }
    opctl_loop_await_answers(c);
    OPD_TRY(watch(s, c, EPOLL_CTL_ADD));
    offer(s, c);
  }
  return OPD_OK;
}

static opd_status measure(state *s) {
  opctl_loop *loop = s->loop;
  bool shows_progress = isatty(STDERR_FILENO);
  int64_t cpu = read_clock(CLOCK_THREAD_CPUTIME_ID);
  s->origin = read_clock(CLOCK_MONOTONIC);
  opd_status status = drive(s, shows_progress);
  update_time(s);
  cpu = read_clock(CLOCK_THREAD_CPUTIME_ID) - cpu;
  if (shows_progress) fputs("\r\033[K", stderr), fflush(stderr);
  loop->elapsed = s->now;
  loop->busy = s->now - s->idle < cpu ? s->now - s->idle : cpu;
  if (status != OPD_OK) opctl_loop_abandon_calls(s, status);
  int64_t end = s->now < loop->duration ? s->now : loop->duration;
  if (is_open(s))
    loop->unsent = opctl_schedule_abandon(&s->schedule, end, s->now, &loop->unsent_waits);
  return status;
}

opd_status opctl_loop_run(opctl_loop *loop) {
  const opctl_settings *settings = loop->settings;
  uint64_t seed = (uint64_t)settings->seed;
  state s = {.loop = loop, .random = ~seed, .timeout = (int64_t)(settings->timeout * SECOND)};
  if (is_open(&s)) s.schedule = opctl_schedule_start(loop->point.rate, settings->poisson, seed);
  s.clients = opd_arena_alloc(loop->arena, (size_t)loop->point.clients, sizeof *s.clients);
  if (!s.clients) return opd_no_memory(loop->err);
  s.has_rings = settings->transport->wants_ring;
  s.epoll = epoll_create1(EPOLL_CLOEXEC);
  if (s.epoll < 0) return opd_fail(loop->err, OPD_INTERNAL, "cannot poll: %s", strerror(errno));
  opd_status status = enlist(&s);
  if (status == OPD_OK) status = measure(&s);
  close(s.epoll);
  return status;
}
