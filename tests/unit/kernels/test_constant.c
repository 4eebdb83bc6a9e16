#include "calls.h"
#include "constant.h"

/* A filler that writes `mark` and ends with `status`. */
typedef struct {
  const opd_tensor *tensor;
  int64_t term;
  char mark;
  opd_status status;
} request;

static opd_status ask(opd_ctx *cx, request r, size_t size, const void **form);

/* While it fills, it asks for the same form, as a call that ran in one of its pauses would. */
static opd_status fill(opd_ctx *cx, void *arg, void *form) {
  const request *r = arg;
  *(char *)form = r->mark;
  const void *unfinished;
  assert_int_equal(ask(cx, *r, 1, &unfinished), OPD_OK);
  assert_null(unfinished);
  return r->status;
}

static opd_status ask(opd_ctx *cx, request r, size_t size, const void **form) {
  return opd_constant_form(cx, r.tensor, (opd_form_key){cx, {r.term}}, size, fill, &r, form);
}

/* The mark in the form that a request gets, or 0 if it gets none. */
static int mark_of(opd_ctx *cx, request r, size_t size) {
  const void *form;
  assert_int_equal(ask(cx, r, size, &form), r.status);
  return form ? *(const char *)form : 0;
}

static const opd_tensor *new_constant(opd_ctx *cx) {
  opd_tensor *t;
  assert_int_equal(opd_tensor_new(cx, OPD_F32, DIMS(4, 4), &t), OPD_OK);
  assert_int_equal(opd_constant_freeze(&t, cx->err), OPD_OK);
  return test_keep(cx, t);
}

static void a_form_that_was_cancelled_or_had_no_room_is_made_again(void **state) {
  opd_ctx *cx = *state;
  const opd_tensor *t = new_constant(cx);
  for (int round = 0; round < 10; round++) {
    assert_int_equal(mark_of(cx, (request){t, 0, 'a', OPD_CANCELLED}, 1), 0);
    assert_int_equal(mark_of(cx, (request){t, 0, 'b'}, (size_t)1 << 40), 0);
  }
  assert_int_equal(mark_of(cx, (request){t, 0, 'c'}, 1), 'c');
  assert_int_equal(mark_of(cx, (request){t, 0, 'd'}, 1), 'c');
}

static const opd_tensor *row(opd_ctx *cx, const opd_tensor *t, int64_t stride, int64_t offset) {
  opd_tensor *view;
  assert_int_equal(opd_tensor_view(t, DIMS(4), &stride, offset, &view, cx->err), OPD_OK);
  return test_keep(cx, view);
}

static void each_view_and_key_has_its_own_form_until_there_are_four(void **state) {
  opd_ctx *cx = *state;
  const opd_tensor *t = new_constant(cx);
  const request requests[] = {{row(cx, t, 1, 0), 0, 'a'},
                              {row(cx, t, 1, 0), 1, 'b'},
                              {row(cx, t, 1, 4), 0, 'c'},
                              {row(cx, t, 4, 0), 0, 'd'}};
  for (size_t i = 0; i < 4; i++) assert_int_equal(mark_of(cx, requests[i], 1), requests[i].mark);
  assert_int_equal(mark_of(cx, (request){t, 0, 'e'}, 1), 0);
  assert_int_equal(mark_of(cx, (request){row(cx, t, 1, 4), 0, 'f'}, 1), 'c');
}

int main(void) {
  const struct CMUnitTest tests[] = {
      KERNEL_TEST(a_form_that_was_cancelled_or_had_no_room_is_made_again),
      KERNEL_TEST(each_view_and_key_has_its_own_form_until_there_are_four),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
