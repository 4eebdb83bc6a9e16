/* product_panels.h: keeps the constant b of a product as panels. See Note [Packed once]. */
#ifndef OPD_PRODUCT_PANELS_H
#define OPD_PRODUCT_PANELS_H

#include "product_plan.h"

/* Where they pay and can be had, puts panels in the place of a single product's b, and their plan
 * in the place of `plan`. The result keeps every bit. */
opd_status opd_product_find_panels(opd_ctx *cx, opd_product *product, opd_product_plan *plan);

#endif
