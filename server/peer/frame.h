/* frame.h: one run of a client's kernel, from its `invoke` to the end of all that it asked for.
 *
 * A frame lives on the stack of the task that waits for it, and doesn't close until its requests
 * have stopped. So they may point at it, and at its call, with no reference.
 *
 * Note [Lending a segment]: once a call is answered, its client may put other data where an
 * argument lay. So a frame also waits for each request that is working on such an argument without
 * having named it as `parent`. */
#ifndef OPD_FRAME_H
#define OPD_FRAME_H

#include "call.h"
#include "request.h"

typedef struct opd_frame {
  int64_t id;
  opd_client *host;
  const opd_call *call;
  opd_arena *arena;      /* holds the loans and `args` */
  const opd_value *args; /* the call's, as lent */
  opd_stream stream;     /* of the requests that name it as `parent` */
  opd_message reply;     /* once awaited */
  opd_uses uses;         /* in the reply */
  /* The rest is private. */
  opd_map_node by_invoke;
  enum { OPD_FRAME_PREPARING, OPD_FRAME_SENT, OPD_FRAME_ANSWERED, OPD_FRAME_CLOSING } state;
  opd_stop stop;
  opd_alarm *timeout;
  size_t holds;
} opd_frame;

extern const opd_stop opd_host_gone;

size_t opd_frame_count(void);

/* For the task that runs the kernel. Opening lends the arguments; close it even if that fails. */
opd_status opd_frame_open(opd_frame *frame, opd_client *host, const opd_call *call,
                          const opd_value *args, opd_error *err);
/* Sends `invoke` with these fields. Returns when the reply has come and the requests before it
 * have finished, or the frame has failed. */
opd_status opd_frame_invoke(opd_frame *frame, const opd_value *fields, opd_error *err);
/* Cancels its requests, waits until they have stopped, and ends its loans. */
void opd_frame_close(opd_frame *frame);

/* Keeps a frame from closing, while its loan of a segment is in use. */
opd_frame *opd_frame_hold(opd_frame *frame);
void opd_frame_let_go(opd_frame *frame);

/* A frame that may be named as `parent`, or NULL. */
opd_frame *opd_frames_find(const opd_client *host, int64_t id);

/* Takes over a response. One that no frame waits for is dropped. */
void opd_frames_answer(opd_client *host, const opd_message *response);

/* Fails the frame of a response that could not be read. */
void opd_frames_refuse(opd_client *host, const opd_message *response, opd_error *err);

/* Fails the frames that have no reply yet. With a `stop`, also those whose requests are not done.
 */
void opd_frames_abandon(opd_client *host, const opd_stop *stop);

#endif
