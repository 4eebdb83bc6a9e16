#include "pace.h"

void (*opd_pace_hook)(void);
unsigned opd_pace_steps;
