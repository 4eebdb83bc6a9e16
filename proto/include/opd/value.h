/* value.h: the one tagged value, for boxed arguments and results and for decoded messages.
 *
 * Note [Boxed values]: a value that has been bound to a schema type has this kind:
 *   Tensor: TENSOR.  int, SymInt: INT.  float: FLOAT.  bool: BOOL.  Scalar: BOOL, INT or FLOAT.
 *   str, ScalarType, Device, Layout, MemoryFormat: STRING, the last four by their wire names.
 *   int[]: INTS.  Any other list: LIST.  An optional that is None: NONE.
 *
 * Note [Arguments are borrowed, results are owned]: a value made by a constructor below borrows
 * what it points to. A result owns its tensor reference, string or items, all the way down, and
 * its receiver ends it with opd_value_clear. */
#ifndef OPD_VALUE_H
#define OPD_VALUE_H

#include "opd/tensor.h"

typedef enum {
  OPD_VALUE_NONE,
  OPD_VALUE_BOOL,
  OPD_VALUE_INT,
  OPD_VALUE_FLOAT,
  OPD_VALUE_STRING,
  OPD_VALUE_INTS,
  OPD_VALUE_LIST,
  OPD_VALUE_TENSOR,
  /* The rest occur in messages only. */
  OPD_VALUE_BYTES,     /* in `string` */
  OPD_VALUE_MAP,       /* in `list`: `len` pairs, so 2 * `len` items, each key before its value */
  OPD_VALUE_BIG_INT,   /* from 2^63 up, as the bits of `integer` */
  OPD_VALUE_EXTENSION, /* something that the wire can say and opd has no use for */
} opd_value_kind;

typedef struct opd_value opd_value;

typedef struct {
  const char *at; /* a STRING has a NUL after its `len` bytes */
  size_t len;
} opd_bytes;

typedef struct {
  const int64_t *at;
  size_t len;
} opd_ints;

typedef struct {
  opd_value *at;
  size_t len;
} opd_list;

struct opd_value {
  opd_value_kind kind;
  union {
    bool boolean;
    int64_t integer;
    double real;
    opd_bytes string;
    opd_ints ints;
    opd_list list;
    opd_tensor *tensor;
  };
};

/* Defines a constructor, in the C that is also C++. The widest member is zeroed by name: after a
 * memset, gcc builds the value on the stack, and the processor stalls on reading it back. */
#define OPD_VALUE_MAKER(name, KIND, parameters, assignments) \
  static inline opd_value opd_value_##name parameters {      \
    opd_value v;                                             \
    v.list.at = NULL;                                        \
    v.list.len = 0;                                          \
    v.kind = OPD_VALUE_##KIND;                               \
    (void)(assignments);                                     \
    return v;                                                \
  }
/* clang-format off */
OPD_VALUE_MAKER(none, NONE, (void), 0)
OPD_VALUE_MAKER(bool, BOOL, (bool x), v.boolean = x)
OPD_VALUE_MAKER(int, INT, (int64_t x), v.integer = x)
OPD_VALUE_MAKER(float, FLOAT, (double x), v.real = x)
OPD_VALUE_MAKER(string, STRING, (const char *x), (v.string.at = x, v.string.len = strlen(x)))
OPD_VALUE_MAKER(ints, INTS, (const int64_t *at, size_t len), (v.ints.at = at, v.ints.len = len))
OPD_VALUE_MAKER(list, LIST, (opd_value *at, size_t len), (v.list.at = at, v.list.len = len))
OPD_VALUE_MAKER(map, MAP, (opd_value *at, size_t pairs), (v.list.at = at, v.list.len = pairs))
OPD_VALUE_MAKER(tensor, TENSOR, (const opd_tensor *x), v.tensor = (opd_tensor *)x)
/* clang-format on */

/* A MAP of an array that holds key, value, key, value. */
#define OPD_VALUE_PAIRS(array) opd_value_map(array, sizeof(array) / sizeof(opd_value) / 2)

/* A Scalar (BOOL, INT or FLOAT) as a double. */
static inline double opd_value_number(const opd_value *scalar) {
  if (scalar->kind == OPD_VALUE_FLOAT) return scalar->real;
  return scalar->kind == OPD_VALUE_INT ? (double)scalar->integer : (double)scalar->boolean;
}

/* As in "a string", for messages. */
OPD_API const char *opd_value_kind_name(opd_value_kind kind);

/* The value of a MAP under `key`. NULL if there is none or it is nil, or `map` is no MAP. */
OPD_API opd_value *opd_value_get(const opd_value *map, const char *key);

/* Makes an owned LIST of `len` Nones, to be filled with owned values. */
OPD_API opd_status opd_value_new_list(size_t len, opd_value *out, opd_error *err);

/* Makes an owned copy. Tensors are retained, not copied. On failure `out` is None. */
OPD_API opd_status opd_value_copy(const opd_value *value, opd_value *out, opd_error *err);

/* Releases `count` owned values and leaves None in each. */
OPD_API void opd_value_clear(opd_value *values, size_t count);

#endif
