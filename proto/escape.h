/* escape.h: keeps someone else's text from acting on whatever shows it.
 *
 * Note [Text stays text]: each byte of an active character, and each that is not UTF-8, is written
 * as \xNN. What is left can't end a line, move a cursor or reorder its neighbours. A backslash
 * stays as it is, so escaping twice changes nothing. A format with special characters of its own,
 * such as CSV or HTML, quotes those as well. */
#ifndef OPD_ESCAPE_H
#define OPD_ESCAPE_H

#include <stdio.h>

#include "opd/value.h"

enum { OPD_ESCAPE_GROWTH = 4 }; /* the most bytes that one becomes */

/* Whether a terminal or an editor might act on a code point: it is a control, breaks a line,
 * changes the direction, or has no width. None is past U+FFFF. */
bool opd_is_active(uint32_t point);

/* How many bytes at the start of `text` need no escape. */
size_t opd_escape_span(opd_bytes text);

/* Moves as much of `*text` to `out` as fits before a NUL, and gives the length written. The ASCII
 * characters in `spared` are not escaped. `size` is more than OPD_ESCAPE_GROWTH. */
size_t opd_escape(char *out, size_t size, opd_bytes *text, const char *spared);

/* Writes `text` as a part of one line, and gives the number of bytes written. */
size_t opd_escape_write(FILE *to, opd_bytes text);

#endif
