/* envelope.h: the messages of opd.v1.Dispatcher, as requests, responses and notifications. */
#ifndef OPD_PB_ENVELOPE_H
#define OPD_PB_ENVELOPE_H

#include "message.h"
#include "transcode.h"

/* What it takes to encode the answer to a request. */
typedef struct {
  const char *method; /* its name in the table of methods, and in the Session's messages */
  bool as_values;
} opd_pb_answering;

/* Reads the request of a unary method. Like the next one, it uses the decoder's arena as the
 * message's, and leaves it to the caller if it fails. */
opd_status opd_pb_read_unary(opd_pb_decoder *decoder, const opd_pb_method *method, opd_bytes bytes,
                             opd_message *out, opd_pb_answering *answering);

/* Reads a SessionRequest. After a failure `out` has the type and id, or else OPD_NO_MESSAGE. */
opd_status opd_pb_read_session(opd_pb_decoder *decoder, const opd_pb_method *session,
                               opd_bytes bytes, opd_message *out, opd_pb_answering *answering);

/* Gives the type and id of a SessionRequest from its first bytes, or else OPD_NO_MESSAGE. */
opd_message opd_pb_identify(opd_bytes head);

opd_status opd_pb_write_unary(opd_outbox *outbox, const opd_pb_method *method,
                              const opd_value *result, const opd_pb_answering *answering,
                              opd_error *err);

/* Writes a SessionResponse. `answering` is for a response with a result; a request or notification
 * goes in the field that its method names. */
opd_status opd_pb_write_session(opd_outbox *outbox, const opd_pb_method *session,
                                const opd_message *message, const opd_pb_answering *answering,
                                opd_error *err);

#endif
