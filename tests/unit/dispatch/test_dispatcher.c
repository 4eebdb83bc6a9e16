/* The dispatcher with kernels of this process. The end-to-end tests cover those of clients. */
#include "builtin.h"
#include "call.h"
#include "opd/box.h"
#include "unit.h"

static opd_error err;
static opd_owner owner;
static const opd_stop never;

static opd_status one(opd_ctx *cx, int64_t x, int64_t *out) {
  (void)cx, (void)x;
  *out = 1;
  return OPD_OK;
}
OPD_BOX(one, Int, RetInt);

/* Appends the digit `x` to what the next kernel gives. */
static opd_status append(opd_ctx *cx, int64_t x, int64_t *out) {
  opd_value arg = opd_value_int(x);
  opd_value below;
  OPD_TRY(opd_ctx_redispatch(cx, &arg, &below));
  *out = below.integer * 10 + x;
  return OPD_OK;
}
OPD_BOX(append, Int, RetInt);

static opd_status forever(opd_ctx *cx, const opd_value *args, opd_value *results) {
  return opd_ctx_call(cx, cx->op, args, cx->nargs, results, cx->nresults);
}
static const opd_kernel forever_kernel = {forever};

static opd_operator *define(const char *schema) {
  opd_registration *definition;
  assert_int_equal(opd_registry_define(&owner, opd_value_string(schema).string, &definition, &err),
                   OPD_OK);
  return definition->op;
}

static int64_t add(opd_operator *op, opd_key key, const opd_kernel *kernel) {
  opd_registration *added;
  assert_int_equal(opd_registry_add(&owner, &(opd_proposal){op, key, kernel, true}, &added, &err),
                   OPD_OK);
  return added->id;
}

/* The result of op(2) on the CPU with Tracer included, or the negated status. */
static int64_t call(opd_operator *op) {
  opd_scope scope = opd_scope_default(&never, NULL);
  scope.include = opd_keyset_add(opd_keyset_add(scope.include, OPD_KEY_CPU), OPD_KEY_Tracer);
  opd_value arg = opd_value_int(2);
  opd_value result;
  opd_status status = opd_dispatch(&scope, op, &arg, &result, &err);
  return status == OPD_OK ? result.integer : -(int64_t)status;
}

static int set_up(void **state) {
  opd_owner_init(&owner);
  assert_int_equal(opd_builtins_register((const opd_impl *const[]){NULL}, &err), OPD_OK);
  *state = define("demo::op(int x) -> int");
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  opd_owner_drop_all(&owner);
  opd_builtins_drop();
  return opd_registry_operator_count() || opd_registry_client_count();
}

static void a_signature_that_differs_from_the_schema_is_refused(void **state) {
  (void)state;
  opd_proposal proposal = {define("demo::other(Tensor x) -> int"), OPD_KEY_CPU, &one_kernel};
  opd_registration *added;
  assert_int_equal(opd_registry_add(&owner, &proposal, &added, &err), OPD_INVALID_ARGUMENT);
  assert_string_equal(err.message,
                      "demo::other: argument 'x': schema says Tensor, kernel takes int");
  assert_null(opd_operator_slot(proposal.op, OPD_KEY_CPU));
}

static void an_empty_slot_is_an_error_that_names_its_key(void **state) {
  assert_int_equal(call(*state), -OPD_UNIMPLEMENTED);
  assert_string_equal(err.message, "demo::op: no kernel for the key CPU");
}

static void a_fallthrough_hides_a_fallback_until_it_is_removed(void **state) {
  add(*state, OPD_KEY_CPU, &one_kernel);
  add(NULL, OPD_KEY_Tracer, &append_kernel);
  assert_int_equal(call(*state), 12);
  int64_t skip = add(*state, OPD_KEY_Tracer, NULL);
  assert_int_equal(call(*state), 1);
  assert_int_equal(opd_registry_remove(&owner, skip, &err), OPD_OK);
  assert_int_equal(call(*state), 12);
}

static void a_redispatch_at_a_backend_runs_each_covered_registration_in_turn(void **state) {
  add(*state, OPD_KEY_CPU, &append_kernel);
  add(NULL, OPD_KEY_CPU, &one_kernel);
  add(*state, OPD_KEY_CompositeExplicitAutograd, &append_kernel);
  add(*state, OPD_KEY_CPU, NULL);
  add(*state, OPD_KEY_CPU, &append_kernel);
  assert_int_equal(call(*state), 1222);
}

static void an_explicit_composite_takes_an_implicit_one_off_the_autograd_keys(void **state) {
  opd_operator *op = *state;
  int64_t implicit = add(op, OPD_KEY_CompositeImplicitAutograd, &one_kernel);
  int64_t explicit = add(op, OPD_KEY_CompositeExplicitAutograd, &one_kernel);
  assert_true(opd_operator_slot(op, OPD_KEY_AutogradCPU)->built_in);
  assert_int_equal(opd_registry_remove(&owner, explicit, &err), OPD_OK);
  assert_int_equal(opd_operator_slot(op, OPD_KEY_AutogradCPU)->id, implicit);
}

static void endless_recursion_meets_the_depth_limit(void **state) {
  add(*state, OPD_KEY_CPU, &forever_kernel);
  assert_int_equal(call(*state), -OPD_RESOURCE_EXHAUSTED);
  assert_string_equal(
      err.message, "demo::op: past the limit of 256 for kernels nested in one call (--max-depth)");
}

static void a_retained_operator_outlives_its_removal_with_no_kernels(void **state) {
  opd_operator *op = opd_operator_retain(*state);
  add(NULL, OPD_KEY_CPU, &one_kernel);
  opd_owner_drop_all(&owner);
  assert_null(opd_registry_family("demo::op"));
  assert_int_equal(call(op), -OPD_UNIMPLEMENTED);
  opd_operator_release(op);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(a_signature_that_differs_from_the_schema_is_refused),
      TEST(an_empty_slot_is_an_error_that_names_its_key),
      TEST(a_fallthrough_hides_a_fallback_until_it_is_removed),
      TEST(a_redispatch_at_a_backend_runs_each_covered_registration_in_turn),
      TEST(an_explicit_composite_takes_an_implicit_one_off_the_autograd_keys),
      TEST(endless_recursion_meets_the_depth_limit),
      TEST(a_retained_operator_outlives_its_removal_with_no_kernels),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
