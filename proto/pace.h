/* pace.h: lets a loop over a peer's values give way, where the program has other things to do.
 * A million values take milliseconds in any loop. Only the daemon sets the hook, and only its loop
 * thread runs code that paces. See Note [Waiting holds no thread] for what may change meanwhile. */
#ifndef OPD_PACE_H
#define OPD_PACE_H

extern void (*opd_pace_hook)(void);
extern unsigned opd_pace_steps;

/* Counts a step of a microsecond at most. */
static inline void opd_pace(void) {
  enum { STEPS_PER_LOOK = 512 };
  if (opd_pace_hook && ++opd_pace_steps % STEPS_PER_LOOK == 0) opd_pace_hook();
}

#endif
