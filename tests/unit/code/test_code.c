#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "code.h"
#include "unit.h"

#define BYTES(literal) ((opd_bytes){literal, sizeof(literal) - 1})
#define HEAD "program(Tensor x) -> Tensor\n"
#define COUNT(array) (sizeof(array) / sizeof *(array))

static opd_arena *arena;
static opd_error err;

static const char sample[] =
    "program(Tensor x, float slope=0.5) -> Tensor\n"
    "  %rows = size %x, 0\n"
    "  guard %rows, 2, \"# @ 'é'\"\n"
    "  %a.0, %1 = call aten::max.dim(%x, [[], [%rows, None]], keepdim=False) @ \"m.py:7\"\n"
    "  %y = super()\n"
    "  save\n"
    "  return %y\n";

static void succeed(opd_status status) {
  if (status != OPD_OK) fail_msg("%s", err.message);
}

static opd_code assembled(const char *text) {
  opd_code code;
  succeed(opd_code_assemble(arena, opd_value_string(text).string, NULL, &code, &err));
  succeed(opd_code_check(&code, NULL, &err));
  return code;
}

static opd_bytes encoded(opd_code code) {
  opd_bytes bytes;
  succeed(opd_code_encode(arena, &code, NULL, &bytes, &err));
  return bytes;
}

static opd_code decoded(opd_bytes bytes) {
  opd_code code;
  succeed(opd_code_decode(arena, bytes, NULL, &code, &err));
  return code;
}

static const char *printed(opd_code code) {
  opd_bytes text;
  succeed(opd_code_disassemble(arena, &code, NULL, &text, &err));
  return text.at;
}

static opd_code by_bytes_and_text(opd_code code) {
  return assembled(printed(decoded(encoded(code))));
}

/* Text */

static void text_comes_back_from_its_bytes(void **state) {
  (void)state;
  assert_string_equal(printed(decoded(encoded(assembled(sample)))), sample);
}

static void text_as_users_save_it_is_the_same_program(void **state) {
  (void)state;
  static const char *const texts[] = {
      "\xef\xbb\xbfprogram(Tensor x) -> Tensor\n%y = call f(%x, [1], k=\"a\")\nreturn %y\n",
      "program(Tensor x) -> Tensor\r\n%y = call f(%x, [1], k=\"a\")\r\nreturn %y\r\n\r\n",
      "program(Tensor x) -> Tensor\r%y = call f(%x, [1], k=\"a\")\rreturn %y",
      " program ( Tensor x )->Tensor \n\t%y\t=\tcall\tf ( %x , [ +1 ] , k = 'a' ) \nreturn %y\t ",
      "program(Tensor x, ) -> (Tensor,)\n%y, = call f(%x, [1,], k=\"a\",)\nreturn %y,",
      "program(Tensor x) -> Tensor # “é”\n%y=call f(%x,[1],k=\"\\x61\")#\"\nreturn %y # end\n#",
  };
  for (size_t i = 0; i < COUNT(texts); i++)
    assert_string_equal(printed(assembled(texts[i])),
                        HEAD "  %y = call f(%x, [1], k=\"a\")\n  return %y\n");
}

static void the_source_is_by_default_the_line_of_the_text(void **state) {
  (void)state;
  opd_code code = by_bytes_and_text(assembled("# hello\n\n" HEAD "\nreturn %x"));
  assert_string_equal(code.instructions->source, "line 5");
}

