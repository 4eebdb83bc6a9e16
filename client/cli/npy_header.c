#include "npy_header.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

static const char *const codes[OPD_DTYPE_END] = {
    [OPD_BOOL] = "b1", [OPD_U8] = "u1",  [OPD_I8] = "i1",   [OPD_I16] = "i2", [OPD_I32] = "i4",
    [OPD_I64] = "i8",  [OPD_F16] = "f2", [OPD_BF16] = "V2", [OPD_F32] = "f4", [OPD_F64] = "f8"};

const char *opctl_npy_code(opd_dtype dtype) { return codes[dtype]; }

static bool take(const char **at, const char *token) {
  *at += strspn(*at, " \t\r\n");
  if (strncmp(*at, token, strlen(token)) != 0) return false;
  *at += strlen(token);
  return true;
}

/* No string that matters here has an escape, or is long. */
enum { WORD_SIZE = 32 };
static bool take_string(const char **at, char word[WORD_SIZE]) {
  take(at, "u"); /* Python 2's mark of Unicode */
  if (!take(at, "'") && !take(at, "\"")) return false;
  const char *end = strchr(*at, (*at)[-1]);
  if (!end || end - *at >= WORD_SIZE) return false;
  *(char *)mempcpy(word, *at, (size_t)(end - *at)) = '\0';
  *at = end + 1;
  return true;
}

static opd_status damaged(const char *at, const char *expected, opd_error *err) {
  size_t len = strcspn(at, "\n");
  return opd_invalid(err, "the header is damaged: expected %s at '%.*s'", expected,
                     len < 20 ? (int)len : 20, at);
}

static const char *kind_of(char code) {
  switch (code) {
    case 'c': return "complex";
    case 'O': return "Python objects";
    case 'S':
    case 'U': return "strings";
    case 'M':
    case 'm': return "dates or times";
    case 'u': return "unsigned, and wider than uint8";
    case 'f': return "a float of another width";
    default: return "of no kind that opd has";
  }
}

static opd_status parse_descr(const char **at, opctl_npy_header *out, opd_error *err) {
  if (take(at, "[") || take(at, "("))
    return opd_invalid(err, "a structured dtype is not supported; save one field at a time");
  char descr[WORD_SIZE];
  if (!take_string(at, descr)) return damaged(*at, "a dtype", err);
  out->big_endian = *descr == '>';
  const char *code = descr + strspn(descr, "<>|=");
  for (out->dtype = OPD_BOOL; out->dtype < OPD_DTYPE_END; out->dtype++)
    if (strcmp(code, codes[out->dtype]) == 0) return OPD_OK;
  return opd_invalid(err, "dtype '%s' (%s) is not supported; convert it with astype", descr,
                     kind_of(*code));
}

static opd_status parse_order(const char **at, opctl_npy_header *out, opd_error *err) {
  out->fortran_order = take(at, "True");
  return out->fortran_order || take(at, "False") ? OPD_OK : damaged(*at, "True or False", err);
}

static opd_status parse_shape(const char **at, opctl_npy_header *out, opd_error *err) {
  if (!take(at, "(")) return damaged(*at, "a shape", err);
  for (out->ndim = 0; !take(at, ")"); take(at, ",")) {
    if (!isdigit((unsigned char)**at)) return damaged(*at, "a size", err);
    if (out->ndim == OPD_MAX_DIMS)
      return opd_invalid(err, "the array is past the limit of %d dimensions", OPD_MAX_DIMS);
    char *end;
    errno = 0;
    out->size[out->ndim++] = strtoll(*at, &end, 10);
    if (errno) return opd_invalid(err, "a size in the shape overflows");
    *at = end;
    take(at, "L"); /* Python 2's mark of a long integer */
  }
  return OPD_OK;
}

static const struct {
  const char *key;
  opd_status (*parse)(const char **at, opctl_npy_header *out, opd_error *err);
} entries[] = {{"descr", parse_descr}, {"fortran_order", parse_order}, {"shape", parse_shape}};
enum { ENTRY_COUNT = sizeof entries / sizeof *entries };

opd_status opctl_npy_header_parse(const char *text, opctl_npy_header *out, opd_error *err) {
  bool seen[ENTRY_COUNT] = {0};
  if (!take(&text, "{")) return damaged(text, "'{'", err);
  for (; !take(&text, "}"); take(&text, ",")) {
    char key[WORD_SIZE];
    if (!take_string(&text, key) || !take(&text, ":")) return damaged(text, "a key", err);
    size_t i = 0;
    while (i < ENTRY_COUNT && strcmp(key, entries[i].key) != 0) i++;
    if (i == ENTRY_COUNT) return opd_invalid(err, "the header has the unknown key '%s'", key);
    OPD_TRY(entries[i].parse(&text, out, err));
    seen[i] = true;
  }
  for (size_t i = 0; i < ENTRY_COUNT; i++)
    if (!seen[i]) return opd_invalid(err, "the header lacks the key '%s'", entries[i].key);
  take(&text, "");
  return *text ? damaged(text, "nothing more", err) : OPD_OK;
}
