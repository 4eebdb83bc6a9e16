#include "process.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "utf8.h"

opd_process opd_process_of(int pid, opd_user user) {
  opd_process process = {pid, .user = user};
  char path[32];
  (void)snprintf(path, sizeof path, "/proc/%d/comm", process.pid);
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return process;
  ssize_t len = read(fd, process.name, sizeof process.name); /* the last byte ends the line */
  close(fd);
  if (len > 0) process.name[opd_utf8_valid(process.name, (size_t)len - 1)] = '\0';
  return process;
}
