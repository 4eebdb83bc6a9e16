#include "host.h"

#include "exchange.h"
#include "frame.h"
#include "keyset.h"

/* Schemas */

/* It lives in the arena of its schema. */
typedef struct {
  opd_map_node node;
  opd_schema *schema;
} cached;

static opd_status fetch_schema(opd_client *client, const char *op, opd_schema **out,
                               opd_error *err) {
  opd_draft draft = opd_draft_new(client, 1, err);
  opd_draft_text(&draft, "op", op);
  opd_value text;
  OPD_TRY(opd_exchange_ask(&draft, "schema", &text));
  opd_status status = text.kind == OPD_VALUE_STRING
                          ? opd_schema_parse(text.string.at, text.string.len, out, err)
                          : opd_fail(err, OPD_INTERNAL, "the daemon sent no schema for %s", op);
  opd_value_clear(&text, 1);
  return status;
}

/* Only the daemon's own operators are kept: any other can be defined anew with another schema. */
static bool cache(opd_client *client, const char *op, opd_schema *schema) {
  size_t len = strlen(op);
  if (strncmp(schema->name, "aten::", strlen("aten::")) != 0) return false;
  if (opd_map_find_name(&client->schemas, op, len)) return false; /* another kernel was quicker */
  cached *entry = opd_arena_alloc(schema->arena, 1, sizeof *entry);
  const char *name = opd_arena_string(schema->arena, op, len);
  if (!entry || !name) return false;
  entry->schema = schema;
  opd_map_add_name(&client->schemas, &entry->node, name, len);
  return true;
}

static void free_schema(void *schema) { opd_schema_free(schema); }

opd_status opd_host_schema(opd_client *client, const char *op, opd_arena *arena,
                           const opd_schema **out, opd_error *err) {
  opd_map_node *node = opd_map_find_name(&client->schemas, op, strlen(op));
  if (node) {
    *out = OPD_CONTAINER(node, cached, node)->schema;
    return OPD_OK;
  }
  opd_schema *schema;
  OPD_TRY(fetch_schema(client, op, &schema, err));
  *out = schema;
  return cache(client, op, schema) ? OPD_OK : opd_arena_defer(arena, free_schema, schema, err);
}

opd_status opd_host_rule_schema(opd_client *client, const char *op, opd_arena *arena,
                                const opd_schema **out, opd_error *err) {
  const opd_schema *plain;
  opd_schema *rule;
  OPD_TRY(opd_host_schema(client, op, arena, &plain, err));
  OPD_TRY(opd_schema_of_rule(plain, &rule, err));
  *out = rule;
  return opd_arena_defer(arena, free_schema, rule, err);
}

/* Registrations */

opd_hosted *opd_host_find(opd_client *client, int64_t id) {
  opd_map_node *node = opd_map_find(&client->kernels, id);
  if (!node) return NULL;
  opd_hosted *hosted = OPD_CONTAINER(node, opd_hosted, node);
  hosted->refs++;
  return hosted;
}

void opd_host_release(opd_hosted *hosted) {
  if (hosted && --hosted->refs == 0) opd_arena_free(hosted->arena);
}

void opd_host_clear(opd_client *client) {
  for (opd_map_node *node = opd_map_next(&client->kernels, NULL), *next; node; node = next) {
    next = opd_map_next(&client->kernels, node);
    opd_host_release(OPD_CONTAINER(node, opd_hosted, node));
  }
  for (opd_map_node *node = opd_map_next(&client->schemas, NULL), *next; node; node = next) {
    next = opd_map_next(&client->schemas, node);
    opd_schema_free(OPD_CONTAINER(node, cached, node)->schema);
  }
  opd_map_clear(&client->kernels);
  opd_map_clear(&client->schemas);
}

typedef struct {
  opd_pending pending;
  opd_hosted *hosted; /* NULL unless it registers a kernel */
} enrolment;

/* The next message may be an `invoke` of this kernel, and whoever registered it may be buried under
 * other kernels by then. So it is listed as the reply is read. */
static void list_kernel(opd_pending *pending) {
  opd_hosted *hosted = OPD_CONTAINER(pending, enrolment, pending)->hosted;
  if (!hosted) return;
  hosted->refs++;
  opd_map_add(&pending->client->kernels, &hosted->node, pending->outcome.integer);
}

static opd_status enrol(opd_draft *draft, const char *method, opd_hosted *hosted, int64_t *id) {
  enrolment request = {.pending.on_success = list_kernel, .hosted = hosted};
  opd_value result;
  OPD_TRY(opd_exchange_begin(draft, method, &request.pending));
  OPD_TRY(opd_exchange_finish(&request.pending, &result, draft->err));
  if (id) *id = result.integer;
  opd_value_clear(&result, 1);
  return OPD_OK;
}

opd_status opd_host_enrol(opd_draft *draft, const char *method, int64_t *id) {
  return enrol(draft, method, NULL, id);
}

opd_status opd_define(opd_client *client, const char *schema, int64_t *id, opd_error *err) {
  opd_client_enter(client);
  opd_draft draft = opd_draft_new(client, 1, err);
  opd_draft_text(&draft, "schema", schema);
  return opd_client_leave(client, opd_host_enrol(&draft, "define", id));
}

