/* help.h: prints `opd --help`. */
#ifndef OPD_HELP_H
#define OPD_HELP_H

void opd_help_begin(void);
void opd_help_add(const char *name, const char *unit, const char *help); /* one flag */
void opd_help_end(void);                                                 /* with the limits */

#endif
