/* Defaults as they are written: None, a truth value, a number, a named constant, a string, a list.
 */
#include <errno.h>
#include <stdlib.h>

#include "schema_parts.h"
#include "utf8.h"

/* Names for the numbers of PyTorch's enumerations. */
static const struct {
  const char *names;
  int number;
  bool any_type; /* but a float; else only a ScalarType may use it */
} constants[] = {
    {"strided contiguous_format", 0, true},
    {"Mean", 1, true},
    {"long", 4, true},
    {"float", 6, true},
    {"complex", 9, true},
#define DTYPE_CONSTANT(id, name, element, number) {name, number},
    OPD_DTYPES(DTYPE_CONSTANT) /* and PyTorch's other names: */
    {"short", 2},
    {"int", 3},
    {"half", 5},
    {"double", 7},
    {"complex32 chalf", 8},
    {"complex64 cfloat", 9},
    {"complex128 cdouble", 10},
    {"qint8", 12},
    {"quint8", 13},
    {"qint32", 14},
    {"float8_e5m2", 23},
    {"float8_e4m3fn", 24},
    {"uint16", 27},
    {"uint32", 28},
    {"uint64", 29},
};

static const char pytorch_devices[] =
    "cpu cuda fpga hip hpu ideep ipu lazy maia meta mkldnn mps mtia opencl opengl privateuseone "
    "ve vulkan xla xpu";

static opd_status parse_number(opd_schema_parser *p, bool real, opd_value *out) {
  bool negative = opd_scan_accept(&p->scan, "-");
  if (p->scan.kind != OPD_TOKEN_NUMBER) return opd_scan_fail(&p->scan, "a default value");
  opd_bytes digits = opd_scan_next(&p->scan);
  const char *text;
  OPD_TRY(opd_schema_format(p, &text, "%s%.*s", negative ? "-" : "", OPD_SPAN(digits)));
  errno = 0;
  *out = real || strpbrk(text, ".eE") ? opd_value_float(strtod(text, NULL))
                                      : opd_value_int(strtoll(text, NULL, 10));
  return errno ? opd_invalid(p->err, "the default %s is out of range", text) : OPD_OK;
}

/* Reads what follows a backslash, and moves `*at` past it. A closing quote is still to come, so
 * this stays within the token. */
static opd_status parse_escape(const char **at, char *out, opd_error *err) {
  const char *text = (*at)++;
  const char *letters = OPD_ESCAPE_LETTERS "\n", *letter = strchr(letters, text[0]);
  if (letter && *letter) {
    *out = (OPD_ESCAPED_BYTES "\n")[letter - letters];
    return OPD_OK;
  }
  int byte = 0;
  for (int i = 0; i < 3; i++) {
    if (text[i] < '0' || text[i] > (i ? '7' : '3'))
      return opd_invalid(err, "a backslash must be followed by one of %s or by three octal digits",
                         OPD_ESCAPE_LETTERS);
    byte = byte * 8 + text[i] - '0';
  }
  *out = (char)byte;
  *at = text + 3;
  return OPD_OK;
}

static opd_status parse_string(opd_schema_parser *p, opd_value *out) {
  opd_bytes token = opd_scan_next(&p->scan);
  size_t quote = token.len > 2 && token.at[1] == token.at[0] ? 3 : 1;
  char *text = opd_arena_alloc(p->arena, token.len, 1);
  if (!text) return opd_no_memory(p->err);
  size_t len = 0;
  for (const char *at = token.at + quote; at < token.at + token.len - quote; len++) {
    text[len] = *at++;
    if (text[len] == '\\') OPD_TRY(parse_escape(&at, &text[len], p->err));
  }
  text[len] = '\0';
  if (opd_utf8_valid(text, len) != len) return opd_invalid(p->err, "the default is not UTF-8");
  *out = (opd_value){.kind = OPD_VALUE_STRING, .string = {text, len}};
  return OPD_OK;
}

static opd_status parse_word(opd_schema_parser *p, opd_type_kind wanted, opd_value *out) {
  const char *word;
  OPD_TRY(opd_schema_format(p, &word, "%.*s", OPD_SPAN(p->scan.token)));
  *out = opd_value_none();
  if (opd_span_among(p->scan.token, "True False")) *out = opd_value_bool(word[0] == 'T');
  /* See Note [Canonical text reads back]. */
  if (wanted == OPD_TYPE_DEVICE && opd_device_parse(word)) *out = opd_value_string(word);
  for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
    if ((constants[i].any_type ? wanted != OPD_TYPE_FLOAT : wanted == OPD_TYPE_DTYPE) &&
        opd_span_among(p->scan.token, constants[i].names))
      *out = opd_value_int(constants[i].number);
  if (out->kind == OPD_VALUE_NONE && !opd_scan_is(&p->scan, "None"))
    return opd_scan_fail(&p->scan, "a number, a quoted string, True, False or None");
  opd_scan_next(&p->scan);
  return OPD_OK;
}

