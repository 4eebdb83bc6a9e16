/* Types, as in `Tensor(a!)?[]`, and their alias annotations. */
#include <stdlib.h>

#include "limit.h"
#include "schema_parts.h"

static const opd_type nothing = {OPD_TYPE_OPAQUE, NULL, 0, "NoneType", ""};

static const struct {
  const char *names;
  opd_type_kind kind;
  const char *printed_as; /* if not as written */
} base_types[] = {
    {"Tensor", OPD_TYPE_TENSOR},
    {"int SymInt", OPD_TYPE_INT},
    {"DeviceIndex ConstQuantizerPtr", OPD_TYPE_INT, "int"},
    {"float SymFloat", OPD_TYPE_FLOAT},
    {"bool SymBool", OPD_TYPE_BOOL},
    {"Scalar", OPD_TYPE_SCALAR},
    {"str", OPD_TYPE_STRING},
    {"ScalarType", OPD_TYPE_DTYPE},
    {"Device", OPD_TYPE_DEVICE},
    {"Layout", OPD_TYPE_LAYOUT},
    {"MemoryFormat", OPD_TYPE_FORMAT},
    {"Generator Storage Stream QScheme Quantizer Capsule complex Any AnyClassType AnyEnumType",
     OPD_TYPE_OPAQUE},
    {"None NoneType", OPD_TYPE_OPTIONAL, "NoneType"}, /* its one value can be sent */
};

/* Orders sets as PyTorch prints `a|b|*`: the wildcard, then backwards. */
static int compare_sets(opd_bytes a, opd_bytes b) {
  if ((a.at[0] == '*') != (b.at[0] == '*')) return a.at[0] == '*' ? -1 : 1;
  int order = memcmp(b.at, a.at, a.len < b.len ? a.len : b.len);
  return order ? order : (b.len > a.len) - (b.len < a.len);
}

static opd_status add_set(opd_alias_sets *sets, opd_bytes name, opd_error *err) {
  size_t at = 0;
  while (at < sets->count && compare_sets(sets->names[at], name) < 0) at++;
  if (at < sets->count && compare_sets(sets->names[at], name) == 0) return OPD_OK;
  if (sets->count == OPD_MAX_ALIAS_SETS)
    return opd_refuse(err, max_alias_sets, OPD_RESOURCE_EXHAUSTED,
                      "a type has more than the limit of %d alias sets", OPD_MAX_ALIAS_SETS);
  memmove(&sets->names[at + 1], &sets->names[at], (sets->count++ - at) * sizeof name);
  sets->names[at] = name;
  return OPD_OK;
}

bool opd_schema_sets_meet(const opd_alias_sets *a, const opd_alias_sets *b) {
  for (size_t i = 0, j = 0; i < a->count && j < b->count;) {
    int order = compare_sets(a->names[i], b->names[j]);
    if (order == 0) return true;
    i += order < 0;
    j += order > 0;
  }
  return false;
}

/* Reads `a|b`, and gives its canonical text. */
static opd_status parse_sets(opd_schema_parser *p, opd_alias_sets *sets, const char **text) {
  do {
    opd_bytes name = p->scan.token;
    if (!opd_scan_accept(&p->scan, "*")) OPD_TRY(opd_scan_name(&p->scan, "an alias set", &name));
    OPD_TRY(add_set(sets, name, p->err));
  } while (opd_scan_accept(&p->scan, "|"));
  *text = "";
  for (size_t i = 0; i < sets->count; i++)
    OPD_TRY(opd_schema_format(p, text, "%s%s%.*s", *text, i ? "|" : "", OPD_SPAN(sets->names[i])));
  return OPD_OK;
}

/* Reads what is left of `(a|b! -> c)` after the parenthesis. */
static opd_status parse_named_sets(opd_schema_parser *p, opd_aliasing *aliasing, opd_type *type) {
  opd_alias_sets before = {0}, after = {0};
  const char *from, *to;
  OPD_TRY(parse_sets(p, &before, &from));
  bool written = opd_scan_accept(&p->scan, "!");
  to = from;
  if (opd_scan_accept(&p->scan, "->")) OPD_TRY(parse_sets(p, &after, &to));
  OPD_TRY(opd_scan_expect(&p->scan, ")"));
  for (size_t i = 0; i < before.count; i++)
    OPD_TRY(add_set(&aliasing->sets, before.names[i], p->err));
  aliasing->aliased = true;
  aliasing->written |= written;
  bool moves = strcmp(from, to) != 0;
  return opd_schema_format(p, &type->annotation, "(%s%s%s%s)", from, written ? "!" : "",
                           moves ? " -> " : "", moves ? to : "");
}

