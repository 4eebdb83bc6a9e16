/* rig.h: a real daemon and a client of it for each test, and shorthands for calling. */
#ifndef OPD_TESTS_RIG_H
#define OPD_TESTS_RIG_H

#include <pthread.h>

#include "opd.h"
#include "unit.h"

extern opd_client *client;
extern opd_error err;

int rig_start(void **state);
int rig_stop(void **state);
#define TEST(name) static void name(void **state __attribute__((unused)))
#define RIG_TEST(name) cmocka_unit_test_setup_teardown(name, rig_start, rig_stop)
/* The same, with flags for the daemon. */
#define RIG_TEST_WITH(name, ...)                                      \
  cmocka_unit_test_prestate_setup_teardown(name, rig_start, rig_stop, \
                                           ARRAY(char *, __VA_ARGS__, NULL))

const char *rig_socket(void);
opd_client *rig_connect(void);
void rig_kill_daemon(void);

/* A count from `stats`, as `asker` sees it. */
int64_t rig_stat(opd_client *asker, const char *name);

/* Defines an operator called test::f, and gives the id of its kernel's registration. */
int64_t rig_host(opd_client *host, const char *schema, const char *key, const opd_kernel *kernel);

/* Serves `host` on another thread, until rig_stop_serving gives what opd_serve returned. */
void rig_serve(opd_client *host);
opd_status rig_stop_serving(void);

/* These make values that last until the test ends. */
opd_value rig_own(opd_tensor *tensor);
opd_value rig_floats(size_t count, const float *elements);
opd_value rig_put(opd_value local);
opd_value rig_call(const char *op, const opd_value *args, size_t nargs, const opd_options *options);

void rig_check(opd_status status, opd_status expected, const char *text, const char *file,
               int line);
void rig_check_floats(opd_value got, size_t count, const float *expected, const char *file,
                      int line);

#define ARRAY(type, ...) ((type[]){__VA_ARGS__})
#define LENGTH(type, ...) (sizeof ARRAY(type, __VA_ARGS__) / sizeof(type))
#define ARGS(...) ARRAY(opd_value, __VA_ARGS__), LENGTH(opd_value, __VA_ARGS__)
#define INTS(...) opd_value_ints(ARRAY(int64_t, __VA_ARGS__), LENGTH(int64_t, __VA_ARGS__))
#define FLOATS(...) rig_floats(LENGTH(float, __VA_ARGS__), ARRAY(float, __VA_ARGS__))
#define CALL(op, ...) rig_call(op, ARGS(__VA_ARGS__), NULL)
#define KEEP(op, ...) rig_call(op, ARGS(__VA_ARGS__), &(opd_options){.keep = true})

#define assert_ok(call) rig_check(call, OPD_OK, "", __FILE__, __LINE__)
/* `text` is a part of the message in `err`. */
#define assert_fails(call, code, text) rig_check(call, code, text, __FILE__, __LINE__)
#define assert_floats(got, ...) \
  rig_check_floats(got, LENGTH(float, __VA_ARGS__), ARRAY(float, __VA_ARGS__), __FILE__, __LINE__)

#endif
