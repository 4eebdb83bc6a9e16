/* opd.h: libopd, which calls the daemon's operators and hosts kernels for it, from C or C++.
 *
 * Errors. A function that can fail returns a status and describes a failure in `err`, which must
 * not be NULL. The library never prints, aborts or raises a signal. Once the connection is lost,
 * all that is pending, and all that follows, fails with OPD_UNAVAILABLE.
 *
 * Ownership. Arguments are borrowed until the function returns. End a tensor that you were given
 * with opd_tensor_release, and a value with opd_value_clear.
 *
 * Threads. Any thread may use a client, and they take turns: one has it for the whole of a call,
 * with the kernels that run meanwhile, though not while opd_serve is idle. So a client's kernels
 * never run in parallel, and must not wait for another thread that uses the same client. To work in
 * parallel, connect once for each thread. Tensors may be released on any thread, at any time. The
 * child of a fork must make its own connection. */
#ifndef OPD_H
#define OPD_H

#include "opd/box.h"

/* Connections */

typedef struct opd_client opd_client;

/* All zeros gives the defaults. */
typedef struct {
  /* A socket's path, or tcp://HOST:PORT. Else $OPD_SOCKET, or where the daemon listens by default.
   */
  const char *address;
  const char *token_file; /* needed for TCP, and read only then; else $OPD_TOKEN_FILE */
  int timeout_ms;         /* for connecting and the daemon's first answer; else 10 seconds */
} opd_connect_options;

/* Waits for the daemon's first answer. It fails with OPD_UNAVAILABLE if none comes in time, with
 * OPD_FAILED_PRECONDITION if the daemon speaks another version of the protocol, and with
 * OPD_UNAUTHENTICATED if it refuses the token. OPD_PERMISSION_DENIED means that the daemon refuses
 * this user, or that its own user is none of this one, root and $OPD_DAEMON_USER. */
OPD_API opd_status opd_connect_with(const opd_connect_options *options, opd_client **out,
                                    opd_error *err);

/* The same with only an address, which may be NULL. */
OPD_API opd_status opd_connect(const char *address, opd_client **out, opd_error *err);

/* Ends the client, with its handles and registrations in the daemon, and cancels pending calls.
 * It doesn't wait for the daemon, so other clients may see those registrations a moment longer.
 * Its handles and pending calls remain safe to use, and fail. NULL is fine. */
OPD_API void opd_disconnect(opd_client *client);

/* Tensors
 *
 * A tensor is local, with its elements at `data`, or a handle on one that the daemon holds, with
 * `handle` set and no `data`. Either may be an argument. A local tensor is sent by value, so an
 * operator that writes to one returns the new elements and leaves yours alone.
 *
 * Large tensors cross in shared memory or in ranges, so they may be past the limit on one message.
 * A read or write of one is not a single step to other clients, and may fail halfway.
 *
 * Releasing a handle frees it in the daemon: at once if it is large, else with the next request. */

/* Makes a local tensor from a copy of row-major `elements`, or of zeros if that is NULL. */
OPD_API opd_status opd_tensor_from_array(opd_dtype dtype, size_t ndim, const int64_t *size,
                                         const void *elements, opd_tensor **out, opd_error *err);

/* Makes a local tensor of zeros in memory that this client shares with the daemon. It and its views
 * are passed with no copy, and an operator that writes to one does so in place. A kept result that
 * is a view of it shares that memory; any other result is a copy, as is opd_put's. Leave its
 * elements alone until the calls that use it have finished.
 *
 * Each takes a segment, of which a client has a limited number, and fresh pages: reuse it. It is
 * refused in other clients' calls. The child of a fork shares its memory. Over TCP it fails with
 * OPD_FAILED_PRECONDITION. */
OPD_API opd_status opd_tensor_new_shared(opd_client *client, opd_dtype dtype, size_t ndim,
                                         const int64_t *size, opd_tensor **out, opd_error *err);

/* Copies out the elements of a local tensor or a handle, in row-major order. Refuses a tensor that
 * does not have exactly `count` elements of `dtype`. */
OPD_API opd_status opd_tensor_to_array(const opd_tensor *tensor, opd_dtype dtype, size_t count,
                                       void *elements, opd_error *err);

/* Copies a local tensor to the daemon. */
OPD_API opd_status opd_put(opd_client *client, const opd_tensor *tensor, opd_tensor **handle,
                           opd_error *err);

/* Copies a regular file's bytes to the daemon, as a uint8 tensor, a few ranges at a time. */
OPD_API opd_status opd_put_file(opd_client *client, const char *path, opd_tensor **handle,
                                opd_error *err);

/* Copies a handle's elements to a new, contiguous, local tensor. */
OPD_API opd_status opd_get(opd_client *client, const opd_tensor *handle, opd_tensor **out,
                           opd_error *err);

/* Sets a handle's elements from a local tensor of the same dtype and number of elements. */
OPD_API opd_status opd_write(opd_client *client, const opd_tensor *handle, const opd_tensor *from,
                             opd_error *err);

/* Calls */

