/* spin.h: decides how long to poll for a peer before sleeping.
 *
 * Note [Poll, yield, sleep]: waking a sleeping core is most of a quick round trip, so both ends
 * poll for a moment first. They yield between polls, since the peer may need this very core, and
 * they stop polling while their waits outlast it anyway. */
#ifndef OPD_SPIN_H
#define OPD_SPIN_H

#include <stdbool.h>
#include <stdint.h>

/* All zeros doesn't poll until a wait has been short. */
typedef struct {
  int64_t until; /* when polling for this wait stops; 0 between waits */
  int credit;    /* long waits to go before polling is given up */
} opd_spin;

void opd_spin_begin(opd_spin *spin);

/* Yields and gives true if it is worth polling once more. Else the caller should sleep. */
bool opd_spin_again(const opd_spin *spin);

/* Call when what was awaited has come, by polling or after a sleep. Once a wait counts. */
void opd_spin_end(opd_spin *spin);

#endif
