/* token.h: the secret that lets a client in over TCP. */
#ifndef OPD_TOKEN_H
#define OPD_TOKEN_H

#include <stdbool.h>
#include <stddef.h>

#include "opd/status.h"

enum { OPD_TOKEN_MIN = 16, OPD_TOKEN_MAX = 1024 };

typedef struct {
  size_t len;
  char text[OPD_TOKEN_MAX + 1]; /* zeros from `len` on */
} opd_token;

/* Reads one line of printable ASCII with no space in it. A UTF-8 byte order mark and white space
 * around it are dropped. An error names the path and the cause, and quotes nothing of the file. */
opd_status opd_token_read(const char *path, opd_token *out, opd_error *err);

/* Takes a time that depends on `len` alone. */
bool opd_token_matches(const opd_token *token, const char *offered, size_t len);

#endif
