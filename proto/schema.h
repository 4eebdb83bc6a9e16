/* schema.h: an operator's schema, read from PyTorch's notation and printed as PyTorch prints it.
 *
 * Note [Canonical text reads back]: clients parse the text that the daemon prints, but PyTorch
 * cannot read all of its own. So three forms that it only prints are accepted here:
 * `Tensor($0! -> )`, `Tensor?(a!)[]` and `Device d=cpu`. Where it would garble or drop something
 * (`int[] x=[1, 1]`, a string that is not ASCII, the order of `a|b`), the text keeps it.
 *
 * Note [Writes that a schema omits]: a few of PyTorch's operators write arguments that have no `!`,
 * when a bool argument says so. The parser knows them by name, and their text stays PyTorch's. So
 * ask opd_schema_writes, not `written`, what one call may change. */
#ifndef OPD_SCHEMA_H
#define OPD_SCHEMA_H

#include "arena.h"
#include "opd/kernel.h"

/* Past these a schema is refused with OPD_RESOURCE_EXHAUSTED. */
enum {
  OPD_MAX_SCHEMA_SIZE = 16384,
  OPD_MAX_ARGUMENTS = 128, /* and as many returns */
  OPD_MAX_TYPE_DEPTH = 8,
  OPD_MAX_FIXED_SIZE = 64, /* the N of int[N] */
  OPD_MAX_ALIAS_SETS = 8,  /* in the type of one argument or return */
};

typedef enum {
  OPD_TYPE_TENSOR,
  OPD_TYPE_INT, /* SymInt too, and likewise for the next two */
  OPD_TYPE_FLOAT,
  OPD_TYPE_BOOL,
  OPD_TYPE_SCALAR,
  OPD_TYPE_STRING,
  OPD_TYPE_DTYPE,
  OPD_TYPE_DEVICE,
  OPD_TYPE_LAYOUT,
  OPD_TYPE_FORMAT,
  OPD_TYPE_OPAQUE, /* Generator, Storage and the like, of which no value can be sent */
  OPD_TYPE_LIST,
  OPD_TYPE_OPTIONAL,
} opd_type_kind;

typedef struct opd_type {
  opd_type_kind kind;
  const struct opd_type *element; /* of a LIST or OPTIONAL */
  int fixed_size;                 /* the N of int[N], or 0 */
  const char *text;               /* without alias annotations, as in "SymInt[2]?" */
  const char *annotation;         /* the one printed after this level, as in "(a!)", or "" */
} opd_type;

/* An argument or a return. */
typedef struct {
  const char *name; /* "" for a return that has none */
  const opd_type *type;
  bool keyword_only;
  bool aliased;   /* it has an alias annotation, at any level of its type */
  bool written;   /* that annotation has a `!` */
  int written_if; /* the bool argument that makes it written with no `!`; else -1 */
  int aliases;    /* of a return: the first argument that shares its alias set; else -1 */
  const opd_value *default_value; /* NULL if required; else boxed: see Note [Boxed values] */
  const opd_value *literal; /* the default as written, or NULL. PyTorch takes some that suit no
                               call (`Tensor x=None`); those leave the argument required */
} opd_argument;

typedef struct {
  const char *name; /* as in "aten::add.Tensor"; it always has a namespace */
  size_t base_len;  /* of the name without its overload, "aten::add" */
  const char *text; /* canonical */
  const opd_argument *args;
  size_t nargs;
  const opd_argument *returns;
  size_t nreturns;
  bool more_args,
      more_returns; /* the list ends in `...`, which is printed and stands for nothing */
  opd_arena *arena; /* holds all of this */
} opd_schema;

/* Whether a call with the boxed `args` writes its argument `index`. */
static inline bool opd_schema_writes(const opd_schema *schema, size_t index,
                                     const opd_value *args) {
  const opd_argument *arg = &schema->args[index];
  return arg->written || (arg->written_if >= 0 && args[arg->written_if].boolean);
}

/* Accepts what can define an operator. An error says what was expected, and where. */
opd_status opd_schema_parse(const char *text, size_t len, opd_schema **out, opd_error *err);
void opd_schema_free(opd_schema *schema); /* NULL is fine */

/* Whether an item of this type is followed by its batch dimension, or a list of them, in the schema
 * of a batching rule. */
bool opd_type_is_batched(const opd_type *type);

/* Makes the schema of an operator's batching rules. It borrows from `schema`, and has no defaults.
 */
opd_status opd_schema_of_rule(const opd_schema *schema, opd_schema **out, opd_error *err);

/* Refuses a typed kernel whose parameters differ from the schema, as in
 * "aten::mv: argument 'vec': schema says int, kernel takes Tensor". */
opd_status opd_schema_check_kernel(const opd_schema *schema, const opd_kernel *kernel,
                                   opd_error *err);

#endif
