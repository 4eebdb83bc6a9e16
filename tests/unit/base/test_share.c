#include "map.h"
#include "share.h"
#include "unit.h"

static void turns_go_by_process_and_then_by_client(void **state) {
  (void)state;
  opd_share *crowded = opd_share_join(1);
  opd_share *lone = opd_share_join(2);
  assert_ptr_equal(opd_share_join(1), crowded);
  opd_share clients[] = {{crowded}, {crowded}, {lone}};
  opd_share leaves[] = {{&clients[0]}, {&clients[0]}, {&clients[0]}, {&clients[1]}, {&clients[2]}};
  for (int i = 0; i < 5; i++) opd_share_queue(&leaves[i], OPD_GAVE_WAY);
  assert_false(opd_share_any_in(OPD_WOKEN));

  int turns[5] = {0};
  for (int i = 0; i < 120; i++) {
    opd_share *leaf = opd_share_take(OPD_GAVE_WAY);
    turns[leaf - leaves]++;
    opd_share_queue(leaf, OPD_GAVE_WAY);
  }
  assert_memory_equal(turns, ((int[]){10, 10, 10, 30, 60}), sizeof turns);

  for (int i = 0; i < 5; i++) opd_share_take(OPD_GAVE_WAY);
  assert_false(opd_share_any_in(OPD_GAVE_WAY));
  opd_share_leave(crowded);
  opd_share_leave(crowded);
  opd_share_leave(lone);
}

static void a_map_is_whole_at_every_step_of_its_growth(void **state) {
  (void)state;
  enum { COUNT = 600 };
  static opd_map_node nodes[COUNT];
  opd_map map = {0};
  for (int added = 0; added < COUNT; added++) {
    opd_map_add(&map, &nodes[added], added);
    int visited = 0;
    for (opd_map_node *node = NULL; (node = opd_map_next(&map, node)); visited++)
      assert_ptr_equal(opd_map_find(&map, node->id), node);
    assert_int_equal(visited, added + 1);
  }
  size_t place = 0;
  for (opd_map_node *node; (node = opd_map_seek(&map, &place));) opd_map_remove(&map, node);
  assert_int_equal(map.count, 0);
  opd_map_clear(&map);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(turns_go_by_process_and_then_by_client),
      cmocka_unit_test(a_map_is_whole_at_every_step_of_its_growth),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
