#include "source.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "constant.h"
#include "limit.h"
#include "meter.h"
#include "safetensors.h"
#include "wire_tensor.h"

typedef struct {
  const opd_source *source;
  opd_arena *scratch;
  opd_safetensors stored;
  opd_charge charge; /* for `scratch` */
} loading;

static opd_status copy_stored(opd_ctx *cx, const opd_stored *stored, opd_tensor **out) {
  OPD_TRY(opd_tensor_new(cx, stored->dtype, stored->ndim, stored->size, out));
  opd_status status = opd_wire_copy_bytes(cx, (*out)->data, stored->data.at, stored->data.len);
  if (status == OPD_OK) status = opd_constant_freeze(out, cx->err);
  if (status != OPD_OK) opd_tensor_release(*out);
  return status;
}

static opd_status find_weight(opd_ctx *cx, void *arg, const char *name, opd_tensor **out) {
  const loading *l = arg;
  *out = NULL;
  if (l->source->find) OPD_TRY(l->source->find(cx, l->source->arg, name, out));
  if (*out) return OPD_OK;
  const opd_stored *stored = l->source->file ? opd_safetensors_find(&l->stored, name) : NULL;
  if (stored) return copy_stored(cx, stored, out);
  return opd_fail(cx->err, OPD_NOT_FOUND, "no weight is called '%.200s'", name);
}

static opd_status read_code(const loading *l, opd_arena *arena, opd_meter *meter, opd_code *out) {
  opd_error *err = meter->cx->err;
  const opd_source *source = l->source;
  const opd_stored *inside =
      source->file ? opd_safetensors_find(&l->stored, OPD_PROGRAM_TENSOR) : NULL;
  const opd_bytes *given = source->text ? source->text : source->code;
  if (!given && !inside)
    return opd_invalid(
        err, source->file ? "not a model file: it has weights, but no '" OPD_PROGRAM_TENSOR "'"
                          : "expected 'text', 'program', or a model file as 'weights'");
  opd_bytes bytes = given ? *given : inside->data;
  if (bytes.len > opd_limit.max_program) return opd_past_limit(err, max_program);
  return (source->text ? opd_code_assemble : opd_code_decode)(arena, bytes, &meter->pacer, out,
                                                              err);
}

static opd_status read_all(opd_ctx *cx, loading *l, opd_arena *arena, opd_code *out) {
  opd_error *err = cx->err;
  if (!l->scratch || !arena) return opd_no_memory(err);
  opd_meter meter = opd_meter_make(cx);
  const opd_bytes *file = l->source->file;
  opd_status status =
      file ? opd_safetensors_read(l->scratch, *file, &meter.pacer, &l->stored, err) : OPD_OK;
  if (status == OPD_OK) status = opd_meter_charge(cx, &l->charge, opd_arena_size(l->scratch));
  if (status == OPD_OK) status = read_code(l, arena, &meter, out);
  opd_meter_clear(&meter.charge);
  return status;
}

opd_status opd_source_load(opd_ctx *cx, const opd_source *source, opd_program **out) {
  loading l = {source, opd_arena_new()};
  opd_arena *arena = opd_arena_new();
  opd_code code;
  opd_status status = read_all(cx, &l, arena, &code);
  if (status == OPD_OK)
    status = opd_program_new(cx, arena, &code, source->only_verify ? NULL : find_weight, &l, out);
  else
    opd_arena_free(arena);
  opd_meter_clear(&l.charge);
  opd_arena_free(l.scratch);
  return status;
}

/* A mapping would end the daemon if the file shrank. */
static opd_status read_file(opd_ctx *cx, int file, opd_storage **out) {
  struct stat facts;
  if (fstat(file, &facts) != 0 || !S_ISREG(facts.st_mode))
    return opd_invalid(cx->err, "not a regular file");
  size_t size = (size_t)facts.st_size;
  OPD_TRY(opd_storage_new(size, out, cx->err));
  for (size_t done = 0; done < size;) {
    ssize_t got = read(file, (char *)(*out)->data + done, size - done);
    if (got <= 0)
      return opd_invalid(cx->err, "%s", got ? strerror(errno) : "the file shrank as it was read");
    done += (size_t)got;
  }
  return OPD_OK;
}

opd_status opd_source_load_file(opd_ctx *cx, const char *path, opd_program **out) {
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* or a pipe would wait for a writer */
  if (file < 0) return opd_fail(cx->err, OPD_NOT_FOUND, "%s", strerror(errno));
  opd_storage *contents = NULL;
  opd_status status = read_file(cx, file, &contents);
  close(file);
  if (status == OPD_OK)
    status = opd_source_load(
        cx, &(opd_source){.file = &(opd_bytes){contents->data, contents->size}}, out);
  opd_storage_release(contents);
  return status;
}
