#include "client.h"

#include <stdlib.h>

#include "exchange.h"
#include "greeting.h"
#include "host.h"
#include "staging.h"

/* A child shares its parent's socket, and one byte from it would derail both. */
static unsigned forks;
static void count_fork(void) { forks++; }
static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

opd_status opd_client_open(const opd_target *target, opd_client **out, opd_error *err) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  *out = NULL;
  opd_transport transport;
  OPD_TRY(opd_transport_open(&transport, target, err));
  opd_client *client = calloc(1, sizeof *client);
  if (!client) {
    opd_transport_close(&transport);
    return opd_no_memory(err);
  }
  client->refs = 1;
  client->turn = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
  client->forks = forks;
  client->transport = transport;
  client->reader.max_bytes = client->reader.max_objects = SIZE_MAX;
  TAILQ_INIT(&client->invokes);
  opd_status status = opd_transport_choose(&client->transport, target, err);
  if (status == OPD_OK) status = opd_greeting_exchange(client, target, err);
  if (status == OPD_OK)
    *out = client;
  else
    opd_disconnect(client);
  return status;
}

opd_status opd_connect_with(const opd_connect_options *options, opd_client **out, opd_error *err) {
  *out = NULL;
  opd_target target;
  OPD_TRY(opd_target_find(options, &target, err));
  return opd_client_open(&target, out, err);
}

opd_status opd_connect(const char *address, opd_client **out, opd_error *err) {
  return opd_connect_with(&(opd_connect_options){address}, out, err);
}

void opd_disconnect(opd_client *client) {
  if (!client) return;
  opd_client_enter(client);
  opd_client_lose(client, "the client has been disconnected");
  atomic_fetch_sub(&client->refs, 1); /* the caller's reference; this turn holds another */
  opd_client_end_turn(client);
}

void opd_client_retain(opd_client *client) { atomic_fetch_add(&client->refs, 1); }

void opd_client_release(opd_client *client) {
  if (atomic_fetch_sub(&client->refs, 1) != 1) return;
  opd_transport_close(&client->transport);
  opd_handle_clear(client);
  opd_host_clear(client);
  pthread_mutex_destroy(&client->turn);
  free(client->scratch);
  free(client);
}

/* In the child of a fork, whoever had the turn or was serving is gone. */
static void disown(opd_client *client) {
  static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&first);
  if (client->forks != forks) {
    client->turn = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    client->serving = client->sleeping = false;
    opd_transport_hang_up(&client->transport);
    opd_client_lose(client, "the connection belongs to the parent process");
    client->forks = forks;
  }
  pthread_mutex_unlock(&first);
}

static void begin_turn(opd_client *client) {
  opd_client_retain(client);
  client->entered++;
}

void opd_client_enter(opd_client *client) {
  if (client->forks != forks) disown(client);
  pthread_mutex_lock(&client->turn);
  begin_turn(client);
}

bool opd_client_try_enter(opd_client *client) {
  if (client->forks != forks || pthread_mutex_trylock(&client->turn) != 0) return false;
  begin_turn(client);
  return true;
}

void opd_client_end_turn(opd_client *client) {
  if (client->entered == 1 && client->released_much) opd_exchange_send(client);
  /* The sleeper watches the socket, and would miss what this thread has read from it. For a ring,
   * see Note [Two waiters, one wake-up]. */
  if (client->sleeping && (client->lost || !TAILQ_EMPTY(&client->invokes) ||
                           !opd_transport_doze(&client->transport, false)))
    opd_transport_interrupt(&client->transport);
  client->entered--;
  pthread_mutex_unlock(&client->turn);
  opd_client_release(client);
}

void opd_client_sleep(opd_client *client, int timeout_ms) {
  client->sleeping = true;
  client->entered--;
  pthread_mutex_unlock(&client->turn);
  opd_transport_sleep(&client->transport, timeout_ms);
  pthread_mutex_lock(&client->turn);
  client->entered++;
  client->sleeping = false;
  if (client->lost) opd_transport_hang_up(&client->transport);
}

void opd_client_lose(opd_client *client, const char *why) {
  if (client->lost) return;
  client->lost = why;
  opd_transport_shut(&client->transport);
  if (!client->sleeping) opd_transport_hang_up(&client->transport);
  opd_exchange_abandon(client);
  opd_staging_end(client);
}
