/* The transport "grpc": one Session stream on an HTTP/2 connection of its own. */
#include <ctype.h>
#include <nghttp2/nghttp2.h>
#include <stdio.h>
#include <stdlib.h>

#include "link.h"
#include "transcode.h"

#define SESSION_PATH "/opd.v1.Dispatcher/Session"
#define HEADER(name, value) \
  { (uint8_t *)(name), (uint8_t *)(value), sizeof(name) - 1, sizeof(value) - 1 }

enum { ID_TAG = 1 << 3 }; /* field 1, a varint, in requests and responses alike */
enum { WINDOW = 1 << 30, MAX_FRAME = 1 << 20, WRITE_AT = 1 << 18 };

typedef struct {
  opctl_link link;
  const opd_pb_method *method;
  nghttp2_session *session;
  int32_t stream;
  opd_outbox frames;
  opd_status failure; /* from a callback, which has described it */
  opd_error ending;   /* what the trailers say */
  /* The response that is being read. */
  uint8_t prefix[OPD_PB_PREFIX_SIZE];
  size_t have, size; /* both count the prefix */
  opd_arena *arena;
  char *body;
} grpc_link;

static opd_status find_session(const opd_pb_method **out, opd_error *err) {
  OPD_TRY(opd_pb_load(err));
  *out = opd_pb_find_method(opd_value_string(SESSION_PATH).string);
  return OPD_OK;
}

/* Sending */

static opd_status encode(const char *method, const opd_value *fields, opd_outbox *out,
                         opd_error *err) {
  const opd_pb_method *session;
  OPD_TRY(find_session(&session, err));
  opd_value pairs[] = {opd_value_string(method ? method : "call"), *fields};
  opd_value envelope = OPD_VALUE_PAIRS(pairs);
  return opd_pb_encode(out, method ? session->input : session->output, &envelope, err);
}

static bool queue(opctl_link *link, uint32_t id, opd_bytes request) {
  uint8_t head[OPD_PB_PREFIX_SIZE + 6] = {[OPD_PB_PREFIX_SIZE] = ID_TAG};
  size_t used = OPD_PB_PREFIX_SIZE + 1;
  for (; id > 127; id >>= 7) head[used++] = 128 | (id & 127);
  head[used++] = (uint8_t)id;
  size_t len = used - OPD_PB_PREFIX_SIZE + request.len;
  for (int i = OPD_PB_PREFIX_SIZE - 1; i > 0; i--, len >>= 8) head[i] = len & 255;
  return opd_outbox_add(&link->requests, head, used) &&
         opd_outbox_add(&link->requests, request.at, request.len);
}

static ssize_t give_data(nghttp2_session *session, int32_t stream, uint8_t *to, size_t room,
                         uint32_t *flags, nghttp2_data_source *source, void *arg) {
  (void)session, (void)stream, (void)flags, (void)source;
  opd_outbox *requests = &((opctl_link *)arg)->requests;
  size_t len = 0;
  for (struct iovec piece; len < room && requests->size;) {
    opd_outbox_peek(requests, &piece, 1);
    size_t step = piece.iov_len < room - len ? piece.iov_len : room - len;
    memcpy(to + len, piece.iov_base, step);
    opd_outbox_sent(requests, step);
    len += step;
  }
  return len ? (ssize_t)len : NGHTTP2_ERR_DEFERRED;
}

static opd_status check(const grpc_link *self, ssize_t code) {
  if (self->failure != OPD_OK || code >= 0) return self->failure;
  return opd_fail(self->link.err, OPD_UNAVAILABLE, "HTTP/2: %s", nghttp2_strerror((int)code));
}

static opd_status flush(opctl_link *link) {
  grpc_link *self = (grpc_link *)link;
  if (link->requests.size) nghttp2_session_resume_data(self->session, self->stream);
  for (bool more = true; more;) {
    while (more && self->frames.size < WRITE_AT) {
      const uint8_t *bytes;
      ssize_t len = nghttp2_session_mem_send(self->session, &bytes);
      OPD_TRY(check(self, len));
      more = len > 0;
      if (more && !opd_outbox_add(&self->frames, bytes, (size_t)len))
        return opd_no_memory(link->err);
    }
    OPD_TRY(opctl_link_write(link, &self->frames));
    if (link->blocked) break;
  }
  return OPD_OK;
}

