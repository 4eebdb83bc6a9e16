#include "line.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "code_parts.h"
#include "schema_scan.h"

enum { LONGEST_SHOWN = 40 }; /* of a word, in a message */

/* What word processors and web pages put in place of plain characters. */
static const struct {
  uint32_t first, last;
  const char *what;
} lookalikes[] = {
    {0x2018, 0x201f, "a smart quote; use a plain \""},
    {0x2010, 0x2015, "a typographic dash; use a plain -"},
    {0x2212, 0x2212, "a typographic minus; use a plain -"},
    {0x00a0, 0x00a0, "a no-break space; use a plain one"},
    {0x200b, 0x200f, "an invisible character"},
    {0xfeff, 0xfeff, "a byte order mark"},
};

char opd_line_peek(opd_line *line) {
  while (*line->at == ' ' || *line->at == '\t') line->at++;
  if (*line->at == '#') return '\0';
  return *line->at;
}

bool opd_line_accept(opd_line *line, char symbol) {
  if (opd_line_peek(line) != symbol) return false;
  line->at++;
  return true;
}

opd_bytes opd_line_word(opd_line *line, const char *chars) {
  opd_line_peek(line);
  opd_bytes word = {line->at, strspn(line->at, chars)};
  line->at += word.len;
  return word;
}

uint32_t opd_line_take_character(const char **at) {
  uint32_t c = (unsigned char)*(*at)++;
  if (c < 0x80) return c;
  int more = c >= 0xf0 ? 3 : c >= 0xe0 ? 2 : 1;
  for (c &= 0x3fU >> more; more > 0; more--) c = c << 6 | ((unsigned char)*(*at)++ & 0x3fU);
  return c;
}

static size_t put_character(char *out, uint32_t c) {
  static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
  size_t more = (size_t)(c >= 0x80) + (c >= 0x800) + (c >= 0x10000);
  for (size_t i = more; i > 0; i--, c >>= 6) out[i] = (char)(0x80 | (c & 0x3f));
  out[0] = (char)(leads[more] | c);
  return more + 1;
}

/* Only printable ASCII is quoted, since the message may reach a terminal. */
void opd_line_complain(opd_line *line, const char *what) {
  if (!opd_line_peek(line)) {
    (void)opd_invalid(line->err, "expected %s, got the end of the line", what);
    return;
  }
  const char *next = line->at;
  uint32_t c = opd_line_take_character(&next);
  if (c >= ' ' && c <= '~') {
    size_t len = strspn(line->at, OPD_OPERATOR_CHARS "%-");
    len = len > LONGEST_SHOWN ? LONGEST_SHOWN : len + !len;
    (void)opd_invalid(line->err, "expected %s, got '%.*s'", what, (int)len, line->at);
    return;
  }
  const char *cause = "which belongs only in a string or a comment";
  for (size_t i = 0; i < sizeof lookalikes / sizeof *lookalikes; i++)
    if (c >= lookalikes[i].first && c <= lookalikes[i].last) cause = lookalikes[i].what;
  (void)opd_invalid(line->err, "expected %s, got U+%04X, %s", what, c, cause);
}

/* Strings */

static opd_status take_hex(opd_line *line, int count, uint32_t *out) {
  char digits[9] = "";
  for (int i = 0; i < count; i++) {
    if (!isxdigit((unsigned char)*line->at))
      return opd_invalid(line->err, "this escape needs %d hexadecimal digits", count);
    digits[i] = *line->at++;
  }
  *out = (uint32_t)strtoul(digits, NULL, 16);
  return OPD_OK;
}

/* Reads what follows a backslash. Both Python's and JSON's writers are understood. */
static opd_status take_escape(opd_line *line, uint32_t *out) {
  static const char letters[] = OPD_LINE_LETTERS, escaped[] = OPD_LINE_ESCAPED;
  char letter = *line->at++;
  const char *known = memchr(letters, letter, sizeof letters - 1);
  if (known) {
    *out = (unsigned char)escaped[known - letters];
    return OPD_OK;
  }
  if (letter != 'x' && letter != 'u' && letter != 'U')
    return opd_invalid(line->err, "a backslash must be followed by one of %sxuU", letters);
  OPD_TRY(take_hex(line, letter == 'x' ? 2 : letter == 'u' ? 4 : 8, out));
  if (*out >> 10 == 0xd800 >> 10 && strncmp(line->at, "\\u", 2) == 0) {
    uint32_t low;
    line->at += 2;
    OPD_TRY(take_hex(line, 4, &low));
    if (low >> 10 == 0xdc00 >> 10) *out = 0x10000 + ((*out & 0x3ff) << 10) + (low & 0x3ff);
  }
  if (*out > 0x10ffff || (*out >= 0xd800 && *out <= 0xdfff))
    return opd_invalid(line->err, "U+%04X is not a character", *out);
  return OPD_OK;
}

opd_status opd_line_string(opd_line *line, opd_bytes *out) {
  char quote = opd_line_peek(line);
  if (quote != '"' && quote != '\'') return opd_line_fail(line, "a string");
  const char *end = ++line->at;
  while (*end && *end != quote) end += end[0] == '\\' && end[1] ? 2 : 1;
  if (!*end) {
    bool smart = strstr(line->at, "\u201d") || strstr(line->at, "\u2019");
    return opd_invalid(line->err, "a string is not closed%s",
                       smart ? "; a smart quote does not close one" : "");
  }
  /* No escape is shorter than what it stands for. */
  char *text = opd_arena_alloc(line->arena, (size_t)(end - line->at) + 1, 1);
  if (!text) return opd_no_memory(line->err);
  size_t len = 0;
  while (line->at < end) {
    uint32_t c = opd_line_take_character(&line->at);
    if (c == '\\') OPD_TRY(take_escape(line, &c));
    len += put_character(text + len, c);
  }
  text[len] = '\0';
  line->at++;
  *out = (opd_bytes){text, len};
  return OPD_OK;
}

/* Numbers */

static opd_status read_number(opd_line *line, opd_bytes word, opd_value *out) {
  size_t sign = word.at[0] == '-' || word.at[0] == '+';
  opd_bytes rest = {word.at + sign, word.len - sign};
  bool decimal = strspn(rest.at, "0123456789.eE+-") == rest.len;
  bool whole = strspn(rest.at, "0123456789") == rest.len;
  char *end = NULL;
  errno = 0;
  if (whole)
    *out = opd_value_int(strtoll(word.at, &end, 10));
  else if (decimal || opd_span_among(rest, "inf nan"))
    *out = opd_value_float(strtod(word.at, &end));
  if (!rest.len || end != word.at + word.len) {
    line->at = word.at;
    return opd_line_fail(line, "a %register, None, True, False, a number, a string or a list");
  }
  /* A subnormal sets errno too, and is no error. */
  if (errno && (whole || isinf(out->real)))
    return opd_invalid(line->err, "%.*s does not fit in 64 bits", OPD_SPAN(word));
  return OPD_OK;
}

opd_status opd_line_literal(opd_line *line, opd_value *out) {
  char first = opd_line_peek(line);
  if (first == '"' || first == '\'') {
    out->kind = OPD_VALUE_STRING;
    return opd_line_string(line, &out->string);
  }
  opd_bytes word = opd_line_word(line, OPD_REGISTER_CHARS "+-");
  if (!opd_span_among(word, "None True False")) return read_number(line, word, out);
  *out = first == 'N' ? opd_value_none() : opd_value_bool(first == 'T');
  return OPD_OK;
}