typedef struct {
  const char *name;
  opd_value value;
} opd_kwarg;

/* All zeros, or a NULL pointer, gives the defaults. */
typedef struct {
  const opd_kwarg *kwargs;
  size_t nkwargs;
  bool keep;           /* the tensors of the result stay in the daemon, and come back as handles */
  const char *include; /* keys to add to the local sets, as in "Tracer AutocastCPU" */
  const char *exclude;
  bool no_defaults;   /* the local sets start empty */
  int64_t stream;     /* calls in one stream run in order; inside a kernel it is not used */
  int64_t timeout_ms; /* 0 for none */
  /* Like `keep`, but stores a handle here for each tensor of the result as the call is sent, so
   * that later calls in its stream can use them without waiting. They don't know their dtype or
   * shape. Each is the caller's to release, unless sending fails, which leaves it NULL. */
  opd_tensor **promises;
  size_t npromises;
  const char *modes;  /* to push, oldest first, as in "flops log" */
  opd_dtype autocast; /* OPD_BF16 or OPD_F16 turns it on */
} opd_options;

/* Calls `op`, as in "add" or "aten::add.Tensor", and waits. `nresults` is the number of returns in
 * its schema; with no `results` they are dropped. After a failure each result is None. */
OPD_API opd_status opd_call(opd_client *client, const char *op, const opd_value *args, size_t nargs,
                            const opd_options *options, opd_value *results, size_t nresults,
                            opd_error *err);

typedef struct opd_pending opd_pending;

/* Starts a call. Small ones are gathered, and leave together when there are enough, or anything
 * waits or flushes. Any number may be started: when the daemon has plenty to do, this waits for it.
 */
OPD_API opd_status opd_call_begin(opd_client *client, const char *op, const opd_value *args,
                                  size_t nargs, const opd_options *options, opd_pending **out,
                                  opd_error *err);

/* Finishes a call as opd_call does, and frees `pending`. Call it once for each, in any order. */
OPD_API opd_status opd_wait(opd_pending *pending, opd_value *results, size_t nresults,
                            opd_error *err);

/* Sends all that has been gathered. */
OPD_API opd_status opd_flush(opd_client *client, opd_error *err);

/* Restarts this client's random generator, after the calls that have been begun in stream 0. */
OPD_API opd_status opd_manual_seed(opd_client *client, uint64_t seed, opd_error *err);

/* Makes any request of the protocol, such as "info", "stats", "ops", "schema" or "table", and
 * waits. Tensors in the fields and the result are TENSOR values, of any size. `result` may be NULL.
 * Leave the choice of handle ids to the library. */
OPD_API opd_status opd_request(opd_client *client, const char *method, const opd_kwarg *fields,
                               size_t nfields, opd_value *result, opd_error *err);

/* Hosting
 *
 * Kernels run while their client waits for anything, or serves. What a kernel asks of its client,
 * through its context or the functions above, is nested in the call that it serves. While it waits
 * for that, other kernels of the client may run, itself included. */

typedef struct {
  const char *op;           /* NULL makes it the key's fallback, for every operator */
  const char *key;          /* a runtime or alias key, as in "CPU"; or "BatchRule" */
  const opd_kernel *kernel; /* borrowed while it is registered; a fallback's has no `params` */
  void *data;               /* reaches the kernel as cx->data */
  bool fallthrough;         /* in place of a kernel: calls skip this key */
  bool override;            /* it is meant to reroute other clients' calls */
  bool handles_only;        /* the kernel gets handles, and no elements cross the socket */
  bool cpu_fallback;        /* in place of a kernel, at a backend: the CPU's kernels serve it */
  const char *name;         /* what messages call a mode's handler; may be NULL */
  const char *program;      /* in place of a kernel: the name of a loaded program */
} opd_registration;

/* Each of these lasts until opd_unregister or the end of the connection. `id` may be NULL. */
OPD_API opd_status opd_define(opd_client *client, const char *schema, int64_t *id, opd_error *err);
OPD_API opd_status opd_register(opd_client *client, const opd_registration *registration,
                                int64_t *id, opd_error *err);

/* Defines and registers all the rows of a table, or none, until the end of the connection. */
OPD_API opd_status opd_register_table(opd_client *client, const opd_impl *table, opd_error *err);

/* Once this has succeeded, the kernel is not started again. */
OPD_API opd_status opd_unregister(opd_client *client, int64_t id, opd_error *err);

/* Runs kernels until opd_stop, or for `timeout_ms` unless that is negative. With 0 it runs those
 * that are due. A daemon that is stopping is served until it closes the connection, and then this
 * fails with OPD_UNAVAILABLE. */
OPD_API opd_status opd_serve(opd_client *client, int timeout_ms, opd_error *err);

/* Makes the current or next opd_serve return. Safe in a kernel and in a signal handler. */
OPD_API void opd_stop(opd_client *client);

/* `return opd_ctx_pass(cx)` ends a hosted kernel with no results, and has the daemon go on below
 * its key with the same arguments. That saves the round trip of opd_ctx_redispatch. */
