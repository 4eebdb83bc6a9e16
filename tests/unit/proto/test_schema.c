/* The expected texts are those that PyTorch 2.14 prints, except where a test says otherwise. */
#include <stdio.h>
#include <stdlib.h>

#include "schema.h"
#include "unit.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static opd_schema *parse(const char *text) {
  opd_schema *schema = NULL;
  opd_error err;
  if (opd_schema_parse(text, strlen(text), &schema, &err) != OPD_OK)
    fail_msg("%s: %s", text, err.message);
  return schema;
}

static const char *with_arguments(const char *arguments) {
  static char text[2 * OPD_MAX_SCHEMA_SIZE];
  snprintf(text, sizeof text, "t::f(%s) -> ()", arguments);
  return text;
}

static void assert_prints(const char *source, const char *canonical) {
  opd_schema *schema = parse(source), *again = parse(schema->text);
  assert_string_equal(schema->text, canonical);
  assert_string_equal(again->text, canonical);
  opd_schema_free(schema);
  opd_schema_free(again);
}

static void assert_arguments_print(const char *source, const char *canonical) {
  char wanted[256];
  snprintf(wanted, sizeof wanted, "t::f(%s) -> ()", canonical);
  assert_prints(with_arguments(source), wanted);
}

/* `message` may be NULL. */
static void assert_refused(const char *text, opd_status code, const char *message) {
  opd_schema *schema = NULL;
  opd_error err;
  if (opd_schema_parse(text, strlen(text), &schema, &err) != code) fail_msg("took %s", text);
  if (message) assert_string_equal(err.message, message);
}

static void spacing_and_parentheses_are_normalised(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"\n t :: f . g(Tensor\tx,# why\r\n int n = 2)->(Tensor) # note\n",
       "t::f.g(Tensor x, int n=2) -> Tensor"},
      {"t::f()->(Tensor a,int [ 2 ])", "t::f() -> (Tensor a, int[2])"},
      {"t::f(*,int a,*,int b,*)->()", "t::f(*, int a, int b) -> ()"},
      {"t::f(str s,...)->(...)", "t::f(str s, ...) -> ..."},
      {"t::f()->((str,Tensor(a)))", "t::f() -> ((str, Tensor))"},
      {"t::f(DeviceIndex i,Dict(str,int[])?d)->None",
       "t::f(int i, Dict(str, int[])? d) -> NoneType"},
  };
  for (size_t i = 0; i < COUNT(cases); i++) assert_prints(cases[i][0], cases[i][1]);
}

static void defaults_print_as_in_pytorch(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"float x=3, float? y=3, Scalar z=3.0", "float x=3., float? y=3, Scalar z=3."},
      {"float x=- .1, float y=1e17", "float x=-0.10000000000000001, float y=100000000000000000."},
      {"float x=1e20, float y=0.0", "float x=1e+20, float y=0."},
      {"int x=-9223372036854775808, int y=007", "int x=-9223372036854775808, int y=7"},
      {"int[3] x=[5,5,5], SymInt[2] y=5, int[1] z=5",
       "int[3] x=5, SymInt[2] y=[5, 5], int[1] z=[5]"},
      {"float[2] x=1, bool[2] y=True", "float[2] x=[1., 1.], bool[2] y=[True, True]"},
      {"ScalarType? x=half, Layout y=strided", "ScalarType? x=5, Layout y=0"},
      {"str x='it\\'s \\101\\t\\177'", "str x=\"it\\'s A\\t\\177\""},
      {"str x=\"\"\"a\"\nb\"\"\", str y=''", "str x=\"a\\\"\\nb\", str y=\"\""},
      {"Device? x='meta'", "Device? x=meta"},
      {"int a=1, int[] b, *, int c", "int a=1, int[] b, *, int c"},
  };
  for (size_t i = 0; i < COUNT(cases); i++) assert_arguments_print(cases[i][0], cases[i][1]);
}

static void alias_annotations_print_as_in_pytorch(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"Tensor(a->a) x, Tensor(b!->*) y", "Tensor(a) x, Tensor(b! -> *) y"},
      {"Tensor(a|b|*|a) x", "Tensor(*|b|a) x"},
      {"Tensor![]! x, int!? y", "Tensor($0! -> )[]($1! -> ) x, int($2! -> )? y"},
      {"Tensor(a!)?[](b)? x, Tensor(c)[2]? y", "Tensor?(a!)[](b)? x, Tensor(c)[2]? y"},
  };
  for (size_t i = 0; i < COUNT(cases); i++) assert_arguments_print(cases[i][0], cases[i][1]);
}

static void what_pytorch_would_garble_is_kept(void **state) {
  (void)state;
  assert_arguments_print("int[] x=[1,1]", "int[] x=[1, 1]");
  assert_arguments_print("str x='\xc3\xa9\r'", "str x=\"\xc3\xa9\\015\"");
  assert_arguments_print("Device x='cuda:1'", "Device x=\"cuda:1\"");
  assert_arguments_print("Scalar x=1E3", "Scalar x=1000.");
  assert_arguments_print("float x=-0.0", "float x=-0.");
}

