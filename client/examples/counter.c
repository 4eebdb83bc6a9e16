/* Counts every client's calls, with a fallback on a key that they all pass. A fallthrough lets gelu
 * skip the count. The operator demo::calls tells the totals. */
#include <opd.h>
#include <stdio.h>

enum { MAX_OPERATORS = 1024, MAX_NAME = 128 };

typedef struct {
  size_t len;
  struct {
    char op[MAX_NAME];
    int64_t calls;
  } rows[MAX_OPERATORS];
} tally;

/* The operator's row, or else the first unused one. */
static size_t find(const tally *seen, const char *op) {
  size_t i = 0;
  while (i < seen->len && strncmp(seen->rows[i].op, op, MAX_NAME - 1) != 0) i++;
  return i;
}

/* A fallback is boxed, so that it suits any operator. */
static opd_status count(opd_ctx *cx, const opd_value *args, opd_value *results) {
  (void)args;
  (void)results;
  tally *seen = cx->data;
  size_t i = find(seen, cx->op);
  if (i == seen->len && i < MAX_OPERATORS)
    (void)snprintf(seen->rows[seen->len++].op, MAX_NAME, "%s", cx->op);
  if (i < seen->len) seen->rows[i].calls++;
  return opd_ctx_pass(cx);
}
static const opd_kernel count_kernel = {count};

static opd_status calls(opd_ctx *cx, const char *op, int64_t *total) {
  const tally *seen = cx->data;
  size_t i = find(seen, op);
  *total = i < seen->len ? seen->rows[i].calls : 0;
  return OPD_OK;
}
OPD_BOX(calls, Str, RetInt);

static opd_status serve(opd_client *client, opd_error *err) {
  static tally seen;
  const opd_registration registrations[] = {
      {"demo::calls", "CompositeExplicitAutograd", &calls_kernel, &seen},
      {NULL, "AutogradCPU", &count_kernel, &seen, .override = true, .handles_only = true},
      {"aten::gelu", "AutogradCPU", .fallthrough = true, .override = true},
  };
  OPD_TRY(opd_define(client, "demo::calls(str op) -> int", NULL, err));
  for (size_t i = 0; i < sizeof registrations / sizeof *registrations; i++)
    OPD_TRY(opd_register(client, &registrations[i], NULL, err));
  puts("serving demo::calls, with a counting fallback on AutogradCPU and a fallthrough for gelu");
  (void)fflush(stdout);
  return opd_serve(client, -1, err);
}

int main(void) {
  opd_error err;
  opd_client *client;
  opd_status status = opd_connect(NULL, &client, &err);
  if (status == OPD_OK) status = serve(client, &err);
  if (status != OPD_OK) (void)fprintf(stderr, "%s\n", err.message);
  opd_disconnect(client);
  return status != OPD_OK;
}
