/* On Boost.Context's fcontext, which switches some 50 times as fast as swapcontext, because it
 * leaves the signal mask alone. Its header is C++, so the two functions are declared here. */
#include "coroutine.h"

#include <stdint.h>
#include <sys/mman.h>

#include "asan.h"

#if OPD_ASAN
#define START_SWITCH __sanitizer_start_switch_fiber
#define FINISH_SWITCH __sanitizer_finish_switch_fiber
#else
#define START_SWITCH(saved, bottom, size) ((void)(saved), (void)(bottom), (void)(size))
#define FINISH_SWITCH(saved, bottom, size) ((void)(saved), (void)(bottom), (void)(size))
#endif

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
static void *home_fiber;
#define NEW_FIBER() __tsan_create_fiber(0)
#define NOTE_HOME() (home_fiber = __tsan_get_current_fiber())
#define END_FIBER __tsan_destroy_fiber
#define SWITCH_FIBER(fiber) __tsan_switch_to_fiber(fiber, 0)
#else
#define NEW_FIBER() NULL
#define NOTE_HOME() ((void)0)
#define END_FIBER(fiber) ((void)0)
#define SWITCH_FIBER(fiber) ((void)0)
#endif

typedef struct {
  void *context;
  void *data;
} transfer;
transfer jump_fcontext(void *to, void *data);
void *make_fcontext(void *top, size_t size, void (*start)(transfer));

/* Pages cost nothing until they are touched. The reserve holds the deepest that one kernel goes. */
enum { STACK_SIZE = 3 << 20, RESERVE_SIZE = 1 << 20, GUARD_SIZE = 64 << 10 };

/* The thread's own stack, as AddressSanitizer reports it. */
static const void *home_bottom;
static size_t home_size;

static void start(transfer from) {
  opd_coroutine *co = from.data;
  FINISH_SWITCH(NULL, &home_bottom, &home_size);
  co->context = from.context;
  co->main();
}

int opd_coroutine_init(opd_coroutine *co, void (*main)(void)) {
  char *stack = mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
  if (stack == MAP_FAILED) return -1;
  if (mprotect(stack, GUARD_SIZE, PROT_NONE) != 0) {
    munmap(stack, STACK_SIZE);
    return -1;
  }
  *co = (opd_coroutine){make_fcontext(stack + STACK_SIZE, STACK_SIZE, start), stack, main,
                        NEW_FIBER()};
  return 0;
}

void opd_coroutine_destroy(opd_coroutine *co) {
  /* The frames that never returned. */
  ASAN_UNPOISON_MEMORY_REGION(co->stack + STACK_SIZE - GUARD_SIZE, GUARD_SIZE);
  munmap(co->stack, STACK_SIZE);
  END_FIBER(co->fiber);
}

bool opd_coroutine_is_deep(const opd_coroutine *co) {
  return (uintptr_t)__builtin_frame_address(0) - (uintptr_t)co->stack < RESERVE_SIZE;
}

void opd_coroutine_enter(opd_coroutine *co) {
  void *saved = NULL;
  START_SWITCH(&saved, co->stack, STACK_SIZE);
  NOTE_HOME();
  SWITCH_FIBER(co->fiber);
  co->context = jump_fcontext(co->context, co).context;
  FINISH_SWITCH(saved, NULL, NULL);
}

void opd_coroutine_leave(opd_coroutine *co) {
  void *saved = NULL;
  START_SWITCH(&saved, home_bottom, home_size);
  SWITCH_FIBER(home_fiber);
  co->context = jump_fcontext(co->context, co).context;
  FINISH_SWITCH(saved, &home_bottom, &home_size);
}
