/* attention.c: the steps before and after a loop of attention: it reads masks, and merges and
 * finishes parts. */
#include "cpu/attention_lanes.h"

void opd_attention_bias(const opd_attention_form *form, const opd_attention_row *row, int64_t key,
                        int64_t count, char *to) {
  const int64_t step = form->mask_step;
  const char *restrict from = row->mask + key * step;
  if (form->dtype == OPD_F64 && form->mask_dtype == OPD_BOOL) {
    for (int64_t i = 0; i < count; i++) ((double *)to)[i] = from[i * step] ? 0 : -INFINITY;
  } else if (form->dtype == OPD_F64 && form->mask_dtype == OPD_F32) {
    for (int64_t i = 0; i < count; i++) ((double *)to)[i] = *(const float *)(from + i * step);
  } else if (form->mask_dtype == OPD_BOOL) {
    for (int64_t i = 0; i < count; i++) ((float *)to)[i] = from[i * step] ? 0 : -INFINITY;
  } else {
    opd_gemm_pack(form->mask_dtype, OPD_UNPAIRED, (opd_matrix){from, 0, step}, 1, count, to, 0);
  }
}

OPD_INLINE void merge_as(opd_dtype sum, int64_t count, int64_t width, opd_attention_part into,
                         opd_attention_part from) {
  for (int64_t r = 0; r < count; r++) {
    opd_attention_weight a = into.weights[r];
    opd_attention_weight b = from.weights[r];
    double of_a = b.top > a.top ? exp(a.top - b.top) : 1;
    double of_b = b.top > a.top ? 1 : exp(b.top - a.top);
    into.weights[r] =
        (opd_attention_weight){b.top > a.top ? b.top : a.top, a.total * of_a + b.total * of_b};
    char *to = into.sums + r * into.pitch;
    const char *other = from.sums + r * from.pitch;
    for (int64_t at = 0; at < opd_lanes_bytes(sum, width); at += OPD_VEC_BYTES) {
      opd_lanes x = opd_scores_mul(sum, opd_vf32_load(to + at), opd_scores_of(sum, of_a));
      x = opd_lanes_madd(sum, opd_vf32_load(other + at), opd_scores_of(sum, of_b), x);
      opd_vf32_store(to + at, x);
    }
  }
}

static void merge(const opd_attention_block *b, opd_attention_part into, opd_attention_part from) {
  if (b->form->dtype == OPD_F64)
    merge_as(OPD_F64, b->count, b->form->width, into, from);
  else
    merge_as(OPD_F32, b->count, b->form->width, into, from);
}

/* `to` may be `sums`. */
OPD_INLINE void store_scaled(opd_dtype dtype, char *to, const char *sums, int64_t width,
                             double factor) {
  const opd_dtype sum = opd_gemm_sum_type(dtype);
  const int64_t lanes = opd_lanes_count(dtype);
  const opd_lanes by = opd_scores_of(sum, factor);
  for (; width >= lanes; width -= lanes, sums += OPD_VEC_BYTES, to += lanes * opd_lanes_size(dtype))
    opd_lanes_store(dtype, to, opd_scores_mul(sum, opd_vf32_load(sums), by), lanes);
  if (width > 0) opd_lanes_store(dtype, to, opd_scores_mul(sum, opd_vf32_load(sums), by), width);
}

/* As in PyTorch, a query that sees no key gives zeros, and a logsumexp of 0. */
OPD_INLINE void finish_as(opd_dtype dtype, const opd_attention_block *b, opd_attention_part part) {
  const opd_attention_form f = *b->form;
  const opd_dtype sum = opd_gemm_sum_type(dtype);
  const int64_t size = opd_lanes_size(dtype);
  for (int64_t r = 0; r < b->count; r++) {
    const opd_attention_row *row = &b->rows[r];
    opd_attention_weight w = part.weights[r];
    if (w.total == 0) w = (opd_attention_weight){0, 1};
    char *sums = part.sums + r * part.pitch;
    store_scaled(dtype, f.out_step == size ? row->out : sums, sums, f.width, 1 / w.total);
    for (int64_t i = 0; f.out_step != size && i < f.width; i++)
      memcpy(row->out + i * f.out_step, sums + i * size, (size_t)size);
    if (row->logsumexp && sum == OPD_F64) *(double *)row->logsumexp = w.top + log(w.total);
    if (row->logsumexp && sum == OPD_F32)
      *(float *)row->logsumexp = (float)w.top + logf((float)w.total);
  }
}

static void finish(const opd_attention_block *block, opd_attention_part part) {
  switch (block->form->dtype) {
    case OPD_F16: finish_as(OPD_F16, block, part); break;
    case OPD_BF16: finish_as(OPD_BF16, block, part); break;
    case OPD_F32: finish_as(OPD_F32, block, part); break;
    default: finish_as(OPD_F64, block, part);
  }
}

OPD_CPU_EXPORT(attention) = {
    .tiles = opd_attention_tiles,
    .rows = opd_attention_rows,
    .merge = merge,
    .finish = finish,
    .vector_bytes = OPD_VEC_BYTES,
};
