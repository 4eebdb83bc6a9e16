/* move.c: copies between strided grids of elements, whatever their dtype. */
#include "cpu/vec.h"
#include "loops.h"

/* Every capability shuffles 16 bytes at full speed, and wider chunks would leave more edges. */
enum { CHUNK = 16, LONG_COPY = 1024, LONG_ROW = 4096 };
typedef uint8_t chunk __attribute__((vector_size(CHUNK)));
typedef uint16_t chunk16 __attribute__((vector_size(CHUNK)));
typedef uint32_t chunk32 __attribute__((vector_size(CHUNK)));
typedef uint64_t chunk64 __attribute__((vector_size(CHUNK)));

/* Steps `i` from 0 by `step`, and sets the last step back so that it ends at `end`, which is at
 * least `step`. Copying some elements twice is cheaper than a loop for the rest. */
OPD_INLINE int64_t next_step(int64_t i, int64_t step, int64_t end) {
  return i + 2 * step <= end || i + step == end ? i + step : end - step;
}

/* A whole vector goes by way of a register, or GCC would move it in halves. */
OPD_INLINE void copy_bytes(char *to, const char *from, int64_t count) {
  if (count == OPD_VEC_BYTES)
    opd_vf32_store(to, opd_vf32_load(from));
  else
    memcpy(to, from, (size_t)count);
}

OPD_INLINE void copy_rows_by(int64_t step, int64_t rows, int64_t bytes, opd_grid to,
                             opd_grid from) {
  for (int64_t r = 0; r < rows; r++) {
    char *target = to.at + r * to.row_step;
    const char *source = from.at + r * from.row_step;
    for (int64_t i = 0; i + step < bytes; i += step) copy_bytes(target + i, source + i, step);
    copy_bytes(target + bytes - step, source + bytes - step, step);
  }
}

static void copy_rows(int64_t rows, int64_t bytes, opd_grid to, opd_grid from) {
  if (bytes < OPD_VEC_BYTES)
    copy_rows_by(CHUNK, rows, bytes, to, from);
  else if (bytes < LONG_COPY)
    copy_rows_by(OPD_VEC_BYTES, rows, bytes, to, from);
  else
    copy_rows_by(bytes, rows, bytes, to, from);
}

/* Fills each row with its one source element. */
OPD_INLINE void fill_rows(size_t size, int64_t rows, int64_t bytes, opd_grid to, opd_grid from) {
  typedef uint64_t wide __attribute__((vector_size(OPD_VEC_BYTES)));
  for (int64_t r = 0; r < rows; r++) {
    char *target = to.at + r * to.row_step;
    uint64_t element = 0;
    memcpy(&element, from.at + r * from.row_step, size);
    if (element == 0 && bytes >= LONG_ROW) {
      memset(target, 0, (size_t)bytes); /* which has ways not to read the cache lines first */
      continue;
    }
    wide repeated = (wide){0} + element * (UINT64_MAX / (UINT64_MAX >> (64 - 8 * size)));
    chunk64 part = {repeated[0], repeated[0]};
    int64_t i = 0;
    for (; i + OPD_VEC_BYTES <= bytes; i += OPD_VEC_BYTES)
      memcpy(target + i, &repeated, OPD_VEC_BYTES);
    for (; i < bytes; i += CHUNK)
      memcpy(target + (i + CHUNK < bytes ? i : bytes - CHUNK), &part, CHUNK);
  }
}

