/* convolve_panels.h: keeps the panels of a convolution's constant weight. */
#ifndef OPD_CONVOLVE_PANELS_H
#define OPD_CONVOLVE_PANELS_H

#include "convolve_plan.h"
#include "opd/kernel.h"

/* Gives a complete plan its `conv.panels`, if its loop reads any and they can be had. See Note
 * [Panels] in cpu/convolution.h, and Note [Packed once] in constant.h. */
opd_status opd_conv_find_panels(opd_ctx *cx, const opd_tensor *weight, opd_conv_plan *plan);

#endif
