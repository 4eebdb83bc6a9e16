/* bind.h: reads the values of a message according to a schema, giving Note [Boxed values].
 * Handles must have been replaced by TENSOR values first. Boxed values bind to themselves. */
/* Binding and costing pace themselves, so hold a reference to the owner of the schema. */
#ifndef OPD_BIND_H
#define OPD_BIND_H

#include "schema.h"

/* Where bound values go. They borrow from the arena and from the values given. Of the context,
 * binding uses `err`, and `allocate` and `parallel` for inline tensors. */
typedef struct {
  opd_ctx *cx;
  opd_arena *arena;
} opd_binder;

/* The arguments of a call as they were given. */
typedef struct {
  opd_list args;
  opd_list kwargs;   /* as in a MAP */
  bool all_in_order; /* keyword-only arguments may be in `args` too */
} opd_given;

opd_status opd_bind_value(const opd_binder *binder, const opd_type *type, const opd_value *value,
                          opd_value *out);

/* Points found[i] at what was given for argument i, or at NULL if that takes its default. */
opd_status opd_bind_arrange(const opd_schema *schema, const opd_given *given,
                            const opd_value **found, opd_error *err);

/* Fills `out` with schema->nargs values, defaults included. */
opd_status opd_bind_arguments(const opd_binder *binder, const opd_schema *schema,
                              const opd_given *given, opd_value *out);

/* How many conversions binding would take, or -1 if the kinds of value don't fit. Allocates
 * nothing and reads no tensor's contents. `err` says why, and may be NULL. */
int opd_bind_cost(const opd_schema *schema, const opd_given *given, opd_error *err);

#endif
