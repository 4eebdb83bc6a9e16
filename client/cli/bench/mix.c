/* Reads a mix file, whose lines are: WEIGHT OP [SHAPE...] [DTYPE] [NAME=VALUE...] */
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "recipe.h"

enum { MAX_FILE = 1 << 20 };

/* The length of the blank at `at`, or 0. Pasted text brings no-break and zero-width spaces, and a
 * byte order mark is one of those. */
static size_t blank_length(const char *at) {
  static const char *const blanks[] = {" ", "\t", "\u00a0", "\u202f", "\u200b", "\u3000", "\ufeff"};
  for (size_t i = 0; i < sizeof blanks / sizeof *blanks; i++)
    if (strncmp(at, blanks[i], strlen(blanks[i])) == 0) return strlen(blanks[i]);
  return 0;
}

static char *past_blanks(char *at) {
  while (blank_length(at)) at += blank_length(at);
  return at;
}

/* Cuts the next word out of a line, in place; "" at its end. Blanks end a word unless they are in
 * quotes or brackets, or beside an '=' or ','. */
static const char *take_word(char **rest) {
  char *word = past_blanks(*rest);
  char *from = word;
  char *to = word;
  char quote = 0;
  for (int depth = 0; *from && (quote || *from != '#');) {
    if (!quote && blank_length(from)) {
      from = past_blanks(from);
      if (depth > 0)
        *to++ = ' ';
      else if (!strchr("=,", to[-1]) && !strchr("=,", *from))
        break;
      continue;
    }
    if (quote && *from == '\\' && from[1])
      *to++ = *from++;
    else if (quote ? *from == quote : *from == '"' || *from == '\'')
      quote = (char)(quote ? 0 : *from);
    else if (!quote)
      depth += (*from == '[' || *from == '(') - (*from == ']' || *from == ')');
    *to++ = *from++;
  }
  *to = '\0';
  *rest = from;
  return word;
}

static opd_status read_weight(const char *word, double *out, opd_error *err) {
  char *end;
  *out = strtod(word, &end);
  if (end == word || end != word + strspn(word, "0123456789.") || *out > 1e15 ||
      (*end && strcmp(end, "%") != 0))
    return opd_invalid(
        err, "expected a weight such as 3 or 0.5 first, as in '3 add 64x64', got '%s'", word);
  return OPD_OK;
}

static opd_status read_detail(const char *word, opd_arena *arena, opctl_recipe *out,
                              opd_error *err) {
  if (strchr(word, '=')) return opctl_recipe_add_argument(out, word, arena, err);
  if (opd_dtype_parse(word)) {
    if (out->dtype) return opd_invalid(err, "expected one dtype, got '%s' as well", word);
    out->dtype = opd_dtype_parse(word);
    return OPD_OK;
  }
  if (isdigit((unsigned char)*word) || strchr("[(Nn", *word))
    return opctl_recipe_add_shapes(out, word, err);
  return opd_invalid(err, "expected a shape such as 64x32, a dtype or NAME=VALUE, got '%s'", word);
}

/* Leaves `out->op` NULL if the line says nothing. */
static opd_status read_line(char *line, const opctl_recipe *defaults, opd_arena *arena,
                            opctl_recipe *out, opd_error *err) {
  const char *word = take_word(&line);
  if (!*word) return OPD_OK;
  OPD_TRY(read_weight(word, &out->weight, err));
  out->op = take_word(&line);
  if (!*out->op) return opd_invalid(err, "expected an operator after the weight");
  while (*(word = take_word(&line))) OPD_TRY(read_detail(word, arena, out, err));
  if (!out->dtype) out->dtype = defaults->dtype;
  if (out->nshapes) return OPD_OK;
  out->nshapes = defaults->nshapes;
  memcpy(out->shapes, defaults->shapes, sizeof out->shapes);
  return OPD_OK;
}

static opd_status load(const char *path, char *text, opd_error *err) {
  FILE *file = fopen(path, "re");
  if (!file) return opd_fail(err, OPD_FAILED_PRECONDITION, "%s", strerror(errno));
  size_t len = fread(text, 1, MAX_FILE + 1, file);
  int failure = ferror(file) ? errno : 0;
  (void)fclose(file);
  if (failure) return opd_fail(err, OPD_FAILED_PRECONDITION, "%s", strerror(failure));
  if (len > MAX_FILE) return opd_invalid(err, "the file is past the limit of %d bytes", MAX_FILE);
  text[len] = '\0';
  return strlen(text) == len ? OPD_OK : opd_invalid(err, "expected text; save the file as UTF-8");
}

opd_status opctl_mix_read(const char *path, const opctl_recipe *defaults, opd_arena *arena,
                          opctl_recipe *out, size_t *count, opd_error *err) {
  char *text = opd_arena_alloc(arena, MAX_FILE + 1, 1);
  if (!text) return opd_no_memory(err);
  OPD_TRY(load(path, text, err));
  *count = 0;
  for (size_t number = 1; *text; number++) {
    char *line = text;
    char *end = line + strcspn(line, "\r\n");
    text = end + (end[0] == '\r' && end[1] == '\n' ? 2 : *end != '\0');
    *end = '\0';
    opctl_recipe recipe = {.line = number};
    OPD_TRY_AT(read_line(line, defaults, arena, &recipe, err), err, "line %zu", number);
    if (recipe.weight == 0) continue;
    if (*count == OPCTL_MAX_RECIPES)
      return opd_invalid(err, "line %zu: a mix has at most %d calls", number, OPCTL_MAX_RECIPES);
    out[(*count)++] = recipe;
  }
  return *count ? OPD_OK
                : opd_invalid(err, "expected a line such as '3 add 64x64', with a weight above 0");
}
