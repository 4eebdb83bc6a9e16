#include "product_panels.h"

#include "constant.h"

static int64_t size_of(opd_dtype dtype) { return (int64_t)opd_dtype_size(dtype); }

/* The matrix that panels at `data` make. See Note [Panels]. */
static opd_matrix panels_at(const opd_product *p, const void *data) {
  return (opd_matrix){data, opd_cpu_gemm->panel_cols * size_of(p->dtype), p->k * size_of(p->dtype)};
}

typedef struct {
  const opd_product *product;
  opd_matrix panels;
} packing;

static void copy_panels(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const packing *w = arg;
  const opd_product *p = w->product;
  int64_t width = opd_cpu_gemm->panel_cols;
  for (int64_t j = begin; j < end; j += width) {
    opd_grid from = {(char *)opd_matrix_at(p->b, 0, j).data, p->b.row, p->b.col};
    opd_grid to = {(char *)opd_matrix_at(w->panels, 0, j).data, w->panels.row, size_of(p->dtype)};
    if (end - j < width) memset(to.at, 0, (size_t)(p->k * to.row_step));
    opd_cpu_move->copy_grid(opd_dtype_size(p->dtype), p->k, opd_min(width, end - j), &to, &from);
  }
}

static opd_status fill_panels(opd_ctx *cx, void *arg, void *form) {
  enum { ELEMENTS_TO_A_PIECE = 32 << 10 };
  const opd_product *p = arg;
  int64_t cols = opd_round_up(opd_divide_up(ELEMENTS_TO_A_PIECE, p->k), opd_cpu_gemm->panel_cols);
  return opd_parallel(cx, p->n, cols, copy_panels, &(packing){p, panels_at(p, form)});
}

/* A b whose elements repeat could need far more room than it has. */
opd_status opd_product_find_panels(opd_ctx *cx, opd_product *p, opd_product_plan *plan) {
  const opd_tensor *b = p->b_source;
  if (!b || !opd_is_constant(b) || opd_tensor_bytes(b) > opd_tensor_span(b) ||
      !opd_product_plan_suits_panels(p, plan))
    return OPD_OK;
  int64_t width = opd_cpu_gemm->panel_cols;
  opd_form_key key = {&opd_cpu_gemm, {width, p->k, p->b.row, p->b.col}};
  size_t size = (size_t)(opd_round_up(p->n, width) * p->k * size_of(p->dtype));
  const void *form;
  OPD_TRY(opd_constant_form(cx, b, key, size, fill_panels, p, &form));
  if (!form) return OPD_OK;
  *plan = opd_product_plan_for_panels(p, plan, cx->threads);
  p->b = panels_at(p, form);
  return OPD_OK;
}
