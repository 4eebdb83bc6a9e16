/* A file is the length of its header, in 8 little-endian bytes, the header, and the data. The
 * header is a JSON object that gives each tensor's dtype, shape and span of the data. */
#include "safetensors.h"

#include <inttypes.h>
#include <jansson.h>
#include <setjmp.h>
#include <stdlib.h>

#include "code_parts.h"
#include "limit.h"
#include "schema_scan.h"

enum { LENGTH_SIZE = 8 };

static const char *const dtype_names[OPD_DTYPE_END] = {
    [OPD_BOOL] = "BOOL", [OPD_U8] = "U8",   [OPD_I8] = "I8",   [OPD_I16] = "I16",
    [OPD_I32] = "I32",   [OPD_I64] = "I64", [OPD_F16] = "F16", [OPD_BF16] = "BF16",
    [OPD_F32] = "F32",   [OPD_F64] = "F64"};

/* One tensor */

static bool is_array_of_counts(const json_t *array) {
  for (size_t i = 0; i < json_array_size(array); i++) {
    const json_t *item = json_array_get(array, i);
    if (!json_is_integer(item) || json_integer_value(item) < 0) return false;
  }
  return json_is_array(array);
}

static opd_status read_dtype(const json_t *name, opd_stored *out, opd_error *err) {
  if (!json_is_string(name)) return opd_invalid(err, "'dtype' must be a string");
  opd_bytes text = {json_string_value(name), json_string_length(name)};
  for (out->dtype = OPD_NO_DTYPE + 1; out->dtype < OPD_DTYPE_END; out->dtype++)
    if (opd_span_is(text, dtype_names[out->dtype])) return OPD_OK;
  return opd_fail(err, OPD_UNIMPLEMENTED, "opd does not support the dtype %s", text.at);
}

static opd_status read_shape(opd_arena *arena, const json_t *shape, opd_stored *out,
                             opd_error *err) {
  if (!is_array_of_counts(shape)) return opd_invalid(err, "'shape' must be a list of sizes");
  out->ndim = json_array_size(shape);
  if (out->ndim > opd_limit.max_rank)
    return opd_refuse(err, max_rank, OPD_INVALID_ARGUMENT,
                      "%zu dimensions are past the limit of %zu", out->ndim, opd_limit.max_rank);
  int64_t *size = opd_arena_alloc(arena, out->ndim, sizeof *size);
  if (!size) return opd_no_memory(err);
  out->size = size;
  int64_t bytes = (int64_t)opd_dtype_size(out->dtype);
  for (size_t i = 0; i < out->ndim; i++) {
    size[i] = json_integer_value(json_array_get(shape, i));
    if (__builtin_mul_overflow(bytes, size[i], &bytes))
      return opd_invalid(err, "the size of its shape overflows");
  }
  out->data.len = (size_t)bytes;
  return OPD_OK;
}

static opd_status read_span(const json_t *offsets, opd_bytes data, opd_stored *out,
                            opd_error *err) {
  size_t begin = (size_t)json_integer_value(json_array_get(offsets, 0));
  size_t end = (size_t)json_integer_value(json_array_get(offsets, 1));
  if (!is_array_of_counts(offsets) || json_array_size(offsets) != 2 || begin > end)
    return opd_invalid(err, "'data_offsets' must be [begin, end]");
  if (end - begin != out->data.len)
    return opd_invalid(err, "%s %s needs %zu bytes, and 'data_offsets' gives it %zu",
                       dtype_names[out->dtype], opd_sizes(out->ndim, out->size).text, out->data.len,
                       end - begin);
  if (end > data.len)
    return opd_invalid(err, "the file is cut short: its data has %zu bytes, and this ends at %zu",
                       data.len, end);
  out->data.at = data.at + begin;
  return OPD_OK;
}

static opd_status read_tensor(opd_arena *arena, const json_t *entry, opd_bytes data,
                              opd_stored *out, opd_error *err) {
  if (!json_is_object(entry)) return opd_invalid(err, "its entry must be an object");
  OPD_TRY(read_dtype(json_object_get(entry, "dtype"), out, err));
  OPD_TRY(read_shape(arena, json_object_get(entry, "shape"), out, err));
  return read_span(json_object_get(entry, "data_offsets"), data, out, err);
}

