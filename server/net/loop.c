#include "loop.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <sys/socket.h>
#include <uv.h>

#include "api.h"
#include "connection.h"
#include "door.h"
#include "kernels.h"
#include "log.h"
#include "manager.h"
#include "poll_room.h"
#include "runtime.h"
#include "spin.h"
#include "stopping.h"
#include "task.h"

enum { ACCEPTS_PER_TURN = 32, ACCEPT_RETRY_MS = 100, REST_AFTER_MS = 2000 };

typedef struct {
  uv_poll_t poll; /* first, so that it converts */
  opd_listener listener;
} acceptor;

static acceptor acceptors[OPD_MAX_INHERITED + 2];
static size_t acceptor_count;
static uv_timer_t retry; /* of accepting, after the system ran out of something */
static uv_signal_t signals[2];
static uv_prepare_t before_poll;
static uv_check_t after_poll;
static uv_idle_t awake; /* while it is active, the poll does not sleep */
static uv_timer_t rest; /* active from the first turn after a rest until the next rest */
static uv_timer_t ebb;  /* active while a busy daemon has stale memory to give back */
static uint64_t turns_since_rest;

/* Accepting */

static void on_acceptable(uv_poll_t *poll, int status, int events);

static void on_retry(uv_timer_t *timer) {
  (void)timer;
  for (size_t i = 0; i < acceptor_count; i++)
    uv_poll_start(&acceptors[i].poll, UV_READABLE, on_acceptable);
}

static void accept_some(uv_poll_t *poll, int most) {
  const opd_listener *listener = &((acceptor *)poll)->listener;
  for (int i = 0; i < most; i++) {
    int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
      opd_connection_accept(fd, listener->is_tcp);
    } else if (errno == EAGAIN) {
      return;
    } else if (errno != EINTR && errno != ECONNABORTED) {
      uv_poll_stop(poll);
      uv_timer_start(&retry, on_retry, ACCEPT_RETRY_MS, 0);
      return;
    }
  }
}

static void on_acceptable(uv_poll_t *poll, int status, int events) {
  (void)status;
  (void)events;
  accept_some(poll, ACCEPTS_PER_TURN);
}

/* Takes over the listener, even if it fails. */
static opd_status accept_from(opd_listener *listener, opd_error *err) {
  acceptor *added = &acceptors[acceptor_count];
  int failure = uv_poll_init(uv_default_loop(), &added->poll, listener->fd);
  if (failure) {
    opd_listener_close(listener);
    return opd_fail(err, OPD_UNAVAILABLE, "cannot poll the socket: %s", uv_strerror(failure));
  }
  added->listener = *listener;
  acceptor_count++;
  if (listener->is_tcp) opd_api_tcp_address = added->listener.tcp_name;
  uv_poll_start(&added->poll, UV_READABLE, on_acceptable);
  return OPD_OK;
}

/* The Unix socket comes last, so that whoever sees it can count on the rest. */
static opd_status start_accepting(const opd_entrances *at, opd_error *err) {
  opd_listener listener;
  if (at->has_group) opd_door_admit_group(at->group);
  for (int i = 0; i < at->inherited; i++) {
    OPD_TRY(opd_listener_adopt(&listener, OPD_FIRST_INHERITED + i, err));
    OPD_TRY(accept_from(&listener, err));
  }
  if (at->tcp.len) {
    OPD_TRY(opd_listener_open_tcp(&listener, at, err));
    OPD_TRY(accept_from(&listener, err));
  }
  if (at->inherits_unix && !at->socket) return OPD_OK;
  OPD_TRY(opd_listener_open(&listener, at, err));
  return accept_from(&listener, err);
}

static void close_listeners(void) {
  uv_timer_stop(&retry);
  for (; acceptor_count; acceptor_count--) {
    uv_close((uv_handle_t *)&acceptors[acceptor_count - 1].poll, NULL);
    opd_listener_close(&acceptors[acceptor_count - 1].listener);
  }
}

static void announce(void) {
  for (const acceptor *at = acceptors; at < acceptors + acceptor_count; at++)
    opd_log(listening, opd_log_text("socket", at->listener.address.sun_path),
            opd_log_text("tcp", at->listener.tcp_name),
            opd_log_text("from", at->listener.is_inherited ? "manager" : NULL));
  opd_log(ready, opd_log_text("cpu_capability", opd_cpu_capability()),
          opd_log_number("threads", opd_runtime_threads()));
  opd_manager_say_ready();
}

/* Turns */

static void do_nothing(uv_idle_t *idle) { (void)idle; }

