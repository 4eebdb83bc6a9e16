#include "descriptors.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

typedef union {
  struct cmsghdr header;
  char bytes[CMSG_SPACE(OPD_MAX_DESCRIPTORS * sizeof(int))];
} control;

bool opd_descriptors_add(opd_descriptors *queue, int fd) {
  bool fits = queue->count < OPD_MAX_DESCRIPTORS;
  if (fits)
    queue->fd[queue->count++] = fd;
  else
    close(fd);
  return fits;
}

int opd_descriptors_take(opd_descriptors *queue) {
  if (!queue->count) return -1;
  int fd = queue->fd[0];
  memmove(queue->fd, queue->fd + 1, (size_t)--queue->count * sizeof fd);
  return fd;
}

void opd_descriptors_clear(opd_descriptors *queue) {
  while (queue->count) close(queue->fd[--queue->count]);
}

ssize_t opd_descriptors_send(opd_descriptors *queue, int socket, struct iovec *vectors,
                             size_t count) {
  struct msghdr message = {.msg_iov = vectors, .msg_iovlen = count};
  control extra;
  if (queue->count) {
    size_t size = (size_t)queue->count * sizeof(int);
    memset(&extra, 0, sizeof extra);
    extra.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&extra.header), queue->fd, size);
    message.msg_control = &extra;
    message.msg_controllen = CMSG_SPACE(size);
  }
  ssize_t sent = sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent > 0) opd_descriptors_clear(queue);
  return sent;
}

/* Closes `fd` if it is a socket. Holding one could keep its sender's own connection open after its
 * death, and closing one that lingers would block. */
static bool drop_socket(int fd) {
  if (setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){0}, sizeof(struct linger)) != 0)
    return false;
  close(fd);
  return true;
}

ssize_t opd_descriptors_receive(opd_descriptors *queue, int socket, void *buffer, size_t size) {
  control extra;
  struct iovec vector = {buffer, size};
  struct msghdr message = {
      .msg_iov = &vector, .msg_iovlen = 1, .msg_control = &extra, .msg_controllen = sizeof extra};
  ssize_t len = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (len < 0) return len;
  bool whole = !(message.msg_flags & MSG_CTRUNC);
  const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
  if (header && header->cmsg_type == SCM_RIGHTS) {
    for (size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
      int fd;
      memcpy(&fd, CMSG_DATA(header) + at, sizeof fd);
      whole &= !drop_socket(fd) && opd_descriptors_add(queue, fd);
    }
  }
  if (whole) return len;
  errno = EMFILE;
  return -1;
}
