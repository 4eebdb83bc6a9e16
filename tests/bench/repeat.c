/* The part of remote.py that speaks to libopd. A function that can fail gives NULL or the reason.
 */
#include "opd.h"

enum { MAX_RESULTS = 8 };

/* remote.py has the same layout. */
typedef struct {
  opd_client *client;
  const char *op;
  opd_value *args;
  size_t nargs;
  opd_kwarg *kwargs;
  size_t nkwargs;
  size_t nresults;
  opd_value results[MAX_RESULTS]; /* of the latest call */
} repeat;

static opd_error error;

static const char *outcome(opd_status status) { return status == OPD_OK ? NULL : error.message; }

OPD_API const char *repeat_open(repeat *r, const char *socket);
OPD_API const char *repeat_put(repeat *r, const char *dtype, int64_t count, const void *elements,
                               opd_tensor **out);
OPD_API const char *repeat_read(const opd_tensor *handle, const char *dtype, size_t count,
                                void *elements);
OPD_API const char *repeat_call(repeat *r);
OPD_API const char *repeat_calls(repeat *r, int count);

const char *repeat_open(repeat *r, const char *socket) {
  return outcome(opd_connect(socket, &r->client, &error));
}

const char *repeat_put(repeat *r, const char *dtype, int64_t count, const void *elements,
                       opd_tensor **out) {
  opd_tensor *local = NULL;
  opd_status status =
      opd_tensor_from_array(opd_dtype_parse(dtype), 1, &count, elements, &local, &error);
  if (status == OPD_OK) status = opd_put(r->client, local, out, &error);
  opd_tensor_release(local);
  return outcome(status);
}

const char *repeat_read(const opd_tensor *handle, const char *dtype, size_t count, void *elements) {
  return outcome(opd_tensor_to_array(handle, opd_dtype_parse(dtype), count, elements, &error));
}

const char *repeat_call(repeat *r) {
  opd_options options = {r->kwargs, r->nkwargs, .keep = true};
  opd_value_clear(r->results, MAX_RESULTS);
  return outcome(
      opd_call(r->client, r->op, r->args, r->nargs, &options, r->results, r->nresults, &error));
}

const char *repeat_calls(repeat *r, int count) {
  const char *failure = NULL;
  while (!failure && count-- > 0) failure = repeat_call(r);
  return failure;
}
