/* forms.h: makes an operator's functional, in-place and out= overloads from one body.
 *
 *   static opd_status atan2_op(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
 *                              opd_target to) { ... }
 *   OPD_FORMS(atan2_op, Tensor, Tensor);
 *   ...
 *   OPD_ROWS(atan2_op, "atan2", "", ".out", ", Tensor other"),
 *
 * The kinds are those of the functional overload's arguments, as for OPD_BOX. */
#ifndef OPD_OPS_FORMS_H
#define OPD_OPS_FORMS_H

#include "iter.h"
#include "opd/box.h"

enum { OPD_NEW_FORM, OPD_IN_PLACE_FORM, OPD_OUT_FORM };

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are fragments. */

/* Defines the kernels BODY_forms[]. */
#define OPD_FORMS(body, ...)                                                                       \
  OPD_FORM(body, new, opd_to_new(result), (__VA_ARGS__), __VA_ARGS__, RetTensor)                   \
  OPD_FORM(body, in_place, opd_to_self(args[0].tensor, result), (__VA_ARGS__),                     \
           OPD_FIRST_WRITTEN(__VA_ARGS__, RetTensor))                                              \
  OPD_FORM(body, out, opd_to_out(args[OPD_COUNT(__VA_ARGS__)].tensor, result), (__VA_ARGS__),      \
           __VA_ARGS__, MutTensor, RetTensor)                                                      \
  static const opd_kernel body##_forms[] = {                                                       \
      OPD_FORM_KERNEL(body##_new), OPD_FORM_KERNEL(body##_in_place), OPD_FORM_KERNEL(body##_out)}; \
  OPD_ASSERT_TYPE(&body,                                                                           \
                  opd_status (*)(opd_ctx * OPD_EACH(OPD_BOX_TYPE, __VA_ARGS__), opd_target),       \
                  "the kinds listed for " #body " differ from its parameters")

/* Defines NAME_kernel, a composite that hands its arguments to the overload `op`. */
#define OPD_FORWARD(name, op)                                                      \
  static opd_status name(opd_ctx *cx, const opd_value *args, opd_value *results) { \
    return opd_ctx_call(cx, op, args, cx->nargs, results, cx->nresults);           \
  }                                                                                \
  static const opd_kernel name##_kernel = {name}

/* A composite for an overload whose name starts with "Scalar". It calls the one that has "Tensor"
 * there, as PyTorch's arithmetic does, so a backend or a layer needs only that one. */
extern const opd_kernel opd_to_tensor_form;

/* Rows of a table. `rest` is the schema's arguments after self, with the comma before them. */
#define OPD_NEW_ROW(body, name, overload, rest)                           \
  {                                                                       \
    "aten::" name overload "(Tensor self" rest ") -> Tensor", "CPU Meta", \
        &body##_forms[OPD_NEW_FORM]                                       \
  }
#define OPD_IN_PLACE_ROW(body, name, overload, rest)                                  \
  {                                                                                   \
    "aten::" name "_" overload "(Tensor(a!) self" rest ") -> Tensor(a!)", "CPU Meta", \
        &body##_forms[OPD_IN_PLACE_FORM]                                              \
  }
/* Here `rest` has the star that starts the keywords. */
#define OPD_OUT_ROW(body, name, overload, rest)                                               \
  {                                                                                           \
    "aten::" name overload "(Tensor self" rest ", Tensor(a!) out) -> Tensor(a!)", "CPU Meta", \
        &body##_forms[OPD_OUT_FORM]                                                           \
  }

/* Several forms at once: with no out=, all three, and all three where `rest` has a star. */
#define OPD_ROWS_BUT_OUT(body, name, overload, rest) \
  OPD_NEW_ROW(body, name, overload, rest), OPD_IN_PLACE_ROW(body, name, overload, rest)
#define OPD_ROWS(body, name, overload, out_overload, rest) \
  OPD_ROWS_BUT_OUT(body, name, overload, rest), OPD_OUT_ROW(body, name, out_overload, rest ", *")
#define OPD_KEYWORD_ROWS(body, name, overload, out_overload, rest) \
  OPD_ROWS_BUT_OUT(body, name, overload, rest), OPD_OUT_ROW(body, name, out_overload, rest)

/* Rows of opd_to_tensor_form: the functional and in-place forms, and those with out= too. */
#define OPD_SCALAR_ROW(schema) \
  { "aten::" schema, "CompositeExplicitAutograd", &opd_to_tensor_form }
#define OPD_SCALAR_ROWS_BUT_OUT(name, overload, rest)                            \
  OPD_SCALAR_ROW(name overload "(Tensor self, Scalar other" rest ") -> Tensor"), \
      OPD_SCALAR_ROW(name "_" overload "(Tensor(a!) self, Scalar other" rest ") -> Tensor(a!)")
#define OPD_SCALAR_ROWS(name)                   \
  OPD_SCALAR_ROWS_BUT_OUT(name, ".Scalar", ""), \
      OPD_SCALAR_ROW(name                       \
                     ".Scalar_out(Tensor self, Scalar other, *, Tensor(a!) out) -> Tensor(a!)")

/* All six forms of an operator on self and other, which may be a Scalar. */
#define OPD_TENSOR_AND_SCALAR_ROWS(body, name) \
  OPD_ROWS(body, name, ".Tensor", ".Tensor_out", ", Tensor other"), OPD_SCALAR_ROWS(name)

/* What follows is the machinery. */

#define OPD_FIRST_WRITTEN(first, ...) MutTensor, __VA_ARGS__
#define OPD_UNBOX_ALL(...) OPD_EACH(OPD_BOX_UNBOX, __VA_ARGS__)
#define OPD_FORM(body, form, target, kinds, ...)                                            \
  static opd_status body##_##form(opd_ctx *cx, const opd_value *args, opd_value *results) { \
    opd_tensor **result = opd_unbox_tensor_result(results);                                 \
    return body(cx OPD_UNBOX_ALL kinds, target);                                            \
  }                                                                                         \
  static const opd_param body##_##form##_params[] = {OPD_EACH(OPD_BOX_PARAM, __VA_ARGS__)};
#define OPD_FORM_KERNEL(boxed) \
  { boxed, boxed##_params, sizeof boxed##_params / sizeof(opd_param) }

/* NOLINTEND(bugprone-macro-parentheses) */

#endif
