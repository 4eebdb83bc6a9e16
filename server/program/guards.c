/* The instructions that stop a run whose premises don't hold, and undo what it has done. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "batched.h"
#include "geometry.h"
#include "kernels.h"
#include "overlap.h"
#include "steps.h"
#include "temporary.h"

/* Values as text */

typedef struct {
  char text[256];
} shown;

static void print(FILE *out, const opd_value *x) {
  switch (x->kind) {
    case OPD_VALUE_BOOL: fputs(x->boolean ? "True" : "False", out); break;
    case OPD_VALUE_INT: fprintf(out, "%" PRId64, x->integer); break;
    case OPD_VALUE_FLOAT: fprintf(out, "%.17g", x->real); break;
    case OPD_VALUE_STRING: fprintf(out, "%.40s", x->string.at); break;
    case OPD_VALUE_TENSOR:
      fprintf(out, "%s %s", opd_dtype_name(x->tensor->dtype), opd_shape(x->tensor).text);
      break;
    case OPD_VALUE_INTS:
    case OPD_VALUE_LIST:
      fputc('[', out);
      for (size_t i = 0; i < opd_list_length(x) && i < OPD_MAX_DIMS && ftell(out) < 200; i++) {
        opd_value item = opd_list_item(x, i);
        fputs(i ? ", " : "", out);
        print(out, &item);
      }
      fputc(']', out);
      break;
    default: fputs("None", out);
  }
}

static shown show(const opd_value *x) {
  shown s = {""};
  FILE *out = fmemopen(s.text, sizeof s.text - 1, "w");
  if (out) print(out, x);
  if (out) fclose(out);
  return s;
}

/* Comparing */

static opd_status packed(opd_ctx *cx, const opd_tensor *t, opd_tensor **out) {
  if (!opd_tensor_is_contiguous(t)) return opd_packed_copy(cx, t, t->dtype, out);
  *out = opd_tensor_retain(t);
  return OPD_OK;
}

/* A batched tensor has no one value, so it equals nothing. */
static opd_status compare_tensors(opd_ctx *cx, const opd_tensor *a, const opd_tensor *b,
                                  bool *same) {
  *same = a->dtype == b->dtype && a->ndim == b->ndim && !opd_batched_of(a) && !opd_batched_of(b) &&
          (a->device == OPD_META) == (b->device == OPD_META) &&
          memcmp(a->size, b->size, (size_t)a->ndim * sizeof *a->size) == 0;
  if (!*same || a->device == OPD_META) return OPD_OK;
  opd_context host = opd_context_make(&opd_call_of(cx)->scope, cx->err);
  OPD_TEMPORARY opd_tensor *x = NULL;
  OPD_TEMPORARY opd_tensor *y = NULL;
  OPD_TRY(packed(&host.cx, a, &x));
  OPD_TRY(packed(&host.cx, b, &y));
  return opd_same_bytes(cx, x, y, same);
}

/* Two floats must agree in every bit, so that NaN is itself and -0.0 is not 0.0. With `open`, None
 * in `wanted` matches anything. */
static opd_status compare(opd_ctx *cx, const opd_value *got, const opd_value *wanted, bool open,
                          bool *same) {
  char kind = opd_kind_of(got);
  char other = opd_kind_of(wanted);
  *same = kind == other || (open && other == '0');
  if (got->kind == OPD_VALUE_FLOAT && wanted->kind == OPD_VALUE_FLOAT) {
    *same = got->integer == wanted->integer;
  } else if (strchr("NI", kind) && strchr("NI", other)) {
    opd_value verdict;
    OPD_TRY(opd_run_arithmetic(OPD_OP_EQ, (opd_value[]){*got, *wanted}, &verdict, cx->err));
    *same = verdict.boolean;
  } else if (kind == 'T' && other == 'T') {
    return compare_tensors(cx, got->tensor, wanted->tensor, same);
  } else if (kind == 'S' && other == 'S') {
    *same = got->string.len == wanted->string.len &&
            memcmp(got->string.at, wanted->string.at, got->string.len) == 0;
  } else if (kind == 'L' && other == 'L') {
    *same = opd_list_length(got) == opd_list_length(wanted);
    for (size_t i = 0; *same && i < opd_list_length(got); i++) {
      opd_value pair[] = {opd_list_item(got, i), opd_list_item(wanted, i)};
      OPD_TRY(compare(cx, pair, pair + 1, open, same));
    }
  }
  return OPD_OK;
}

