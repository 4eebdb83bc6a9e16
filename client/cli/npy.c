/* A file is a signature, two bytes of version, the length of the header, the header, and then the
 * elements. The length is little-endian, in two bytes in version 1 and in four after that. */
#include "npy.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "npy_header.h"

static const char signature[] = "\x93NUMPY";
enum { SIGNATURE_SIZE = sizeof signature - 1, MAX_HEADER = 1 << 20, FIRST_READ = 1 << 16 };

/* Reading the header */

static opd_status cannot_read(opd_error *err) {
  if (errno == EISDIR) return opd_invalid(err, "it is a folder, not a .npy file");
  return opd_invalid(err, "cannot read it: %s", strerror(errno));
}

static opd_status refuse_other_format(const char *start, size_t len, opd_error *err) {
  if (len == 0) return opd_invalid(err, "it is empty, not a .npy file");
  if (strncmp(start, "PK\3\4", 4) == 0 || strncmp(start, "PK\5\6", 4) == 0)
    return opd_invalid(err,
                       "it is a zip archive, as .npz and .pt files are, not a .npy file; "
                       "save each array with numpy.save, or unzip a .npz");
  if (strncmp(start, "\x1f\x8b", 2) == 0)
    return opd_invalid(err, "it is compressed with gzip; unpack it first");
  bool is_text = true;
  for (size_t i = 0; i < len; i++)
    is_text &= start[i] >= ' ' || (start[i] && strchr("\t\r\n", start[i]));
  return opd_invalid(err, "it is %s a .npy file, which numpy.save writes",
                     is_text ? "text, not" : "not");
}

static opd_status read_header_bytes(FILE *from, void *to, size_t len, opd_error *err) {
  if (fread(to, 1, len, from) == len) return OPD_OK;
  return ferror(from) ? cannot_read(err) : opd_invalid(err, "it is truncated within its header");
}

static opd_status read_header(FILE *from, opd_arena *arena, opctl_npy_header *out, opd_error *err) {
  char start[SIGNATURE_SIZE + 1] = {0};
  size_t got = fread(start, 1, SIGNATURE_SIZE, from);
  if (ferror(from)) return cannot_read(err);
  if (!got || memcmp(start, signature, got) != 0) return refuse_other_format(start, got, err);

  uint8_t version[2];
  OPD_TRY(read_header_bytes(from, version, sizeof version, err));
  if (version[0] < 1 || version[0] > 3 || version[1] != 0)
    return opd_invalid(err, "expected format version 1.0, 2.0 or 3.0, got %d.%d", version[0],
                       version[1]);
  uint32_t len = 0;
  OPD_TRY(read_header_bytes(from, &len, version[0] == 1 ? 2 : 4, err));
  if (len > MAX_HEADER)
    return opd_invalid(err, "its header is past the limit of %d bytes", MAX_HEADER);
  char *text = opd_arena_alloc(arena, len + 1, 1);
  if (!text) return opd_no_memory(err);
  OPD_TRY(read_header_bytes(from, text, len, err));
  text[len] = '\0';
  return opctl_npy_header_parse(text, out, err);
}

/* Reading the elements */

static opd_status refuse_length(const opd_tensor *declared, size_t got, opd_error *err) {
  size_t needed = opd_tensor_bytes(declared);
  const char *dtype = opd_dtype_name(declared->dtype);
  if (got < needed)
    return opd_invalid(err, "it is truncated: %s %s needs %zu bytes of data, got %zu", dtype,
                       opd_shape(declared).text, needed, got);
  return opd_invalid(err,
                     "it has trailing data after the %zu bytes of %s %s; keep one array in a file",
                     needed, dtype, opd_shape(declared).text);
}

/* The length of a pipe is not known, so its buffer grows only as its bytes come. */
static opd_status read_elements(FILE *from, const opd_tensor *declared, opd_storage *to,
                                opd_error *err) {
  size_t needed = opd_tensor_bytes(declared);
  struct stat about;
  if (fstat(fileno(from), &about) == 0 && S_ISREG(about.st_mode)) {
    size_t left = (size_t)(about.st_size - ftello(from));
    if (left != needed) return refuse_length(declared, left, err);
  }
  do {
    size_t room = needed / 2 > to->size + FIRST_READ ? 2 * to->size + FIRST_READ : needed;
    void *grown = realloc(to->data, room + 1);
    if (!grown) return opd_no_memory(err);
    to->data = grown;
    to->size += fread((char *)grown + to->size, 1, room + 1 - to->size, from);
  } while (to->size <= needed && !feof(from) && !ferror(from));
  if (ferror(from)) return cannot_read(err);
  return to->size == needed ? OPD_OK : refuse_length(declared, to->size, err);
}

