/* Skeletons in Python. Each is a script that uses the package. */
#include <stdio.h>

#include "gen.h"

static void write_type(const opd_type *type) {
  switch (type->kind) {
    case OPD_TYPE_TENSOR: printf("opd.Tensor"); break;
    case OPD_TYPE_INT: printf("int"); break;
    case OPD_TYPE_FLOAT: printf("float"); break;
    case OPD_TYPE_BOOL: printf("bool"); break;
    case OPD_TYPE_SCALAR: printf("bool | int | float"); break;
    case OPD_TYPE_OPAQUE: printf("object"); break;
    case OPD_TYPE_LIST:
      printf("list[");
      write_type(type->element);
      putchar(']');
      break;
    case OPD_TYPE_OPTIONAL:
      write_type(type->element);
      printf(" | None");
      break;
    default: printf("str"); break;
  }
}

/* A keyword-only argument comes under its own name, which Python may not be able to declare. */
static bool can_name_keywords(const opctl_skeleton *skeleton) {
  for (size_t i = 0; i < skeleton->schema->nargs; i++) {
    const opd_argument *arg = &skeleton->schema->args[i];
    if (arg->keyword_only && strcmp(arg->name, skeleton->names[i]) != 0) return false;
  }
  return true;
}

static void write_parameters(const opctl_skeleton *skeleton) {
  const opd_argument *args = skeleton->schema->args;
  for (size_t i = 0; i < skeleton->schema->nargs; i++) {
    if (args[i].keyword_only && (i == 0 || !args[i - 1].keyword_only)) {
      if (!can_name_keywords(skeleton)) {
        printf("%s    **kwargs: object,\n", i ? "    /,\n" : "");
        return;
      }
      puts("    *,");
    }
    printf("    %s: ", skeleton->names[i]);
    write_type(args[i].type);
    puts(",");
  }
}

static void write_returns(const opd_schema *schema) {
  if (schema->nreturns != 1) printf(schema->nreturns ? "tuple[" : "None");
  for (size_t i = 0; i < schema->nreturns; i++) {
    if (i) printf(", ");
    write_type(schema->returns[i].type);
  }
  if (schema->nreturns > 1) putchar(']');
}

static void write_python(const opctl_skeleton *skeleton) {
  const char *op = skeleton->schema->name;
  printf("\"\"\"A %s for %s. Serve it to a running daemon:\n\n",
         skeleton->is_rule ? "batching rule" : "kernel", op);
  printf("python %s.py\n\"\"\"\n\nimport opd\n\nc = opd.connect()\n\n\n# ", skeleton->file);
  opctl_gen_print_schema(skeleton->schema);
  if (skeleton->is_rule)
    printf(
        "\n# Each tensor is followed by its batch dimension, or by None. Under nested vmaps a "
        "tensor has no"
        "\n# elements to read, so compute with operators."
        "\n@c.batch_rule(\"%s\", override=True)\ndef rule(\n",
        op);
  else
    printf("\n@c.kernel(\"%s\", \"%s\", override=True)\ndef compute(\n", op, skeleton->key);
  write_parameters(skeleton);
  printf(") -> ");
  write_returns(skeleton->schema);
  printf(":\n    # YOUR LOGIC GOES HERE, in place of the next line, which runs %s.\n",
         skeleton->is_rule ? "the covered rule or the slow fallback" : "the covered kernel");
  puts("    return opd.current_frame().redispatch()\n\n");
  puts("print(\"serving\", flush=True)\nc.serve_forever()");
}

const opctl_language opctl_language_python = {
    "python",
    " and as assert async await break class continue def del elif else except finally for from"
    " global if import in is lambda nonlocal not or pass raise return try while with yield"
    " c kwargs opd ",
    write_python};
