#include "token.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum { MAX_FILE = 4 * OPD_TOKEN_MAX };

static bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

static bool starts_with(const char *text, size_t len, const char *prefix) {
  return len >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

static opd_status parse(const char *text, size_t len, opd_token *out, opd_error *err) {
  static const char utf8_mark[] = "\xef\xbb\xbf";
  if (len > MAX_FILE) return opd_invalid(err, "it is longer than %d bytes", MAX_FILE);
  if (starts_with(text, len, "\xff\xfe") || starts_with(text, len, "\xfe\xff") ||
      memchr(text, 0, len))
    return opd_invalid(err, "it is UTF-16 or binary; save it as ASCII");
  const char *end = text + len;
  if (starts_with(text, len, utf8_mark)) text += strlen(utf8_mark);
  while (text < end && is_space(*text)) text++;
  while (text < end && is_space(end[-1])) end--;
  len = (size_t)(end - text);
  if (!len) return opd_invalid(err, "it is empty");
  if (memchr(text, '\n', len) || memchr(text, '\r', len))
    return opd_invalid(err, "it has more than one line");
  for (size_t i = 0; i < len; i++)
    if ((unsigned char)text[i] <= ' ' || (unsigned char)text[i] > '~')
      return opd_invalid(err, "character %zu of the token is a space, or not printable ASCII",
                         i + 1);
  if (len < OPD_TOKEN_MIN || len > OPD_TOKEN_MAX)
    return opd_invalid(err, "the token must have %d to %d characters, not %zu", OPD_TOKEN_MIN,
                       OPD_TOKEN_MAX, len);
  *out = (opd_token){.len = len};
  memcpy(out->text, text, len);
  return OPD_OK;
}

static opd_status load(const char *path, opd_token *out, opd_error *err) {
  FILE *file = fopen(path, "rbe");
  if (!file) return opd_invalid(err, "%s", strerror(errno));
  char text[MAX_FILE + 1];
  size_t len = fread(text, 1, sizeof text, file);
  opd_status status =
      ferror(file) ? opd_invalid(err, "%s", strerror(errno)) : parse(text, len, out, err);
  (void)fclose(file);
  return status;
}

opd_status opd_token_read(const char *path, opd_token *out, opd_error *err) {
  OPD_TRY_AT(load(path, out, err), err, "the token file %s", path);
  return OPD_OK;
}

bool opd_token_matches(const opd_token *token, const char *offered, size_t len) {
  if (len < OPD_TOKEN_MIN || len > OPD_TOKEN_MAX) return false;
  volatile size_t differences = len ^ token->len; /* so that the loop can't be cut short */
  for (size_t i = 0; i < len; i++) differences |= (unsigned char)(offered[i] ^ token->text[i]);
  return differences == 0;
}