static void what_pytorch_cannot_define_is_refused(void **state) {
  (void)state;
  static const char *const schemas[] = {"",
                                        "t::f",
                                        "t::f()",
                                        "t::f() ->",
                                        "t::f()\n-> ()",
                                        "t::f() -> int, int",
                                        "t::f() -> (int,)",
                                        "t::f() -> int a=1",
                                        "t::f.default() -> ()",
                                        "t::f.__g() -> ()",
                                        "t::f.a.b() -> ()",
                                        "t::if() -> ()",
                                        "prim::f() -> ()",
                                        "t::f() -> (*, int)"};
  static const char *const arguments[] = {
      "int",           "int in",         "size_t n",
      "Number n",      "int[2][] x",     "int[-1] x",
      "..., int x",    "int x=1, ...",   "Tensor() x",
      "Tensor(a!!) x", "Tensor?(a!) x",  "Tensor x=1",
      "Tensor[] x=[]", "int[] x=1",      "int[] x=None",
      "int[] x=[1,]",  "int[] x=[1.5]",  "int[]? x=[1]",
      "bool[] x=[1]",  "int x=half",     "int x=9223372036854775808",
      "float x=inf",   "float x=1e999",  "float x=+1",
      "float x=1.5f",  "str x='\\x41'",  "str x='\\7'",
      "str x='a\nb'",  "Device x='gpu'", "Device x=None",
      "SymBool x=True"};
  for (size_t i = 0; i < COUNT(schemas); i++)
    assert_refused(schemas[i], OPD_INVALID_ARGUMENT, NULL);
  for (size_t i = 0; i < COUNT(arguments); i++)
    assert_refused(with_arguments(arguments[i]), OPD_INVALID_ARGUMENT, NULL);
}

static void an_error_says_what_was_expected_and_where(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"f() -> ()", "expected '::' after a namespace, as in 'mylib::op', at character 2, got '('"},
      {"t::f(int a int b) -> ()", "t::f: expected ',' or ')' at character 12, got 'int'"},
      {"t::f(int \x1b) -> ()",
       "t::f: expected an argument name at character 10, got the byte 0x1b"},
      {"t::f(str s='\\377') -> ()", "t::f: argument 's': the default is not UTF-8"},
      {"t::f(int a=1, int b) -> ()",
       "t::f: argument 'b': needs a default, since it follows an argument that has one"},
  };
  for (size_t i = 0; i < COUNT(cases); i++)
    assert_refused(cases[i][0], OPD_INVALID_ARGUMENT, cases[i][1]);
}

static void assert_over_a_limit(const char *start, const char *piece, int times, const char *end) {
  char arguments[OPD_MAX_SCHEMA_SIZE + 64], *at = stpcpy(arguments, start);
  for (int i = 0; i < times; i++) at = stpcpy(at, piece);
  stpcpy(at, end);
  assert_refused(with_arguments(arguments), OPD_RESOURCE_EXHAUSTED, NULL);
}

static void each_limit_is_enforced(void **state) {
  (void)state;
  assert_over_a_limit("", " ", OPD_MAX_SCHEMA_SIZE, "");
  assert_over_a_limit("", "int x,", OPD_MAX_ARGUMENTS, "int y");
  assert_over_a_limit("int", "[]", OPD_MAX_TYPE_DEPTH, " x");
  assert_over_a_limit("", "(", 10000, "");
  assert_over_a_limit("int[", "9", 30, "] x");
  assert_over_a_limit("Tensor(a|b|c|d|e|f|g|h|i) x", "", 0, "");
  assert_over_a_limit("float[] x=[", ".1,", 1000, "1]"); /* only the canonical text is too long */
}

static void the_parts_of_a_schema_are_described(void **state) {
  (void)state;
  opd_schema *s =
      parse("t::f.g(Tensor(a) x, SymInt[2]? n, *, Tensor(b!)[] y) -> (Tensor(b!), Tensor z)");
  assert_string_equal(s->name, "t::f.g");
  assert_int_equal(s->base_len, 4);
  assert_true(s->nargs == 3 && s->nreturns == 2);
  assert_true(s->args[0].aliased && !s->args[0].written && !s->args[1].aliased);
  assert_true(s->args[2].written && s->args[2].keyword_only && !s->args[1].keyword_only);
  assert_string_equal(s->args[2].type->text, "Tensor[]");
  const opd_type *n = s->args[1].type;
  assert_string_equal(n->text, "SymInt[2]?");
  assert_true(n->kind == OPD_TYPE_OPTIONAL && n->element->kind == OPD_TYPE_LIST);
  assert_true(n->element->fixed_size == 2 && n->element->element->kind == OPD_TYPE_INT);
  assert_true(s->returns[0].aliases == 2 && s->returns[1].aliases == -1);
  assert_string_equal(s->returns[0].name, "");
  assert_string_equal(s->returns[1].name, "z");
  opd_schema_free(s);
}