/* The header */

static int by_place(const void *left, const void *right) {
  opd_bytes a = ((const opd_stored *)left)->data, b = ((const opd_stored *)right)->data;
  return a.at != b.at ? (a.at > b.at) - (a.at < b.at) : (a.len > b.len) - (a.len < b.len);
}

static int by_name(const void *left, const void *right) {
  return strcmp(((const opd_stored *)left)->name, ((const opd_stored *)right)->name);
}

/* The format gives every byte of the data to exactly one tensor. */
static opd_status check_cover(opd_stored *tensors, size_t count, opd_bytes data, opd_error *err) {
  qsort(tensors, count, sizeof *tensors, by_place);
  const char *next = data.at;
  for (size_t i = 0; i < count; i++) {
    const opd_stored *tensor = &tensors[i];
    if (tensor->data.at < next)
      return opd_invalid(err, "tensors '%s' and '%s' overlap", tensor[-1].name, tensor->name);
    if (tensor->data.at > next)
      return opd_invalid(err, "no tensor has the %td bytes before '%s'", tensor->data.at - next,
                         tensor->name);
    next += tensor->data.len;
  }
  if (next == data.at + data.len) return OPD_OK;
  return opd_invalid(err, "no tensor has the last %td bytes", data.at + data.len - next);
}

static bool is_metadata(json_t *metadata) {
  for (void *it = json_object_iter(metadata); it; it = json_object_iter_next(metadata, it))
    if (!json_is_string(json_object_iter_value(it))) return false;
  return json_is_object(metadata) || json_is_null(metadata);
}

static opd_status read_header(opd_arena *arena, json_t *header, opd_bytes data,
                              opd_safetensors *out, opd_error *err) {
  if (!json_is_object(header)) return opd_invalid(err, "the header must be a JSON object");
  opd_stored *tensors = opd_arena_alloc(arena, json_object_size(header), sizeof *tensors);
  if (!tensors) return opd_no_memory(err);
  size_t count = 0;
  for (void *it = json_object_iter(header); it; it = json_object_iter_next(header, it)) {
    const char *name = json_object_iter_key(it);
    json_t *entry = json_object_iter_value(it);
    if (strcmp(name, "__metadata__") == 0) {
      if (!is_metadata(entry)) return opd_invalid(err, "'%s' must be an object of strings", name);
      continue;
    }
    opd_stored *tensor = &tensors[count++];
    tensor->name = opd_arena_string(arena, name, strlen(name));
    if (!tensor->name) return opd_no_memory(err);
    OPD_TRY_AT(read_tensor(arena, entry, data, tensor, err), err, "tensor '%s'", name);
  }
  OPD_TRY(check_cover(tensors, count, data, err));
  qsort(tensors, count, sizeof *tensors, by_name);
  *out = (opd_safetensors){tensors, count};
  return OPD_OK;
}

/* The header on its way to Jansson, which would recurse deeper than a small stack allows, and takes
 * up to a hundred times the size of the text. */
typedef struct {
  opd_bytes rest;
  opd_pacer *pacer;
  opd_error *err;
  opd_status status;
  bool quoted, escaped;
  int depth;
  size_t held; /* about what Jansson has taken */
  opd_arena *tree;
  jmp_buf no_memory;
} feed;

/* Jansson's lexer drops the characters that it has no memory for, and goes on. So while it parses a
 * header its memory comes from an arena, and a failure leaves it at once. */
static _Thread_local feed *parsing;

static void *take_for_jansson(size_t size) {
  if (!parsing) return malloc(size);
  void *block = opd_arena_alloc(parsing->tree, 1, size);
  if (!block) longjmp(parsing->no_memory, 1);
  return block;
}

static void give_from_jansson(void *block) {
  if (!parsing) free(block);
}

static opd_status look_at(feed *f, char c) {
  bool is_text = f->quoted;
  f->quoted ^= c == '"' && !f->escaped;
  f->escaped = is_text && !f->escaped && c == '\\';
  f->held++;
  if (is_text) return OPD_OK;
  f->held += c == '{' ? 256 : c == '[' ? 128 : c == ',' ? 64 : 0;
  f->depth += (c == '[' || c == '{') - (c == ']' || c == '}');
  if (f->depth > OPD_MAX_JSON_DEPTH)
    return opd_refuse(f->err, max_header_depth, OPD_INVALID_ARGUMENT,
                      "the safetensors header is not valid: it is nested too deeply");
  if (f->held <= OPD_MAX_PARSED_HEADER) return OPD_OK;
  return opd_refuse(f->err, max_header_memory, OPD_RESOURCE_EXHAUSTED,
                    "the safetensors header has too many values");
}

