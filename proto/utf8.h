/* utf8.h: checks text before it goes to a peer, whose decoder may give up on a single bad byte. */
#ifndef OPD_UTF8_H
#define OPD_UTF8_H

#include <stddef.h>
#include <stdint.h>

/* Reads the first character of `left` bytes, which is not 0, and gives its length. That is 0 if it
 * is cut short, overlong, a surrogate or too big. */
size_t opd_utf8_read(const char *text, size_t left, uint32_t *out);

/* How many bytes at the start of `text` are well-formed UTF-8. */
size_t opd_utf8_valid(const char *text, size_t len);

#endif