/* Receiving */

/* See Note [Answers are known by sight]. */
static bool recognize(const opctl_link *link, opd_bytes bytes, opd_message *out) {
  enum { LONGEST_HEAD = 5 };
  if (bytes.len <= LONGEST_HEAD || *bytes.at != ID_TAG) return false;
  uint32_t id = 0;
  size_t head = 1;
  for (bool more = true; more; head++) {
    if (head == LONGEST_HEAD) return false;
    id |= (uint32_t)(bytes.at[head] & 127) << 7 * (head - 1);
    more = bytes.at[head] & 128;
  }
  opd_bytes rest = {bytes.at + head, bytes.len - head};
  *out = (opd_message){OPD_RESPONSE, opd_value_int(id)};
  return opctl_link_recognize(link, id, rest) == rest.len;
}

/* A response has an id, and one field that is named after the method. */
static opd_value body_of(const opd_value *fields) {
  for (size_t i = 0; i < 2 * fields->list.len; i += 2) {
    const char *name = fields->list.at[i].string.at;
    if (strcmp(name, "id") != 0 && strcmp(name, "error") != 0) return fields->list.at[i + 1];
  }
  return opd_value_none();
}

/* Gives a response the form that it has in msgpack-RPC. The welcome is none. */
static opd_status decode(const grpc_link *self, opd_bytes bytes, opd_message *out) {
  opd_pb_decoder decoder = {self->arena, SIZE_MAX, self->link.err};
  opd_value fields;
  OPD_TRY(opd_pb_decode(&decoder, self->method->output, bytes, &fields));
  const opd_value *id = opd_value_get(&fields, "id");
  const opd_value *error = opd_value_get(&fields, "error");
  *out = (opd_message){.type = id || error ? OPD_RESPONSE : OPD_NO_MESSAGE,
                       .id = id ? *id : opd_value_int(0),
                       .body = body_of(&fields),
                       .arena = self->arena};
  if (error) {
    opd_value *pair = opd_arena_alloc(self->arena, 2, sizeof *pair);
    if (!pair) return opd_no_memory(self->link.err);
    const opd_value *code = opd_value_get(error, "code");
    const opd_value *text = opd_value_get(error, "message");
    pair[0] = code ? *code : opd_value_none();
    pair[1] = text ? *text : opd_value_none();
    out->error = opd_value_list(pair, 2);
  }
  return OPD_OK;
}

static opd_status deliver(grpc_link *self) {
  opd_bytes bytes = {self->body, self->size - OPD_PB_PREFIX_SIZE};
  opd_message response;
  if (recognize(&self->link, bytes, &response))
    opd_arena_free(self->arena);
  else
    OPD_TRY(decode(self, bytes, &response));
  self->arena = NULL;
  self->have = 0;
  return opctl_link_deliver(&self->link, &response);
}

static opd_status begin_body(grpc_link *self) {
  size_t len = 0;
  for (int i = 1; i < OPD_PB_PREFIX_SIZE; i++) len = len << 8 | self->prefix[i];
  self->size = OPD_PB_PREFIX_SIZE + len;
  self->arena = opd_arena_new();
  self->body = self->arena ? opd_arena_alloc(self->arena, len, 1) : NULL;
  return self->body ? OPD_OK : opd_no_memory(self->link.err);
}

static opd_status assemble(grpc_link *self, const uint8_t *bytes, size_t len) {
  for (size_t step; len; bytes += step, len -= step) {
    if (self->have < OPD_PB_PREFIX_SIZE) {
      step = 1;
      self->prefix[self->have++] = *bytes;
      if (self->have == OPD_PB_PREFIX_SIZE) OPD_TRY(begin_body(self));
    } else {
      step = len < self->size - self->have ? len : self->size - self->have;
      memcpy(self->body + self->have - OPD_PB_PREFIX_SIZE, bytes, step);
      self->have += step;
    }
    if (self->arena && self->have == self->size) OPD_TRY(deliver(self));
  }
  return OPD_OK;
}

static int take_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *bytes,
                     size_t len, void *arg) {
  (void)session, (void)flags, (void)stream;
  grpc_link *self = arg;
  if (self->failure == OPD_OK) self->failure = assemble(self, bytes, len);
  return 0;
}

