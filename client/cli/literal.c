#include "literal.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "element.h"
#include "keyset.h"
#include "local.h"
#include "npy.h"
#include "wire_tensor.h"

enum { MAX_NESTING = OPD_MAX_DIMS + 2 };

typedef struct {
  const char *at;
  opd_arena *arena;
  opd_error *err;
} parser;

static char peek(parser *p) {
  while (isspace((unsigned char)*p->at)) p->at++;
  return *p->at;
}

static bool take(parser *p, char c) {
  if (peek(p) != c) return false;
  if (c) p->at++;
  return true;
}

static opd_status expected(parser *p, const char *what) {
  if (!peek(p)) return opd_invalid(p->err, "expected %s, but the text ends", what);
  return opd_invalid(p->err, "expected %s at '%.20s'", what, p->at);
}

/* Words and numbers */

static opd_status take_token(parser *p, const char *what, const char **out) {
  size_t len = 0;
  peek(p);
  while (isalnum((unsigned char)p->at[len]) || (p->at[len] && strchr("_.+-", p->at[len]))) len++;
  *out = opd_arena_string(p->arena, p->at, len);
  if (!*out) return opd_no_memory(p->err);
  p->at += len;
  return len ? OPD_OK : expected(p, what);
}

static const char *without_torch(const char *word) {
  return strncmp(word, "torch.", strlen("torch.")) == 0 ? word + strlen("torch.") : word;
}

static opd_status read_token(const char *token, opd_value *out, opd_error *err) {
  char *end;
  errno = 0;
  *out = opd_value_int(strtoll(token, &end, 10));
  if (!*end) return errno ? opd_invalid(err, "%s does not fit in 64 bits", token) : OPD_OK;
  errno = 0;
  *out = opd_value_float(strtod(token, &end));
  if (!*end && !strpbrk(token, "xX"))
    return errno && isinf(out->real) ? opd_invalid(err, "%s is too large a float", token) : OPD_OK;
  if (!isalpha((unsigned char)*token) && *token != '_')
    return opd_invalid(err, "'%s' is not a decimal number", token);

  /* In lower case "none" is a string, as in approximate=none. */
  if (strcmp(token, "None") == 0 || strcmp(token, "null") == 0)
    *out = opd_value_none();
  else if (strcasecmp(token, "true") == 0 || strcasecmp(token, "false") == 0)
    *out = opd_value_bool(strcasecmp(token, "true") == 0);
  else
    *out = opd_value_string(without_torch(token));
  return OPD_OK;
}

static opd_status parse_quoted(parser *p, opd_value *out) {
  char quote = *p->at++;
  size_t span = 0;
  while (p->at[span] && p->at[span] != quote)
    span += p->at[span] == '\\' && p->at[span + 1] ? 2 : 1;
  if (!p->at[span]) return opd_invalid(p->err, "the string has no closing %c", quote);
  char *text = opd_arena_alloc(p->arena, span + 1, 1);
  if (!text) return opd_no_memory(p->err);
  size_t len = 0;
  for (; *p->at != quote; p->at++) {
    bool escaped = *p->at == '\\';
    p->at += escaped;
    if (escaped && !strchr("\\\"'nt", *p->at))
      return opd_invalid(p->err, "unknown escape '\\%c'", *p->at);
    text[len] = *p->at;
    if (escaped && isalpha((unsigned char)*p->at)) text[len] = *p->at == 'n' ? '\n' : '\t';
    len++;
  }
  p->at++;
  text[len] = '\0';
  *out = opd_value_string(text);
  return OPD_OK;
}

/* Tensors with a stated dtype or device */

static opd_status fill(opd_tensor *tensor, int64_t *next, const opd_value *value, opd_error *err) {
  if (value->kind != OPD_VALUE_LIST) return opd_element_store(tensor, (*next)++, value, err);
  for (size_t i = 0; i < value->list.len; i++) OPD_TRY(fill(tensor, next, &value->list.at[i], err));
  return OPD_OK;
}

