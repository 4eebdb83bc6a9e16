/* inputs.h: makes up the arguments that a recipe leaves out. */
#ifndef OPCTL_INPUTS_H
#define OPCTL_INPUTS_H

#include "hints.h"

typedef struct {
  const opctl_recipe *recipe;
  const opd_schema *schema;
  int64_t size; /* stands for N */
  int64_t max_bytes;
  uint64_t random;
  opd_arena *arena;
  opd_error *err;
  /* The rest start as zeros. */
  bool random_answers; /* is set if the operator's answers vary */
  const opctl_hints *hints;
  size_t tensors;            /* made so far */
  const opd_tensor *subject; /* the first tensor, or NULL */
  bool subject_given;        /* by name */
} opctl_inputs;

/* The value that the recipe gives an argument, or NULL. */
const opd_value *opctl_inputs_given(const opctl_recipe *recipe, const char *name);

/* Fills `values`, one for each argument, and sets `passed` unless it is left to its default. */
opd_status opctl_inputs_make(opctl_inputs *inputs, opd_value *values, bool *passed);

#endif