static void a_mistake_is_named_with_its_line(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"%y = add %z, 1", "%z is not set by an earlier line"},
      {"%y = add %y, 1", "%y is not set by an earlier line"},
      {"%x = const 1", "%x was already set on line 1"},
      {"%y = add 1", "'add' takes 2 operands, not 1"},
      {"guard", "'guard' takes 1 to 3 operands, not 0"},
      {"not 1", "'not' sets 1 register, not 0"},
      {"%y = add 1 2", "expected ',', got '2'"},
      {"%y add 1, 2", "expected '=', got 'add'"},
      {"y = add 1, 2", "unknown instruction 'y'; put '%' before a register"},
      {"%y = aten::neg(%x)", "unknown instruction 'aten::neg'; put 'call' before an operator"},
      {"call f(%x", "expected ',' or ')', got the end of the line"},
      {"call f() g", "expected the end of the line, got 'g'"},
      {"call f(a=1, 2)", "a positional argument follows the keyword 'a'"},
      {"call f([a=1])", "only the arguments of a call or a super have keywords"},
      {"%y = const [%x]", "'const' takes no register"},
      {"%y = weight %x", "'weight' takes a name in quotes, with no NUL in it"},
      {"%y = const 9223372036854775808", "9223372036854775808 does not fit in 64 bits"},
      {"%y = const -1e999", "-1e999 does not fit in 64 bits"},
      {"%y = const 0x10",
       "expected a %register, None, True, False, a number, a string or a list, got '0x10'"},
      {"%y = const [[[[[[[[[]]]]]]]]]",
       "lists are nested past the limit of 8 levels (max_operand_depth, fixed)"},
      {"save @ “a”", "expected a string, got U+201C, a smart quote; use a plain \""},
      {"save @ \"a”", "a string is not closed; a smart quote does not close one"},
      {"save @ \"a\\", "a string is not closed"},
      {"save @ \"\\u12\"", "this escape needs 4 hexadecimal digits"},
      {"save @ \"\\ud800\"", "U+D800 is not a character"},
      {"save @ \"\\q\"", "a backslash must be followed by one of \\\"nrtabfv'/xuU"},
      {"save @ \"\xe9\"", "the byte 0xe9 is not UTF-8; save the text as UTF-8"},
      {"save", "the program does not end with 'return'"},
  };
  for (size_t i = 0; i < COUNT(cases); i++) {
    char text[128], wanted[128];
    snprintf(text, sizeof text, HEAD "%s", cases[i][0]);
    snprintf(wanted, sizeof wanted, "line 2: %s", cases[i][1]);
    assert_int_not_equal(
        opd_code_assemble(arena, opd_value_string(text).string, NULL, &(opd_code){0}, &err),
        OPD_OK);
    assert_string_equal(err.message, wanted);
  }
}

static void a_file_that_is_no_program_is_named(void **state) {
  (void)state;
  const struct {
    opd_bytes text;
    const char *message;
  } cases[] = {
      {BYTES(""), "the text is empty; it must start with 'program('"},
      {BYTES("\xff\xfep\0r\0"), "the text is UTF-16, or is not text; save it as UTF-8"},
      {BYTES("\0p\0r"), "the text is UTF-16, or is not text; save it as UTF-8"},
      {BYTES("return"), "line 1: expected 'program(' and its arguments, got 'return'"},
      {BYTES("program(Tensor x y)"), "line 1: expected ',' or ')' at character 18, got 'y'"},
      {BYTES("program(str s=“a”) -> ()"),
       "line 1: expected a signature, got U+201C, a smart quote; use a plain \""},
      {BYTES(HEAD "return %x\nsave"), "line 3: expected nothing after 'return', got 'save'"},
  };
  for (size_t i = 0; i < COUNT(cases); i++) {
    assert_int_equal(opd_code_assemble(arena, cases[i].text, NULL, &(opd_code){0}, &err),
                     OPD_INVALID_ARGUMENT);
    assert_string_equal(err.message, cases[i].message);
  }
}

/* Literals */

static opd_code returning(const opd_operand *operands, size_t count, const char *source) {
  static opd_instruction only;
  only = (opd_instruction){OPD_OP_RETURN, NULL, operands, count, 0, 0, source};
  return (opd_code){"() -> ()", NULL, 0, &only, 1};
}

static void every_number_keeps_its_kind_and_bits(void **state) {
  (void)state;
  static const double edges[] = {0, -0.0, INFINITY, -INFINITY, NAN, -NAN, 0x1p-1074, 1, 1e15, 1e22};
  static opd_operand numbers[4000];
  uint64_t seed = 1;
  for (size_t i = 0; i < COUNT(numbers); i++) {
    uint64_t bits = (uint64_t)unit_random(&seed) << 32;
    bits = (bits | unit_random(&seed)) >> (i % 3 ? 0 : unit_random(&seed) % 64);
    opd_value *value = &numbers[i].literal;
    *value = opd_value_int(i == COUNT(edges) ? INT64_MIN : (int64_t)bits);
    if (i % 2 && !isnan(value->real)) value->kind = OPD_VALUE_FLOAT;
    if (i < COUNT(edges)) *value = opd_value_float(edges[i]);
  }
  opd_code back = by_bytes_and_text(returning(numbers, COUNT(numbers), ""));
  for (size_t i = 0; i < COUNT(numbers); i++) {
    assert_int_equal(back.instructions->operands[i].literal.kind, numbers[i].literal.kind);
    assert_int_equal(back.instructions->operands[i].literal.integer, numbers[i].literal.integer);
  }
}