typedef struct {
  opd_dtype dtype;
  opd_device device;
} suffixes;

static bool add_suffix(suffixes *to, const char *word) {
  word = without_torch(word);
  if (!to->dtype && opd_dtype_parse(word))
    to->dtype = opd_dtype_parse(word);
  else if (!to->device && opd_device_called(word))
    to->device = opd_device_called(word);
  else
    return false;
  return true;
}

static opd_status parse_suffixes(parser *p, suffixes *out) {
  while (take(p, ':')) {
    const char *word;
    OPD_TRY(take_token(p, "a dtype or a device", &word));
    if (!add_suffix(out, word))
      return opd_invalid(p->err, "expected one dtype, such as float16, or one device, got '%s'",
                         word);
  }
  return OPD_OK;
}

static opd_status new_tensor(parser *p, const opd_tensor *like, const int64_t *stride,
                             suffixes stated, opd_tensor **out) {
  opd_ctx cx = opd_local_context(p->err);
  OPD_TRY(opd_tensor_new_strided(&cx, stated.dtype ? stated.dtype : like->dtype,
                                 stated.device ? stated.device : OPD_CPU, (size_t)like->ndim,
                                 like->size, stride, out));
  return opd_arena_own(p->arena, *out, p->err);
}

static opd_status make_tensor(parser *p, opd_value *value) {
  suffixes stated = {0};
  if (value->kind == OPD_VALUE_STRING) return opd_invalid(p->err, "put text with a ':' in quotes");
  OPD_TRY(parse_suffixes(p, &stated));
  /* Read as the daemon would, for its shape. Its elements may have been rounded. */
  opd_ctx cx = opd_local_context(p->err);
  opd_tensor *plain;
  OPD_TRY(opd_wire_read_tensor(&cx, value, &plain));
  OPD_TRY(opd_arena_own(p->arena, plain, p->err));
  if (!stated.dtype && plain->dtype == OPD_F64) stated.dtype = OPD_F32;
  opd_tensor *tensor;
  OPD_TRY(new_tensor(p, plain, NULL, stated, &tensor));
  if (tensor->data) OPD_TRY(fill(tensor, &(int64_t){0}, value, p->err));
  *value = opd_value_tensor(tensor);
  return OPD_OK;
}

/* Files */

/* A bare name may hold any character, so only what is a dtype or a device counts as a suffix. */
static opd_status parse_file_name(parser *p, int depth, const char **path, suffixes *stated) {
  if (*p->at == '"' || *p->at == '\'') {
    opd_value quoted;
    OPD_TRY(parse_quoted(p, &quoted));
    *path = quoted.string.at;
    return parse_suffixes(p, stated);
  }
  const char *next_file = strstr(p->at, ",@");
  size_t len = depth       ? strcspn(p->at, ",])")
               : next_file ? (size_t)(next_file - p->at)
                           : strlen(p->at);
  while (depth && len && isspace((unsigned char)p->at[len - 1])) len--;
  char *name = (char *)opd_arena_string(p->arena, p->at, len);
  if (!name) return opd_no_memory(p->err);
  p->at += len;
  for (char *colon; (colon = strrchr(name, ':')) && add_suffix(stated, colon + 1);) *colon = '\0';
  *path = name;
  return *name ? OPD_OK : opd_invalid(p->err, "expected the name of a .npy file after '@'");
}

