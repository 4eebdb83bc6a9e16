/* gen.h: what the writers of skeletons share. They write to the standard output.
 *
 * A schema is some client's text. The parser has made sure that its names are identifiers, but a
 * language may have its own use for one, and a string default may hold anything. */
#ifndef OPCTL_GEN_H
#define OPCTL_GEN_H

#include "schema.h"

typedef struct {
  const opd_schema *schema; /* the operator's, or that of its rules */
  bool is_rule;
  const char *key;
  const char *file;   /* a name to suggest, with no extension */
  const char **names; /* for the arguments and then the returns: distinct, and safe to declare */
} opctl_skeleton;

/* Writes the schema's text so that it can't end a comment or hide a part of one. It still reads
 * back as the same schema. */
void opctl_gen_print_schema(const opd_schema *schema);

/* Whether `items[index]` is the batch dimension of the item before it. */
static inline bool opctl_gen_is_batch_dim(const opctl_skeleton *skeleton, const opd_argument *items,
                                          size_t index) {
  return skeleton->is_rule && index > 0 && opd_type_is_batched(items[index - 1].type);
}

typedef struct {
  const char *name;
  const char *reserved; /* keywords and the skeleton's own names, each between two spaces */
  void (*write)(const opctl_skeleton *skeleton);
} opctl_language;

extern const opctl_language opctl_language_c, opctl_language_python;

#endif
