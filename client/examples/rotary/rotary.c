/* A kernel library with rotary position embedding, in Llama's form:
 *
 *   rope::rotary(x, cos, sin) = x * cos + cat([-x[..., half:], x[..., :half]], -1) * sin
 *
 * `x` is [batch, heads, length, width], and the tables are [length, width]. It makes one pass,
 * where the formula makes five. */
#include <opd/library.h>

enum { ELEMENTS_PER_PIECE = 16384 };

typedef struct {
  const opd_tensor *x, *cos, *sin, *out;
} job;

static inline float load(const opd_tensor *t, opd_dtype dtype, int64_t at) {
  return dtype == OPD_F32 ? ((const float *)t->data)[at]
                          : opd_bf16_to_float(((const opd_bf16 *)t->data)[at]);
}

static inline void store(const opd_tensor *t, opd_dtype dtype, int64_t at, float value) {
  if (dtype == OPD_F32)
    ((float *)t->data)[at] = value;
  else
    ((opd_bf16 *)t->data)[at] = opd_bf16_from_float(value);
}

/* An item of the job is one pair of elements, so that pieces stay short whatever the shape. */
static inline void rotate_pairs(const job *j, opd_dtype dtype, int64_t begin, int64_t end) {
  const int64_t *size = j->x->size;
  const int64_t *stride = j->x->stride;
  const int64_t half = size[3] / 2;
  for (int64_t row = begin / half; row * half < end; row++) {
    int64_t position = row % size[2];
    int64_t head = row / size[2];
    int64_t x = head / size[1] * stride[0] + head % size[1] * stride[1] + position * stride[2];
    int64_t cos = position * j->cos->stride[0];
    int64_t sin = position * j->sin->stride[0];
    int64_t stop = end - row * half < half ? end - row * half : half;
    for (int64_t i = begin > row * half ? begin - row * half : 0, k = i + half; i < stop;
         i++, k++) {
      float a = load(j->x, dtype, x + i * stride[3]);
      float b = load(j->x, dtype, x + k * stride[3]);
      store(j->out, dtype, row * size[3] + i,
            a * load(j->cos, dtype, cos + i * j->cos->stride[1]) -
                b * load(j->sin, dtype, sin + i * j->sin->stride[1]));
      store(j->out, dtype, row * size[3] + k,
            b * load(j->cos, dtype, cos + k * j->cos->stride[1]) +
                a * load(j->sin, dtype, sin + k * j->sin->stride[1]));
    }
  }
}

static void rotate(void *arg, int64_t begin, int64_t end, void *scratch) {
  const job *j = (const job *)arg;
  (void)scratch;
  if (j->x->dtype == OPD_F32)
    rotate_pairs(j, OPD_F32, begin, end);
  else
    rotate_pairs(j, OPD_BF16, begin, end);
}

static opd_status check_table(const char *name, const opd_tensor *table, const opd_tensor *x,
                              opd_error *err) {
  if (table->dtype == x->dtype && table->device == x->device && table->ndim == 2 &&
      table->size[0] == x->size[2] && table->size[1] == x->size[3])
    return OPD_OK;
  return opd_invalid(err, "argument '%s': expected %s %s on the device of 'x', got %s %s", name,
                     opd_dtype_name(x->dtype), opd_sizes(2, x->size + 2).text,
                     opd_dtype_name(table->dtype), opd_shape(table).text);
}

static opd_status rotary(opd_ctx *cx, const opd_tensor *x, const opd_tensor *cos,
                         const opd_tensor *sin, opd_tensor **out) {
  if (x->dtype != OPD_F32 && x->dtype != OPD_BF16)
    return opd_invalid(cx->err, "argument 'x': expected float32 or bfloat16, got %s",
                       opd_dtype_name(x->dtype));
  if (x->ndim != 4 || x->size[3] % 2)
    return opd_invalid(cx->err, "argument 'x': expected [batch, heads, length, even width], got %s",
                       opd_shape(x).text);
  OPD_TRY(check_table("cos", cos, x, cx->err));
  OPD_TRY(check_table("sin", sin, x, cx->err));
  OPD_TRY(opd_tensor_new(cx, x->dtype, 4, x->size, out));
  if (cx->device == OPD_META) return OPD_OK;
  job j = {x, cos, sin, *out};
  return opd_parallel(cx, x->numel / 2, ELEMENTS_PER_PIECE / 2, rotate, &j);
}
OPD_BOX(rotary, Tensor, Tensor, Tensor, RetTensor);

static const opd_impl impls[] = {
    {"rope::rotary(Tensor x, Tensor cos, Tensor sin) -> Tensor", "CPU Meta", &rotary_kernel},
    {0},
};
OPD_LIBRARY(impls);
