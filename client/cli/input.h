/* input.h: the file that holds a program, in any of its forms. */
#ifndef OPCTL_INPUT_H
#define OPCTL_INPUT_H

#include <sys/stat.h>

#include "opctl.h"

typedef struct {
  const char *path; /* "-" is the standard input */
  struct stat about;
  opd_bytes bytes;
} opctl_input;

/* Fills in the rest from `path`. The bytes last until opctl ends. */
opd_status opctl_input_read(opctl_session *session, opctl_input *in);

#endif
