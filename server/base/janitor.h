/* janitor.h: a thread that gives large memory back to the system. It runs only while it has work.
 */
#ifndef OPD_JANITOR_H
#define OPD_JANITOR_H

#include "discard.h"

/* For opd_discard_hook. If the thread is far behind or can't start, the caller does the work. */
extern const opd_discarder opd_janitor;

#endif
