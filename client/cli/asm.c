/* opctl asm and disasm. Neither needs a daemon, so neither looks an operator up. */
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "code.h"
#include "opctl.h"
#include "safetensors.h"
#include "save.h"

typedef struct {
  const char *path;
  struct stat about;
  opd_bytes bytes;
} input;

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
static opd_status read_from(opctl_session *session, FILE *from, input *in) {
  if (fstat(fileno(from), &in->about) != 0) return cannot_read(session->err);
  if (!S_ISREG(in->about.st_mode) || !in->about.st_size)
    return read_stream(session, from, &in->bytes);
  in->bytes.len = (size_t)in->about.st_size;
  in->bytes.at = mmap(NULL, in->bytes.len, PROT_READ, MAP_PRIVATE, fileno(from), 0);
  return in->bytes.at == MAP_FAILED ? cannot_read(session->err) : OPD_OK;
}

static opd_status read_input(opctl_session *session, input *in) {
  FILE *from = strcmp(in->path, "-") == 0 ? stdin : fopen(in->path, "re");
  if (!from) return cannot_read(session->err);
  opd_status status = read_from(session, from, in);
  if (from != stdin) (void)fclose(from);
  return status;
}

static opd_status assemble(opctl_session *session, input *in, opd_bytes *out) {
  opd_code code;
  OPD_TRY(read_input(session, in));
  if (opd_code_file_kind(in->bytes) != OPD_TEXT_FILE)
    return opd_invalid(session->err,
                       "it is not text; for a program's bytes or a model, see disasm");
  OPD_TRY(opd_code_assemble(session->arena, in->bytes, &code, session->err));
  return opd_code_encode(session->arena, &code, out, session->err);
}

opd_status opctl_asm(opctl_session *session) {
  if (session->noptions > 1) return opctl_misuse(session, "asm takes one --out");
  opd_value path = opd_value_string(session->noptions ? session->options[0].value : "-");
  input in = {session->words[0]};
  opd_value bytes = {.kind = OPD_VALUE_BYTES};
  OPD_TRY_AT(assemble(session, &in, &bytes.string), session->err, "%s", in.path);
  struct stat out;
  if (stat(path.string.at, &out) == 0 && out.st_dev == in.about.st_dev &&
      out.st_ino == in.about.st_ino)
    return opctl_misuse(session, "--out would overwrite the text in '%s'", in.path);
  return opctl_save((opd_list){&path, 1}, &bytes, session->arena, session->err);
}

static opd_status find_in_model(opctl_session *session, opd_bytes *bytes) {
  opd_safetensors file;
  OPD_TRY(opd_safetensors_read(session->arena, *bytes, &file, session->err));
  const opd_stored *program = opd_safetensors_find(&file, OPD_PROGRAM_TENSOR);
  if (!program || program->dtype != OPD_U8)
    return opd_invalid(session->err, "it has weights, but no program: no U8 tensor is named '%s'",
                       OPD_PROGRAM_TENSOR);
  *bytes = program->data;
  return OPD_OK;
}

static opd_status disassemble(opctl_session *session, input *in, opd_bytes *out) {
  opd_code code;
  OPD_TRY(read_input(session, in));
  opd_file_kind kind = opd_code_file_kind(in->bytes);
  if (kind == OPD_TEXT_FILE)
    return opd_invalid(session->err, "it is %s, not a program's bytes or a model file",
                       in->bytes.len ? "text" : "empty");
  if (kind == OPD_MODEL_FILE) OPD_TRY(find_in_model(session, &in->bytes));
  OPD_TRY(opd_code_decode(session->arena, in->bytes, &code, session->err));
  return opd_code_disassemble(session->arena, &code, out, session->err);
}

opd_status opctl_disasm(opctl_session *session) {
  input in = {session->words[0]};
  opd_bytes text;
  OPD_TRY_AT(disassemble(session, &in, &text), session->err, "%s", in.path);
  (void)fputs(text.at, stdout);
  return OPD_OK;
}
