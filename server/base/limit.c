#include "limit.h"

#define DEFAULT(field, flag, unit, usual, most, what) .field = (usual),
opd_limits opd_limit = {OPD_LIMITS(DEFAULT)};

#define ROW(field, flag, unit, usual, most, what) \
  {&opd_limit.field, #field, flag, unit, most, what},
const opd_limit_row opd_limit_rows[] = {OPD_LIMITS(ROW)};

void opd_limit_describe(opd_error *err, const opd_limit_row *row) {
  opd_error_set(err, OPD_RESOURCE_EXHAUSTED, "past the limit of %zu for %s (--%s)", *row->value,
                row->what, row->flag);
}
