/* code.h: a program as it is written, before anything in it is looked up. docs/programs.md gives
 * its meaning.
 *
 * Registers are numbered as they are set: the arguments, then each instruction's outputs. */
#ifndef OPD_CODE_H
#define OPD_CODE_H

#include "arena.h"
#include "limit_fixed.h"

/* Of each operand, and of the output: a Tensor, Number, Integer, List, String, or Any value. A
 * capital is required, a small letter may be left off, and `*` stands for any number of any kind.
 */
/* clang-format off */
#define OPD_OPCODES(X) /* id, number in a file, name, operands, outputs */ \
  X(CALL,     1,  "call",     "*",     "*") \
  X(SUPER,    2,  "super",    "*",     "*") \
  X(RETURN,   3,  "return",   "*",     "")  \
  X(WEIGHT,   4,  "weight",   "S",     "T") \
  X(CONST,    5,  "const",    "A",     "A") \
  X(LIST,     6,  "list",     "*",     "L") \
  X(ITEM,     7,  "item",     "LI",    "A") \
  X(LENGTH,   8,  "length",   "L",     "I") \
  X(UNPACK,   9,  "unpack",   "L",     "*") \
  X(SIZE,     10, "size",     "TI",    "I") \
  X(STRIDE,   11, "stride",   "TI",    "I") \
  X(SHAPE,    12, "shape",    "T",     "L") \
  X(OFFSET,   13, "offset",   "T",     "I") \
  X(DTYPE,    14, "dtype",    "T",     "S") \
  X(GUARD,    15, "guard",    "Aas",   "")  \
  X(EXPECT,   16, "expect",   "Taaaa", "")  \
  X(SAVE,     17, "save",     "t",     "")  \
  X(ADD,      20, "add",      "NN",    "N") \
  X(SUB,      21, "sub",      "NN",    "N") \
  X(MUL,      22, "mul",      "NN",    "N") \
  X(FLOORDIV, 23, "floordiv", "NN",    "N") \
  X(MOD,      24, "mod",      "NN",    "N") \
  X(TRUEDIV,  25, "truediv",  "NN",    "N") \
  X(POW,      26, "pow",      "NN",    "N") \
  X(MIN,      27, "min",      "NN",    "N") \
  X(MAX,      28, "max",      "NN",    "N") \
  X(SQRT,     29, "sqrt",     "N",     "N") \
  X(FLOAT,    30, "float",    "N",     "N") \
  X(FLOOR,    31, "floor",    "N",     "I") \
  X(CEIL,     32, "ceil",     "N",     "I") \
  X(TRUNC,    33, "trunc",    "N",     "I") \
  X(ROUND,    34, "round",    "N",     "I") \
  X(EQ,       35, "eq",       "NN",    "N") \
  X(NE,       36, "ne",       "NN",    "N") \
  X(LT,       37, "lt",       "NN",    "N") \
  X(LE,       38, "le",       "NN",    "N") \
  X(GT,       39, "gt",       "NN",    "N") \
  X(GE,       40, "ge",       "NN",    "N") \
  X(AND,      41, "and",      "NN",    "N") \
  X(OR,       42, "or",       "NN",    "N") \
  X(NOT,      43, "not",      "N",     "N") \
  X(CHOOSE,   44, "choose",   "NNN",   "N")
/* clang-format on */

#define OPD_OPCODE_ENUM(id, number, name, operands, outputs) OPD_OP_##id = (number),
typedef enum { OPD_OPCODES(OPD_OPCODE_ENUM) OPD_OPCODE_END } opd_opcode;

typedef struct {
  const char *name; /* NULL for a number that is no opcode */
  const char *operands, *outputs;
} opd_opcode_row;
extern const opd_opcode_row opd_opcodes[OPD_OPCODE_END];

typedef struct opd_operand {
  enum { OPD_LITERAL, OPD_REGISTER, OPD_OPERAND_LIST } kind;
  const char *keyword; /* in a call or a super, or NULL */
  union {
    opd_value literal; /* NONE, BOOL, INT, FLOAT or STRING */
    size_t reg;
    struct {
      const struct opd_operand *at;
      size_t len;
    } list;
  };
} opd_operand;

typedef struct {
  opd_opcode opcode;
  const char *op; /* of a call; else NULL */
  const opd_operand *operands;
  size_t noperands;
  size_t output, noutputs; /* the first register that it sets, and how many */
  const char *source;      /* as in "model.py:12"; never NULL */
} opd_instruction;

typedef struct {
  const char *signature;        /* a schema without its name: "(Tensor x) -> Tensor" */
  const char *const *registers; /* their names, without `%` */
  size_t nregisters;
  const opd_instruction *instructions;
  size_t ninstructions;
} opd_code;

/* Lets long work give way, or stops it by failing. It hears about how many bytes the work holds.
 * Any function that takes one accepts NULL. */
typedef struct opd_pacer {
  opd_status (*pause)(struct opd_pacer *pacer, size_t held);
} opd_pacer;

/* Note [Well-formed code]: the signature parses; each instruction has as many operands and outputs
 * as its row says, with keywords only last in a call or a super, and within the fixed limits;
 * `weight` and `const` have no register; a register is set before it is read; and the last
 * instruction alone is a `return`. The readers below give nothing else. What they make is in
 * `arena`, and borrows nothing. */
opd_status opd_code_check(const opd_code *code, opd_pacer *pacer, opd_error *err);

opd_status opd_code_assemble(opd_arena *arena, opd_bytes text, opd_pacer *pacer, opd_code *out,
                             opd_error *err);
opd_status opd_code_disassemble(opd_arena *arena, const opd_code *code, opd_pacer *pacer,
                                opd_bytes *text, opd_error *err); /* with a NUL after it */

/* From and to a Program of program.proto. A newer version is refused with FAILED_PRECONDITION. */
opd_status opd_code_decode(opd_arena *arena, opd_bytes bytes, opd_pacer *pacer, opd_code *out,
                           opd_error *err);
opd_status opd_code_encode(opd_arena *arena, const opd_code *code, opd_pacer *pacer,
                           opd_bytes *bytes, opd_error *err);

/* What a file is meant to be, by its first bytes. Whatever is neither text nor a Program counts as
 * a model file, whose reader can say what is wrong with it. */
enum { OPD_FILE_START = 8 };
typedef enum { OPD_TEXT_FILE, OPD_PROGRAM_FILE, OPD_MODEL_FILE } opd_file_kind;
opd_file_kind opd_code_file_kind(opd_bytes start);

#endif
