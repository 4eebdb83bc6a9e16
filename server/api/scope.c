#include "scope.h"

#include "coerce.h"
#include "level.h"
#include "limit.h"
#include "mode.h"
#include "privacy.h"

enum { INCLUDE, EXCLUDE, DEFAULTS, MODES, LEVELS, AUTOCAST };

static void release(void *layer) { opd_registration_release(layer); }

static opd_status push(opd_request *request, opd_registration *layer, const opd_layer_stack **stack,
                       opd_error *err) {
  opd_layer_stack *link = opd_arena_alloc(request->message.arena, 1, sizeof *link);
  if (!link) return opd_no_memory(err);
  *link = (opd_layer_stack){layer, *stack};
  *stack = link;
  return opd_arena_defer(request->message.arena, release, opd_registration_retain(layer), err);
}

static opd_status push_modes(opd_request *request, opd_list names, opd_scope *scope,
                             opd_error *err) {
  if (names.len > opd_limit.max_depth) return opd_past_limit(err, max_depth);
  for (size_t i = 0; i < names.len; i++) {
    opd_registration *mode;
    OPD_TRY(opd_mode_find(names.at[i].string.at, &mode, err));
    OPD_TRY(opd_privacy_check_use(scope->user, mode, "mode", opd_mode_name(mode), err));
    OPD_TRY(push(request, mode, &scope->modes, err));
    scope->exclude = opd_keyset_remove(scope->exclude, OPD_KEY_Python);
  }
  return OPD_OK;
}

static opd_status push_levels(opd_request *request, opd_list ids, opd_scope *scope,
                              opd_error *err) {
  size_t count = ids.len;
  for (const opd_layer_stack *link = scope->levels; link; link = link->next) count++;
  if (count > OPD_MAX_LEVELS)
    return opd_refuse(err, max_levels, OPD_RESOURCE_EXHAUSTED,
                      "past the limit of %d nested vmap levels", OPD_MAX_LEVELS);
  for (size_t i = 0; i < ids.len; i++) {
    opd_registration *level;
    OPD_TRY(opd_level_find(&request->client->owner, ids.at[i].integer, &level, err));
    if (scope->levels && scope->levels->layer->id >= level->id)
      return opd_invalid(err, "a vmap level must be newer than those around it");
    OPD_TRY(push(request, level, &scope->levels, err));
    scope->exclude = opd_keyset_remove(scope->exclude, OPD_KEY_FuncTorchBatched);
  }
  return OPD_OK;
}

static opd_status turn_autocast_on(const opd_value *dtype, opd_scope *scope, opd_error *err) {
  scope->autocast = opd_dtype_parse(dtype->string.at);
  scope->exclude = opd_keyset_remove(scope->exclude, OPD_KEY_AutocastCPU);
  if (scope->autocast == OPD_BF16 || scope->autocast == OPD_F16) return OPD_OK;
  return opd_coerce_refuse("'bfloat16' or 'float16'", dtype, err);
}

opd_status opd_scope_apply(opd_request *request, size_t at, opd_scope *scope, opd_error *err) {
  opd_value *const *field = request->field + at;
  if (request->parent) opd_privacy_hand_over(scope, opd_request_user(request));
  opd_keyset inherited = scope->include;
  if (!opd_field_flag(field[DEFAULTS], true)) scope->include = scope->exclude = OPD_NO_KEYS;
  if (field[MODES])
    OPD_TRY_AT(push_modes(request, field[MODES]->list, scope, err), err, "field 'modes'");
  if (field[LEVELS])
    OPD_TRY_AT(push_levels(request, field[LEVELS]->list, scope, err), err, "field 'levels'");
  if (field[AUTOCAST])
    OPD_TRY_AT(turn_autocast_on(field[AUTOCAST], scope, err), err, "field 'autocast'");
  opd_keyset include;
  opd_keyset exclude;
  OPD_TRY_AT(opd_field_keys(request, field[INCLUDE], &include, err), err, "field 'include'");
  OPD_TRY_AT(opd_field_keys(request, field[EXCLUDE], &exclude, err), err, "field 'exclude'");
  if (field[INCLUDE]) OPD_TRY(opd_privacy_check_keys(scope->user, include, inherited, err));
  scope->include = opd_keyset_union(scope->include, include);
  scope->exclude = opd_keyset_union(opd_keyset_difference(scope->exclude, include), exclude);
  return OPD_OK;
}