static void any_string_survives_and_stays_on_its_line(void **state) {
  (void)state;
  static const char *const pieces[] = {"\"", "'",    "\\",   "\n",       "\r",     "#",     "@",
                                       "u",  "\x1b", "\x7f", "\xc2\x85", "\u2028", "😀",     "é",
                                       " ",  "0",    "\t",   "%x",       "”",      "\ufeff"};
  uint64_t seed = 2;
  for (int round = 0; round < 1000; round++) {
    char text[64] = "", *end = text;
    for (uint32_t n = unit_random(&seed) % 12; n > 0; n--)
      end = stpcpy(end, pieces[unit_random(&seed) % COUNT(pieces)]);
    opd_operand operand = {.literal = opd_value_string(text)};
    operand.literal.string.len += round % 2; /* takes in a NUL */
    opd_code code = returning(&operand, 1, text), back = by_bytes_and_text(code);
    opd_bytes got = back.instructions->operands->literal.string;
    assert_int_equal(got.len, operand.literal.string.len);
    assert_memory_equal(got.at, text, got.len + 1);
    assert_string_equal(back.instructions->source, text);
    const char *line = strchr(printed(code), '\n') + 1;
    assert_string_equal(strpbrk(line, "\n\r\x1b\x7f\x85\xa8"), "\n");
  }
}

static void escapes_are_those_of_json_and_python(void **state) {
  (void)state;
  opd_code code = assembled(HEAD "return '\\ud83d\\ude00\\U0001F600\\xe9\\u00E9\\/\\'\\b'");
  assert_string_equal(code.instructions->operands->literal.string.at, "😀😀éé/'\b");
}

/* Bytes */

static void refuse(opd_bytes bytes, opd_status status, const char *message) {
  assert_int_equal(opd_code_decode(arena, bytes, NULL, &(opd_code){0}, &err), status);
  assert_string_equal(err.message, message);
}

static void a_newer_version_is_refused_before_its_fields_are_read(void **state) {
  (void)state;
  const char *message =
      "the program has format version 2, and this opd reads up to version 1; upgrade opd";
  refuse(BYTES("\x48\x01\x08\x02\x10\x01"), OPD_FAILED_PRECONDITION, message);
  refuse(BYTES("\x08\x02\xff"), OPD_FAILED_PRECONDITION, message);
  refuse(BYTES("\x08\x01\x48\x01"), OPD_INVALID_ARGUMENT,
         "unknown field number 9 in opd.v1.Program");
  refuse(BYTES(""), OPD_INVALID_ARGUMENT, "the bytes are not a program: they have no version");
}

static void a_name_that_would_break_out_of_the_text_is_refused(void **state) {
  (void)state;
  const char *names[] = {"y = const 1\n%z"};
  opd_operand operand = {.keyword = "a=1) #"};
  opd_instruction lines[] = {{OPD_OP_CALL, "f()\nsave", &operand, 1, 0, 1, ""},
                             {OPD_OP_RETURN, .output = 1, .source = ""}};
  opd_code code = {"() -> () # \r\n", names, 1, lines, 2};
  refuse(encoded(code), OPD_INVALID_ARGUMENT, "a register's name may not hold the byte 0x20");
  names[0] = "y";
  refuse(encoded(code), OPD_INVALID_ARGUMENT,
         "instruction 0: the operator's name may not hold the byte 0x28");
  lines[0].op = "f";
  refuse(encoded(code), OPD_INVALID_ARGUMENT,
         "instruction 0: a keyword may not hold the byte 0x3d");
  operand.keyword = NULL;
  assert_string_equal(printed(decoded(encoded(code))),
                      "program() -> ()\n  %y = call f(None) @ \"\"\n  return @ \"\"\n");
  code.signature = ".overload() -> ()";
  refuse(encoded(code), OPD_INVALID_ARGUMENT, "the signature: a signature starts with '('");
}

