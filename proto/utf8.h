/* utf8.h: checks text before it goes to a peer, whose decoder may give up on a single bad byte. */
#ifndef OPD_UTF8_H
#define OPD_UTF8_H

#include <stddef.h>

/* How many bytes at the start of `text` are well-formed UTF-8. */
size_t opd_utf8_valid(const char *text, size_t len);

#endif
