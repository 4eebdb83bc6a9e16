/* gemm_pack.c: brings a block of an operand, of any dtype and strides, into the form of the loops.
 */
#include "cpu/gemm_tile.h"

/* A matrix seen as `count` contiguous lines of `length` elements. */
typedef struct {
  const char *data;
  int64_t stride, count, length;
} lines;

/* Whether a lane holds one element, two of one line, or one each of two lines. */
typedef enum { SINGLE, ALONG, ACROSS } lane_form;

static int64_t lanes_for(int64_t elements, bool paired) {
  return paired ? (elements + 1) / 2 : elements;
}

/* The vector at lane `at` of a line, where paired elements or lines count as one. It is padded with
 * zeros, unless the caller knows that it is `whole`. */
OPD_INLINE opd_lanes fetch(opd_dtype dtype, lane_form form, bool whole, lines from, int64_t line,
                           int64_t at) {
  int64_t most = opd_lanes_count(dtype) * (form == ALONG ? 2 : 1);
  if (form == ALONG) at *= 2;
  if (form == ACROSS) line *= 2;
  if (!whole && line >= from.count) return opd_vf32_zero();
  int64_t count = whole ? most : opd_min(most, from.length - at);
  const char *first = from.data + line * from.stride + at * opd_lanes_size(dtype);
  if (form == SINGLE) return opd_lanes_load(dtype, first, count);
  if (form == ALONG) return (opd_lanes)opd_vu32_load_pairs(first, count);
  opd_vu32 pairs = opd_vu16_widen(opd_vu16_load_part(first, count));
  if (whole || line + 1 < from.count)
    pairs |= opd_vu16_widen(opd_vu16_load_part(first + from.stride, count)) << 16;
  return (opd_lanes)pairs;
}

OPD_INLINE void copy_lines(opd_dtype dtype, lane_form form, lines from, char *to, int64_t pitch) {
  int64_t lanes = opd_lanes_count(dtype);
  int64_t length = lanes_for(from.length, form == ALONG);
  if (form == SINGLE &&
      from.length == OPD_TILE_VECTORS * lanes) { /* a panel has very short lines */
    for (int64_t line = 0; line < from.count; line++, to += pitch) {
      OPD_UNROLL for (int64_t v = 0; v < OPD_TILE_VECTORS; v++) {
        opd_vf32_store(to + v * OPD_VEC_BYTES, fetch(dtype, form, true, from, line, v * lanes));
      }
    }
    return;
  }
  for (int64_t line = 0; line < lanes_for(from.count, form == ACROSS); line++) {
    int64_t whole = form == ALONG ? from.length / 2 : from.length;
    if (form == ACROSS && 2 * line + 1 == from.count) whole = 0;
    char *next = to + line * pitch;
    int64_t at = 0;
    for (; at + lanes <= whole; at += lanes, next += OPD_VEC_BYTES)
      opd_vf32_store(next, fetch(dtype, form, true, from, line, at));
    for (; at < length; at += lanes, next += OPD_VEC_BYTES)
      opd_vf32_store(next, fetch(dtype, form, false, from, line, at));
  }
}

/* Transposes a whole square of 32-bit words. A pair of bfloat16 takes no more shuffles than one. */
OPD_INLINE void transpose_words(bool splits_pairs, const char *from, int64_t stride, char *to,
                                int64_t pitch) {
  opd_lanes square[OPD_VF32_LANES];
  opd_vf32_load_transposed(square, from, stride);
  OPD_UNROLL for (int i = 0; i < OPD_VF32_LANES; i++, to += pitch) {
    opd_vf32_store(to, splits_pairs ? opd_lanes_of_pairs(square[i], false) : square[i]);
    if (splits_pairs) opd_vf32_store(to += pitch, opd_lanes_of_pairs(square[i], true));
  }
}