opd_status opd_run_guard(opd_run *run, const opd_instruction *code, const opd_value *x) {
  opd_error *err = run->cx->err;
  opd_value wanted = code->noperands > 1 ? x[1] : opd_value_bool(true);
  size_t count = 0;
  bool same;
  OPD_TRY(opd_count_values(x, &count, err));
  OPD_TRY(compare(run->cx, x, &wanted, false, &same));
  if (same) return OPD_OK;
  opd_error_set(err, OPD_FAILED_PRECONDITION, "expected %s, got %s%s", show(&wanted).text,
                show(x).text, x->kind == OPD_VALUE_TENSOR ? ", or other elements" : "");
  if (code->noperands > 2) opd_error_prefix(err, "%s", x[2].string.at);
  return OPD_FAILED_PRECONDITION;
}

opd_status opd_run_expect(opd_run *run, const opd_instruction *code, const opd_value *x) {
  static const char *const names[] = {"dtype", "shape", "device", "strides"};
  const opd_tensor *t = x->tensor;
  opd_value got[] = {
      opd_value_string(opd_dtype_name(t->dtype)), opd_value_ints(t->size, (size_t)t->ndim),
      opd_value_string(opd_device_name(t->device)), opd_value_ints(t->stride, (size_t)t->ndim)};
  for (size_t i = 0; i + 1 < code->noperands; i++) {
    bool same;
    OPD_TRY(compare(run->cx, &got[i], &x[i + 1], true, &same));
    if (!same)
      return opd_fail(run->cx->err, OPD_FAILED_PRECONDITION, "%%%s: expected the %s %s, got %s",
                      run->program->code.registers[code->operands->reg], names[i],
                      show(&x[i + 1]).text, show(&got[i]).text);
  }
  return OPD_OK;
}

/* Undoing */

typedef struct opd_saved {
  struct opd_saved *older;
  opd_map_node by_view;
  opd_tensor *tensor, *elements; /* both NULL for the generator */
  opd_generator generator;
} saved;

static opd_status add_saved(opd_run *run) {
  OPD_TRY(opd_meter_charge(run->cx, &run->charge, sizeof(saved)));
  saved *s = malloc(sizeof *s);
  if (!s) return opd_no_memory(run->cx->err);
  *s = (saved){run->saved, .generator = *opd_call_of(run->cx)->scope.generator};
  run->saved = s;
  return OPD_OK;
}

/* A copy refuses to write where a stride of 0 repeats elements, though a fill does not. */
static opd_status without_repeats(opd_ctx *cx, const opd_tensor *t, opd_tensor **out) {
  opd_geometry g = opd_geometry_of(t);
  for (int d = 0; d < g.ndim; d++)
    if (g.stride[d] == 0 && g.size[d] > 1) g.size[d] = 1;
  return opd_view_as(cx, t, &g, out);
}

static bool is_same_view(const opd_tensor *a, const opd_tensor *b) {
  return a->ndim == b->ndim && memcmp(a->size, b->size, (size_t)a->ndim * sizeof *a->size) == 0 &&
         opd_overlap_between(a, b) == OPD_SAME_ELEMENTS;
}

/* The oldest copy of a view is put back last, so a later one would only take memory. */
opd_status opd_run_save(opd_run *run, const opd_value *tensor) {
  opd_ctx *cx = run->cx;
  OPD_TRY(opd_run_check_write(run, tensor));
  if (tensor->kind != OPD_VALUE_TENSOR) return add_saved(run);
  OPD_TEMPORARY opd_tensor *view = NULL;
  OPD_TRY(without_repeats(cx, opd_batched_core(tensor->tensor), &view));
  if (view->storage->read_only)
    return opd_fail(cx->err, OPD_PERMISSION_DENIED, "the tensor is read-only");
  int64_t key = (intptr_t)view->data ^ (int64_t)((uint64_t)view->numel << 32);
  opd_map_node *alike = opd_map_find(&run->saved_views, key);
  const opd_tensor *older = alike ? OPD_CONTAINER(alike, saved, by_view)->tensor : NULL;
  if (older && is_same_view(older, view)) return OPD_OK;
  OPD_TRY(add_saved(run));
  saved *s = run->saved;
  s->tensor = opd_tensor_retain(view);
  if (!alike) opd_map_add(&run->saved_views, &s->by_view, key);
  return opd_clone(cx, view, view->device, &s->elements);
}

opd_status opd_run_settle(opd_run *run, opd_status status) {
  bool undoes = status != OPD_OK && opd_call_of(run->cx)->scope.stop->code == OPD_OK;
  if (run->saved) opd_map_clear(&run->saved_views);
  for (saved *s; (s = run->saved);) {
    if (undoes && !s->tensor) *opd_call_of(run->cx)->scope.generator = s->generator;
    if (undoes && s->elements && opd_copy(run->cx, s->tensor, s->elements) != OPD_OK)
      status = run->cx->err->code;
    run->saved = s->older;
    opd_tensor_release(s->tensor);
    opd_tensor_release(s->elements);
    free(s);
  }
  return status;
}