static void numeric_defaults_are_boxed_by_their_type(void **state) {
  (void)state;
  opd_schema *s = parse(with_arguments(
      "float? a=2, int b=1e3, bool c=1, Scalar d=2, int[2]? e=7, float[] f=[2], Tensor? g=None"));
  const opd_value *v[7];
  for (size_t i = 0; i < 7; i++) v[i] = s->args[i].default_value;
  assert_true(v[0]->kind == OPD_VALUE_FLOAT && v[0]->real == 2);
  assert_true(v[1]->kind == OPD_VALUE_INT && v[1]->integer == 1000);
  assert_true(v[2]->kind == OPD_VALUE_BOOL && v[2]->boolean);
  assert_true(v[3]->kind == OPD_VALUE_INT && v[3]->integer == 2);
  assert_true(v[4]->kind == OPD_VALUE_INTS && v[4]->ints.len == 2 && v[4]->ints.at[1] == 7);
  assert_true(v[5]->kind == OPD_VALUE_LIST && v[5]->list.at[0].kind == OPD_VALUE_FLOAT);
  assert_true(v[6]->kind == OPD_VALUE_NONE);
  opd_schema_free(s);
}

static void enumerations_are_boxed_as_their_wire_names(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"ScalarType? x=4", "int64"},
      {"ScalarType x=bfloat16", "bfloat16"},
      {"MemoryFormat x=0", "contiguous_format"},
      {"MemoryFormat? x=2", "channels_last"},
      {"Layout x=strided", "strided"},
      {"Device x='privateuseone'", "privateuse1"},
  };
  for (size_t i = 0; i < COUNT(cases); i++) {
    opd_schema *s = parse(with_arguments(cases[i][0]));
    assert_int_equal(s->args[0].default_value->kind, OPD_VALUE_STRING);
    assert_string_equal(s->args[0].default_value->string.at, cases[i][1]);
    opd_schema_free(s);
  }
}

static void a_default_that_does_not_suit_leaves_the_argument_required(void **state) {
  (void)state;
  static const char *const cases[] = {"Tensor x=None",
                                      "Tensor? x=1",
                                      "int x=None",
                                      "int x=1.5",
                                      "int x=1e30",
                                      "bool x=2",
                                      "str x=1",
                                      "float x='a'",
                                      "Scalar x=None",
                                      "ScalarType x=99",
                                      "ScalarType[] x=[4, 9]",
                                      "Layout x=1",
                                      "MemoryFormat x=4",
                                      "Device x='cuda'",
                                      "int[]? x=1",
                                      "Generator? x=1"};
  for (size_t i = 0; i < COUNT(cases); i++) {
    opd_schema *s = parse(with_arguments(cases[i]));
    if (s->args[0].default_value) fail_msg("%s has a value", cases[i]);
    opd_schema_free(s);
  }
}

static void damaged_text_is_refused_or_prints_as_text_that_reads_back(void **state) {
  (void)state;
  static const char whole[] =
      "t::f.g(Tensor(a!->*)?[] x, (int, str) p, int[2] n=[1, 2], *, str s='\\101\\n', float "
      "e=1e-5, "
      "Device d='cpu') -> (Tensor! y, ...)";
  uint64_t seed = 1;
  int accepted = 0;
  for (int round = 0; round < 20000; round++) {
    size_t len = round % 8 ? strlen(whole) : 1 + unit_random(&seed) % strlen(whole);
    char *text = malloc(len); /* exact and without a NUL, so that ASan sees an overrun */
    assert_non_null(text);
    for (size_t i = 0; i < len; i++) text[i] = whole[i];
    for (int i = 0; i <= round % 3; i++)
      text[unit_random(&seed) % len] =
          (char)(round % 5 ? (uint32_t)whole[unit_random(&seed) % len] : unit_random(&seed));
    opd_schema *schema = NULL;
    opd_error err;
    if (opd_schema_parse(text, len, &schema, &err) == OPD_OK) {
      assert_prints(schema->text, schema->text);
      accepted++;
    }
    opd_schema_free(schema);
    free(text);
  }
  assert_true(accepted > 100);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(spacing_and_parentheses_are_normalised),
      cmocka_unit_test(defaults_print_as_in_pytorch),
      cmocka_unit_test(alias_annotations_print_as_in_pytorch),
      cmocka_unit_test(what_pytorch_would_garble_is_kept),
      cmocka_unit_test(what_pytorch_cannot_define_is_refused),
      cmocka_unit_test(an_error_says_what_was_expected_and_where),
      cmocka_unit_test(each_limit_is_enforced),
      cmocka_unit_test(the_parts_of_a_schema_are_described),
      cmocka_unit_test(numeric_defaults_are_boxed_by_their_type),
      cmocka_unit_test(enumerations_are_boxed_as_their_wire_names),
      cmocka_unit_test(a_default_that_does_not_suit_leaves_the_argument_required),
      cmocka_unit_test(damaged_text_is_refused_or_prints_as_text_that_reads_back),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
