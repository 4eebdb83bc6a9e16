/* Skeletons in C. Each is a kernel library, so it runs in a host or in the daemon. */
#include <stdio.h>

#include "gen.h"
#include "opd/box.h"

enum { MAX_KINDS = 16, WIDTH = 100 };

/* A row of box.h. In `plumbing`, `$` is the parameter: it boxes an argument, or it is the member of
 * a boxed result that the parameter takes. */
typedef struct {
  const char *name;
  const char *type;
  opd_param param;
  const char *plumbing;
} kind;

#define ROW(name, type, spelling, role, unboxer) \
  name, #type, { spelling, OPD_IS_##role }
#define KIND(name, plumbing) \
  { OPD_KIND_##name(ROW, #name), plumbing }
#define OR_NONE(boxed) "$ ? " boxed " : opd_value_none()"
#define LIST "opd_value_list($.at, $.len)"
#define NAME_OF(what) "opd_value_string(opd_" what "_name($))"

static const kind kinds[] = {
    KIND(Tensor, "opd_value_tensor($)"),
    KIND(MutTensor, "opd_value_tensor($)"),
    KIND(OptTensor, OR_NONE("opd_value_tensor($)")),
    KIND(OptMutTensor, OR_NONE("opd_value_tensor($)")),
    KIND(TensorList, LIST),
    KIND(MutTensorList, LIST),
    KIND(OptTensorList, LIST),
    KIND(Int, "opd_value_int($)"),
    KIND(OptInt, OR_NONE("opd_value_int(*$)")),
    KIND(IntList, "opd_value_ints($.at, $.len)"),
    KIND(OptIntList, OR_NONE("opd_value_ints($->at, $->len)")),
    KIND(Float, "opd_value_float($)"),
    KIND(OptFloat, OR_NONE("opd_value_float(*$)")),
    KIND(FloatList, LIST),
    KIND(OptFloatList, OR_NONE("opd_value_list($->at, $->len)")),
    KIND(Bool, "opd_value_bool($)"),
    KIND(OptBool, OR_NONE("opd_value_bool(*$)")),
    KIND(BoolList, LIST),
    KIND(Scalar, "*$"),
    KIND(OptScalar, OR_NONE("*$")),
    KIND(Str, "opd_value_string($)"),
    KIND(OptStr, OR_NONE("opd_value_string($)")),
    KIND(ScalarType, NAME_OF("dtype")),
    KIND(OptScalarType, OR_NONE(NAME_OF("dtype"))),
    KIND(Device, NAME_OF("device")),
    KIND(OptDevice, OR_NONE(NAME_OF("device"))),
    KIND(OptLayout, OR_NONE("opd_value_string(\"strided\")")),
    KIND(MemoryFormat, NAME_OF("format")),
    KIND(OptMemoryFormat, OR_NONE(NAME_OF("format"))),
    KIND(OptGenerator, OR_NONE("*$")),
    KIND(BatchDims, LIST),
    KIND(RetTensor, ".tensor"),
    KIND(RetTensorList, ""),
    KIND(RetInt, ".integer"),
    KIND(RetFloat, ".real"),
    KIND(RetBool, ".boolean"),
    KIND(RetScalar, ""),
    KIND(RetStr, ""),
    KIND(RetBatchDim, ""),
    KIND(RetBatchDims, ""),
};

/* These two are spelt like others, and chosen by their place. */
static const kind batch_dim =
    KIND(BatchDim, "$ == OPD_UNBATCHED ? opd_value_none() : opd_value_int($)");
static const kind optional_result = KIND(RetOptTensor, "");

/* Asks the check that registration makes, so the two can't disagree. */
static bool suits(const kind *k, const opd_argument *item, bool is_result) {
  opd_schema alone = {
      .name = "", .args = item, .nargs = !is_result, .returns = item, .nreturns = is_result};
  opd_error ignored;
  return opd_schema_check_kernel(&alone, &(opd_kernel){NULL, &k->param, 1}, &ignored) == OPD_OK;
}

/* Operators that take a mask of bools give None for the results that it leaves out. */
static bool has_mask(const opd_schema *schema) {
  for (size_t i = 0; i < schema->nargs; i++) {
    const opd_type *type = schema->args[i].type;
    if (type->kind == OPD_TYPE_LIST && type->element->kind == OPD_TYPE_BOOL) return true;
  }
  return false;
}

/* The kind of parameter `index`, or NULL if its type has none. */
static const kind *kind_at(const opctl_skeleton *skeleton, size_t index) {
  const opd_schema *schema = skeleton->schema;
  bool is_result = index >= schema->nargs;
  const opd_argument *item =
      is_result ? &schema->returns[index - schema->nargs] : &schema->args[index];
  if (!is_result && opctl_gen_is_batch_dim(skeleton, schema->args, index) &&
      suits(&batch_dim, item, false))
    return &batch_dim;
  if (has_mask(schema) && suits(&optional_result, item, is_result)) return &optional_result;
  for (const kind *k = kinds; k < kinds + sizeof kinds / sizeof *kinds; k++)
    if (suits(k, item, is_result)) return k;
  return NULL;
}

static void write_marker(const opctl_skeleton *skeleton) {
  printf("  /* YOUR LOGIC GOES HERE, in place of the rest, which runs %s. */\n",
         skeleton->is_rule ? "the covered rule or the slow fallback" : "the covered kernel");
}

/* Separates the items of a list, and breaks its line before one of `len` would overflow. */
static int write_comma(int column, size_t len, int indent) {
  if (column + (int)len + (int)strlen(", ) {") <= WIDTH) return column + printf(", ");
  printf(",\n%*s", indent, "");
  return indent;
}

static void write_typed(const opctl_skeleton *skeleton, const char *function) {
  size_t nargs = skeleton->schema->nargs;
  size_t nresults = skeleton->schema->nreturns;
  int indent = printf("static opd_status %s(", function);
  int column = indent + printf("opd_ctx *cx");
  for (size_t i = 0; i < nargs + nresults; i++) {
    const char *type = kind_at(skeleton, i)->type;
    column = write_comma(column, strlen(type) + 1 + strlen(skeleton->names[i]), indent);
    column += printf("%s%s%s", type, strchr(type, '*') ? "" : " ", skeleton->names[i]);
  }
  puts(") {");
  write_marker(skeleton);
  if (nargs) puts("  opd_value args[] = {");
  for (size_t i = 0; i < nargs; i++) {
    printf("      ");
    for (const char *c = kind_at(skeleton, i)->plumbing; *c; c++)
      *c == '$' ? printf("%s", skeleton->names[i]) : putchar(*c);
    puts(",");
  }
  if (nargs) puts("  };");
  if (nresults) printf("  opd_value results[%zu];\n", nresults);
  printf("  OPD_TRY(opd_ctx_redispatch(cx, %s, %s));\n", nargs ? "args" : "NULL",
         nresults ? "results" : "NULL");
  for (size_t i = 0; i < nresults; i++)
    printf("  *%s = results[%zu]%s;\n", skeleton->names[nargs + i], i,
           kind_at(skeleton, nargs + i)->plumbing);
  puts("  return OPD_OK;\n}");
  indent = printf("OPD_BOX(");
  column = indent + printf("%s", function);
  for (size_t i = 0; i < nargs + nresults; i++) {
    column = write_comma(column, strlen(kind_at(skeleton, i)->name), indent);
    column += printf("%s", kind_at(skeleton, i)->name);
  }
  puts(");");
}

static void write_boxed(const opctl_skeleton *skeleton, const char *function) {
  const opd_schema *schema = skeleton->schema;
  printf("static opd_status %s(opd_ctx *cx, const opd_value *args, opd_value *results) {\n",
         function);
  puts("  /* OPD_BOX has no form for this schema, so its values are boxed: see opd/value.h.");
  for (size_t i = 0; i < schema->nargs; i++)
    printf("   *   args[%zu]: %s %s\n", i, schema->args[i].type->text, schema->args[i].name);
  for (size_t i = 0; i < schema->nreturns; i++)
    printf("   *   results[%zu]: %s\n", i, schema->returns[i].type->text);
  puts("   */");
  write_marker(skeleton);
  puts("  return opd_ctx_redispatch(cx, args, results);\n}");
  printf("static const opd_kernel %s_kernel = {.run = %s};\n", function, function);
}

static void write_head(const opctl_skeleton *skeleton) {
  const char *file = skeleton->file;
  printf("/* A %s for %s. Build it, and serve it to a running daemon:\n *\n",
         skeleton->is_rule ? "batching rule" : "kernel", skeleton->schema->name);
  printf(" *   cc -shared -fPIC $(pkg-config --cflags opd) %s.c -o %s.so\n", file, file);
  printf(" *   opctl host %s.so\n *\n", file);
  printf(" * For a built-in operator, `opd --load %s.so` runs it inside the daemon. */\n", file);
  puts("#include <opd/library.h>\n");
  printf("/* ");
  opctl_gen_print_schema(skeleton->schema);
  if (skeleton->is_rule)
    printf(
        "\n *\n"
        " * Each tensor is followed by its batch dimension. For one that has none, that is "
        "OPD_UNBATCHED,\n"
        " * or None if it is boxed. Under nested vmaps a tensor has no `data`, so compute with "
        "opd_ctx_call.");
  puts(" */");
}

static void write_c(const opctl_skeleton *skeleton) {
  const char *function = skeleton->is_rule ? "rule" : "compute";
  size_t count = skeleton->schema->nargs + skeleton->schema->nreturns;
  bool is_typed = count > 0 && count <= MAX_KINDS;
  for (size_t i = 0; is_typed && i < count; i++) is_typed = kind_at(skeleton, i) != NULL;
  write_head(skeleton);
  if (is_typed)
    write_typed(skeleton, function);
  else
    write_boxed(skeleton, function);
  puts("\nstatic const opd_impl impls[] = {");
  printf("    {\"%s\", \"%s\", &%s_kernel, .override = true},\n", skeleton->schema->name,
         skeleton->key, function);
  puts("    {0},\n};\nOPD_LIBRARY(impls);");
}

const opctl_language opctl_language_c = {
    "c",
    " alignas alignof asm auto bool break case char const constexpr continue default do double else"
    " enum errno extern false float for goto i386 if inline int linux long nullptr register "
    "restrict"
    " return short signed sizeof static static_assert struct switch thread_local true typedef "
    "typeof"
    " typeof_unqual union unix unsigned void volatile while args compute cx results rule ",
    write_c};
