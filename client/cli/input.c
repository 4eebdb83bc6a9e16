#include "input.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>

#include "code.h"

static opd_status cannot_read(opd_error *err) {
  return opd_fail(err, OPD_FAILED_PRECONDITION, "%s", strerror(errno));
}

static opd_status read_stream(opctl_session *session, FILE *from, opd_bytes *out) {
  char *at = opd_arena_alloc(session->arena, OPD_MAX_CODE_SIZE + 1, 1);
  if (!at) return opd_no_memory(session->err);
  *out = (opd_bytes){at, fread(at, 1, OPD_MAX_CODE_SIZE + 1, from)};
  if (ferror(from)) return cannot_read(session->err);
  if (out->len <= OPD_MAX_CODE_SIZE) return OPD_OK;
  return opd_fail(session->err, OPD_RESOURCE_EXHAUSTED, "it is past the limit of %d MiB for a pipe",
                  OPD_MAX_CODE_SIZE >> 20);
}

/* A file is mapped until opctl ends, so that a model's weights are never read. */
static opd_status read_from(opctl_session *session, FILE *from, opctl_input *in) {
  if (fstat(fileno(from), &in->about) != 0) return cannot_read(session->err);
  if (!S_ISREG(in->about.st_mode) || !in->about.st_size)
    return read_stream(session, from, &in->bytes);
  in->bytes.len = (size_t)in->about.st_size;
  in->bytes.at = mmap(NULL, in->bytes.len, PROT_READ, MAP_PRIVATE, fileno(from), 0);
  return in->bytes.at == MAP_FAILED ? cannot_read(session->err) : OPD_OK;
}

opd_status opctl_input_read(opctl_session *session, opctl_input *in) {
  FILE *from = strcmp(in->path, "-") == 0 ? stdin : fopen(in->path, "re");
  if (!from) return cannot_read(session->err);
  opd_status status = read_from(session, from, in);
  if (from != stdin) (void)fclose(from);
  return status;
}