static void bytes_that_are_cut_short_are_refused(void **state) {
  (void)state;
  for (opd_bytes bytes = encoded(assembled(sample)); bytes.len--;)
    assert_int_equal(opd_code_decode(arena, bytes, NULL, &(opd_code){0}, &err),
                     OPD_INVALID_ARGUMENT);
}

/* Whatever is accepted must be a program that both forms can say. */
static void damage(opd_bytes whole, opd_status (*read)(opd_arena *, opd_bytes, opd_pacer *,
                                                       opd_code *, opd_error *)) {
  enum { ROUNDS = 5000 };
  uint64_t seed = 3;
  int accepted = 0;
  char *copy = malloc(whole.len);
  assert_non_null(copy);
  for (int round = 0; round < ROUNDS; round++) {
    memcpy(copy, whole.at, whole.len);
    for (int i = 0; i <= round % 3; i++) {
      uint32_t r = unit_random(&seed);
      copy[unit_random(&seed) % whole.len] = (char)(r % 2 ? r >> 8 : whole.at[r % whole.len] + 0U);
    }
    opd_code code;
    if (read(arena, (opd_bytes){copy, whole.len}, NULL, &code, &err) != OPD_OK) continue;
    accepted++;
    assert_string_equal(printed(by_bytes_and_text(code)), printed(code));
  }
  free(copy);
  assert_in_range(accepted, ROUNDS / 50, ROUNDS / 2);
}

static void damaged_text_is_read_or_refused(void **state) {
  (void)state;
  damage(BYTES(sample), opd_code_assemble);
}

static void damaged_bytes_are_read_or_refused(void **state) {
  (void)state;
  damage(encoded(assembled(sample)), opd_code_decode);
}

/* Limits */

static void the_deepest_list_fits_in_the_bytes(void **state) {
  (void)state;
  const char *text = HEAD "  return [[[[[[[[%x]]]]]]]]\n";
  assert_string_equal(printed(by_bytes_and_text(assembled(text))), text);
}

static void short_bytes_cannot_print_as_endless_text(void **state) {
  (void)state;
  static char name[OPD_MAX_OPERAND_STRING + 1];
  static opd_operand uses[OPD_MAX_WIDTH];
  memset(name, 'a', OPD_MAX_OPERAND_STRING);
  for (size_t i = 0; i < COUNT(uses); i++) uses[i].kind = OPD_REGISTER;
  opd_instruction lines[] = {{OPD_OP_LIST, .noutputs = 1, .source = ""},
                             {OPD_OP_RETURN, NULL, uses, COUNT(uses), 1, 0, ""}};
  opd_code code = {"() -> ()", (const char *[]){name}, 1, lines, 2};
  succeed(opd_code_check(&code, NULL, &err));
  assert_int_equal(opd_code_disassemble(arena, &code, NULL, &(opd_bytes){0}, &err),
                   OPD_RESOURCE_EXHAUSTED);
  assert_string_equal(err.message, "the program is past the limit of 32 MiB (max_code, fixed)");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(text_comes_back_from_its_bytes),
      cmocka_unit_test(text_as_users_save_it_is_the_same_program),
      cmocka_unit_test(the_source_is_by_default_the_line_of_the_text),
      cmocka_unit_test(a_mistake_is_named_with_its_line),
      cmocka_unit_test(a_file_that_is_no_program_is_named),
      cmocka_unit_test(every_number_keeps_its_kind_and_bits),
      cmocka_unit_test(any_string_survives_and_stays_on_its_line),
      cmocka_unit_test(escapes_are_those_of_json_and_python),
      cmocka_unit_test(a_newer_version_is_refused_before_its_fields_are_read),
      cmocka_unit_test(a_name_that_would_break_out_of_the_text_is_refused),
      cmocka_unit_test(bytes_that_are_cut_short_are_refused),
      cmocka_unit_test(damaged_text_is_read_or_refused),
      cmocka_unit_test(damaged_bytes_are_read_or_refused),
      cmocka_unit_test(the_deepest_list_fits_in_the_bytes),
      cmocka_unit_test(short_bytes_cannot_print_as_endless_text),
  };
  arena = opd_arena_new();
  int failed = cmocka_run_group_tests(tests, NULL, NULL);
  opd_arena_free(arena);
  return failed;
}
