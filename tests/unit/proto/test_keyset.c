#include <stdio.h>

#include "keyset.h"
#include "unit.h"

static opd_keyset both(opd_key a, opd_key b) { return opd_keyset_add(opd_keyset_of(a), b); }

static void assert_members(opd_keyset set, const char *expected) {
  opd_key keys[OPD_SLOT_COUNT];
  char text[512] = "";
  for (size_t i = 0, count = opd_keyset_members(set, keys); i < count; i++) {
    size_t len = strlen(text);
    snprintf(text + len, sizeof text - len, "%s%s", i ? " " : "", opd_key_name(keys[i]));
  }
  assert_string_equal(text, expected);
}

static void every_name_parses_to_its_key(void **state) {
  (void)state;
  opd_key parsed;
  for (opd_key key = 0; key < OPD_KEY_COUNT; key++) {
    if (opd_key_is_own(key)) continue;
    assert_true(opd_key_parse(opd_key_name(key), strlen(opd_key_name(key)), &parsed));
    assert_int_equal(parsed, key);
  }
  assert_false(opd_key_parse("cpu", 3, &parsed));
  assert_false(opd_key_parse("CPU", 2, &parsed));
}

static void per_backend_keys_combine(void **state) {
  (void)state;
  assert_members(both(OPD_KEY_CPU, OPD_KEY_AutogradMeta), "CPU Meta AutogradCPU AutogradMeta");
  opd_keyset lone =
      opd_keyset_intersection(opd_keyset_of(OPD_KEY_CPU), opd_keyset_of(OPD_KEY_Meta));
  assert_members(lone, "");
  assert_int_equal(opd_keyset_highest(lone), OPD_KEY_Undefined);
}

static void removing_a_key_removes_its_functionality_and_keeps_the_backends(void **state) {
  (void)state;
  opd_keyset set = both(OPD_KEY_CPU, OPD_KEY_AutogradMeta);
  assert_members(opd_keyset_remove(set, OPD_KEY_AutogradCPU), "CPU Meta");
  assert_members(opd_keyset_remove(set, OPD_KEY_Meta), "AutogradCPU AutogradMeta");
  assert_int_equal(opd_keyset_highest_backend(opd_keyset_difference(set, set)), OPD_META);
}

static void alias_keys_are_never_members(void **state) {
  (void)state;
  assert_false(opd_keyset_has(opd_keyset_full(), OPD_KEY_Autograd));
  assert_false(opd_keyset_has(opd_keyset_full(), OPD_KEY_Undefined));
  assert_members(opd_keyset_of(OPD_KEY_CompositeImplicitAutograd), "");
}

static void full_after_has_what_is_strictly_below(void **state) {
  (void)state;
  assert_members(opd_keyset_full_after(OPD_KEY_Meta), "");
  assert_members(
      opd_keyset_full_after(OPD_KEY_AutogradMeta),
      "CPU PrivateUse1 PrivateUse2 PrivateUse3 Meta BackendSelect Python ADInplaceOrView");
}

static void a_tensor_carries_the_keys_of_its_device(void **state) {
  (void)state;
  assert_members(opd_keyset_of_device(OPD_CPU), "CPU ADInplaceOrView AutogradCPU AutocastCPU");
  assert_members(opd_keyset_of_device(OPD_META), "Meta ADInplaceOrView AutogradMeta");
}

static void the_highest_key_is_the_last_member(void **state) {
  (void)state;
  uint64_t seed = 1;
  for (int round = 0; round < 1000; round++) {
    opd_keyset set = OPD_NO_KEYS;
    for (int i = 0; i <= round % 4; i++)
      set = opd_keyset_add(set, 1 + unit_random(&seed) % (OPD_FIRST_OWN_KEY - 1));
    opd_key keys[OPD_SLOT_COUNT];
    size_t count = opd_keyset_members(set, keys);
    opd_key top = opd_keyset_highest(set);
    assert_int_equal(top, keys[count - 1]);
    assert_false(opd_keyset_has(opd_keyset_intersection(set, opd_keyset_full_after(top)), top));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_name_parses_to_its_key),
      cmocka_unit_test(per_backend_keys_combine),
      cmocka_unit_test(removing_a_key_removes_its_functionality_and_keeps_the_backends),
      cmocka_unit_test(alias_keys_are_never_members),
      cmocka_unit_test(full_after_has_what_is_strictly_below),
      cmocka_unit_test(a_tensor_carries_the_keys_of_its_device),
      cmocka_unit_test(the_highest_key_is_the_last_member),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
