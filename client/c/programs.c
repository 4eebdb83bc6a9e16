/* Loads, publishes, lists and removes programs. */
#include "exchange.h"
#include "mirror.h"

static opd_status load(opd_client *client, const opd_program *p, opd_value *result,
                       opd_error *err) {
  OPD_TRY(opd_mirror_push(client->frame, err));
  opd_draft draft = opd_draft_new(client, 7, err);
  opd_draft_text(&draft, "name", p->name);
  opd_draft_text(&draft, "text", p->text);
  if (p->bytes.at)
    opd_draft_set(&draft, "program", (opd_value){.kind = OPD_VALUE_BYTES, .string = p->bytes});
  if (p->weights) opd_draft_value(&draft, "weights", opd_value_tensor(p->weights));
  opd_draft_map(&draft, "tensors", p->tensors, p->ntensors);
  opd_draft_set(&draft, "publish", opd_value_bool(p->publish));
  opd_draft_set(&draft, "replace", opd_value_bool(p->replace));
  return opd_exchange_ask(&draft, "load", result);
}

opd_status opd_load(opd_client *client, const opd_program *program, opd_value *result,
                    opd_error *err) {
  if (result) *result = opd_value_none();
  opd_client_enter(client);
  return opd_client_leave(client, load(client, program, result, err));
}

opd_status opd_publish(opd_client *client, const char *name, const char *path, bool replace,
                       opd_error *err) {
  opd_program model = {name, .publish = true, .replace = replace};
  OPD_TRY(opd_put_file(client, path, &model.weights, err));
  opd_status status = opd_load(client, &model, NULL, err);
  opd_tensor_release(model.weights);
  if (status != OPD_OK) opd_error_prefix(err, "%s", path);
  return status;
}

opd_status opd_unload(opd_client *client, const char *name, opd_error *err) {
  return opd_request(client, "unload", &(opd_kwarg){"name", opd_value_string(name)}, 1, NULL, err);
}

opd_status opd_programs(opd_client *client, opd_value *result, opd_error *err) {
  return opd_request(client, "programs", NULL, 0, result, err);
}
