/* gemm_finish.c: turns sums of products into results: adds the carry, scales, adds the bias, and
 * rounds. */
#include "cpu/gemm_lanes.h"

OPD_INLINE opd_lanes scale(opd_dtype dtype, opd_lanes v, opd_scalar by) {
  if (dtype == OPD_I64) return (opd_lanes)((opd_lanes_u64)v * (uint64_t)by.integer);
  return dtype == OPD_F64 ? (opd_lanes)((opd_vf64)v * by.real) : v * (float)by.real;
}

/* The bias of one vector of results, by the general route. */
static opd_lanes gather_bias(opd_dtype dtype, opd_matrix bias, int64_t count) {
  opd_lanes v = {0};
  opd_gemm_pack(dtype, OPD_UNPAIRED, bias, 1, count, (char *)&v, OPD_VEC_BYTES);
  return v;
}

OPD_INLINE bool has_plain_bias(opd_dtype type, const opd_gemm_block *b) {
  return !b->bias.data || (b->dtype == type && b->bias.col == opd_lanes_size(type));
}

/* Keeps the low bytes of each lane. */
OPD_INLINE void store_integers(opd_dtype dtype, char *to, opd_lanes_u64 v, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    switch (opd_dtype_size(dtype)) {
      case 1: ((uint8_t *)to)[i] = (uint8_t)v[i]; break;
      case 2: ((uint16_t *)to)[i] = (uint16_t)v[i]; break;
      case 4: ((uint32_t *)to)[i] = (uint32_t)v[i]; break;
      default: ((uint64_t *)to)[i] = v[i];
    }
  }
}

/* `type` is the block's out_dtype, or int64 for any integer. A loop that may gather its bias calls
 * a function, and so keeps no constants in registers. `row_bias` may be NULL. */
OPD_INLINE void finish_vector(opd_dtype type, bool may_gather, const opd_lanes *row_bias,
                              const opd_gemm_block *b, int64_t i, int64_t j, opd_lanes v,
                              int64_t count) {
  opd_dtype sum = opd_gemm_sum_type(type);
  int64_t at = i * b->pitch + j;
  if (b->carry)
    v = opd_lanes_add(sum, v, opd_lanes_load(sum, b->carry + at * opd_lanes_size(sum), count));
  v = scale(sum, v, b->alpha);
  if (b->bias.data) {
    opd_matrix bias = opd_matrix_at(b->bias, i, j);
    opd_lanes addend = row_bias ? *row_bias
                       : !may_gather || has_plain_bias(type, b)
                           ? opd_lanes_load(type, bias.data, count)
                           : gather_bias(b->dtype, bias, count);
    v = opd_lanes_add(sum, v, scale(sum, addend, b->beta));
  }
  if (type == OPD_I64)
    store_integers(b->out_dtype, b->out + at * opd_lanes_size(b->out_dtype), (opd_lanes_u64)v,
                   count);
  else
    opd_lanes_store(type, b->out + at * opd_lanes_size(type), v, count);
}

OPD_INLINE void finish_as(opd_dtype type, const opd_gemm_block *block, int64_t i, int64_t j,
                          int64_t rows, int64_t cols, opd_matrix sums) {
  const opd_gemm_block b = *block; /* a copy, which no store can alias */
  int64_t lanes = opd_lanes_count(type);
  bool is_plain = has_plain_bias(type, &b);
  for (int64_t r = 0; r < rows; r++) {
    const char *next = sums.data + r * sums.row;
    int64_t c = 0;
    if (b.bias.data && b.bias.col == 0 && opd_gemm_sum_type(type) == OPD_F32) {
      opd_lanes bias = opd_vf32_splat(gather_bias(b.dtype, opd_matrix_at(b.bias, i + r, 0), 1)[0]);
      for (; c + lanes <= cols; c += lanes, next += OPD_VEC_BYTES)
        finish_vector(type, false, &bias, &b, i + r, j + c, opd_vf32_load(next), lanes);
    }
    for (; is_plain && c + lanes <= cols; c += lanes, next += OPD_VEC_BYTES)
      finish_vector(type, false, NULL, &b, i + r, j + c, opd_vf32_load(next), lanes);
    for (; c < cols; c += lanes, next += OPD_VEC_BYTES)
      finish_vector(type, true, NULL, &b, i + r, j + c, opd_vf32_load(next),
                    opd_min(lanes, cols - c));
  }
}

void opd_gemm_finish(const opd_gemm_block *block, int64_t i, int64_t j, int64_t rows, int64_t cols,
                     opd_matrix sums) {
  switch (block->out_dtype) {
    case OPD_F16: finish_as(OPD_F16, block, i, j, rows, cols, sums); break;
    case OPD_BF16: finish_as(OPD_BF16, block, i, j, rows, cols, sums); break;
    case OPD_F32: finish_as(OPD_F32, block, i, j, rows, cols, sums); break;
    case OPD_F64: finish_as(OPD_F64, block, i, j, rows, cols, sums); break;
    default: finish_as(OPD_I64, block, i, j, rows, cols, sums);
  }
}