static void swap_bytes(const opd_storage *storage, size_t width) {
  char *bytes = storage->data;
  for (size_t at = 0; at < storage->size; at += width) {
    for (size_t low = at, high = at + width - 1; low < high; low++, high--) {
      char kept = bytes[low];
      bytes[low] = bytes[high];
      bytes[high] = kept;
    }
  }
}

static opd_status arrange(const opctl_npy_header *header, opd_storage *storage, opd_tensor **out,
                          opd_error *err) {
  if (header->big_endian) swap_bytes(storage, opd_dtype_size(header->dtype));
  int64_t stride[OPD_MAX_DIMS] = {1};
  for (size_t d = 1; d < header->ndim; d++) stride[d] = stride[d - 1] * header->size[d - 1];
  return opd_tensor_wrap(storage, header->dtype, OPD_CPU, header->ndim, header->size,
                         header->fortran_order ? stride : NULL, 0, out, err);
}

static void free_storage(opd_storage *storage) {
  free(storage->data);
  free(storage);
}

static opd_status load(FILE *from, bool bfloat16, opd_arena *arena, opd_tensor **out,
                       opd_error *err) {
  opctl_npy_header header = {0};
  OPD_TRY(read_header(from, arena, &header, err));
  if (header.dtype == OPD_BF16 && !bfloat16)
    return opd_invalid(err,
                       "its dtype says only that an element has two bytes; if that is "
                       "ml_dtypes' bfloat16, add :bfloat16 to the name");
  opd_tensor *declared; /* has no bytes, and shows that the sizes don't overflow */
  OPD_TRY(opd_tensor_wrap(NULL, header.dtype, OPD_META, header.ndim, header.size, NULL, 0,
                          &declared, err));
  OPD_TRY(opd_arena_own(arena, declared, err));
  opd_storage *storage = malloc(sizeof *storage);
  if (!storage) return opd_no_memory(err);
  *storage = (opd_storage){.refs = 1, .destroy = free_storage};
  opd_status status = read_elements(from, declared, storage, err);
  if (status == OPD_OK) status = arrange(&header, storage, out, err);
  opd_storage_release(storage);
  return status == OPD_OK ? opd_arena_own(arena, *out, err) : status;
}

opd_status opctl_npy_load(const char *path, bool bfloat16, opd_arena *arena, opd_tensor **out,
                          opd_error *err) {
  if (strcmp(path, "-") == 0) return load(stdin, bfloat16, arena, out, err);
  FILE *from = fopen(path, "rbe");
  if (!from) return cannot_read(err);
  opd_status status = load(from, bfloat16, arena, out, err);
  (void)fclose(from);
  return status;
}

/* Writing */

static void write_header(FILE *to, opd_dtype dtype, const opd_tensor *tensor) {
  enum { ALIGNMENT = 64, PREFIX = SIGNATURE_SIZE + 4 };
  opd_shape_text shape = opd_shape(tensor);
  char text[sizeof shape + ALIGNMENT];
  int len =
      snprintf(text, sizeof text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (%.*s%s), }",
               opd_dtype_size(dtype) == 1 ? '|' : '<', opctl_npy_code(dtype),
               (int)strlen(shape.text) - 2, shape.text + 1, tensor->ndim == 1 ? "," : "");
  int padded = (PREFIX + len + ALIGNMENT) / ALIGNMENT * ALIGNMENT - PREFIX;
  (void)fprintf(to, "%s%c%c%c%c%-*s\n", signature, 1, 0, padded & 0xff, padded >> 8, padded - 1,
                text);
}

void opctl_npy_write(FILE *to, const opd_tensor *tensor) {
  bool widens = tensor->dtype == OPD_BF16;
  write_header(to, widens ? OPD_F32 : tensor->dtype, tensor);
  if (!widens) (void)fwrite(tensor->data, 1, opd_tensor_bytes(tensor), to);
  for (int64_t i = 0; widens && i < tensor->numel; i++) {
    float wide = opd_bf16_to_float(((const opd_bf16 *)tensor->data)[i]);
    (void)fwrite_unlocked(&wide, sizeof wide, 1, to);
  }
}
