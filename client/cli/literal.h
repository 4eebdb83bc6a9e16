/* literal.h: reads a value as people type one, in the manner of Python or of JSON. */
#ifndef OPCTL_LITERAL_H
#define OPCTL_LITERAL_H

#include "arena.h"

/* `out` borrows from the arena. A list stays a list, for the daemon to read by the schema, unless a
 * suffix such as ":float16" makes it a tensor. "@x.npy" is the tensor in that file; trouble with
 * the file, as against a mistake in the text, is OPD_FAILED_PRECONDITION. */
opd_status opctl_literal_parse(const char *text, opd_arena *arena, opd_value *out, opd_error *err);

/* The length of the name in "name=value", or 0 if the word is not of that form. */
size_t opctl_literal_name_length(const char *word);

#endif