/* PyTorch doesn't compare a single constant with its type. */
static opd_status parse_constant(opd_schema_parser *p, const opd_type *type, opd_value *out) {
  if (p->scan.kind == OPD_TOKEN_STRING) return parse_string(p, out);
  if (p->scan.kind == OPD_TOKEN_WORD)
    return parse_word(p, opd_type_without_optional(type)->kind, out);
  return parse_number(p, type->kind == OPD_TYPE_FLOAT, out);
}

/* Reads "name" or "name:index". */
static opd_status parse_device(opd_schema_parser *p, const opd_type *type, opd_value *out) {
  OPD_TRY(parse_constant(p, type, out));
  if (out->kind == OPD_VALUE_STRING) {
    const char *text = out->string.at;
    opd_bytes name = {text, strcspn(text, ":")};
    size_t index = text[name.len] ? strspn(text + name.len + 1, "0123456789") : 0;
    if (name.len + (index ? 1 + index : 0) == out->string.len &&
        (opd_span_among(name, pytorch_devices) || opd_device_parse(text)))
      return OPD_OK;
  }
  return opd_invalid(p->err, "the default must name a device, as in \"cpu\"");
}

/* The kind of literal that a list of `type` holds, or NONE if such a list can have no default. */
static opd_value_kind item_kind(const opd_type *type) {
  switch (type->kind) {
    case OPD_TYPE_INT:
    case OPD_TYPE_DTYPE:
    case OPD_TYPE_LAYOUT:
    case OPD_TYPE_FORMAT: return OPD_VALUE_INT;
    case OPD_TYPE_FLOAT: return strcmp(type->text, "float") ? OPD_VALUE_NONE : OPD_VALUE_FLOAT;
    case OPD_TYPE_BOOL: return strcmp(type->text, "bool") ? OPD_VALUE_NONE : OPD_VALUE_BOOL;
    default: return OPD_VALUE_NONE;
  }
}

static opd_status parse_item(opd_schema_parser *p, const opd_type *type, opd_value *out) {
  OPD_TRY(parse_constant(p, type, out));
  if (out->kind == item_kind(type)) return OPD_OK;
  return opd_invalid(p->err, "the default holds %s in a list of %s", opd_value_kind_name(out->kind),
                     type->text);
}

/* One item stands for all of a list that has a size. */
static opd_status parse_repeated(opd_schema_parser *p, const opd_type *type, opd_value *out) {
  bool sized = type->text[strlen(type->text) - 2] != '[';
  if (!sized || (p->scan.kind == OPD_TOKEN_WORD && !opd_span_among(p->scan.token, "True False")))
    return opd_scan_fail(&p->scan, "a list in square brackets");
  opd_value item, *items = opd_arena_alloc(p->arena, (size_t)type->fixed_size, sizeof *items);
  if (!items) return opd_no_memory(p->err);
  OPD_TRY(parse_item(p, type->element, &item));
  for (int i = 0; i < type->fixed_size; i++) items[i] = item;
  *out = opd_value_list(items, (size_t)type->fixed_size);
  return OPD_OK;
}

static opd_status parse_list(opd_schema_parser *p, const opd_type *type, opd_value *out) {
  if (!opd_scan_accept(&p->scan, "[")) return parse_repeated(p, type, out);
  size_t room = 1, len = 0;
  for (opd_scanner ahead = p->scan; ahead.kind != OPD_TOKEN_END && !opd_scan_is(&ahead, "]");)
    room += opd_span_is(opd_scan_next(&ahead), ",");
  opd_value *items = opd_arena_alloc(p->arena, room, sizeof *items);
  if (!items) return opd_no_memory(p->err);
  if (!opd_scan_is(&p->scan, "]")) {
    do OPD_TRY(parse_item(p, type->element, &items[len++]));
    while (opd_scan_accept(&p->scan, ","));
  }
  *out = opd_value_list(items, len);
  return opd_scan_expect(&p->scan, "]");
}

opd_status opd_schema_parse_literal(opd_schema_parser *p, const opd_type *type, opd_value *out) {
  opd_bytes name = {type->text, strlen(type->text)};
  if (type->kind == OPD_TYPE_DEVICE) return parse_device(p, type, out);
  if (type->kind == OPD_TYPE_LIST && item_kind(type->element) != OPD_VALUE_NONE)
    return parse_list(p, type, out);
  if (opd_span_among(name, "Tensor Generator Quantizer")) {
    *out = opd_value_none();
    return opd_scan_expect(&p->scan, "None");
  }
  if (type->kind == OPD_TYPE_LIST || opd_span_among(name, "SymFloat SymBool NoneType") ||
      (type->kind == OPD_TYPE_OPAQUE && !opd_span_is(name, "complex")))
    return opd_invalid(p->err, "the type %s can have no default", type->text);
  return parse_constant(p, type, out);
}