static void percent_decode(const char *text, char *out, size_t room) {
  for (; *text && room > 1; room--) {
    bool is_escape = *text == '%' && isxdigit((uint8_t)text[1]) && isxdigit((uint8_t)text[2]);
    if (is_escape)
      *out++ = (char)strtol((char[]){text[1], text[2], 0}, NULL, 16);
    else
      *out++ = *text;
    text += is_escape ? 3 : 1;
  }
  *out = 0;
}

/* nghttp2 ends each name and value with a zero. */
static int take_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                       size_t name_len, const uint8_t *value, size_t len, uint8_t flags,
                       void *arg) {
  (void)session, (void)frame, (void)name_len, (void)len, (void)flags;
  opd_error *ending = &((grpc_link *)arg)->ending;
  if (strcmp((const char *)name, "grpc-message") == 0)
    percent_decode((const char *)value, ending->message, sizeof ending->message);
  if (strcmp((const char *)name, "grpc-status") != 0) return 0;
  long code = strtol((const char *)value, NULL, 10);
  if (code > OPD_OK && code < OPD_STATUS_END) ending->code = (opd_status)code;
  return 0;
}

/* A GOAWAY alone ends nothing: the calls that are running still get their answers. */
static int take_frame(nghttp2_session *session, const nghttp2_frame *frame, void *arg) {
  (void)session;
  grpc_link *self = arg;
  bool ends = frame->hd.type == NGHTTP2_RST_STREAM ||
              (frame->hd.type == NGHTTP2_HEADERS && frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
  if (ends && self->failure == OPD_OK)
    self->failure = opd_fail(self->link.err, self->ending.code, "the daemon ended the session%s%s",
                             *self->ending.message ? ": " : "", self->ending.message);
  return 0;
}

static opd_status parse(opctl_link *link, opd_bytes input) {
  grpc_link *self = (grpc_link *)link;
  return check(self, nghttp2_session_mem_recv(self->session, (const uint8_t *)input.at, input.len));
}

/* The connection */

static opd_status start(opctl_link *link) {
  static const nghttp2_settings_entry settings[] = {{NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW},
                                                    {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, MAX_FRAME}};
  char bearer[sizeof "Bearer " + OPD_TOKEN_MAX];
  int len = snprintf(bearer, sizeof bearer, "Bearer %s", link->target->token.text);
  const nghttp2_nv headers[] = {
      HEADER(":method", "POST"),
      HEADER(":scheme", "http"),
      HEADER(":path", SESSION_PATH),
      HEADER(":authority", "localhost"),
      HEADER("te", "trailers"),
      HEADER("content-type", "application/grpc"),
      {(uint8_t *)"authorization", (uint8_t *)bearer, strlen("authorization"), (size_t)len}};
  size_t nheaders = sizeof headers / sizeof *headers - !link->target->is_tcp;
  grpc_link *self = (grpc_link *)link;
  self->ending.code = OPD_UNAVAILABLE;
  OPD_TRY(find_session(&self->method, link->err));
  nghttp2_session_callbacks *callbacks;
  OPD_TRY(check(self, nghttp2_session_callbacks_new(&callbacks)));
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, take_data);
  nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, take_frame);
  nghttp2_session_callbacks_set_on_header_callback(callbacks, take_header);
  int code = nghttp2_session_client_new(&self->session, callbacks, self);
  nghttp2_session_callbacks_del(callbacks);
  if (!code)
    code = nghttp2_submit_settings(self->session, 0, settings, sizeof settings / sizeof *settings);
  if (!code) code = nghttp2_session_set_local_window_size(self->session, 0, 0, WINDOW);
  OPD_TRY(check(self, code));
  nghttp2_data_provider data = {.read_callback = give_data};
  self->stream = nghttp2_submit_request(self->session, NULL, headers, nheaders, &data, NULL);
  return check(self, self->stream);
}

static void end(opctl_link *link) {
  grpc_link *self = (grpc_link *)link;
  nghttp2_session_del(self->session);
  opd_outbox_clear(&self->frames);
  opd_arena_free(self->arena);
}

const opctl_transport opctl_grpc_transport = {
    "grpc", false, false, sizeof(grpc_link), OPD_PB_PREFIX_SIZE, encode, start, end,
    queue,  flush, parse};
