#include "daemon.h"

#include <stdalign.h>

#include "builtin.h"
#include "kernels.h"
#include "layers.h"
#include "limit.h"

enum { MAX_MEMORY = 4 << 20, MAX_PIECES = 48, MAX_DEPTH = 16 };
enum { THREADS = 3 }; /* that kernels plan for; the pool's own get no work */

static bool is_contrary;
static int64_t pieces_left;

void fuzz_daemon_start(void) {
  if (opd_runtime_threads()) return;
  opd_limit.max_memory = opd_limit.max_snapshot_memory = MAX_MEMORY;
  opd_limit.max_depth = MAX_DEPTH;
  FUZZ_OK(opd_cpu_select(NULL, &fuzz_err));
  FUZZ_OK(opd_runtime_start(THREADS, &fuzz_err));
  FUZZ_OK(opd_builtins_register(opd_builtin_families, &fuzz_err));
  FUZZ_OK(opd_layers_register(&fuzz_err));
}

opd_scope fuzz_scope(bool contrary) {
  static const opd_stop never;
  static opd_generator generator;
  generator = (opd_generator){.seeded = true};
  is_contrary = contrary;
  pieces_left = MAX_PIECES;
  return opd_scope_default(&never, &generator);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
 */
__typeof__(opd_context_allocate) __real_opd_context_allocate, __wrap_opd_context_allocate;
__typeof__(opd_context_parallel) __wrap_opd_context_parallel;

opd_status __wrap_opd_context_allocate(opd_ctx *cx, size_t size, opd_storage **out) {
  OPD_TRY(__real_opd_context_allocate(cx, size, out));
  memset((*out)->data, is_contrary ? 0xc5 : 0x3a, size);
  return OPD_OK;
}

opd_status __wrap_opd_context_parallel(opd_ctx *cx, int64_t count, int64_t grain, opd_work *work,
                                       void *arg) {
  static alignas(64) char scratch[OPD_SCRATCH_SIZE];
  FUZZ_REQUIRE(count >= 0 && (grain > 0 || !count));
  int64_t pieces = count ? (count - 1) / grain + 1 : 0;
  bool too_long = pieces > pieces_left;
  pieces_left -= too_long ? pieces_left : pieces;
  for (int64_t i = 0; i < (too_long ? 1 : pieces); i++) {
    int64_t begin = (is_contrary ? pieces - 1 - i : i) * grain;
    work(arg, begin, count - begin > grain ? begin + grain : count, scratch);
  }
  return too_long ? opd_fail(cx->err, OPD_CANCELLED, "it takes too long to fuzz") : OPD_OK;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
 */
