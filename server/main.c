/* The daemon. It exits with 0 when stopped, 2 for a bad command line, and 1 if it cannot start. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "builtin.h"
#include "connection.h"
#include "door.h"
#include "incident.h"
#include "kernels.h"
#include "layers.h"
#include "log.h"
#include "loop.h"
#include "manager.h"
#include "options.h"
#include "runtime.h"
#include "shelf.h"
#include "source.h"

static int complain(opd_error *err, int exit_code) {
  opd_options_name_variable(err);
  opd_log(failed, opd_log_text("reason", err->message));
  return exit_code;
}

static opd_status publish(const char *flag, opd_error *err) {
  static const opd_stop never;
  opd_scope scope = opd_scope_default(&never, NULL);
  opd_context context = opd_context_make(&scope, err);
  const char *equals = strchr(flag, '=');
  char *name = strndup(flag, (size_t)(equals - flag));
  opd_program *program = NULL;
  opd_registration *added;
  opd_status status =
      name ? opd_shelf_check_name(OPD_OWNERS, name, OPD_PUBLISHED, err) : opd_no_memory(err);
  if (status == OPD_OK) status = opd_source_load_file(&context.cx, equals + 1, &program);
  if (status == OPD_OK)
    status = opd_shelf_add(opd_registry_daemon(), name, program, OPD_PUBLISHED, &added, err);
  opd_program_release(program);
  free(name);
  return status;
}

static opd_status serve(const opd_options *options, opd_error *err) {
  OPD_TRY(opd_runtime_start((int)options->threads, err));
  OPD_TRY(opd_builtins_register(opd_builtin_families, err));
  OPD_TRY(opd_layers_register(err));
  for (int i = 0; i < options->library_count; i++)
    OPD_TRY_AT(opd_builtins_load(options->libraries[i], err), err, "--load %s",
               options->libraries[i]);
  for (int i = 0; i < options->model_count; i++)
    OPD_TRY_AT(publish(options->models[i], err), err, "--model %s", options->models[i]);
  opd_incidents_log(options->slow_ms);
  opd_connections_poll_for((int64_t)options->poll_us);
  return opd_loop_serve(&options->entrances, err);
}

static opd_status select_capability(const char *name, opd_error *err) {
  OPD_TRY_AT(opd_cpu_select(name, err), err, "--cpu-capability");
  return OPD_OK;
}

static opd_status read_token(const char *path, opd_error *err) {
  if (path) OPD_TRY_AT(opd_door_read_token(path, err), err, "--token-file");
  return OPD_OK;
}

/* Until the loop takes the signals over. Pid 1, as in a container, has no default action. */
static void stop_starting(int signal_number) {
  (void)signal_number;
  _exit(0);
}

static int run(int argc, char **argv, opd_options *options) {
  (void)signal(SIGTERM, stop_starting);
  (void)signal(SIGINT, stop_starting);
  opd_error err;
  if (opd_log_open(&err) != OPD_OK) return complain(&err, 1);
  if (opd_options_read(argc, argv, options, &err) != OPD_OK) return complain(&err, 2);
  if (options->answered) return 0;
  if (select_capability(options->cpu_capability, &err) != OPD_OK) return complain(&err, 2);
  if (read_token(options->token_file, &err) != OPD_OK) return complain(&err, 1);
  if (opd_manager_find(&err) != OPD_OK) return complain(&err, 1);

  opd_log(start, opd_log_text("version", OPD_VERSION), opd_log_number("pid", getpid()));
  opd_status status = serve(options, &err);
  opd_shelf_clear();
  opd_builtins_drop();
  opd_runtime_end();
  if (status != OPD_OK) return complain(&err, 1);
  opd_log(stopped, opd_log_number("pid", getpid()));
  return 0;
}

/* Or a socket would take the number of one that is closed: the log's lines would go to it, and
 * libuv aborts when it closes one. */
static void fill_standard_streams(void) {
  int fd;
  do fd = open("/dev/null", O_RDWR);
  while (fd >= 0 && fd <= STDERR_FILENO);
  if (fd >= 0) close(fd);
}

int main(int argc, char **argv) {
  fill_standard_streams();
  (void)signal(SIGPIPE, SIG_IGN); /* whoever reads the log may go away */
  opd_options options = {0};
  int exit_code = run(argc, argv, &options);
  opd_options_clear(&options);
  opd_log_close();
  return exit_code;
}
