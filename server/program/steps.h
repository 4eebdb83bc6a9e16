/* steps.h: what the files of the machine share.
 *
 * Note [Steps]: loading turns instructions into steps. A constant or a weight becomes the first
 * value of its register, and takes no step. A call's constant arguments are bound then, so that a
 * run only fills in the rest. A register that a step sets owns its value, until the step that reads
 * it last. Any other borrows. */
#ifndef OPD_STEPS_H
#define OPD_STEPS_H

#include "call.h"
#include "fusion.h"
#include "map.h"
#include "meter.h"
#include "program.h"

/* A storage that is an argument's or a weight's. */
typedef struct {
  const opd_storage *storage;
  int argument;          /* one that lies in it */
  bool written, aliased; /* by the schema, of any that does */
} opd_claim;

typedef struct {
  opd_claim *at;
  size_t len;
} opd_claims;

/* An argument that is known only in a run. */
typedef struct {
  const opd_operand *operand;
  size_t position;
  bool takes_tensor; /* so a register that holds one needs no binding */
} opd_gap;

typedef struct {
  const opd_instruction *code;
  /* Of a call, or of a super that has operands */
  opd_operator *op; /* NULL for a super, and for a program, whose weights it must not keep */
  const opd_schema *schema;
  const opd_value *args; /* None where there is a gap */
  const opd_gap *gaps;
  size_t ngaps;
  bool may_write;
  /* See Note [Chains]. */
  opd_fuser *fuser; /* if a chain starts here */
  size_t chain;     /* its length */
  size_t chained;   /* the argument that is the result of the step before, in a chain */
  /* The registers to release afterwards */
  size_t *ending, nending;
} opd_step;

struct opd_program {
  opd_shared_kernel shared; /* first, so that it converts to this */
  opd_arena *arena;         /* holds all of this */
  opd_code code;
  const opd_schema *schema;
  opd_value *first_values; /* of the registers */
  opd_step *steps;
  size_t nsteps;
  size_t most_args;
  opd_value *weights;
  size_t nweights;
  opd_claims claims;  /* of the weights */
  opd_charge charge;  /* for the arena */
  bool rebinds_super; /* a super has operands */
};

/* One run. */
typedef struct {
  const opd_program *program;
  opd_ctx *cx;
  const opd_value *args;
  opd_scope scope; /* of its calls, but not of a super */
  opd_value *registers;
  opd_arena *scratch; /* of the current step, if it has needed any */
  size_t listed;      /* values that it has copied into lists */
  opd_charge charge, step_charge;
  opd_claims claims; /* of the arguments, once they are needed */
  struct opd_saved *saved;
  opd_map saved_views;
} opd_run;

/* link.c, lifetime.c and chain.c fill in a program, in that order. */
opd_status opd_program_link(opd_ctx *cx, opd_program *program, opd_weight_finder *find, void *arg);
opd_status opd_program_find_lifetimes(opd_program *program, size_t *reads, opd_error *err);
void opd_program_find_chains(opd_program *program, const size_t *reads);
/* Brings the program's charge up to the size of its arena. */
opd_status opd_program_charge(opd_ctx *cx, opd_program *program);

/* claims.c */

opd_status opd_program_find_claims(opd_program *program, opd_error *err);
opd_status opd_run_find_claims(opd_run *run);
const opd_claim *opd_claim_on(const opd_claims *claims, const opd_tensor *tensor); /* or NULL */

/* operand.c */

/* The value borrows from the registers, and a list from `*arena`, which is made if need be. */
opd_status opd_operand_value(const opd_operand *operand, const opd_value *registers,
                             opd_arena **arena, opd_value *out, opd_error *err);
char opd_kind_of(const opd_value *value); /* a capital of an opcode's row */
/* Refuses operand `index` if its kind is known, and is not what its row says. */
opd_status opd_check_kind(opd_opcode opcode, size_t index, char kind, opd_error *err);
size_t opd_list_length(const opd_value *list); /* a LIST or INTS */
opd_value opd_list_item(const opd_value *list, size_t index);
/* Adds the items of its lists to `*count`. A list can hold another twice over, so this has a limit.
 */
opd_status opd_count_values(const opd_value *value, size_t *count, opd_error *err);
/* Puts the instruction's number, name and source before the message. */
void opd_blame(const opd_program *program, const opd_instruction *code, opd_error *err);

/* arguments.c */

/* Leaves the argument `chained` None if `in_chain`. */
opd_status opd_run_fill(opd_run *run, const opd_step *step, bool in_chain, opd_value *args);
/* Refuses a tensor, or any in a list, that lies in an argument which the program only reads. */
opd_status opd_run_check_write(opd_run *run, const opd_value *value);
opd_status opd_run_return(opd_run *run, const opd_step *step, opd_value *results);

/* run.c, and what it hands on */

opd_status opd_program_run(opd_ctx *cx, const opd_value *args, opd_value *results);
opd_status opd_run_chain(opd_run *run, const opd_step *first, size_t *taken);
opd_status opd_run_set(opd_run *run, size_t reg, const opd_value *value); /* to a copy */
/* These have checked operands, with None for those left off. */
opd_status opd_run_arithmetic(opd_opcode opcode, const opd_value *x, opd_value *out,
                              opd_error *err);
opd_status opd_run_inspect(opd_run *run, const opd_instruction *code, const opd_value *x);
opd_status opd_run_guard(opd_run *run, const opd_instruction *code, const opd_value *x);
opd_status opd_run_expect(opd_run *run, const opd_instruction *code, const opd_value *x);
opd_status opd_run_save(opd_run *run, const opd_value *tensor);
/* Drops what was saved, and first puts it back if the run has failed but not been stopped.
 * Gives the run's status. */
opd_status opd_run_settle(opd_run *run, opd_status status);

#endif
