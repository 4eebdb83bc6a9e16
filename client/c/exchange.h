/* exchange.h: sends requests, matches replies to them, and queues the daemon's own requests.
 * The caller has entered the client.
 *
 * Note [Never stuck writing]: whatever waits to write also reads, so the daemon's output always
 * drains. Reading only records what came. Kernels run where a caller waits for replies, and so
 * never in the middle of a read or a write. */
#ifndef OPD_EXCHANGE_H
#define OPD_EXCHANGE_H

#include "marshal.h"

/* Note [Windows]: the daemon refuses requests past its limits on their number, bytes and streams,
 * so a request waits while the load of those before it fills a window. Its load is its size, but at
 * least this. A kernel has a window of its own, since the requests outside it may be waiting for
 * it. */
enum { OPD_MIN_LOAD = 1 << 16 };

/* All zeros before it is begun. */
struct opd_pending {
  opd_map_node node;
  opd_client *client;
  opd_handles handles;
  void (*on_success)(opd_pending *pending); /* called as the reply is read; may be NULL */
  size_t load;                              /* how much of the window it takes */
  bool unwraps; /* a list of one is to give its item. The reply leaves it set only if it did. */
  bool done;
  opd_status status;
  opd_value outcome; /* owned: the result, or the text of a failure */
};

/* Queues a request, nested in the current frame if there is one, and ends the draft. On success
 * `pending` stays where it is until opd_exchange_finish, and nothing in the draft is borrowed. */
opd_status opd_exchange_begin(opd_draft *draft, const char *method, opd_pending *pending);

/* Waits for the reply, serving kernels meanwhile. `result` may be NULL, and is None on failure. */
opd_status opd_exchange_finish(opd_pending *pending, opd_value *result, opd_error *err);

/* The same for a request whose result is one tensor. */
opd_status opd_exchange_finish_tensor(opd_pending *pending, opd_tensor **out, opd_error *err);

/* Begins and finishes. */
opd_status opd_exchange_ask(opd_draft *draft, const char *method, opd_value *result);

/* Sends as much as it can without blocking. */
void opd_exchange_send(opd_client *client);
/* Sends everything. */
void opd_exchange_flush(opd_client *client);
/* Takes in what has come, and says whether there was anything. */
bool opd_exchange_receive(opd_client *client, bool block);

/* Fails or drops all that a lost connection leaves. */
void opd_exchange_abandon(opd_client *client);

#endif
