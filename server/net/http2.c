/* HTTP/2 on a connection, by nghttp2. Each of its streams is a gRPC call. */
#include <nghttp2/nghttp2.h>
#include <stdio.h>
#include <stdlib.h>

#include "goaway.h"
#include "grpc.h"
#include "limit.h"

enum {
  STREAM_WINDOW = 1 << 20, /* what a peer can still send once its session is paused */
  CONNECTION_WINDOW = 1 << 30,
  MAX_FRAME = 1 << 20,
  FRAME_HEADER_SIZE = 9,
  ENOUGH_OUTPUT = 256 << 10, /* more stays with its call, where a tensor is not yet copied */
};

typedef struct {
  opd_grpc_channel channel;
  nghttp2_session *session;
  opd_goaway goaway;
  int32_t last_fed; /* the stream */
  bool broken;      /* nothing more can be read or written */
} speaker;

static opd_grpc_call *call_of(const speaker *s, int32_t stream) {
  return nghttp2_session_get_stream_user_data(s->session, stream);
}

static bool is_request(const nghttp2_frame *frame) {
  return frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
}

static bool ends_stream(const nghttp2_frame *frame) {
  return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
         (frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
}

/* Reading */

/* Tells the peer that nothing was done, so that it may try elsewhere. */
static int refuse_stream(nghttp2_session *session, int32_t stream) {
  return nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, stream, NGHTTP2_REFUSED_STREAM);
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *self) {
  if (!is_request(frame)) return 0;
  /* nghttp2 ignores new streams only once the GOAWAY has left. */
  if (((speaker *)self)->goaway.state == OPD_GOAWAY_FINAL)
    return refuse_stream(session, frame->hd.stream_id);
  opd_grpc_call *call = opd_grpc_open(&((speaker *)self)->channel, frame->hd.stream_id);
  if (!call) { /* with this code, a client knows that it may try again */
    nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, frame->hd.stream_id,
                              NGHTTP2_REFUSED_STREAM);
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
  }
  return nghttp2_session_set_stream_user_data(session, call->stream, call);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_len, const uint8_t *value, size_t len, uint8_t flags, void *self) {
  (void)session;
  (void)flags;
  opd_grpc_call *call = call_of(self, frame->hd.stream_id);
  if (call && is_request(frame))
    opd_grpc_header(call, (opd_bytes){(const char *)name, name_len},
                    (opd_bytes){(const char *)value, len});
  return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *self) {
  speaker *s = self;
  opd_goaway_received(&s->goaway, frame);
  opd_grpc_call *call = call_of(s, frame->hd.stream_id);
  if (call && is_request(frame)) {
    if (opd_grpc_is_too_late(call)) return refuse_stream(session, call->stream);
    call->phase = OPD_GRPC_SILENT;
    opd_grpc_begin(call);
    if (*call->replica && s->channel.is_trusted) s->goaway.is_proxy = true;
  }
  if (call && ends_stream(frame)) opd_grpc_end_input(call);
  return 0;
}

static int give_room(const speaker *s, opd_grpc_call *call) {
  size_t len = call->unacknowledged;
  if (call->paused || !len) return 0;
  call->unacknowledged = 0;
  return nghttp2_session_consume_stream(s->session, call->stream, len);
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *data,
                   size_t len, void *self) {
  (void)flags;
  speaker *s = self;
  opd_grpc_call *call = call_of(s, stream);
  int failure = nghttp2_session_consume_connection(session, len);
  if (call && !failure) {
    s->last_fed = stream;
    opd_grpc_feed(call, (opd_bytes){(const char *)data, len});
    call->unacknowledged += len;
    failure = give_room(s, call);
  }
  return failure ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static int on_stream_close(nghttp2_session *session, int32_t stream, uint32_t code, void *self) {
  (void)code;
  opd_grpc_call *call = call_of(self, stream);
  nghttp2_session_set_stream_user_data(session, stream, NULL);
  if (call) opd_grpc_close(call);
  return 0;
}

static void feed(void *self, opd_bytes input) {
  speaker *s = self;
  s->channel.aborted = false;
  if (nghttp2_session_mem_recv(s->session, (const uint8_t *)input.at, input.len) < 0)
    s->broken = true;
  s->channel.link->undecoded = s->channel.held;
}

static void end_input(void *self) { ((speaker *)self)->broken = true; }

static opd_appetite appetite(const void *self) {
  const speaker *s = self;
  if (s->broken || !nghttp2_session_want_read(s->session)) return OPD_INPUT_ENDED;
  /* A peer that never reads could else have us queue frames for it without end. */
  if (nghttp2_session_get_outbound_queue_size(s->session) > 4 * opd_limit.max_streams + 1024)
    return OPD_IS_FULL;
  return opd_grpc_is_ahead(&s->channel, call_of(s, s->last_fed)) ? OPD_IS_AHEAD : OPD_WANTS_INPUT;
}

/* Writing */

typedef struct {
  nghttp2_nv at[5];
  size_t len;
  char code[4];
} headers;

static void add(headers *h, const char *name, const char *value) {
  h->at[h->len++] = (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value)};
}

