/* descriptors.h: file descriptors on their way over a Unix socket. They travel with some bytes, no
 * later than the message that takes them, and messages take them in order. */
#ifndef OPD_DESCRIPTORS_H
#define OPD_DESCRIPTORS_H

#include <stdbool.h>
#include <sys/types.h>
#include <sys/uio.h>

enum { OPD_MAX_DESCRIPTORS = 16 };

/* A queue that owns them. All zeros is an empty one. */
typedef struct {
  int count;
  int fd[OPD_MAX_DESCRIPTORS];
} opd_descriptors;

/* Takes over `fd`. False, with it closed, if the queue is full. */
bool opd_descriptors_add(opd_descriptors *queue, int fd);

/* Gives up the oldest, or -1 if there is none. */
int opd_descriptors_take(opd_descriptors *queue);

void opd_descriptors_clear(opd_descriptors *queue);

/* sendmsg, without blocking or a signal. If any byte goes, the whole queue goes with it. */
ssize_t opd_descriptors_send(opd_descriptors *queue, int socket, struct iovec *vectors,
                             size_t count);

/* recv, without blocking, which queues the descriptors that come. If one is lost, to a full queue
 * or the process's limit or for being a socket, later messages would take the wrong ones: that
 * fails with EMFILE. */
ssize_t opd_descriptors_receive(opd_descriptors *queue, int socket, void *buffer, size_t size);

#endif
