/* process.h: who is at the other end of a socket. Only `user` grants anything. */
#ifndef OPD_PROCESS_H
#define OPD_PROCESS_H

#include "rights.h"

typedef struct {
  int pid;       /* 0 if it is unknown, as in another namespace */
  char name[16]; /* the process chose it, but it is valid UTF-8; empty if it is unknown */
  opd_user user;
  uint32_t uid; /* for reports; over TCP there is none */
} opd_process;

opd_process opd_process_of(int pid, opd_user user);

#endif
