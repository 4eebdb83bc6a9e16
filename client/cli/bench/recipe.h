/* recipe.h: a call as a person describes it, on the command line or in a line of a mix file. */
#ifndef OPCTL_RECIPE_H
#define OPCTL_RECIPE_H

#include "arena.h"

enum { OPCTL_MAX_SHAPES = 16, OPCTL_MAX_RECIPES = 1024 };
enum { OPCTL_SIZE = -1 }; /* a dimension written N, which takes each value of --size */

typedef struct {
  size_t ndim;
  int64_t size[OPD_MAX_DIMS];
} opctl_shape;

typedef struct {
  size_t line; /* in the mix file, or 0 */
  double weight;
  const char *op;
  opd_dtype dtype; /* may be none */
  opctl_shape shapes[OPCTL_MAX_SHAPES];
  size_t nshapes;
  opd_value given; /* a MAP of the arguments that were named */
} opctl_recipe;

/* Adds "64x32" or "64,32", which are one shape, or "64x32,32x8", which is two. */
opd_status opctl_recipe_add_shapes(opctl_recipe *recipe, const char *text, opd_error *err);

/* Adds "NAME=VALUE". The recipe borrows from the arena. */
opd_status opctl_recipe_add_argument(opctl_recipe *recipe, const char *word, opd_arena *arena,
                                     opd_error *err);

/* Fills up to OPCTL_MAX_RECIPES from a mix file. Each starts with the dtype and, if it names none,
 * the shapes of `defaults`. */
opd_status opctl_mix_read(const char *path, const opctl_recipe *defaults, opd_arena *arena,
                          opctl_recipe *out, size_t *count, opd_error *err);

#endif
