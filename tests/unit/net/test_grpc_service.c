#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "descriptor.h"
#include "grpc_text.h"
#include "method.h"
#include "unit.h"

#define METHOD_ROW(name) &opd_method_##name,
static const opd_method *const methods[] = {OPD_METHODS(METHOD_ROW)};
enum { METHOD_COUNT = sizeof methods / sizeof(const opd_method *) };

static opd_pb_kind kind_for(opd_field_type type) {
  switch (type) {
    case OPD_FIELD_BOOL: return OPD_PB_BOOL;
    case OPD_FIELD_NAME:
    case OPD_FIELD_NAMES: return OPD_PB_STRING;
    case OPD_FIELD_BYTES: return OPD_PB_BYTES;
    case OPD_FIELD_TENSOR:
    case OPD_FIELD_ARGS:
    case OPD_FIELD_KWARGS:
    case OPD_FIELD_KEEP: return OPD_PB_MESSAGE;
    default: return OPD_PB_INT64;
  }
}

static void assert_has(const opd_pb_type *type, const char *name, opd_field_type wanted) {
  const opd_pb_field *field = opd_pb_field_named(type, name);
  if (field && field->type && field->type->form == OPD_PB_WRAPPER) field = field->type->fields;
  if (!field || field->kind != kind_for(wanted))
    fail_msg("%s lacks '%s', or has it with another type", type->name, name);
}

static void assert_same_fields(const opd_method *method, const opd_pb_type *request) {
  static const char *const common[] = {"stream", "timeout_ms", "parent"};
  size_t count = 0;
  for (; count < OPD_MAX_FIELDS && method->fields[count].name; count++)
    assert_has(request, method->fields[count].name, method->fields[count].type);
  for (size_t i = 0; i < 3; i++) assert_has(request, common[i], OPD_FIELD_INT);
  assert_int_equal(request->field_count, count + 3 + !!opd_pb_field_named(request, "as_values"));
}

static void the_proto_file_and_the_table_of_methods_agree(void **state) {
  (void)state;
  opd_error err;
  assert_int_equal(opd_pb_load(&err), OPD_OK);
  const opd_pb_type *requests = opd_pb_find_type("opd.v1.SessionRequest");
  const opd_pb_type *responses = opd_pb_find_type("opd.v1.SessionResponse");
  assert_int_equal(requests->field_count, METHOD_COUNT + 3);  /* id, notify, reply */
  assert_int_equal(responses->field_count, METHOD_COUNT + 4); /* id, welcome, invoke, error */
  for (size_t i = 0; i < METHOD_COUNT; i++) {
    const char *name = methods[i]->name;
    char path[64] = "/opd.v1.Dispatcher/";
    for (const char *c = name; *c; c++)
      if (*c != '_') path[strlen(path)] = (char)(c == name || c[-1] == '_' ? toupper(*c) : *c);
    const opd_pb_method *rpc = opd_pb_find_method(opd_value_string(path).string);
    assert_non_null(rpc);
    assert_ptr_equal(opd_pb_field_named(requests, name)->type, rpc->input);
    assert_ptr_equal(opd_pb_field_named(responses, name)->type, rpc->output);
    assert_same_fields(methods[i], rpc->input);
  }
}

static void a_timeout_is_read_in_every_unit_and_rounded_up(void **state) {
  (void)state;
  const char *texts[] = {"99999999H", "2M", "2S", "2m", "1001u", "1n", "0n"};
  const uint64_t wanted[] = {99999999 * UINT64_C(3600000), 120000, 2000, 2, 2, 1, 0};
  uint64_t ms;
  for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++) {
    assert_true(opd_grpc_read_timeout(opd_value_string(texts[i]).string, &ms));
    assert_int_equal(ms, wanted[i]);
  }
  const char *bad[] = {"", "S", "1", "1s", "-1S", "1 S", "123456789n"};
  for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
    assert_false(opd_grpc_read_timeout(opd_value_string(bad[i]).string, &ms));
}

static void a_message_is_escaped_and_cut_between_characters(void **state) {
  (void)state;
  char *message = opd_grpc_write_message(" 5% \xc3\xa9\r\n ");
  assert_string_equal(message, "%205%25 %C3%A9%0D%0A%20");
  free(message);

  char text[3 * 1300 + 1] = "";
  for (char *end = text; end < text + sizeof text - 1;) end = stpcpy(end, "\xe2\x82\xac");
  message = opd_grpc_write_message(text);
  assert_in_range(strlen(message), 5000, 5200);
  assert_non_null(strstr(message, "%E2%82%AC ... %E2%82%AC"));
  free(message);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_proto_file_and_the_table_of_methods_agree),
      cmocka_unit_test(a_timeout_is_read_in_every_unit_and_rounded_up),
      cmocka_unit_test(a_message_is_escaped_and_cut_between_characters),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
