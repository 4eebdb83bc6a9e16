/* pool.h: the threads that share an opd_parallel job. One thread owns the pool, and is worker 0. */
#ifndef OPD_POOL_H
#define OPD_POOL_H

#include "opd/kernel.h"

typedef struct opd_pool opd_pool;

/* `threads` counts the owner. The others block all signals, and sleep when there is no work. */
opd_status opd_pool_new(int threads, opd_pool **out, opd_error *err);
void opd_pool_free(opd_pool *pool); /* NULL is fine */

/* Called on the owner after each piece that it does. It may switch to other coroutines, which may
 * run jobs of their own on this pool and end them in any order. A failure cancels the job. */
typedef opd_status opd_pause(opd_ctx *cx);

/* Does what opd_parallel promises. When it returns, no thread is working on the job. */
opd_status opd_pool_run(opd_pool *pool, int64_t count, int64_t grain, opd_work *work, void *arg,
                        opd_pause *pause, opd_ctx *cx);

#endif
