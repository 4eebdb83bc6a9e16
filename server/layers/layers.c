#include "layers.h"

#include "autocast.h"
#include "mode.h"
#include "rules/rule.h"
#include "vmap.h"

opd_status opd_layers_register(opd_error *err) {
  OPD_TRY(opd_modes_register(err));
  OPD_TRY(opd_autocast_register(err));
  OPD_TRY(opd_vmap_register(err));
  return opd_rules_register(err);
}
