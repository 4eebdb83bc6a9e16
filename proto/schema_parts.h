/* schema_parts.h: what the files of the schema parser share. All run in the "C" locale, and put
 * what they make in the schema's arena. */
#ifndef OPD_SCHEMA_PARTS_H
#define OPD_SCHEMA_PARTS_H

#include "schema.h"
#include "schema_scan.h"

typedef struct {
  opd_scanner scan;
  opd_arena *arena;
  opd_error *err;
  int unnamed_sets; /* each bare `!` is given an alias set of its own */
} opd_schema_parser;

typedef struct {
  opd_bytes names[OPD_MAX_ALIAS_SETS];
  size_t count;
} opd_alias_sets;

/* What the alias annotations of one type say, all levels together. */
typedef struct {
  bool aliased, written;
  opd_alias_sets sets; /* those that it is in before the call */
} opd_aliasing;

/* schema_type.c. `aliasing` starts as zeros. */
opd_status opd_schema_parse_type(opd_schema_parser *p, opd_aliasing *aliasing,
                                 const opd_type **out);
bool opd_schema_sets_meet(const opd_alias_sets *a, const opd_alias_sets *b);

/* schema_literal.c: reads what follows `=`, if PyTorch would for that type. */
opd_status opd_schema_parse_literal(opd_schema_parser *p, const opd_type *type, opd_value *out);

/* schema_default.c: sets the argument's `default_value` from its `literal`, if that suits. */
opd_status opd_schema_box_default(opd_schema_parser *p, opd_argument *arg);

/* schema_print.c: sets the schema's `text`. */
opd_status opd_schema_print(opd_schema *schema, opd_error *err);

/* schema_print.c: printf into the arena. */
opd_status opd_schema_format(opd_schema_parser *p, const char **out, const char *format, ...)
    OPD_PRINTF(3);

/* The letters that may follow a backslash in a string, and what each stands for. */
#define OPD_ESCAPE_LETTERS "\\'\"abfntv"
#define OPD_ESCAPED_BYTES "\\'\"\a\b\f\n\t\v"

static inline const opd_type *opd_type_without_optional(const opd_type *type) {
  return type->kind == OPD_TYPE_OPTIONAL ? type->element : type;
}

#endif