/* Reads an annotation, if there is one. */
static opd_status parse_annotation(opd_schema_parser *p, opd_aliasing *aliasing, opd_type *type) {
  if (opd_scan_accept(&p->scan, "(")) {
    if (!opd_scan_accept(&p->scan, "$")) return parse_named_sets(p, aliasing, type);
    /* A bare `!` as it is printed. See Note [Canonical text reads back]. */
    if (p->scan.kind != OPD_TOKEN_NUMBER) return opd_scan_fail(&p->scan, "a number");
    opd_scan_next(&p->scan);
    OPD_TRY(opd_scan_expect(&p->scan, "!"));
    OPD_TRY(opd_scan_expect(&p->scan, "->"));
    OPD_TRY(opd_scan_expect(&p->scan, ")"));
  } else if (!opd_scan_accept(&p->scan, "!")) {
    return OPD_OK;
  }
  aliasing->aliased = aliasing->written = true;
  return opd_schema_format(p, &type->annotation, "($%d! -> )", p->unnamed_sets++);
}

static opd_status new_type(opd_schema_parser *p, int depth, opd_type_kind kind,
                           const opd_type *element, opd_type **out) {
  if (depth > OPD_MAX_TYPE_DEPTH)
    return opd_refuse(p->err, max_type_depth, OPD_RESOURCE_EXHAUSTED,
                      "a type nests deeper than the limit of %d", OPD_MAX_TYPE_DEPTH);
  *out = opd_arena_alloc(p->arena, 1, sizeof **out);
  if (!*out) return opd_no_memory(p->err);
  **out = (opd_type){.kind = kind, .element = element, .text = "", .annotation = ""};
  return OPD_OK;
}

static opd_status parse_nested(opd_schema_parser *p, int depth, opd_aliasing *aliasing,
                               opd_type **out);

/* Reads the `(int, str)` of a tuple or container. Only the text matters, as none can be sent.
 * `arity` is 0 where any number will do. */
static opd_status parse_members(opd_schema_parser *p, int depth, size_t arity, opd_type *type) {
  char *text = malloc((size_t)3 * OPD_MAX_SCHEMA_SIZE); /* "None," grows most, to "NoneType, " */
  if (!text) return opd_no_memory(p->err);
  char *end = stpcpy(text, type->text);
  *end++ = '(';
  opd_status status = opd_scan_expect(&p->scan, "(");
  int unnamed_sets = p->unnamed_sets;
  for (size_t i = 0; status == OPD_OK && (arity ? i < arity : !opd_scan_is(&p->scan, ")")); i++) {
    opd_aliasing dropped = {0};
    opd_type *member = NULL;
    if (i > 0) status = opd_scan_expect(&p->scan, ",");
    if (status == OPD_OK) status = parse_nested(p, depth + 1, &dropped, &member);
    if (status == OPD_OK) end = stpcpy(stpcpy(end, i ? ", " : ""), member->text);
  }
  p->unnamed_sets = unnamed_sets;
  if (status == OPD_OK) status = opd_scan_expect(&p->scan, ")");
  if (status == OPD_OK)
    status = opd_schema_format(p, &type->text, "%.*s)", (int)(end - text), text);
  free(text);
  return status;
}

static opd_status parse_base(opd_schema_parser *p, int depth, opd_aliasing *aliasing,
                             opd_type **out) {
  OPD_TRY(new_type(p, depth, OPD_TYPE_OPAQUE, NULL, out));
  opd_type *type = *out;
  opd_bytes name = p->scan.token;
  if (opd_scan_is(&p->scan, "(")) return parse_members(p, depth, 0, type);
  OPD_TRY(opd_schema_format(p, &type->text, "%.*s", OPD_SPAN(name)));
  if (opd_span_among(name, "Await Future RRef Dict Union")) {
    opd_scan_next(&p->scan);
    size_t arity = opd_span_is(name, "Union") ? 0 : opd_span_is(name, "Dict") ? 2 : 1;
    OPD_TRY(parse_members(p, depth, arity, type));
    return parse_annotation(p, aliasing, type);
  }
  for (size_t i = 0; i < sizeof base_types / sizeof *base_types; i++) {
    if (!opd_span_among(name, base_types[i].names)) continue;
    opd_scan_next(&p->scan);
    type->kind = base_types[i].kind;
    if (type->kind == OPD_TYPE_OPTIONAL) type->element = &nothing;
    if (base_types[i].printed_as) type->text = base_types[i].printed_as;
    return parse_annotation(p, aliasing, type);
  }
  return opd_scan_fail(&p->scan, "a type, such as Tensor, int, float, bool, str or Tensor[],");
}

