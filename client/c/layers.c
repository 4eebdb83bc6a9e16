/* Keys, backends' names, modes and watches. */
#include "exchange.h"
#include "host.h"

opd_status opd_create_key(opd_client *client, const char *name, const char *above, bool everyone,
                          int64_t *id, opd_error *err) {
  opd_client_enter(client);
  opd_draft draft = opd_draft_new(client, 4, err);
  opd_draft_text(&draft, "name", name);
  opd_draft_text(&draft, "above", above);
  opd_draft_set(&draft, "everyone", opd_value_bool(everyone));
  opd_draft_set(&draft, "override", opd_value_bool(everyone));
  return opd_client_leave(client, opd_host_enrol(&draft, "create_key", id));
}

opd_status opd_name_backend(opd_client *client, const char *name, const char *key, int64_t *id,
                            opd_error *err) {
  opd_client_enter(client);
  opd_draft draft = opd_draft_new(client, 2, err);
  opd_draft_text(&draft, "name", name);
  opd_draft_text(&draft, "key", key);
  return opd_client_leave(client, opd_host_enrol(&draft, "name_backend", id));
}

opd_status opd_create_mode(opd_client *client, const char *name, const opd_registration *handlers,
                           size_t nhandlers, int64_t *id, opd_error *err) {
  opd_host_mode mode = {name};
  opd_client_enter(client);
  opd_draft draft = opd_draft_new(client, 1, err);
  opd_draft_text(&draft, "name", name);
  opd_status status = opd_host_enrol(&draft, "create_mode", &mode.id);
  for (size_t i = 0; status == OPD_OK && i < nhandlers; i++)
    status = opd_host_register(client, &handlers[i], mode, NULL, err);
  opd_error ignored; /* it fails only if the connection is lost, which ends the mode too */
  if (status != OPD_OK && mode.id) opd_unregister(client, mode.id, &ignored);
  if (status == OPD_OK && id) *id = mode.id;
  return opd_client_leave(client, status);
}

opd_status opd_watch(opd_client *client, const opd_kwarg *filters, size_t nfilters, int64_t *id,
                     opd_error *err) {
  opd_client_enter(client);
  opd_draft draft = opd_draft_new(client, nfilters, err);
  for (size_t i = 0; i < nfilters; i++) opd_draft_value(&draft, filters[i].name, filters[i].value);
  return opd_client_leave(client, opd_host_enrol(&draft, "watch", id));
}

opd_status opd_read_watch(opd_client *client, int64_t id, int64_t wait_ms, opd_value *result,
                          opd_error *err) {
  opd_client_enter(client);
  opd_draft draft = opd_draft_new(client, 3, err);
  opd_draft_set(&draft, "watch", opd_value_int(id));
  draft.handles.none = true;
  if (wait_ms) opd_draft_set(&draft, "wait_ms", opd_value_int(wait_ms));
  /* A wait holds up its stream, where the client may have begun the very calls that it watches. */
  if (wait_ms && !client->frame) opd_draft_set(&draft, "stream", opd_value_int(INT64_MIN + 1));
  return opd_client_leave(client, opd_exchange_ask(&draft, "read_watch", result));
}
