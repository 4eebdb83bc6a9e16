/* process.h: who is at the other end of a socket. It is for people to read, and grants nothing. */
#ifndef OPD_PROCESS_H
#define OPD_PROCESS_H

typedef struct {
  int pid;       /* 0 if it is unknown, as in another namespace */
  char name[16]; /* the process chose it, but it is valid UTF-8; empty if it is unknown */
} opd_process;

opd_process opd_process_at(int socket);

#endif