/* Makes `*type` optional, once its `?` has been read. Before a `[`, the annotation of the type
 * is printed after the `?`. See Note [Canonical text reads back]. */
static opd_status make_optional(opd_schema_parser *p, int depth, opd_aliasing *aliasing,
                                opd_type **type) {
  opd_type *element = *type;
  if (element->kind != OPD_TYPE_OPTIONAL) {
    OPD_TRY(new_type(p, depth, OPD_TYPE_OPTIONAL, element, type));
    OPD_TRY(opd_schema_format(p, &(*type)->text, "%s?", element->text));
  }
  if (opd_scan_is(&p->scan, "(") && !*element->annotation) {
    OPD_TRY(parse_annotation(p, aliasing, element));
    if (!opd_scan_is(&p->scan, "["))
      return opd_invalid(p->err, "an alias annotation goes before the '?', as in 'Tensor(a!)?'");
  }
  if (opd_scan_is(&p->scan, "[") && element != *type) {
    (*type)->annotation = element->annotation;
    element->annotation = "";
  }
  return OPD_OK;
}

static opd_status parse_size(opd_schema_parser *p, int *size) {
  *size = 0;
  for (size_t i = 0; i < p->scan.token.len; i++) {
    int digit = p->scan.token.at[i] - '0';
    if (digit < 0 || digit > 9) return opd_scan_fail(&p->scan, "a whole number");
    *size = *size * 10 + digit;
    if (*size > OPD_MAX_FIXED_SIZE)
      return opd_refuse(p->err, max_list_size, OPD_RESOURCE_EXHAUSTED,
                        "a list's size is over the limit of %d", OPD_MAX_FIXED_SIZE);
  }
  opd_scan_next(&p->scan);
  return OPD_OK;
}

/* Makes a list of `*type`, once its `[` has been read. */
static opd_status make_list(opd_schema_parser *p, int depth, bool sized, opd_aliasing *aliasing,
                            opd_type **type) {
  const opd_type *element = *type;
  OPD_TRY(new_type(p, depth, OPD_TYPE_LIST, element, type));
  opd_type *list = *type;
  if (sized) {
    OPD_TRY(parse_size(p, &list->fixed_size));
    OPD_TRY(opd_schema_format(p, &list->text, "%s[%d]", element->text, list->fixed_size));
  } else {
    OPD_TRY(opd_schema_format(p, &list->text, "%s[]", element->text));
  }
  OPD_TRY(opd_scan_expect(&p->scan, "]"));
  return parse_annotation(p, aliasing, list);
}

static opd_status parse_nested(opd_schema_parser *p, int depth, opd_aliasing *aliasing,
                               opd_type **out) {
  bool outermost = depth == 1;
  OPD_TRY(parse_base(p, depth, aliasing, out));
  for (;;) {
    if (opd_scan_accept(&p->scan, "?")) {
      OPD_TRY(make_optional(p, ++depth, aliasing, out));
    } else if (opd_scan_accept(&p->scan, "[")) {
      bool sized = outermost && p->scan.kind == OPD_TOKEN_NUMBER;
      OPD_TRY(make_list(p, ++depth, sized, aliasing, out));
      /* Only an argument's outermost list may have a size. */
      if (sized)
        return opd_scan_accept(&p->scan, "?") ? make_optional(p, depth + 1, aliasing, out) : OPD_OK;
    } else {
      return OPD_OK;
    }
  }
}

opd_status opd_schema_parse_type(opd_schema_parser *p, opd_aliasing *aliasing,
                                 const opd_type **out) {
  opd_type *type;
  OPD_TRY(parse_nested(p, 1, aliasing, &type));
  *out = type;
  return OPD_OK;
}