static void add_status(headers *h, const opd_grpc_call *call) {
  (void)snprintf(h->code, sizeof h->code, "%d", (int)call->code);
  add(h, "grpc-status", h->code);
  if (call->why) add(h, "grpc-message", call->why);
}

/* Says how much of a call's output the next frame will have. `on_send_data` then moves it. */
static ssize_t plan_data(nghttp2_session *session, int32_t stream, uint8_t *buffer, size_t room,
                         uint32_t *flags, nghttp2_data_source *source, void *self) {
  (void)buffer;
  (void)self;
  opd_grpc_call *call = source->ptr;
  size_t len = call->output.size < room ? call->output.size : room;
  if (!len && !call->finished) return NGHTTP2_ERR_DEFERRED;
  *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
  if (call->finished && len == call->output.size) {
    headers trailers = {0};
    add_status(&trailers, call);
    call->phase = OPD_GRPC_CLOSING;
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    if (nghttp2_submit_trailer(session, stream, trailers.at, trailers.len))
      return NGHTTP2_ERR_CALLBACK_FAILURE;
  }
  return (ssize_t)len;
}

static int on_send_data(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *header,
                        size_t len, nghttp2_data_source *source, void *self) {
  (void)session;
  (void)frame;
  opd_grpc_call *call = source->ptr;
  opd_outbox *output = &((speaker *)self)->channel.link->output;
  if (!opd_outbox_add(output, header, FRAME_HEADER_SIZE)) return NGHTTP2_ERR_CALLBACK_FAILURE;
  for (struct iovec piece; len && opd_outbox_peek(&call->output, &piece, 1);) {
    size_t step = piece.iov_len < len ? piece.iov_len : len;
    if (!opd_outbox_add(output, piece.iov_base, step)) return NGHTTP2_ERR_CALLBACK_FAILURE;
    opd_outbox_sent(&call->output, step);
    len -= step;
  }
  opd_grpc_touch(call);
  return output->size < ENOUGH_OUTPUT ? 0 : NGHTTP2_ERR_PAUSE;
}

static ssize_t on_send(nghttp2_session *session, const uint8_t *bytes, size_t len, int flags,
                       void *self) {
  (void)session;
  (void)flags;
  opd_outbox *output = &((speaker *)self)->channel.link->output;
  if (output->size >= ENOUGH_OUTPUT) return NGHTTP2_ERR_WOULDBLOCK;
  return opd_outbox_add(output, bytes, len) ? (ssize_t)len : NGHTTP2_ERR_CALLBACK_FAILURE;
}

/* Once a call has ended, a peer that is still sending is asked to stop. Not so a proxy: HAProxy
 * would drop what it has yet to pass on of the answer. It ends the stream when its client does. */
static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *self) {
  opd_goaway_sent(&((speaker *)self)->goaway, frame);
  int32_t stream = frame->hd.stream_id;
  if (!ends_stream(frame) || nghttp2_session_get_stream_remote_close(session, stream)) return 0;
  const opd_grpc_call *call = call_of(self, stream);
  if (call && *call->replica) return 0;
  return nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, stream, NGHTTP2_NO_ERROR);
}

/* A call that ends with no output is answered by its headers alone. */
static int respond(const speaker *s, opd_grpc_call *call) {
  headers h = {0};
  add(&h, ":status", !call->is_post ? "405" : !call->is_grpc ? "415" : "200");
  add(&h, "content-type", "application/grpc");
  add(&h, "grpc-accept-encoding", "identity");
  call->phase = call->output.size ? OPD_GRPC_SENDING : OPD_GRPC_CLOSING;
  if (!call->output.size) add_status(&h, call);
  nghttp2_data_provider data = {{.ptr = call}, plan_data};
  return nghttp2_submit_response(s->session, call->stream, h.at, h.len,
                                 call->output.size ? &data : NULL);
}