OPD_INLINE void transpose_lines(opd_dtype dtype, lane_form form, lines from, char *to,
                                int64_t pitch) {
  int64_t side = opd_lanes_count(dtype);
  int64_t size = opd_lanes_size(dtype);
  int64_t whole_count = form == ACROSS ? from.count / 2 : from.count;
  int64_t whole_length = form == ALONG ? from.length / 2 : from.length;
  bool by_words = form == SINGLE && (dtype == OPD_F32 || dtype == OPD_BF16);
  for (int64_t line = 0; line < lanes_for(from.count, form == ACROSS); line += side) {
    char *column = to + line * (OPD_VEC_BYTES / side);
    int64_t at = 0;
    if (by_words && line + side <= whole_count) {
      for (; at + OPD_VEC_BYTES / size <= whole_length; at += OPD_VEC_BYTES / size)
        transpose_words(dtype == OPD_BF16, from.data + line * from.stride + at * size, from.stride,
                        column + at * pitch, pitch);
    }
    for (; at < lanes_for(from.length, form == ALONG); at += side) {
      opd_lanes square[OPD_VF32_LANES];
      if (line + side <= whole_count && at + side <= whole_length) {
        OPD_UNROLL for (int i = 0; i < side; i++) {
          square[i] = fetch(dtype, form, true, from, line + i, at);
        }
      } else {
        opd_lanes edge[OPD_VF32_LANES];
        for (int i = 0; i < side; i++) edge[i] = fetch(dtype, form, false, from, line + i, at);
        OPD_UNROLL for (int i = 0; i < side; i++) square[i] = edge[i];
      }
      opd_vf32_transpose(square, OPD_VF32_LANES / (int)side);
      OPD_UNROLL for (int i = 0; i < side; i++)
          opd_vf32_store(column + (at + i) * pitch, square[i]);
    }
  }
}

OPD_INLINE void pack_lines(opd_dtype dtype, lane_form form, bool transposed, lines from, char *to,
                           int64_t pitch) {
  if (transposed)
    transpose_lines(dtype, form, from, to, pitch);
  else
    copy_lines(dtype, form, from, to, pitch);
}

/* Packs one row an element at a time. */
static void gather(opd_dtype dtype, const char *from, int64_t stride, int64_t count, char *to) {
#define GATHER(element, sum, widen)                                             \
  for (int64_t i = 0, step = stride / (int64_t)sizeof(element); i < count; i++) \
    ((sum *)to)[i] = widen(((const element *)from)[i * step]);                  \
  break
  opd_vf32_store(to + opd_lanes_bytes(dtype, count) - OPD_VEC_BYTES, opd_vf32_zero());
  /* NOLINTBEGIN(bugprone-macro-parentheses, bugprone-signed-char-misuse, cert-str34-c) */
  switch (dtype) {
    case OPD_I8: GATHER(int8_t, int64_t, );
    case OPD_I16: GATHER(int16_t, int64_t, );
    case OPD_I32: GATHER(int32_t, int64_t, );
    case OPD_I64: GATHER(int64_t, int64_t, );
    case OPD_F16: GATHER(opd_f16, float, opd_f16_to_float);
    case OPD_BF16: GATHER(opd_bf16, float, opd_bf16_to_float);
    case OPD_F32: GATHER(float, float, );
    case OPD_F64: GATHER(double, double, );
    default: GATHER(uint8_t, int64_t, );
  }
  /* NOLINTEND(bugprone-macro-parentheses, bugprone-signed-char-misuse, cert-str34-c) */
}

void opd_gemm_pack(opd_dtype dtype, opd_pairing pairing, opd_matrix from, int64_t rows,
                   int64_t cols, char *to, int64_t pitch) {
  if (rows == 0 || cols == 0) return;
  int64_t size = opd_lanes_size(dtype);
  bool transposed = from.col != size;
  lines source = transposed ? (lines){from.data, from.col, cols, rows}
                            : (lines){from.data, from.row, rows, cols};
  bool has_lines = !transposed || (from.row == size && rows > 1);
  if (OPD_VEC_HAS_DOT_PAIRS && pairing != OPD_UNPAIRED) {
    if ((pairing == OPD_PAIR_ROWS) == transposed)
      pack_lines(OPD_BF16, ALONG, transposed, source, to, pitch);
    else
      pack_lines(OPD_BF16, ACROSS, transposed, source, to, pitch);
  } else if (has_lines && dtype == OPD_F32) {
    pack_lines(OPD_F32, SINGLE, transposed, source, to, pitch);
  } else if (has_lines && dtype == OPD_F16) {
    pack_lines(OPD_F16, SINGLE, transposed, source, to, pitch);
  } else if (has_lines && dtype == OPD_BF16) {
    pack_lines(OPD_BF16, SINGLE, transposed, source, to, pitch);
  } else if (has_lines && dtype == OPD_F64) {
    pack_lines(OPD_F64, SINGLE, transposed, source, to, pitch);
  } else {
    for (int64_t i = 0; i < rows; i++)
      gather(dtype, from.data + i * from.row, from.col, cols, to + i * pitch);
  }
}
