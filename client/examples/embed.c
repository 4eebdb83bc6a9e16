/* Prints the embedding of one sentence, which is given as its token ids. The daemon must have
 * MiniLM, as after: opctl load minilm minilm.safetensors
 *
 *   embed 101 7592 2088 102 */
#include <opd.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_TOKENS = 512 };

int main(int argc, char **argv) {
  int64_t ids[MAX_TOKENS];
  int64_t mask[MAX_TOKENS];
  int64_t count = argc - 1;
  bool valid = count > 0 && count <= MAX_TOKENS;
  for (int64_t i = 0; valid && i < count; i++) {
    char *end;
    ids[i] = strtoll(argv[i + 1], &end, 10);
    mask[i] = 1;
    valid = end != argv[i + 1] && !*end;
  }
  if (!valid) {
    (void)fprintf(stderr, "usage: embed TOKEN_ID... (at most %d)\n", MAX_TOKENS);
    return 2;
  }

  opd_error err;
  opd_client *client = NULL;
  opd_value args[] = {opd_value_tensor(NULL), opd_value_tensor(NULL)};
  opd_value result = opd_value_none();
  int64_t shape[] = {1, count};
  opd_status status = opd_connect(NULL, &client, &err);
  if (!status) status = opd_tensor_from_array(OPD_I64, 2, shape, ids, &args[0].tensor, &err);
  if (!status) status = opd_tensor_from_array(OPD_I64, 2, shape, mask, &args[1].tensor, &err);
  if (!status) status = opd_call(client, "program::minilm", args, 2, NULL, &result, 1, &err);

  const opd_tensor *embedding = result.kind == OPD_VALUE_TENSOR ? result.tensor : NULL;
  if (status) {
    (void)fprintf(stderr, "%s\n", err.message);
  } else if (!embedding || embedding->dtype != OPD_F32) {
    (void)fputs("program::minilm gave no tensor of float32\n", stderr);
    status = OPD_INVALID_ARGUMENT;
  } else {
    const float *numbers = embedding->data; /* a result that was not kept is contiguous */
    for (int64_t i = 0; i < embedding->numel; i++)
      printf("%.9g%c", numbers[i], i + 1 < embedding->numel ? ' ' : '\n');
  }
  opd_value_clear(&result, 1);
  opd_value_clear(args, 2);
  opd_disconnect(client);
  return status != OPD_OK;
}
