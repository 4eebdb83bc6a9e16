/* Prints the median nanoseconds of 64 bytes' trip to another process and back over a Unix socket,
 * with both ends blocking. */
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measure.h"

static char ball[64];

static bool hit(int end) { return send(end, ball, sizeof ball, MSG_NOSIGNAL) == sizeof ball; }
static bool await(int end) { return recv(end, ball, sizeof ball, MSG_WAITALL) == sizeof ball; }

static void rally(void *arg) {
  const int *end = arg;
  if (!hit(*end) || !await(*end)) errx(1, "the other process has gone");
}

int main(int argc, char **argv) {
  if (argc != 4) errx(2, "expected ROUNDS CLIENT_CPU SERVER_CPU");
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) err(1, "socketpair");
  bench_pin(argv[3]); /* the child inherits it */
  pid_t child = fork();
  if (child < 0) err(1, "fork");
  int own = ends[child == 0];
  close(ends[child != 0]);
  if (child == 0) {
    while (await(own) && hit(own)) continue;
    return 0;
  }
  bench_pin(argv[2]);
  printf("%.0f\n", bench_median(strtol(argv[1], NULL, 10), rally, &own));
  close(own);
  return wait(NULL) != child;
}