/* It looks at the copy, since a client may still be able to write the file. */
static size_t feed_more(void *buffer, size_t room, void *arg) {
  feed *f = arg;
  size_t len = room < f->rest.len ? room : f->rest.len;
  memcpy(buffer, f->rest.at, len);
  f->rest = (opd_bytes){f->rest.at + len, f->rest.len - len};
  for (size_t i = 0; f->status == OPD_OK && i < len; i++)
    f->status = look_at(f, ((char *)buffer)[i]);
  parsing = NULL; /* others run in the pause */
  if (f->status == OPD_OK) f->status = opd_code_pause(f->pacer, f->held);
  parsing = f;
  return f->status == OPD_OK ? len : (size_t)-1;
}

/* The result lives in `tree`. */
static opd_status parse_header(opd_arena *tree, opd_bytes text, opd_pacer *pacer, json_t **out,
                               opd_error *err) {
  feed f = {text, pacer, err, .tree = tree};
  if (setjmp(f.no_memory)) {
    parsing = NULL;
    return opd_no_memory(err);
  }
  json_set_alloc_funcs(take_for_jansson, give_from_jansson);
  json_error_t why;
  parsing = &f;
  *out = json_load_callback(feed_more, &f, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &why);
  parsing = NULL;
  OPD_TRY(f.status);
  return *out ? OPD_OK : opd_invalid(err, "the safetensors header is not valid: %s", why.text);
}

static bool starts_with(opd_bytes file, const char *prefix) {
  return file.len >= strlen(prefix) && memcmp(file.at, prefix, strlen(prefix)) == 0;
}

/* Names the files that are most often given in its place. */
static opd_status refuse_other(opd_bytes file, opd_error *err) {
  const char *cause = starts_with(file, "version https://git-lfs") ? "it is a Git LFS pointer"
                      : starts_with(file, "PK\3\4") ? "it is a zip archive, as torch.save writes"
                      : file.len < LENGTH_SIZE + 2  ? "it is too short"
                                                    : "it has no JSON header";
  return opd_invalid(err, "not a safetensors file: %s", cause);
}

opd_status opd_safetensors_read(opd_arena *arena, opd_bytes file, opd_pacer *pacer,
                                opd_safetensors *out, opd_error *err) {
  if (file.len < LENGTH_SIZE + 2) return refuse_other(file, err);
  uint64_t len = 0;
  for (int i = 0; i < LENGTH_SIZE; i++) len |= (uint64_t)(unsigned char)file.at[i] << 8 * i;
  opd_bytes rest = {file.at + LENGTH_SIZE, file.len - LENGTH_SIZE};
  if (len > rest.len && rest.at[0] != '{') return refuse_other(file, err);
  if (len > OPD_MAX_SAFETENSORS_HEADER)
    return opd_refuse(err, max_header, OPD_RESOURCE_EXHAUSTED,
                      "a safetensors header of %" PRIu64 " bytes is past the limit of %d MiB", len,
                      OPD_MAX_SAFETENSORS_HEADER >> 20);
  if (len > rest.len)
    return opd_invalid(err, "the file is cut short: it has %zu of its header's %" PRIu64 " bytes",
                       rest.len, len);
  opd_arena *tree = opd_arena_new();
  if (!tree) return opd_no_memory(err);
  json_t *header = NULL;
  opd_status status = parse_header(tree, (opd_bytes){rest.at, len}, pacer, &header, err);
  if (status == OPD_OK)
    status = read_header(arena, header, (opd_bytes){rest.at + len, rest.len - len}, out, err);
  opd_arena_free(tree);
  return status;
}

const opd_stored *opd_safetensors_find(const opd_safetensors *file, const char *name) {
  if (!file->len) return NULL;
  return bsearch(&(opd_stored){.name = name}, file->at, file->len, sizeof *file->at, by_name);
}