/* Left alone, malloc keeps every free page that lies below a block in use. */
static void give_back_heap(void) {
  opd_tasks_free_spares();
  malloc_trim(0);
}

static void on_ebb(uv_timer_t *timer) {
  enum { BETWEEN_SLICES_MS = 20 };
  if (opd_runtime_trim_stale()) uv_timer_start(timer, on_ebb, BETWEEN_SLICES_MS, 0);
}

/* Gives all cached memory back once a whole period has had no turn but the timer's own. */
static void on_rest(uv_timer_t *timer) {
  bool quiet = turns_since_rest <= 1;
  turns_since_rest = 0;
  opd_log_tend();
  if (!quiet) {
    opd_runtime_age();
    on_ebb(&ebb);
    uv_timer_start(timer, on_rest, REST_AFTER_MS, 0);
  } else if (opd_runtime_trim()) {
    uv_timer_start(timer, on_rest, 1, 0);
  } else {
    give_back_heap();
  }
}

/* Timers ring before this, and may have queued replies or woken tasks. */
static void on_before_poll(uv_prepare_t *prepare) {
  (void)prepare;
  opd_connections_flush();
  opd_connections_serve_rings();
  if (opd_tasks_are_ready() || opd_connections_expect_more())
    uv_idle_start(&awake, do_nothing);
  else
    uv_idle_stop(&awake);
  if (opd_stopping_is_over()) uv_stop(uv_default_loop());
}

static void on_after_poll(uv_check_t *check) {
  (void)check;
  /* Replies that are ready don't wait for the slice of somebody's large operator. */
  if (opd_tasks_are_ready()) opd_connections_flush();
  opd_tasks_run();
  opd_connections_flush();
  static opd_courtesy courtesy;
  if (opd_tasks_are_ready())
    opd_make_way(&courtesy);
  else
    courtesy.next = 0;
  if (++turns_since_rest > 1 && !uv_is_active((uv_handle_t *)&rest))
    uv_timer_start(&rest, on_rest, REST_AFTER_MS, 0);
}

/* Starting and stopping */

/* Those in the queue take themselves for connected, and closing it would reset them. */
static void stop_accepting(void) {
  for (acceptor *at = acceptors; at < acceptors + acceptor_count; at++) {
    if (at->listener.is_inherited) continue; /* its queue waits for the next daemon */
    /* So that no more can join it. Over TCP this would empty the queue as well. */
    if (!at->listener.is_tcp) shutdown(at->listener.fd, SHUT_RD);
    accept_some(&at->poll, SOMAXCONN + 1);
  }
  close_listeners();
}

static void on_signal(uv_signal_t *handle, int number) {
  (void)handle;
  opd_log(stopping, opd_log_text("signal", number == SIGINT ? "SIGINT" : "SIGTERM"));
  if (opd_stopping_phase() == OPD_SERVING) {
    opd_manager_say_stopping();
    stop_accepting();
  }
  opd_stopping_signal();
}

static void close_handle(uv_handle_t *handle, void *arg) {
  (void)arg;
  if (!uv_is_closing(handle)) uv_close(handle, NULL);
}

static opd_status start(uv_loop_t *loop, const opd_entrances *at, opd_error *err) {
  uv_timer_init(loop, &retry);
  uv_timer_init(loop, &rest);
  uv_timer_init(loop, &ebb);
  uv_idle_init(loop, &awake);
  uv_prepare_init(loop, &before_poll);
  uv_prepare_start(&before_poll, on_before_poll);
  uv_check_init(loop, &after_poll);
  uv_check_start(&after_poll, on_after_poll);
  /* Before the socket appears, so that whoever sees it can stop the daemon cleanly. */
  for (int i = 0; i < 2; i++) {
    uv_signal_init(loop, &signals[i]);
    uv_signal_start(&signals[i], on_signal, i ? SIGINT : SIGTERM);
  }
  return start_accepting(at, err);
}

opd_status opd_loop_serve(const opd_entrances *at, opd_error *err) {
  opd_poll_room_init();
  uv_loop_t *loop = uv_default_loop();
  if (!loop) return opd_fail(err, OPD_RESOURCE_EXHAUSTED, "cannot make an event loop");
  opd_status status = start(loop, at, err);
  if (status == OPD_OK) {
    announce();
    uv_run(loop, UV_RUN_DEFAULT);
  }
  close_listeners();
  /* Closing the signal handles brings back the default action, so a second signal must wait. */
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, NULL);
  uv_walk(loop, close_handle, NULL);
  uv_run(loop, UV_RUN_DEFAULT);
  uv_loop_close(loop);
  opd_tasks_free_spares();
  return status;
}
