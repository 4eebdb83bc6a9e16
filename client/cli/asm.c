/* opctl asm and disasm. Neither needs a daemon, so neither looks an operator up. */
#include <stdio.h>

#include "code.h"
#include "input.h"
#include "safetensors.h"
#include "save.h"

static opd_status assemble(opctl_session *session, opctl_input *in, opd_bytes *out) {
  opd_code code;
  OPD_TRY(opctl_input_read(session, in));
  if (opd_code_file_kind(in->bytes) != OPD_TEXT_FILE)
    return opd_invalid(session->err,
                       "it is not text; for a program's bytes or a model, see disasm");
  OPD_TRY(opd_code_assemble(session->arena, in->bytes, NULL, &code, session->err));
  return opd_code_encode(session->arena, &code, NULL, out, session->err);
}

opd_status opctl_asm(opctl_session *session) {
  if (session->noptions > 1) return opctl_misuse(session, "asm takes one --out");
  opd_value path = opd_value_string(session->noptions ? session->options[0].value : "-");
  opctl_input in = {session->words[0]};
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
  OPD_TRY(opd_safetensors_read(session->arena, *bytes, NULL, &file, session->err));
  const opd_stored *program = opd_safetensors_find(&file, OPD_PROGRAM_TENSOR);
  if (!program || program->dtype != OPD_U8)
    return opd_invalid(session->err, "it has weights, but no program: no U8 tensor is named '%s'",
                       OPD_PROGRAM_TENSOR);
  *bytes = program->data;
  return OPD_OK;
}

static opd_status disassemble(opctl_session *session, opctl_input *in, opd_bytes *out) {
  opd_code code;
  OPD_TRY(opctl_input_read(session, in));
  opd_file_kind kind = opd_code_file_kind(in->bytes);
  if (kind == OPD_TEXT_FILE)
    return opd_invalid(session->err, "it is %s, not a program's bytes or a model file",
                       in->bytes.len ? "text" : "empty");
  if (kind == OPD_MODEL_FILE) OPD_TRY(find_in_model(session, &in->bytes));
  OPD_TRY(opd_code_decode(session->arena, in->bytes, NULL, &code, session->err));
  return opd_code_disassemble(session->arena, &code, NULL, out, session->err);
}

opd_status opctl_disasm(opctl_session *session) {
  opctl_input in = {session->words[0]};
  opd_bytes text;
  OPD_TRY_AT(disassemble(session, &in, &text), session->err, "%s", in.path);
  (void)fputs(text.at, stdout);
  return OPD_OK;
}
