/* kernel.h: what a kernel is, and all that it may ask of whoever runs it.
 *
 * A kernel reaches the dispatcher only through its context, which the daemon and libopd each fill,
 * so one kernel source runs in either. It checks, allocates, then computes. It borrows its
 * arguments. Its results start as None, and whoever called it releases them if it fails. */
#ifndef OPD_KERNEL_H
#define OPD_KERNEL_H

#include "opd/value.h"

typedef struct opd_ctx opd_ctx;

/* Does items `begin` to `end` of a job, perhaps on another thread. It only computes: it may not
 * use the context. `scratch` is OPD_SCRATCH_SIZE bytes, aligned to 64, its own until it returns. */
typedef void opd_work(void *arg, int64_t begin, int64_t end, void *scratch);
enum { OPD_SCRATCH_SIZE = 4 << 20 };

/* Note [Series of counters]: random bits are a function of a key and a 128-bit counter, so any
 * thread can make any part of a result. A generator is a key and a count of the series that it has
 * given out. A series is the 2^64 counters whose high half is its number. */
typedef struct {
  uint64_t key;
  uint64_t number;
} opd_series;

/* Use these through the functions below. */
typedef struct {
  opd_status (*allocate)(opd_ctx *cx, size_t size, opd_storage **out);
  opd_status (*parallel)(opd_ctx *cx, int64_t count, int64_t grain, opd_work *work, void *arg);
  opd_status (*call)(opd_ctx *cx, const char *op, const opd_value *args, size_t nargs,
                     opd_value *results, size_t nresults);
  opd_status (*redispatch)(opd_ctx *cx, const opd_value *args, opd_value *results);
  opd_status (*reserve)(opd_ctx *cx, opd_series *out);
} opd_runtime;

struct opd_ctx {
  const opd_runtime *runtime;
  opd_error *err;    /* where a failure is described; the caller adds the operator's name */
  const char *op;    /* as in "aten::add.Tensor" */
  const char *key;   /* the runtime key that was selected, as in "CPU" */
  size_t nargs;      /* as many as the schema has arguments */
  size_t nresults;   /* as many as the schema has returns */
  opd_device device; /* where new tensors belong: the selected backend, else the CPU */
  int threads;       /* how many may share an opd_parallel job */
  void *data;        /* what the kernel was registered with */
};

/* One parameter of a typed kernel, which registration compares with the schema. */
typedef struct {
  const char *type; /* as a schema spells it, but with "int" for SymInt, no fixed list size, and
                       "Tensor!" for a tensor argument that is written */
  bool is_result;
} opd_param;

/* OPD_BOX makes one of these from a typed function (box.h). With no `params`, a kernel suits any
 * schema, as a fallback must. See Note [Boxed values]. */
typedef struct {
  opd_status (*run)(opd_ctx *cx, const opd_value *args, opd_value *results);
  const opd_param *params;
  size_t nparams;
} opd_kernel;

/* A row of a table of operators, which ends with {0}. */
typedef struct {
  const char *schema; /* defines the operator; or the name of one that exists */
  const char *keys;   /* where the kernel is registered, as in "CPU Meta" */
  const opd_kernel *kernel;
  bool mixes_devices; /* else a backend kernel's tensors are all on one device, but for unwritten
                         CPU tensors with no dimensions */
  bool override;      /* in a library: it is meant to cover another kernel */
} opd_impl;

/* Runs `work` over items 0 to `count`, in pieces that start at the multiples of `grain`, so the
 * pieces don't depend on the number of threads. Choose a grain that takes 5 to 300 microseconds:
 * between pieces the daemon serves other clients, which may write to the same tensors, and it may
 * cancel the call, which makes this fail. Any loop that grows with the input belongs in here. */
static inline opd_status opd_parallel(opd_ctx *cx, int64_t count, int64_t grain, opd_work *work,
                                      void *arg) {
  return cx->runtime->parallel(cx, count, grain, work, arg);
}

/* Calls an operator afresh, under this call's local key sets and deadline. `op` names one overload.
 * `args` are in schema order, keyword-only ones too; those left off the end take their defaults. */
static inline opd_status opd_ctx_call(opd_ctx *cx, const char *op, const opd_value *args,
                                      size_t nargs, opd_value *results, size_t nresults) {
  return cx->runtime->call(cx, op, args, nargs, results, nresults);
}

/* Calls this operator below the selected key, with cx->nargs boxed arguments. */
static inline opd_status opd_ctx_redispatch(opd_ctx *cx, const opd_value *args,
                                            opd_value *results) {
  return cx->runtime->redispatch(cx, args, results);
}

/* Takes the next series from the generator of the client that this call works for. */
static inline opd_status opd_ctx_reserve(opd_ctx *cx, opd_series *out) {
  return cx->runtime->reserve(cx, out);
}

/* The 128 random bits at counter `index` of a series, by Philox4x32-10. */
static inline void opd_series_at(opd_series series, uint64_t index, uint32_t bits[4]) {
  uint32_t a = (uint32_t)index;
  uint32_t b = (uint32_t)(index >> 32);
  uint32_t c = (uint32_t)series.number;
  uint32_t d = (uint32_t)(series.number >> 32);
#pragma GCC unroll 10
  for (uint32_t round = 0; round < 10; round++) {
    uint64_t left = (uint64_t)a * 0xD2511F53U;
    uint64_t right = (uint64_t)c * 0xCD9E8D57U;
    a = (uint32_t)(right >> 32) ^ b ^ ((uint32_t)series.key + round * 0x9E3779B9U);
    b = (uint32_t)right;
    c = (uint32_t)(left >> 32) ^ d ^ ((uint32_t)(series.key >> 32) + round * 0xBB67AE85U);
    d = (uint32_t)left;
  }
  bits[0] = a;
  bits[1] = b;
  bits[2] = c;
  bits[3] = d;
}

/* Allocates a tensor on `device`, contiguous if there is no `stride`. On Meta it has no bytes.
 * The storage is uninitialised, and as_strided can show any of it: a kernel that returns a tensor
 * must write all of its storage, between the elements too. */
OPD_API opd_status opd_tensor_new_strided(opd_ctx *cx, opd_dtype dtype, opd_device device,
                                          size_t ndim, const int64_t *size, const int64_t *stride,
                                          opd_tensor **out);

/* The same, contiguous and on cx->device. */
static inline opd_status opd_tensor_new(opd_ctx *cx, opd_dtype dtype, size_t ndim,
                                        const int64_t *size, opd_tensor **out) {
  return opd_tensor_new_strided(cx, dtype, cx->device, ndim, size, NULL, out);
}

#endif
