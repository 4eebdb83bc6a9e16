/* The methods that make layers: `create_key`, `name_backend`, `create_mode` and `create_level`. */
#include "coerce.h"
#include "frame.h"
#include "level.h"
#include "method.h"
#include "mode.h"
#include "own_key.h"

typedef opd_status maker(opd_request *request, opd_registration **out, opd_error *err);

static opd_status answer(maker *make, opd_request *request, opd_error *err, opd_value *result) {
  opd_registration *made;
  OPD_TRY_AT(opd_client_check_lasts(request->client, err), err, "%s", request->message.method.at);
  OPD_TRY_AT(make(request, &made, err), err, "%s", request->message.method.at);
  *result = opd_value_int(made->id);
  return OPD_OK;
}

enum { NAME, KEY, EVERYONE, OVERRIDE };

static opd_status make_key(opd_request *request, opd_registration **out, opd_error *err) {
  opd_value *const *field = request->field;
  opd_key above;
  OPD_TRY(opd_field_key(field[KEY], &above, err));
  bool everyone = opd_field_flag(field[EVERYONE], false);
  if (everyone && !opd_field_flag(field[OVERRIDE], false))
    return opd_fail(err, OPD_PERMISSION_DENIED, "turning a key on for everyone needs 'override'");
  return opd_own_key_create(&request->client->owner, field[NAME]->string.at, above, everyone, out,
                            err);
}

static opd_status make_name(opd_request *request, opd_registration **out, opd_error *err) {
  opd_key key;
  OPD_TRY(opd_field_key(request->field[KEY], &key, err));
  return opd_own_key_name_backend(&request->client->owner, request->field[NAME]->string.at, key,
                                  out, err);
}

static opd_status make_mode(opd_request *request, opd_registration **out, opd_error *err) {
  return opd_mode_create(&request->client->owner, request->field[NAME]->string.at, out, err);
}

enum { SIZE, RANDOMNESS, FALLBACK };

static opd_status read_randomness(const opd_value *field, opd_randomness *out, opd_error *err) {
  static const char *const names[] = {[OPD_RANDOM_ERROR] = "error",
                                      [OPD_RANDOM_DIFFERENT] = "different",
                                      [OPD_RANDOM_SAME] = "same"};
  for (*out = OPD_RANDOM_ERROR; *out <= OPD_RANDOM_SAME; ++*out)
    if (!field || opd_coerce_is(field->string, names[*out])) return OPD_OK;
  return opd_coerce_refuse("'error', 'different' or 'same' as the field 'randomness'", field, err);
}

static void end_with_frame(void *arg) {
  opd_registration *level = arg;
  if (level->owner) opd_registry_drop(level);
  opd_registration_release(level);
}

static opd_status make_level(opd_request *request, opd_registration **out, opd_error *err) {
  opd_value *const *field = request->field;
  opd_level_terms terms = {.size = field[SIZE]->integer,
                           .may_loop = opd_field_flag(field[FALLBACK], true)};
  OPD_TRY(read_randomness(field[RANDOMNESS], &terms.randomness, err));
  OPD_TRY(opd_level_create(&request->client->owner, terms, out, err));
  if (!request->parent) return OPD_OK;
  return opd_arena_defer(request->parent->arena, end_with_frame, opd_registration_retain(*out),
                         err);
}

#define HANDLER(name, make)                                                               \
  static opd_status name(opd_request *request, opd_context *context, opd_value *result) { \
    return answer(make, request, context->cx.err, result);                                \
  }
HANDLER(create_key, make_key)
HANDLER(name_backend, make_name)
HANDLER(create_mode, make_mode)
HANDLER(create_level, make_level)

/* clang-format off */
const opd_method opd_method_create_key = {"create_key", create_key, {
    [NAME] = {"name", OPD_FIELD_NAME, .required = true},
    [KEY] = {"above", OPD_FIELD_NAME, .required = true},
    [EVERYONE] = {"everyone", OPD_FIELD_BOOL},
    [OVERRIDE] = {"override", OPD_FIELD_BOOL},
}};
const opd_method opd_method_name_backend = {"name_backend", name_backend, {
    [NAME] = {"name", OPD_FIELD_NAME, .required = true},
    [KEY] = {"key", OPD_FIELD_NAME, .required = true},
}};
const opd_method opd_method_create_mode = {"create_mode", create_mode, {
    [NAME] = {"name", OPD_FIELD_NAME, .required = true},
}};
const opd_method opd_method_create_level = {"create_level", create_level, {
    [SIZE] = {"size", OPD_FIELD_SIZE, .required = true},
    [RANDOMNESS] = {"randomness", OPD_FIELD_NAME},
    [FALLBACK] = {"fallback", OPD_FIELD_BOOL},
}};
/* clang-format on */
