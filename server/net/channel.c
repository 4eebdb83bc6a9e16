#include "channel.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "limit.h"
#include "linger.h"

/* A descriptor is looked for behind more wake-ups than a socket holds, but not behind a flood. */
enum { HEAR_SIZE = 4096, MAX_HEARINGS = 16 };

static bool can_retry(void) { return errno == EAGAIN || errno == EINTR; }

/* A failure needs no remedy: a full socket has wake-ups in it already, and a dead one is polled. */
static void send_byte(const opd_channel *channel, char byte) {
  send(channel->socket, &byte, 1, MSG_NOSIGNAL);
}

static opd_status map_ring(opd_channel *channel, int order, int fd, opd_error *err) {
  if (order < OPD_RING_MIN_ORDER || order > OPD_RING_MAX_ORDER)
    return opd_refuse(err, max_ring, OPD_INVALID_ARGUMENT,
                      "expected an order from %d to %d in the second byte", OPD_RING_MIN_ORDER,
                      OPD_RING_MAX_ORDER);
  if (fd < 0) return opd_invalid(err, "no descriptor came with the hello");
  OPD_TRY(opd_segment_map(fd, opd_ring_size(order), false, &channel->memory, err));
  opd_ring_init(&channel->watched.ring, channel->memory.data, order, OPD_RING_DAEMON);
  channel->watched.memory = &channel->memory;
  return OPD_OK;
}

opd_status opd_channel_open_ring(opd_channel *channel, opd_bytes *input, opd_error *err) {
  size_t len = input->len < 2 ? 1 : 2;
  int order = len == 2 ? (unsigned char)input->at[1] : 0;
  *input = (opd_bytes){input->at + len, input->len - len};
  int fd = opd_descriptors_take(&channel->passed);
  opd_status status = map_ring(channel, order, fd, err);
  if (fd >= 0) close(fd);
  OPD_TRY_AT(status, err, "ring");
  input->len = 0; /* the rest is wake-ups */
  send_byte(channel, OPD_RING_HELLO);
  return OPD_OK;
}

void opd_channel_close(opd_channel *channel) {
  opd_lookout_forget(&channel->watched);
  opd_segment_unmap(&channel->memory);
  opd_descriptors_clear(&channel->passed);
  opd_linger_close(channel->socket);
}

static ssize_t receive_from_socket(opd_channel *channel, char *buffer, size_t size) {
  ssize_t len = opd_descriptors_receive(&channel->passed, channel->socket, buffer, size);
  if (len > 0) return len;
  if (len < 0 && errno == EMFILE) {
    channel->overflowed = channel->passed.count == OPD_MAX_DESCRIPTORS;
    if (opd_channel_has_ring(channel)) channel->broken = true;
  }
  return len < 0 && can_retry() ? 0 : -1;
}

bool opd_channel_hear(opd_channel *channel) {
  char wake_ups[HEAR_SIZE];
  ssize_t len = receive_from_socket(channel, wake_ups, sizeof wake_ups);
  if (len < 0) channel->watched.mute = true;
  return len > 0;
}

/* The client sent it before it wrote the message, but the loop may not have polled since. */
int opd_channel_take_descriptor(opd_channel *channel) {
  for (int i = 0; opd_channel_has_ring(channel) && !channel->passed.count && i < MAX_HEARINGS; i++)
    if (!opd_channel_hear(channel)) break;
  return channel->broken ? -1 : opd_descriptors_take(&channel->passed);
}

static ssize_t after_ring(opd_channel *channel, ssize_t len, bool wake) {
  if (wake) send_byte(channel, 0);
  if (len < 0) channel->broken = true;
  return len;
}

ssize_t opd_channel_receive(opd_channel *channel, char *buffer, size_t size) {
  if (!opd_channel_has_ring(channel)) return receive_from_socket(channel, buffer, size);
  if (channel->broken) return -1;
  bool wake = false;
  ssize_t len = opd_ring_read(&channel->watched.ring, buffer, size, &wake);
  return len == 0 && channel->watched.mute ? -1 : after_ring(channel, len, wake);
}

ssize_t opd_channel_send(opd_channel *channel, struct iovec *vectors, size_t count) {
  if (opd_channel_has_ring(channel)) {
    bool wake = false;
    ssize_t len = opd_ring_write(&channel->watched.ring, vectors, count, &wake);
    return after_ring(channel, len, wake);
  }
  struct msghdr header = {.msg_iov = vectors, .msg_iovlen = count};
  ssize_t len = sendmsg(channel->socket, &header, MSG_NOSIGNAL);
  return len < 0 && can_retry() ? 0 : len;
}
