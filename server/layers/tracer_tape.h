/* tracer_tape.h: code that grows by one instruction at a time, and the tensors that it names as
 * weights.
 *
 * A tape remembers its first fault and ignores what is added after it, so that its writer need
 * check only once, at the end. */
#ifndef OPD_TRACER_TAPE_H
#define OPD_TRACER_TAPE_H

#include "code.h"
#include "limit.h"
#include "opd/kernel.h"

/* Its first register is the program's one argument. */
typedef struct {
  opd_arena *arena; /* holds all of this */
  opd_instruction *instructions;
  size_t ninstructions, nregisters;
  opd_tensor **weights; /* each is named by its position */
  size_t nweights;
  size_t operands, bytes;
  const char *fault;           /* why the code would not do what the client did, or NULL */
  const opd_limit_row *passed; /* the limit that is the cause of that, or NULL */
} opd_tape;

opd_status opd_tape_begin(opd_tape *tape, opd_error *err);

/* `why` is a constant. */
static inline void opd_tape_spoil(opd_tape *tape, const char *why) {
  if (!tape->fault) tape->fault = why;
}

/* Room for `count` operands, which are None; or NULL. */
opd_operand *opd_tape_operands(opd_tape *tape, size_t count);

static inline opd_operand opd_operand_register(size_t reg) {
  return (opd_operand){.kind = OPD_REGISTER, .reg = reg};
}
static inline opd_operand opd_operand_list(const opd_operand *at, size_t len) {
  return (opd_operand){.kind = OPD_OPERAND_LIST, .list = {at, len}};
}

/* Copies a boxed value that is neither a TENSOR nor a LIST. */
opd_operand opd_tape_literal(opd_tape *tape, opd_value value);

/* Appends an instruction with a copy of `operands`, and gives the first register that it sets. */
size_t opd_tape_add(opd_tape *tape, opd_opcode opcode, const char *op, const opd_operand *operands,
                    size_t noperands, size_t noutputs);
#define OPD_TAPE_ADD(tape, opcode, noutputs, ...)                      \
  opd_tape_add(tape, opcode, NULL, (const opd_operand[]){__VA_ARGS__}, \
               sizeof((opd_operand[]){__VA_ARGS__}) / sizeof(opd_operand), noutputs)

/* Copies a tensor as it is now, which may give way, and puts the copy in the register `*reg`. Gives
 * the copy, or NULL. */
opd_tensor *opd_tape_weight(opd_tape *tape, const opd_ctx *cx, const opd_tensor *tensor,
                            size_t *reg);

/* Fails with FAILED_PRECONDITION if there was a fault. */
opd_status opd_tape_check(const opd_tape *tape, opd_error *err);

/* Checks, and gives code that lies in the tape's arena. */
opd_status opd_tape_end(opd_tape *tape, const char *signature, opd_code **out, opd_error *err);

/* An opd_weight_finder for that code. */
opd_status opd_tape_find_weight(opd_ctx *cx, void *tape, const char *name, opd_tensor **out);

#endif
