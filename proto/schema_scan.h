/* schema_scan.h: cuts the text of a schema into tokens, one at a time. Borrows the text. */
#ifndef OPD_SCHEMA_SCAN_H
#define OPD_SCHEMA_SCAN_H

#include "opd/value.h"

typedef enum {
  OPD_TOKEN_END,
  OPD_TOKEN_WORD,
  OPD_TOKEN_NUMBER, /* decimal, without a sign */
  OPD_TOKEN_STRING, /* with its quotes and escapes */
  OPD_TOKEN_SYMBOL, /* "->", "..." or any other single byte, even one that no rule accepts */
} opd_token_kind;

typedef struct {
  opd_token_kind kind; /* of the current token */
  opd_bytes token;
  opd_bytes text;
  int open_brackets; /* as in Python, a line may break only inside some */
  opd_error *err;
} opd_scanner;

/* For "%.*s". */
#define OPD_SPAN(bytes) (int)(bytes).len, (bytes).at

void opd_scan_start(opd_scanner *scan, const char *text, size_t len, opd_error *err);
opd_bytes opd_scan_next(opd_scanner *scan); /* returns the token that it moved past */

bool opd_scan_is(const opd_scanner *scan, const char *token);
bool opd_scan_accept(opd_scanner *scan, const char *token); /* moves on if it is that token */
opd_status opd_scan_expect(opd_scanner *scan, const char *token);

/* Takes a word that is no keyword. `what` is for the error, as in "an argument name". */
opd_status opd_scan_name(opd_scanner *scan, const char *what, opd_bytes *out);

/* Fails with "expected <what> at character 12, got <the current token>". */
void opd_scan_complain(const opd_scanner *scan, const char *what);
#define opd_scan_fail(scan, what) (opd_scan_complain(scan, what), OPD_INVALID_ARGUMENT)

static inline bool opd_span_is(opd_bytes span, const char *text) {
  return strlen(text) == span.len && memcmp(span.at, text, span.len) == 0;
}

/* Whether `word` is one of the space-separated `words`. */
bool opd_span_among(opd_bytes word, const char *words);

#endif
