/* opctl host: runs kernel libraries in this process, apart from the daemon. */
#include <signal.h>
#include <stdio.h>

#include "impls.h"
#include "opctl.h"

static opd_client *serving;

static void stop(int signal_number) {
  (void)signal_number;
  opd_stop(serving); /* NOLINT(bugprone-signal-handler,cert-sig30-c): it is made for this. */
}

opd_status opctl_host(opctl_session *session) {
  opd_error *err = session->err;
  OPD_TRY(opctl_connect(session));
  for (size_t i = 0; i < session->nwords; i++) {
    const char *path = session->words[i];
    const opd_impl *table;
    OPD_TRY_AT(opd_impls_load(path, &table, err), err, "%s", path);
    OPD_TRY_AT(opd_register_table(session->client, table, err), err, "%s", path);
  }
  serving = session->client;
  (void)signal(SIGINT, stop);
  (void)signal(SIGTERM, stop);
  puts("serving");
  (void)fflush(stdout);
  opd_status status = opd_serve(serving, -1, err);
  (void)signal(SIGINT, SIG_IGN); /* the client is about to end */
  (void)signal(SIGTERM, SIG_IGN);
  return status;
}
