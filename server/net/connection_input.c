/* Takes what a connection has sent: bytes for its protocol, and descriptors. */
#include <sys/socket.h>

#include "connection_parts.h"
#include "greeting.h"
#include "limit.h"
#include "map.h"

/* To stop polling a socket and start again costs more than to ignore it a few times. */
enum { IDLE_POLLS = 4 };

/* Descriptors */

/* Reads no more, since later messages would take the wrong descriptors. */
static void drop_descriptors(opd_connection *c, opd_error *err) {
  opd_descriptors_clear(&c->channel.passed);
  opd_hoard_count(&c->hoard, 0);
  opd_connection_hang_up(c, err);
  opd_connection_touch(c);
}

static void count_descriptors(opd_connection *c) {
  opd_error err;
  if (c->channel.overflowed) {
    c->channel.overflowed = false;
    (void)opd_past_limit(&err, max_passed);
    drop_descriptors(c, &err);
  }
  opd_hoard_count(&c->hoard, c->channel.passed.count);
  for (opd_hoard *oldest; (oldest = opd_hoard_in_excess());) {
    (void)opd_past_limit(&err, max_all_passed);
    drop_descriptors(OPD_CONTAINER(oldest, opd_connection, hoard), &err);
  }
}

/* A busy intake may be about to take them. */
void opd_connection_check_descriptors(opd_connection *c) {
  if ((c->channel.passed.count || c->hoard.count) && !c->intake.busy) count_descriptors(c);
}

/* Bytes */

opd_appetite opd_connection_appetite(const opd_connection *c) {
  if (c->intake.busy) return c->polls_while_busy < IDLE_POLLS ? OPD_IS_AHEAD : OPD_IS_FULL;
  if (c->stranger && !opd_stranger_allowance(c->stranger)) return OPD_INPUT_ENDED;
  return c->speaker ? c->protocol->appetite(c->speaker) : OPD_INPUT_ENDED;
}

/* HTTP/2 opens with "PRI", a ring with "R", and msgpack-RPC with an array, which no letter begins.
 */
static void hear_first(opd_connection *c, opd_bytes *input) {
  c->heard = true;
  opd_error err;
  if (input->at[0] == 'P')
    opd_connection_speak(c, &opd_protocol_http2);
  else if (input->at[0] == OPD_RING_HELLO && !c->link.is_tcp &&
           opd_channel_open_ring(&c->channel, input, &err) != OPD_OK)
    opd_msgpack_refuse_ring(c->speaker, &err);
  c->link.has_ring = opd_channel_has_ring(&c->channel);
  if (c->speaker && opd_stopping_phase() == OPD_DRAINING)
    c->protocol->stop(c->speaker, OPD_DRAINING);
}

/* Gives the number of bytes read. */
static size_t receive(opd_connection *c) {
  char *buffer = opd_intake_room();
  size_t most = c->stranger ? opd_stranger_allowance(c->stranger) : OPD_INTAKE_SIZE;
  ssize_t len =
      opd_channel_receive(&c->channel, buffer, most < OPD_INTAKE_SIZE ? most : OPD_INTAKE_SIZE);
  if (len < 0) c->protocol->end_input(c->speaker);
  if (len <= 0) return 0;
  opd_bytes input = {buffer, (size_t)len};
  if (!c->heard) hear_first(c, &input);
  if (c->protocol == &opd_protocol_greeting && opd_greeting_hear(c->speaker, &input))
    opd_connection_speak(c, &opd_protocol_msgpack);
  if (c->speaker && c->protocol->feed) {
    if (c->stranger)
      c->protocol->feed(c->speaker, input);
    else
      opd_intake_feed(&c->intake, c->protocol, c->speaker, input);
  }
  if (c->stranger) opd_stranger_charge(c->stranger, (size_t)len);
  return (size_t)len;
}

/* A kernel's last reply may still be unread. Shutting down first bounds what a socket can have, but
 * a ring can be refilled for ever. */
static void receive_last(opd_connection *c) {
  shutdown(c->channel.socket, SHUT_RDWR);
  size_t most = opd_channel_has_ring(&c->channel) ? c->channel.memory.size : SIZE_MAX;
  for (size_t len = 1; len && c->last_input < most && !c->intake.busy &&
                       opd_connection_appetite(c) != OPD_INPUT_ENDED;
       c->last_input += len)
    len = receive(c);
}

/* See Note [Input takes turns]. */
void opd_connection_take_input(opd_link *link) {
  opd_connection *c = OPD_CONTAINER(link, opd_connection, link);
  c->polls_while_busy = 0;
  opd_connection_touch(c);
  if (!c->hung_up) {
    if (opd_connection_appetite(c) == OPD_WANTS_INPUT) receive(c);
    opd_connection_check_descriptors(c);
    return;
  }
  receive_last(c);
  if (c->intake.busy) return;
  if (c->stranger) opd_stranger_give_up(c->stranger);
  opd_connection_close(c);
}

/* A stranger can send little, and may have to be closed at any moment, so it never waits. */
void opd_connection_ask_for_input(opd_connection *c) {
  if (c->stranger) {
    opd_tasks_begin_input();
    opd_connection_take_input(&c->link);
  } else {
    opd_intake_ask(&c->intake);
  }
}
