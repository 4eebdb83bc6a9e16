#include "opd/box.h"
#include "schema.h"
#include "unit.h"

static opd_status pad(opd_ctx *cx, opd_tensor *x, const opd_ints *sizes, opd_list indices,
                      opd_format format, opd_tensor **out) {
  (void)cx, (void)sizes, (void)indices, (void)format;
  *out = opd_tensor_retain(x);
  return OPD_OK;
}
OPD_BOX(pad, MutTensor, OptIntList, OptTensorList, OptMemoryFormat, RetTensor);

#define ARGS "Tensor(a!) x, SymInt[2]? n, Tensor?[] i, MemoryFormat? f"

/* The complaint, or "". */
static const char *check(const opd_kernel *kernel, const char *text) {
  static opd_error err;
  opd_schema *schema = NULL;
  assert_int_equal(opd_schema_parse(text, strlen(text), &schema, &err), OPD_OK);
  opd_status status = opd_schema_check_kernel(schema, kernel, &err);
  opd_schema_free(schema);
  return status == OPD_OK ? "" : err.message;
}

static void sizes_alias_names_and_sym_types_make_no_difference(void **state) {
  (void)state;
  assert_string_equal(check(&pad_kernel, "t::f(" ARGS ") -> Tensor(a!)"), "");
}

static void a_kernel_without_types_suits_any_schema(void **state) {
  (void)state;
  assert_string_equal(check(&(opd_kernel){pad_kernel.run}, "t::f(Generator g) -> int"), "");
}

static void a_difference_is_refused_by_name(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"t::f(Tensor x) -> Tensor", "t::f: argument 'x': schema says Tensor, kernel takes Tensor!"},
      {"t::f(Stream? x) -> Tensor",
       "t::f: argument 'x': schema says Stream?, kernel takes Tensor!"},
      {"t::f(Tensor! x) -> Tensor", "t::f: argument 2: schema has none, kernel takes int[]?"},
      {"t::f(" ARGS ", int k) -> Tensor",
       "t::f: argument 'k': schema says int, kernel takes nothing there"},
      {"t::f(" ARGS ") -> float", "t::f: return 1: schema says float, kernel returns Tensor"},
      {"t::f(" ARGS ") -> ()", "t::f: return 1: schema has none, kernel returns Tensor"},
      {"t::f(" ARGS ") -> (Tensor, int)",
       "t::f: return 2: schema says int, kernel returns nothing there"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
    assert_string_equal(check(&pad_kernel, cases[i][0]), cases[i][1]);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(sizes_alias_names_and_sym_types_make_no_difference),
      cmocka_unit_test(a_kernel_without_types_suits_any_schema),
      cmocka_unit_test(a_difference_is_refused_by_name),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
