#include "layers.h"

#include "mode.h"
#include "vmap.h"

opd_status opd_layers_register(opd_error *err) {
  OPD_TRY(opd_modes_register(err));
  return opd_vmap_register(err);
}
