/* screen.h: the standard output as a sequence of frames. On a terminal each takes the place of the
 * last, and is cut to fit; elsewhere they follow one another, whole. */
#ifndef OPCTL_SCREEN_H
#define OPCTL_SCREEN_H

#include <stdbool.h>

#include "opd/status.h"

/* A terminal is restored by closing, and by any signal that ends or stops the process. */
void opctl_screen_open(void);
void opctl_screen_close(void);

typedef struct {
  int rows, columns; /* 0 if it is no terminal */
} opctl_screen_size;

opctl_screen_size opctl_screen_begin(void);
/* Adds someone's text to the line, escaped. It takes `width` columns, or with 0 what it needs. */
void opctl_screen_name(const char *name, int width);
OPD_PRINTF(1) void opctl_screen_print(const char *format, ...);
void opctl_screen_emphasize(void); /* the line that is about to begin */
void opctl_screen_end_line(void);
bool opctl_screen_end(void); /* false if the output has failed */

typedef enum { OPCTL_TIME_IS_UP, OPCTL_REDRAW, OPCTL_QUIT } opctl_screen_event;

/* `until` is by opctl_seconds. */
opctl_screen_event opctl_screen_wait(double until);

#endif
