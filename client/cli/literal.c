#include "literal.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "element.h"
#include "local.h"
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
  if (value->kind != OPD_VALUE_LIST) return opctl_element_store(tensor, (*next)++, value, err);
  for (size_t i = 0; i < value->list.len; i++) OPD_TRY(fill(tensor, next, &value->list.at[i], err));
  return OPD_OK;
}

static opd_status parse_suffixes(parser *p, opd_value *value) {
  opd_dtype dtype = OPD_NO_DTYPE;
  opd_device device = OPD_NO_DEVICE;
  if (value->kind == OPD_VALUE_STRING) return opd_invalid(p->err, "put text with a ':' in quotes");
  while (take(p, ':')) {
    const char *word;
    OPD_TRY(take_token(p, "a dtype or a device", &word));
    word = without_torch(word);
    if (!dtype && opd_dtype_parse(word))
      dtype = opd_dtype_parse(word);
    else if (!device && opd_device_parse(word))
      device = opd_device_parse(word);
    else
      return opd_invalid(p->err, "expected one dtype, such as float16, or one device, got '%s'",
                         word);
  }
  /* Read as the daemon would, for its shape. Its elements may have been rounded. */
  opd_ctx cx = opd_local_context(p->err);
  opd_tensor *plain;
  OPD_TRY(opd_wire_read_tensor(&cx, value, &plain));
  OPD_TRY(opd_arena_own(p->arena, plain, p->err));
  if (!dtype) dtype = plain->dtype == OPD_F64 ? OPD_F32 : plain->dtype;
  if (device) cx.device = device;
  opd_tensor *tensor;
  OPD_TRY(opd_tensor_new(&cx, dtype, (size_t)plain->ndim, plain->size, &tensor));
  OPD_TRY(opd_arena_own(p->arena, tensor, p->err));
  if (tensor->data) OPD_TRY(fill(tensor, &(int64_t){0}, value, p->err));
  *value = opd_value_tensor(tensor);
  return OPD_OK;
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
  if (take(p, '[') || take(p, '(')) {
    *out = opd_value_list(NULL, 0);
    OPD_TRY(parse_items(p, depth, first == '[' ? ']' : ')', &out->list));
  } else {
    const char *token;
    OPD_TRY(take_token(p, "a number, a list or a word", &token));
    OPD_TRY(read_token(token, out, p->err));
  }
  return peek(p) == ':' ? parse_suffixes(p, out) : OPD_OK;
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