/* Interleaves the elements of two chunks. */
OPD_INLINE void zip(size_t size, chunk a, chunk b, chunk out[2]) {
#define ZIP(type, ...) (chunk) __builtin_shufflevector((type)a, (type)b, __VA_ARGS__)
  if (size == 1) {
    out[0] = ZIP(chunk, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    out[1] = ZIP(chunk, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
  } else if (size == 2) {
    out[0] = ZIP(chunk16, 0, 8, 1, 9, 2, 10, 3, 11);
    out[1] = ZIP(chunk16, 4, 12, 5, 13, 6, 14, 7, 15);
  } else if (size == 4) {
    out[0] = ZIP(chunk32, 0, 4, 1, 5);
    out[1] = ZIP(chunk32, 2, 6, 3, 7);
  } else {
    out[0] = ZIP(chunk64, 0, 2);
    out[1] = ZIP(chunk64, 1, 3);
  }
}

/* Transposes a square that is one chunk wide. Each round of zips rotates the bits of an element's
 * index by one, so log2(side) rounds exchange row and column. */
OPD_INLINE void transpose_square(size_t size, char *to, int64_t to_step, const char *from,
                                 int64_t from_step) {
  const int64_t side = CHUNK / (int64_t)size;
  chunk lines[CHUNK];
  chunk zipped[CHUNK];
  OPD_UNROLL
  for (int64_t i = 0; i < side; i++) memcpy(&lines[i], from + i * from_step, CHUNK);
  OPD_UNROLL
  for (int round = 0; round < __builtin_ctzll(side); round++) {
    OPD_UNROLL
    for (int64_t i = 0; i < side / 2; i++) zip(size, lines[i], lines[i + side / 2], &zipped[2 * i]);
    OPD_UNROLL
    for (int64_t i = 0; i < side; i++) lines[i] = zipped[i];
  }
  OPD_UNROLL
  for (int64_t i = 0; i < side; i++) memcpy(to + i * to_step, &lines[i], CHUNK);
}

/* The source is dense down its columns. Following them uses each cache line up before the next. */
OPD_INLINE void transpose(int64_t size, int64_t rows, int64_t columns, opd_grid to, opd_grid from) {
  const int64_t side = CHUNK / size;
  for (int64_t c = 0; c < columns; c = next_step(c, side, columns)) {
    for (int64_t r = 0; r < rows; r = next_step(r, side, rows)) {
      transpose_square(size, to.at + r * to.row_step + c * size, to.row_step,
                       from.at + c * from.column_step + r * size, from.column_step);
    }
  }
}

static opd_grid flipped(opd_grid grid) {
  return (opd_grid){grid.at, grid.column_step, grid.row_step};
}

OPD_INLINE void copy_elements(size_t size, int64_t rows, int64_t columns, opd_grid to,
                              opd_grid from) {
  for (int64_t r = 0; r < rows; r++) {
    char *target = to.at + r * to.row_step;
    const char *source = from.at + r * from.row_step;
#pragma GCC unroll 4
    for (int64_t c = 0; c < columns; c++)
      memcpy(target + c * to.column_step, source + c * from.column_step, size);
  }
}

OPD_INLINE void copy_sized(int64_t size, int64_t rows, int64_t columns, opd_grid to,
                           opd_grid from) {
  bool in_chunks = to.column_step == size && columns * size >= CHUNK;
  if (in_chunks && from.column_step == size)
    copy_rows(rows, columns * size, to, from);
  else if (in_chunks && from.column_step == 0)
    fill_rows(size, rows, columns * size, to, from);
  else if (in_chunks && from.column_step == -size) /* constant steps let the compiler vectorise */
    copy_elements(size, rows, columns, (opd_grid){to.at, to.row_step, size},
                  (opd_grid){from.at, from.row_step, -size});
  else if (in_chunks && from.row_step == size && rows * size >= CHUNK)
    transpose(size, rows, columns, to, from);
  else if (columns >= rows)
    copy_elements(size, rows, columns, to, from);
  else /* NOLINTNEXTLINE(readability-suspicious-call-argument): the long side goes innermost */
    copy_elements(size, columns, rows, flipped(to), flipped(from));
}

static void copy_grid(size_t size, int64_t rows, int64_t columns, const opd_grid *to,
                      const opd_grid *from) {
  switch (size) {
    case 1: copy_sized(1, rows, columns, *to, *from); break;
    case 2: copy_sized(2, rows, columns, *to, *from); break;
    case 4: copy_sized(4, rows, columns, *to, *from); break;
    default: copy_sized(8, rows, columns, *to, *from);
  }
}

OPD_CPU_EXPORT(move) = {.convert = OPD_CAP_NAME(opd_convert), .copy_grid = copy_grid};
