/* opctl metrics: prints the daemon's metrics, or serves them over HTTP.
 *
 * Each scraper has a thread, and each scrape a connection to the daemon, so none waits for another
 * and nothing is left to mend when the daemon restarts. */
#include <microhttpd.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "escape.h"
#include "greeting.h"
#include "opctl.h"
#include "print.h"
#include "prometheus.h"
#include "tcp.h"
#include "text_stream.h"

enum { DEFAULT_TIMEOUT_MS = 5000, IDLE_SECONDS = 10, MOST_SCRAPERS = 128 };

typedef struct scraper {
  int socket;
  bool is_listed;
  TAILQ_ENTRY(scraper) by_age;
} scraper;

typedef struct {
  opd_target target;
  atomic_bool is_down;
  pthread_mutex_t lock;           /* for the rest */
  TAILQ_HEAD(, scraper) scrapers; /* by their last request, or else their coming; oldest first */
  size_t count;
} exporter;

/* Scrapers. One that sends a byte now and then is never idle, so newcomers push out the oldest. */

static void unlist(exporter *e, scraper *s) {
  if (!s->is_listed) return;
  TAILQ_REMOVE(&e->scrapers, s, by_age);
  s->is_listed = false;
  e->count--;
}

static void list_as_newest(exporter *e, scraper *s) {
  pthread_mutex_lock(&e->lock);
  unlist(e, s);
  if (e->count == MOST_SCRAPERS) {
    scraper *oldest = TAILQ_FIRST(&e->scrapers);
    shutdown(oldest->socket, SHUT_RDWR); /* it is closed only after on_connection has heard */
    unlist(e, oldest);
  }
  TAILQ_INSERT_TAIL(&e->scrapers, s, by_age);
  s->is_listed = true;
  e->count++;
  pthread_mutex_unlock(&e->lock);
}

static void on_connection(void *arg, struct MHD_Connection *connection, void **own,
                          enum MHD_ConnectionNotificationCode event) {
  exporter *e = arg;
  if (event == MHD_CONNECTION_NOTIFY_STARTED) {
    scraper *s = *own = calloc(1, sizeof *s);
    if (!s) return;
    s->socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    list_as_newest(e, s);
  } else if (*own) {
    pthread_mutex_lock(&e->lock);
    unlist(e, *own);
    pthread_mutex_unlock(&e->lock);
    free(*own);
  }
}

/* Scrapes */

static bool fetch(exporter *e, opd_value *metrics) {
  opd_error err;
  opd_client *client;
  opd_status status = opd_client_open(&e->target, &client, &err);
  if (status == OPD_OK) status = opd_greeting_ask(client, &e->target, "metrics", metrics, &err);
  opd_disconnect(client);
  bool is_down = status != OPD_OK;
  if (atomic_exchange(&e->is_down, is_down) || !is_down) return !is_down;
  flockfile(stderr);
  (void)fputs("opctl: ", stderr);
  opd_escape_write(stderr, (opd_bytes){err.message, strcspn(err.message, "\n")});
  (void)fputc('\n', stderr);
  funlockfile(stderr);
  return false;
}

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned code, const char *text) {
  struct MHD_Response *response =
      MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_MUST_COPY);
  if (!response) return MHD_NO;
  bool is_queued =
      MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, OPCTL_PROMETHEUS_TYPE) &&
      MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD") &&
      MHD_queue_response(connection, code, response);
  MHD_destroy_response(response);
  return is_queued ? MHD_YES : MHD_NO;
}

static enum MHD_Result scrape(exporter *e, struct MHD_Connection *connection) {
  opd_text_stream page;
  if (!opd_text_stream_open(&page)) return MHD_NO;
  opd_value metrics = opd_value_none();
  opctl_prometheus_write(page.file, fetch(e, &metrics) ? &metrics : NULL);
  opd_value_clear(&metrics, 1);
  opd_arena *arena = opd_arena_new();
  const char *text = opd_text_stream_close(&page, arena);
  enum MHD_Result result = text ? respond(connection, MHD_HTTP_OK, text) : MHD_NO;
  opd_arena_free(arena);
  return result;
}

/* It is called for the headers, for each piece of a body, and at the end. An answer that comes
 * before the end closes the connection. */
static enum MHD_Result on_request(void *arg, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *body,
                                  size_t *body_size, void **begun) {
  (void)version, (void)body;
  if (strcmp(path, "/metrics") != 0)
    return respond(connection, MHD_HTTP_NOT_FOUND, "The metrics are at /metrics.\n");
  if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
    return respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "Use GET.\n");
  if (!*begun || *body_size) {
    *begun = arg;
    *body_size = 0;
    return MHD_YES;
  }
  scraper *s =
      MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
  if (s) list_as_newest(arg, s);
  return scrape(arg, connection);
}

static opd_status serve(opctl_session *session, const char *where) {
  opd_error *err = session->err;
  opd_tcp_address address;
  if (session->json) return opctl_misuse(session, "--json cannot go with --listen");
  if (opd_tcp_parse(where, &address, err) != OPD_OK) {
    opd_error_prefix(err, "--listen");
    session->misused = true;
    return err->code;
  }
  OPD_TRY(opctl_find_target(session));
  exporter e = {*session->target, .lock = PTHREAD_MUTEX_INITIALIZER};
  e.target.timeout_ms = session->timeout_ms ? (int)session->timeout_ms : DEFAULT_TIMEOUT_MS;
  TAILQ_INIT(&e.scrapers);

  sigset_t stops; /* blocked first, so that every thread inherits that */
  sigemptyset(&stops);
  sigaddset(&stops, SIGTERM);
  sigaddset(&stops, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stops, NULL);
  (void)signal(SIGPIPE, SIG_IGN);
  int listener;
  char name[OPD_TCP_NAME_SIZE];
  OPD_TRY_AT(opd_tcp_listen(&address, &listener, name, err), err, "--listen");
  /* Its own limit leaves room for those that were pushed out and have yet to end. */
  struct MHD_Daemon *server = MHD_start_daemon(
      MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
      on_request, &e, MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_NOTIFY_CONNECTION,
      on_connection, &e, MHD_OPTION_CONNECTION_LIMIT, 2U * MOST_SCRAPERS,
      MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS, MHD_OPTION_END);
  if (!server) return opd_fail(err, OPD_INTERNAL, "--listen: cannot start a server on %s", name);
  printf("serving http://%s/metrics\n", name);
  (void)fflush(stdout);
  int received;
  sigwait(&stops, &received);
  MHD_stop_daemon(server);
  return OPD_OK;
}

opd_status opctl_metrics(opctl_session *session) {
  if (session->noptions) return serve(session, session->options[session->noptions - 1].value);
  const opd_value *metrics;
  OPD_TRY(opctl_ask(session, "metrics", NULL, 0, &metrics));
  if (session->json) return opctl_print_json(metrics, session->err);
  opctl_prometheus_write(stdout, metrics);
  return OPD_OK;
}