/* Tells nghttp2 what has become of a call. False if memory ran out. */
static bool update(const speaker *s, opd_grpc_call *call) {
  if (give_room(s, call)) return false;
  bool may_speak = call->phase == OPD_GRPC_SILENT || call->phase == OPD_GRPC_SENDING;
  if (!may_speak || !(call->output.size || call->finished)) return true;
  if (call->phase == OPD_GRPC_SILENT) return respond(s, call) == 0;
  return !nghttp2_is_fatal(nghttp2_session_resume_data(s->session, call->stream));
}

static void fill(void *self) {
  speaker *s = self;
  do {
    for (opd_grpc_call *call; (call = opd_grpc_tend_next(&s->channel));)
      s->broken = s->broken || !update(s, call);
    if (!s->broken && s->channel.link->output.size < ENOUGH_OUTPUT)
      s->broken = nghttp2_session_send(s->session) != 0;
  } while (!TAILQ_EMPTY(&s->channel.touched));
}

/* Opening and closing */

static bool settle(void *self) {
  const speaker *s = self;
  if (s->broken || (opd_stopping_phase() == OPD_CUT && !s->channel.unfinished)) return false;
  return nghttp2_session_want_read(s->session) || nghttp2_session_want_write(s->session);
}

static void stop(void *self, opd_phase phase) {
  speaker *s = self;
  opd_grpc_stop(&s->channel, phase);
  if (phase == OPD_DRAINING)
    opd_goaway_warn(&s->goaway);
  else
    opd_goaway_finish(&s->goaway);
}

static bool has_work(const void *self) {
  const speaker *s = self;
  return s->goaway.state != OPD_GOAWAY_FINAL || opd_grpc_has_work(&s->channel);
}

static void hang_up(void *self, opd_error *err) {
  opd_link_log_refusal(((speaker *)self)->channel.link, err);
  nghttp2_session *session = ((speaker *)self)->session;
  nghttp2_submit_goaway(session, NGHTTP2_FLAG_NONE,
                        nghttp2_session_get_last_proc_stream_id(session), NGHTTP2_NO_ERROR,
                        (const uint8_t *)err->message, strlen(err->message));
}

static void close_speaker(void *self) {
  speaker *s = self;
  opd_goaway_clear(&s->goaway);
  nghttp2_session_del(s->session);
  while (!LIST_EMPTY(&s->channel.calls)) opd_grpc_close(LIST_FIRST(&s->channel.calls));
  free(s);
}

static void configure(nghttp2_session_callbacks *callbacks, nghttp2_option *options) {
  nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
  nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
  nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
  nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
  nghttp2_session_callbacks_set_send_callback(callbacks, on_send);
  nghttp2_session_callbacks_set_send_data_callback(callbacks, on_send_data);
  nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
  nghttp2_option_set_no_auto_window_update(options, 1);
  nghttp2_option_set_no_closed_streams(options, 1);
  /* Its checks would refuse the socket's path as `:authority`, which some clients send. */
  nghttp2_option_set_no_http_messaging(options, 1);
  /* A peer that cancels many calls is slowed down instead; see opd_grpc_is_ahead. */
  nghttp2_option_set_stream_reset_rate_limit(options, INT32_MAX, INT32_MAX);
}

static bool start_session(speaker *s) {
  nghttp2_session_callbacks *callbacks = NULL;
  nghttp2_option *options = NULL;
  bool made = nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0;
  if (made) configure(callbacks, options);
  nghttp2_session *session;
  made = made && nghttp2_session_server_new2(&session, callbacks, s, options) == 0;
  nghttp2_session_callbacks_del(callbacks);
  nghttp2_option_del(options);
  if (!made) return false;
  s->session = session;
  s->goaway = (opd_goaway){session, s->channel.link};
  nghttp2_settings_entry settings[] = {
      {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, (uint32_t)opd_limit.max_streams},
      {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW},
      {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, MAX_FRAME},
  };
  size_t count = sizeof settings / sizeof *settings;
  return nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, settings, count) == 0 &&
         nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW) ==
             0;
}

static void *open_speaker(opd_link *link) {
  speaker *s = malloc(sizeof *s);
  if (!s) return NULL;
  *s = (speaker){.channel = {link}};
  TAILQ_INIT(&s->channel.touched);
  opd_error err;
  if (opd_pb_load(&err) == OPD_OK && start_session(s)) return s;
  close_speaker(s);
  return NULL;
}

const opd_protocol opd_protocol_http2 = {open_speaker, appetite, feed,     end_input,     fill,
                                         settle,       stop,     has_work, close_speaker, hang_up};
