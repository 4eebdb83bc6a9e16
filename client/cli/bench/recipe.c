#include "recipe.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "literal.h"
#include "schema.h"

static void skip(const char **at, const char *any_of) { *at += strspn(*at, any_of); }

static bool read_dimension(const char **at, int64_t *out) {
  char *end = (char *)*at + 1;
  errno = 0;
  if (toupper((unsigned char)**at) == 'N')
    *out = OPCTL_SIZE;
  else if (isdigit((unsigned char)**at) && !(**at == '0' && isdigit((unsigned char)*end)))
    *out = strtoll(*at, &end, 10);
  else
    return false;
  *at = end;
  return !errno;
}

static bool read_shape(const char **at, const char *separators, opctl_shape *out) {
  *out = (opctl_shape){0};
  skip(at, " ");
  bool bracketed = **at == '[' || **at == '(';
  if (bracketed) separators = "xX,";
  *at += bracketed;
  for (bool more = true; more; *at += more) {
    skip(at, " ");
    if (bracketed && (**at == ']' || **at == ')')) break;
    if (out->ndim == OPD_MAX_DIMS || !read_dimension(at, &out->size[out->ndim++])) return false;
    skip(at, " ");
    more = **at && strchr(separators, **at);
  }
  if (bracketed && **at != ']' && **at != ')') return false;
  *at += bracketed;
  return true;
}

opd_status opctl_recipe_add_shapes(opctl_recipe *recipe, const char *text, opd_error *err) {
  const char *separators = strpbrk(text, "xX[(") ? "xX" : ",";
  for (const char *at = text;; at++) {
    if (recipe->nshapes == OPCTL_MAX_SHAPES)
      return opd_invalid(err, "expected at most %d shapes", OPCTL_MAX_SHAPES);
    if (!read_shape(&at, separators, &recipe->shapes[recipe->nshapes++]) || (*at && *at != ','))
      return opd_invalid(err, "expected a shape such as 4, 64x32 or NxN, got '%s'", text);
    if (!*at) return OPD_OK;
  }
}

opd_status opctl_recipe_add_argument(opctl_recipe *recipe, const char *word, opd_arena *arena,
                                     opd_error *err) {
  size_t len = opctl_literal_name_length(word);
  if (!len) return opd_invalid(err, "expected an argument as NAME=VALUE, got '%s'", word);
  opd_list *pairs = &recipe->given.list;
  if (!pairs->at)
    recipe->given =
        opd_value_map(opd_arena_alloc(arena, OPD_MAX_ARGUMENTS, 2 * sizeof *pairs->at), 0);
  const char *name = opd_arena_string(arena, word, len);
  if (!pairs->at || !name) return opd_no_memory(err);
  if (pairs->len == OPD_MAX_ARGUMENTS)
    return opd_invalid(err, "expected at most %d arguments", OPD_MAX_ARGUMENTS);
  for (size_t i = 0; i < pairs->len; i++)
    if (strcmp(pairs->at[2 * i].string.at, name) == 0)
      return opd_invalid(err, "argument '%s' is given twice", name);
  opd_value *pair = &pairs->at[2 * pairs->len++];
  pair[0] = opd_value_string(name);
  OPD_TRY_AT(opctl_literal_parse(word + len + 1, arena, &pair[1], err), err, "argument '%s'", name);
  return OPD_OK;
}
