/* layers.h: the kernels that the daemon has above the backends. */
#ifndef OPD_LAYERS_H
#define OPD_LAYERS_H

#include "opd/status.h"

/* Call it once the built-in operators are defined. */
opd_status opd_layers_register(opd_error *err);

#endif
