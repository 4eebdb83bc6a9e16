/* program.h: verified code, with its weights, as a kernel. docs/programs.md has the rules. */
#ifndef OPD_PROGRAM_H
#define OPD_PROGRAM_H

#include "code.h"
#include "registry.h"

typedef struct opd_program opd_program;

/* Gives a reference to the weight called `name`. It is asked once for each. */
typedef opd_status opd_weight_finder(opd_ctx *cx, void *arg, const char *name, opd_tensor **out);

/* Takes over `arena`, which holds `code`, even on failure. `cx` is the daemon's. With no `find` it
 * only verifies, and the program must not run. */
opd_status opd_program_new(opd_ctx *cx, opd_arena *arena, const opd_code *code,
                           opd_weight_finder *find, void *arg, opd_program **out);
opd_program *opd_program_retain(opd_program *program);
void opd_program_release(opd_program *program); /* NULL is fine */

const opd_code *opd_program_code(const opd_program *program);
size_t opd_program_weight_bytes(const opd_program *program);

/* Makes the program a proposal's kernel. A registration that is made of it holds a reference. */
void opd_program_propose(opd_program *program, opd_proposal *proposal);
opd_program *opd_program_of(const opd_registration *registration); /* or NULL */

/* Refuses a program that can't be the kernel of `op` at `key`. */
opd_status opd_program_check_suits(const opd_program *program, opd_operator *op, opd_key key,
                                   opd_error *err);

#endif
