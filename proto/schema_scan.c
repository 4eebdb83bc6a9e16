#include "schema_scan.h"

#include <stdio.h>

/* TorchScript's, which PyTorch's schemas share a lexer with. */
static const char keywords[] =
    "Ellipsis False None NoneType True and as assert break class continue def del elif else for "
    "global if import in is not or pass raise return while with";

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static bool is_letter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

/* The byte at an offset, or NUL past the end. */
static char peek(const opd_scanner *scan, size_t at) {
  if (at >= scan->text.len) return '\0';
  return scan->text.at[at];
}

static bool starts_with(const opd_scanner *scan, size_t at, const char *prefix) {
  size_t len = strlen(prefix);
  return at + len <= scan->text.len && memcmp(scan->text.at + at, prefix, len) == 0;
}

static size_t skip_blanks(const opd_scanner *scan, size_t at, bool across_lines) {
  for (;;) {
    char c = peek(scan, at);
    if (c == '#') {
      while (at < scan->text.len && peek(scan, at) != '\n') at++;
    } else if (starts_with(scan, at, "\\\n")) {
      at += 2;
    } else if (c == '\n' ? across_lines : c == ' ' || (c >= '\t' && c <= '\r')) {
      at++;
    } else {
      return at;
    }
  }
}

static size_t skip_digits(const opd_scanner *scan, size_t at) {
  while (is_digit(peek(scan, at))) at++;
  return at;
}

static size_t skip_number(const opd_scanner *scan, size_t at) {
  at = skip_digits(scan, at);
  if (peek(scan, at) == '.') at = skip_digits(scan, at + 1);
  if (peek(scan, at) != 'e' && peek(scan, at) != 'E') return at;
  size_t exponent = at + 1 + (peek(scan, at + 1) == '-' || peek(scan, at + 1) == '+');
  return is_digit(peek(scan, exponent)) ? skip_digits(scan, exponent) : at;
}

/* Returns 0 if the string is never closed. */
static size_t skip_string(const opd_scanner *scan, size_t at) {
  const char *triple = peek(scan, at) == '"' ? "\"\"\"" : "'''";
  const char *quote = starts_with(scan, at, triple) ? triple : triple + 2;
  for (at += strlen(quote); at < scan->text.len; at += peek(scan, at) == '\\' ? 2 : 1) {
    if (starts_with(scan, at, quote)) return at + strlen(quote);
    if (peek(scan, at) == '\n' && quote != triple) break;
  }
  return 0;
}

static void read_token(opd_scanner *scan, size_t at) {
  char c = peek(scan, at);
  size_t end = at;
  if (skip_blanks(scan, at, true) == scan->text.len) {
    scan->kind = OPD_TOKEN_END;
  } else if (is_letter(c)) {
    scan->kind = OPD_TOKEN_WORD;
    while (is_letter(peek(scan, end)) || is_digit(peek(scan, end))) end++;
  } else if (is_digit(c) || (c == '.' && is_digit(peek(scan, at + 1)))) {
    scan->kind = OPD_TOKEN_NUMBER;
    end = skip_number(scan, at);
  } else if ((c == '"' || c == '\'') && skip_string(scan, at)) {
    scan->kind = OPD_TOKEN_STRING;
    end = skip_string(scan, at);
  } else {
    scan->kind = OPD_TOKEN_SYMBOL;
    end += starts_with(scan, at, "...") ? 3 : starts_with(scan, at, "->") ? 2 : 1;
    scan->open_brackets += (c == '(' || c == '[') - (c == ')' || c == ']');
  }
  scan->token = (opd_bytes){scan->text.at + at, end - at};
}

void opd_scan_start(opd_scanner *scan, const char *text, size_t len, opd_error *err) {
  *scan = (opd_scanner){.text = {text, len}, .err = err};
  read_token(scan, skip_blanks(scan, 0, true));
}

opd_bytes opd_scan_next(opd_scanner *scan) {
  opd_bytes passed = scan->token;
  size_t at = (size_t)(passed.at - scan->text.at) + passed.len;
  read_token(scan, skip_blanks(scan, at, scan->open_brackets > 0));
  return passed;
}

bool opd_scan_is(const opd_scanner *scan, const char *token) {
  return opd_span_is(scan->token, token);
}

bool opd_scan_accept(opd_scanner *scan, const char *token) {
  if (!opd_scan_is(scan, token)) return false;
  opd_scan_next(scan);
  return true;
}

opd_status opd_scan_expect(opd_scanner *scan, const char *token) {
  if (opd_scan_accept(scan, token)) return OPD_OK;
  char quoted[16];
  snprintf(quoted, sizeof quoted, "'%s'", token);
  return opd_scan_fail(scan, quoted);
}

opd_status opd_scan_name(opd_scanner *scan, const char *what, opd_bytes *out) {
  if (scan->kind != OPD_TOKEN_WORD || opd_span_among(scan->token, keywords))
    return opd_scan_fail(scan, what);
  *out = opd_scan_next(scan);
  return OPD_OK;
}

/* Only printable ASCII is quoted, since the message may reach a terminal. */
static void describe_token(const opd_scanner *scan, char *out, size_t size) {
  if (scan->kind == OPD_TOKEN_END || scan->kind == OPD_TOKEN_STRING) {
    snprintf(out, size, "%s", scan->kind == OPD_TOKEN_END ? "the end" : "a string");
    return;
  }
  unsigned char first = (unsigned char)scan->token.at[0];
  if (first == '"' || first == '\'')
    snprintf(out, size, "a string that is not closed");
  else if (first == '\n')
    snprintf(out, size, "a line break outside parentheses");
  else if (first < ' ' || first > '~')
    snprintf(out, size, "the byte 0x%02x", first);
  else
    snprintf(out, size, "%s'%.*s'", opd_span_among(scan->token, keywords) ? "the keyword " : "",
             OPD_SPAN(scan->token));
}

void opd_scan_complain(const opd_scanner *scan, const char *what) {
  char got[80];
  describe_token(scan, got, sizeof got);
  opd_error_set(scan->err, OPD_INVALID_ARGUMENT, "expected %s at character %td, got %s", what,
                scan->token.at - scan->text.at + 1, got);
}

bool opd_span_among(opd_bytes word, const char *words) {
  while (*words) {
    size_t len = strcspn(words, " ");
    if (len == word.len && memcmp(words, word.at, len) == 0) return true;
    words += len + (words[len] == ' ');
  }
  return false;
}
