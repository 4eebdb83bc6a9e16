/* level.h: one active vmap. It is a registration that is held apart, whose id is the level's. */
#ifndef OPD_LEVEL_H
#define OPD_LEVEL_H

#include "registry.h"
#include "runtime.h"

typedef enum { OPD_RANDOM_ERROR, OPD_RANDOM_DIFFERENT, OPD_RANDOM_SAME } opd_randomness;

typedef struct {
  int64_t size; /* of the batch */
  opd_randomness randomness;
  bool may_loop; /* the slow fallback is allowed */
} opd_level_terms;

opd_status opd_level_create(opd_owner *owner, opd_level_terms terms, opd_registration **out,
                            opd_error *err);
opd_status opd_level_find(const opd_owner *owner, int64_t id, opd_registration **out,
                          opd_error *err);
size_t opd_level_count(void);

const opd_level_terms *opd_level_terms_of(const opd_layer_stack *link);

/* In a batching rule: those of the level that it serves. */
static inline const opd_level_terms *opd_level_of_rule(const opd_ctx *cx) {
  return opd_level_terms_of(((const opd_context *)cx)->scope.ruled);
}

/* Takes the top level, which must exist, off `scope`, for the calls that serve it. */
opd_status opd_level_descend(opd_scope *scope, opd_error *err);

#endif