OPD_API opd_status opd_ctx_pass(opd_ctx *cx);

/* The client that hosts a running kernel. */
OPD_API opd_client *opd_ctx_client(const opd_ctx *cx);

/* Programs
 *
 * A program that is loaded under NAME is the operator "program::NAME", which opd_call runs. */

/* Set `text` or `bytes`, unless `weights` is a model file. The rest may be zeros. */
typedef struct {
  const char *name; /* else the daemon picks one */
  const char *text;
  opd_bytes bytes;          /* what `opctl asm` makes of a text */
  opd_tensor *weights;      /* a safetensors file, as from opd_put_file */
  const opd_kwarg *tensors; /* more weights, by name */
  size_t ntensors;
  bool publish; /* it lasts until opd_unload, not until opd_unregister or opd_disconnect */
  bool replace; /* it takes the place of a published program of that name */
} opd_program;

/* `result` may be NULL. It is a map of `op`, `schema` and, unless published, `registration`. */
OPD_API opd_status opd_load(opd_client *client, const opd_program *program, opd_value *result,
                            opd_error *err);

/* Publishes the model file at `path`. The daemon gets its bytes, and never sees the path. */
OPD_API opd_status opd_publish(opd_client *client, const char *name, const char *path, bool replace,
                               opd_error *err);

/* Removes a published program. Calls that are running finish. */
OPD_API opd_status opd_unload(opd_client *client, const char *name, opd_error *err);

/* Gives a list of the protocol's maps, one for each program of any client. */
OPD_API opd_status opd_programs(opd_client *client, opd_value *result, opd_error *err);

/* Layers
 *
 * A key, a backend's name and a mode each last until opd_unregister or the end of the connection.
 * Any client may use them by name. `id` may be NULL. */

/* Makes a key whose priority is just above that of `above`. Callers opt in with `include`, unless
 * it is for `everyone`, which reroutes all clients' calls. */
OPD_API opd_status opd_create_key(opd_client *client, const char *name, const char *above,
                                  bool everyone, int64_t *id, opd_error *err);

/* Gives a backend, as in "PrivateUse1", a name that serves for both its key and its device. */
OPD_API opd_status opd_name_backend(opd_client *client, const char *name, const char *key,
                                    int64_t *id, opd_error *err);

/* Makes a mode with all of its handlers, or nothing. They need no `key`, and one with no `op`
 * serves each operator that has none of its own. Callers opt in with `modes`. */
OPD_API opd_status opd_create_mode(opd_client *client, const char *name,
                                   const opd_registration *handlers, size_t nhandlers, int64_t *id,
                                   opd_error *err);

/* Computes on one sample. `outputs` start as NULL, and are released for it. */
typedef opd_status opd_mapped(opd_client *client, opd_tensor *const *inputs, opd_tensor **outputs,
                              void *data, opd_error *err);

/* Among `in_dims`: every sample gets the whole input. */
#define OPD_UNMAPPED INT64_MIN

/* All zeros, or a NULL pointer, gives the defaults. */
typedef struct {
  const int64_t *in_dims;  /* the batch dimension of each input; else 0 */
  const int64_t *out_dims; /* where it goes in each output; else 0 */
  const char *randomness;  /* "error", "different" or "same" */
  bool no_fallback;        /* an operator with no batching rule fails, rather than loop */
  bool keep;               /* the outputs come back as handles */
  void *data;              /* reaches the function */
} opd_vmap_options;

/* Runs `function` once, and gives what it would give for each sample, stacked. After a failure each
 * output is NULL. It may nest, and a kernel may use it.
 *
 * The calls that the function makes on `client` are batched, and keep their results as handles. It
 * must wait for those that it begins. Other threads wait for the client until this returns. */
OPD_API opd_status opd_vmap(opd_client *client, opd_mapped *function, opd_tensor *const *inputs,
                            size_t ninputs, const opd_vmap_options *options, opd_tensor **outputs,
                            size_t noutputs, opd_error *err);

/* The vmap level of a batched tensor, which has the shape of one sample and no elements to read.
 * 0 for any other, and for a promise. */
OPD_API int64_t opd_tensor_level(const opd_tensor *tensor);

/* Tools. Their results are the protocol's maps, which opd_value_get reads. */

/* Says which keys and kernels opd_call would choose with the same arguments, and runs none. */
OPD_API opd_status opd_explain(opd_client *client, const char *op, const opd_value *args,
                               size_t nargs, const opd_options *options, opd_value *result,
                               opd_error *err);

/* Records all clients' calls that pass the protocol's `filters`, until opd_unregister. */
OPD_API opd_status opd_watch(opd_client *client, const opd_kwarg *filters, size_t nfilters,
                             int64_t *id, opd_error *err);

/* Gives the next `calls`, and how many were `lost`. If there is none it waits, for up to `wait_ms`,
 * and other threads wait for the client meanwhile. */
OPD_API opd_status opd_read_watch(opd_client *client, int64_t id, int64_t wait_ms,
                                  opd_value *result, opd_error *err);

#endif
