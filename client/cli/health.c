/* opctl health: a probe. A stopping daemon refuses `info`, and one that is stuck doesn't answer. */
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

#include "opctl.h"
#include "print.h"

enum { DEFAULT_TIMEOUT_MS = 2000 };

/* Unlike other subcommands, this allows no more for connecting: a prober has a limit of its own. */
static void set_timer(int64_t ms) {
  struct itimerval timer = {.it_value = {ms / 1000, ms % 1000 * 1000}};
  (void)setitimer(ITIMER_REAL, &timer, NULL);
}

opd_status opctl_health(opctl_session *session) {
  /* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): it is made for this. */
  (void)signal(SIGALRM, opctl_give_up);
  set_timer(session->timeout_ms ? session->timeout_ms : DEFAULT_TIMEOUT_MS);
  opd_value info;
  opd_status status = opctl_connect(session);
  if (status == OPD_OK) status = opd_request(session->client, "info", NULL, 0, &info, session->err);
  set_timer(0);
  if (status != OPD_OK) {
    session->err->message[strcspn(session->err->message, "\n")] = '\0';
    return status;
  }
  opd_value_clear(&info, 1);
  opd_value pairs[] = {opd_value_string("status"), opd_value_string("serving")};
  opd_value answer = OPD_VALUE_PAIRS(pairs);
  if (session->json) return opctl_print_json(&answer, session->err);
  puts("serving");
  return OPD_OK;
}
