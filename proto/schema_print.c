/* The canonical text of a schema. See Note [Canonical text reads back]. */
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "escape.h"
#include "limit.h"
#include "schema_parts.h"
#include "text_stream.h"

opd_status opd_schema_format(opd_schema_parser *p, const char **out, const char *format, ...) {
  char *text;
  va_list args;
  va_start(args, format);
  int len = vasprintf(&text, format, args);
  va_end(args);
  if (len < 0) return opd_no_memory(p->err);
  *out = opd_arena_string(p->arena, text, (size_t)len);
  free(text);
  return *out ? OPD_OK : opd_no_memory(p->err);
}

static void print_type(FILE *out, const opd_type *type) {
  if (type->element) print_type(out, type->element);
  fputs(type->text + (type->element ? strlen(type->element->text) : 0), out);
  fputs(type->annotation, out);
}

static void print_string(FILE *out, opd_bytes text) {
  static const char escaped[] = OPD_ESCAPED_BYTES;
  fputc('"', out);
  for (size_t i = 0, plain_until = 0; i < text.len; i++) {
    if (i >= plain_until) plain_until = i + opd_escape_span((opd_bytes){text.at + i, text.len - i});
    unsigned char c = (unsigned char)text.at[i];
    const char *special = memchr(escaped, c, sizeof escaped - 1);
    if (special)
      fprintf(out, "\\%c", OPD_ESCAPE_LETTERS[special - escaped]);
    else if (i == plain_until)
      fprintf(out, "\\%03o", c);
    else
      fputc(c, out);
  }
  fputc('"', out);
}

static void print_float(FILE *out, double x) {
  if (x >= -0x1p63 && x < 0x1p63 && x == trunc(x))
    fprintf(out, "%.0f.", x);
  else
    fprintf(out, "%.17g", x);
}

static void print_literal(FILE *out, const opd_value *v) {
  switch (v->kind) {
    case OPD_VALUE_BOOL: fputs(v->boolean ? "True" : "False", out); break;
    case OPD_VALUE_INT: fprintf(out, "%" PRId64, v->integer); break;
    case OPD_VALUE_FLOAT: print_float(out, v->real); break;
    case OPD_VALUE_STRING: print_string(out, v->string); break;
    case OPD_VALUE_LIST:
      fputc('[', out);
      for (size_t i = 0; i < v->list.len; i++) {
        if (i > 0) fputs(", ", out);
        print_literal(out, &v->list.at[i]);
      }
      fputc(']', out);
      break;
    default: fputs("None", out); break;
  }
}

/* PyTorch shortens `int[2] p=[0, 0]` to `p=0`, but leaves SymInt alone. */
static bool prints_as_one_item(const opd_type *type, const opd_value *v) {
  if (type->fixed_size < 2 || strcmp(type->element->text, "int") != 0 || v->list.len < 2)
    return false;
  for (size_t i = 1; i < v->list.len; i++)
    if (v->list.at[i].integer != v->list.at[0].integer) return false;
  return true;
}

static bool prints_as_a_word(const opd_type *type, const opd_value *v) {
  return opd_type_without_optional(type)->kind == OPD_TYPE_DEVICE && v->kind == OPD_VALUE_STRING &&
         strlen(v->string.at) == v->string.len && opd_device_parse(v->string.at);
}

static void print_argument(FILE *out, const opd_argument *arg) {
  print_type(out, arg->type);
  if (*arg->name) fprintf(out, " %s", arg->name);
  const opd_value *literal = arg->literal;
  if (!literal) return;
  fputc('=', out);
  if (prints_as_a_word(arg->type, literal))
    fputs(literal->string.at, out);
  else
    print_literal(out, prints_as_one_item(arg->type, literal) ? literal->list.at : literal);
}

static void print_list(FILE *out, const opd_argument *items, size_t count, bool more, bool bare) {
  if (!bare) fputc('(', out);
  for (size_t i = 0; i < count; i++) {
    if (i > 0) fputs(", ", out);
    if (items[i].keyword_only && (i == 0 || !items[i - 1].keyword_only)) fputs("*, ", out);
    print_argument(out, &items[i]);
  }
  if (more) fputs(count ? ", ..." : "...", out);
  if (!bare) fputc(')', out);
}

opd_status opd_schema_print(opd_schema *schema, opd_error *err) {
  opd_text_stream stream;
  if (!opd_text_stream_open(&stream)) return opd_no_memory(err);
  FILE *out = stream.file;
  fputs(schema->name, out);
  print_list(out, schema->args, schema->nargs, schema->more_args, false);
  fputs(" -> ", out);
  bool tuple = schema->nreturns > 0 && schema->returns[0].type->text[0] == '(';
  bool bare = schema->nreturns + schema->more_returns == 1 && !tuple;
  print_list(out, schema->returns, schema->nreturns, schema->more_returns, bare);
  schema->text = opd_text_stream_close(&stream, schema->arena);
  size_t len = stream.len;
  if (len > OPD_MAX_SCHEMA_SIZE)
    return opd_refuse(err, max_schema, OPD_RESOURCE_EXHAUSTED,
                      "a schema that prints as %zu bytes is over the limit of %d", len,
                      OPD_MAX_SCHEMA_SIZE);
  return schema->text ? OPD_OK : opd_no_memory(err);
}
