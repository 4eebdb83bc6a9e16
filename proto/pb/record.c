#include "record.h"

static pb_istream_t stream_on(const opd_bytes *bytes) {
  return pb_istream_from_buffer((const pb_byte_t *)bytes->at, bytes->len);
}

static bool leave(opd_bytes *rest, size_t left) {
  *rest = (opd_bytes){rest->at + (rest->len - left), left};
  return true;
}

bool opd_pb_take_varint(opd_bytes *rest, uint64_t *out) {
  pb_istream_t in = stream_on(rest);
  return pb_decode_varint(&in, out) && leave(rest, in.bytes_left);
}

bool opd_pb_take_record(opd_bytes *rest, opd_pb_record *out) {
  pb_istream_t in = stream_on(rest);
  bool ended;
  *out = (opd_pb_record){0};
  if (!pb_decode_tag(&in, &out->wire, &out->number, &ended) || !out->number) return false;
  switch (out->wire) {
    case PB_WT_VARINT: return pb_decode_varint(&in, &out->bits) && leave(rest, in.bytes_left);
    case PB_WT_64BIT: return pb_decode_fixed64(&in, &out->bits) && leave(rest, in.bytes_left);
    case PB_WT_32BIT: return pb_skip_field(&in, out->wire) && leave(rest, in.bytes_left);
    case PB_WT_STRING:
      if (!pb_decode_varint(&in, &out->bits) || out->bits > in.bytes_left) return false;
      out->bytes = (opd_bytes){rest->at + (rest->len - in.bytes_left), out->bits};
      return leave(rest, in.bytes_left - out->bits);
    default: return false;
  }
}
