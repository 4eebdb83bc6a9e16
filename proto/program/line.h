/* line.h: reads the words and literals of one line of a program's text. */
#ifndef OPD_LINE_H
#define OPD_LINE_H

#include "arena.h"

/* The escapes of one letter, and what each stands for. */
#define OPD_LINE_LETTERS "\\\"nrtabfv'/"
#define OPD_LINE_ESCAPED "\\\"\n\r\t\a\b\f\v'/"

typedef struct {
  const char *at; /* the rest of the line, which is UTF-8 and ends in a NUL */
  opd_arena *arena;
  opd_error *err;
} opd_line;

/* All of these first skip blanks. */

char opd_line_peek(opd_line *line); /* NUL at the end, or at a comment */
bool opd_line_accept(opd_line *line, char symbol);
opd_bytes opd_line_word(opd_line *line, const char *chars); /* as many as there are, or none */

/* These put a string in the arena. */
opd_status opd_line_string(opd_line *line, opd_bytes *out);
opd_status opd_line_literal(opd_line *line, opd_value *out);

/* Fails with "expected <what>, got <what is next>". */
void opd_line_complain(opd_line *line, const char *what);
#define opd_line_fail(line, what) (opd_line_complain(line, what), OPD_INVALID_ARGUMENT)

/* Takes a character off well-formed UTF-8. */
uint32_t opd_line_take_character(const char **at);

#endif