static opd_status load_file(parser *p, const char *path, suffixes stated, opd_value *out) {
  char expanded[PATH_MAX]; /* shells leave a '~' alone after the '@' */
  const char *home = getenv("HOME");
  if (home && strncmp(path, "~/", 2) == 0 &&
      snprintf(expanded, sizeof expanded, "%s%s", home, path + 1) < PATH_MAX)
    path = expanded;
  opd_tensor *saved;
  OPD_TRY(opctl_npy_load(path, stated.dtype == OPD_BF16, p->arena, &saved, p->err));
  *out = opd_value_tensor(saved);
  if (!stated.device && (!stated.dtype || stated.dtype == saved->dtype)) return OPD_OK;
  OPD_TRY(new_tensor(p, saved, saved->stride, stated, &out->tensor));
  for (int64_t i = 0; out->tensor->data && i < saved->numel; i++) {
    opd_value element = opd_element_exact(saved, i);
    OPD_TRY(opd_element_store(out->tensor, i, &element, p->err));
  }
  return OPD_OK;
}

static opd_status parse_file(parser *p, int depth, opd_value *out) {
  const char *path;
  suffixes stated = {0};
  OPD_TRY(parse_file_name(p, depth, &path, &stated));
  if (load_file(p, path, stated, out) == OPD_OK) return OPD_OK;
  return opd_fail(p->err, OPD_FAILED_PRECONDITION, "file '%s': %s", path, p->err->message);
}

/* Lists */

static opd_status parse_value(parser *p, int depth, opd_value *out);

/* A list's room doubles each time that its length reaches a power of two. */
static opd_status append(parser *p, opd_list *list, opd_value item) {
  if ((list->len & (list->len - 1)) == 0) {
    opd_value *grown = opd_arena_alloc(p->arena, list->len ? 2 * list->len : 1, sizeof *grown);
    if (!grown) return opd_no_memory(p->err);
    if (list->len) memcpy(grown, list->at, list->len * sizeof *grown);
    list->at = grown;
  }
  list->at[list->len++] = item;
  return OPD_OK;
}

static opd_status parse_items(parser *p, int depth, char closer, opd_list *list) {
  if (depth == MAX_NESTING)
    return opd_invalid(p->err, "the lists nest past the limit of %d dimensions", OPD_MAX_DIMS);
  while (!take(p, closer)) {
    opd_value item;
    OPD_TRY(parse_value(p, depth + 1, &item));
    OPD_TRY(append(p, list, item));
    if (take(p, ',') || peek(p) == closer) continue;
    return expected(p, closer == ']' ? "',' or ']'" : closer == ')' ? "',' or ')'" : "','");
  }
  return OPD_OK;
}

static opd_status parse_value(parser *p, int depth, opd_value *out) {
  char first = peek(p);
  if (first == '"' || first == '\'') return parse_quoted(p, out);
  if (take(p, '@')) return parse_file(p, depth, out);
  if (take(p, '[') || take(p, '(')) {
    *out = opd_value_list(NULL, 0);
    OPD_TRY(parse_items(p, depth, first == '[' ? ']' : ')', &out->list));
  } else {
    const char *token;
    OPD_TRY(take_token(p, "a number, a list or a word", &token));
    OPD_TRY(read_token(token, out, p->err));
  }
  return peek(p) == ':' ? make_tensor(p, out) : OPD_OK;
}

opd_status opctl_literal_parse(const char *text, opd_arena *arena, opd_value *out, opd_error *err) {
  parser p = {text, arena, err};
  opd_value first;
  OPD_TRY(parse_value(&p, 0, &first));
  if (!take(&p, ',')) {
    *out = first;
    return peek(&p) ? expected(&p, "nothing more") : OPD_OK;
  }
  if (p.at[0] == '0' && isdigit((unsigned char)p.at[1]))
    return opd_invalid(err, "write '%.20s' without commas if it is a number, else in []", text);
  *out = opd_value_list(NULL, 0); /* a list with no brackets, as in dim=0,1 */
  OPD_TRY(append(&p, &out->list, first));
  return parse_items(&p, 0, '\0', &out->list);
}

size_t opctl_literal_name_length(const char *word) {
  size_t len = 0;
  while (isalnum((unsigned char)word[len]) || word[len] == '_') len++;
  return word[len] == '=' && !isdigit((unsigned char)*word) ? len : 0;
}