static opd_status send_registration(opd_client *client, const opd_registration *r, const char *mode,
                                    opd_hosted *hosted, int64_t *id, opd_error *err) {
  if (hosted && r->op) {
    bool is_rule = r->key && strcmp(r->key, opd_key_name(OPD_KEY_BatchRule)) == 0;
    OPD_TRY((is_rule ? opd_host_rule_schema : opd_host_schema)(client, r->op, hosted->arena,
                                                               &hosted->schema, err));
    OPD_TRY(opd_schema_check_kernel(hosted->schema, r->kernel, err));
  }
  opd_draft draft = opd_draft_new(client, 9, err);
  opd_draft_text(&draft, "op", r->op);
  opd_draft_text(&draft, "key", mode && !r->key ? opd_key_name(OPD_KEY_Python) : r->key);
  opd_draft_text(&draft, "kind",
                 r->cpu_fallback  ? "cpu"
                 : r->fallthrough ? "fallthrough"
                 : r->program     ? "program"
                                  : "kernel");
  opd_draft_text(&draft, "program", r->program);
  opd_draft_text(&draft, "mode", mode);
  opd_draft_text(&draft, "name", r->name);
  if (r->override) opd_draft_set(&draft, "override", opd_value_bool(true));
  if (hosted && r->handles_only) opd_draft_set(&draft, "data", opd_value_bool(false));
  if (hosted)
    opd_draft_set(&draft, "inline_limit", opd_value_int((int64_t)client->allowance.modest));
  return enrol(&draft, "register", hosted, id);
}

opd_status opd_host_register(opd_client *client, const opd_registration *registration,
                             opd_host_mode mode, int64_t *id, opd_error *err) {
  const opd_kernel *kernel = registration->kernel;
  if (!!kernel + !!registration->program + registration->fallthrough + registration->cpu_fallback !=
      1)
    return opd_invalid(
        err, "a registration needs either `kernel`, `program`, `fallthrough` or `cpu_fallback`");
  if (kernel && kernel->params && !registration->op)
    return opd_invalid(err, "a typed kernel needs an `op`: a fallback must suit every schema");
  if (!kernel) return send_registration(client, registration, mode.name, NULL, id, err);
  opd_arena *arena = opd_arena_new();
  opd_hosted *hosted = arena ? opd_arena_alloc(arena, 1, sizeof *hosted) : NULL;
  if (!hosted) {
    opd_arena_free(arena);
    return opd_no_memory(err);
  }
  *hosted = (opd_hosted){.refs = 1,
                         .kernel = kernel,
                         .data = registration->data,
                         .handles_only = registration->handles_only,
                         .arena = arena,
                         .mode = mode.id};
  opd_status status = send_registration(client, registration, mode.name, hosted, id, err);
  opd_host_release(hosted);
  return status;
}

opd_status opd_register(opd_client *client, const opd_registration *registration, int64_t *id,
                        opd_error *err) {
  opd_client_enter(client);
  return opd_client_leave(client,
                          opd_host_register(client, registration, (opd_host_mode){0}, id, err));
}

static void unlist(opd_client *client, opd_map_node *node) {
  opd_map_remove(&client->kernels, node);
  opd_host_release(OPD_CONTAINER(node, opd_hosted, node));
}

/* Forgets the kernel of a registration that has ended, or the handlers of a mode. */
static void forget(opd_client *client, int64_t id) {
  opd_map_node *node = opd_map_find(&client->kernels, id);
  if (node) {
    unlist(client, node);
    return;
  }
  for (opd_map_node *next = opd_map_next(&client->kernels, NULL); (node = next);) {
    next = opd_map_next(&client->kernels, node);
    if (OPD_CONTAINER(node, opd_hosted, node)->mode == id) unlist(client, node);
  }
}

opd_status opd_unregister(opd_client *client, int64_t id, opd_error *err) {
  opd_client_enter(client);
  opd_draft draft = opd_draft_new(client, 1, err);
  opd_draft_set(&draft, "registration", opd_value_int(id));
  opd_status status = opd_exchange_ask(&draft, "unregister", NULL);
  if (status == OPD_OK && id) forget(client, id);
  return opd_client_leave(client, status);
}

/* Serving */

static void serve(opd_client *client, int timeout_ms) {
  int64_t deadline = opd_now_ms() + timeout_ms;
  for (int64_t left = timeout_ms;;) {
    opd_exchange_flush(client);
    if (client->lost) return;
    opd_client_sleep(client, TAILQ_EMPTY(&client->invokes) && !client->stopping ? (int)left : 0);
    opd_exchange_receive(client, false);
    /* Only those that are here now, or busy callers could keep it past its time. */
    for (uint64_t due = client->arrivals; !client->stopping && !TAILQ_EMPTY(&client->invokes) &&
                                          TAILQ_FIRST(&client->invokes)->arrival < due;)
      opd_frame_serve_next(client);
    if (atomic_exchange(&client->stopping, false)) return;
    if (timeout_ms < 0) continue;
    left = deadline - opd_now_ms();
    if (left <= 0) return;
  }
}

opd_status opd_serve(opd_client *client, int timeout_ms, opd_error *err) {
  opd_client_enter(client);
  if (client->frame || client->serving)
    return opd_client_leave(
        client, opd_fail(err, OPD_FAILED_PRECONDITION, "the client is serving already"));
  if (client->level)
    return opd_client_leave(
        client, opd_fail(err, OPD_FAILED_PRECONDITION, "a client cannot serve inside vmap"));
  client->serving = true;
  serve(client, timeout_ms);
  client->serving = false;
  return opd_client_leave(client, opd_client_check(client, err));
}

void opd_stop(opd_client *client) {
  client->stopping = true;
  opd_transport_interrupt(&client->transport);
}
