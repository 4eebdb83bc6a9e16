#include "limit.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "descriptors.h"
#include "keyset.h"
#include "message.h"
#include "ring.h"
#include "schema.h"

#define DEFAULT(field, flag, unit, usual, most, what) .field = (usual),
opd_limits opd_limit = {OPD_LIMITS(DEFAULT)};

#define ROW(field, flag, unit, usual, most, what) \
  {&opd_limit.field, #field, flag, unit, usual, most, what},
#define FIXED_ROW(name, unit, value, what) {NULL, #name, NULL, unit, value, value, what},
const opd_limit_row opd_limit_rows[] = {OPD_LIMITS(ROW) OPD_FIXED_LIMITS(FIXED_ROW)};

const opd_limit_row *opd_limit_find(const char *flag) {
  const opd_limit_row *row = opd_limit_rows;
  while (strcmp(row->flag, flag + strlen("--")) != 0) row++;
  return row;
}

/* The totals for messages. Each has room for the largest one, unless the machine is small. */
static size_t fit_sixteenth(size_t memory) {
  size_t wanted = opd_limit.max_message + OPD_MIB;
  if (wanted > memory / 8) wanted = memory / 8;
  return wanted > memory / 16 ? wanted : memory / 16;
}

void opd_limits_fit(size_t memory) {
  for (const opd_limit_row *row = opd_limit_rows; row->flag; row++) {
    if (*row->value == OPD_MOST_OF_TOTAL)
      *row->value = *row[-1].value - *row[-1].value / 8;
    else if (*row->value == OPD_SIXTEENTHS(1))
      *row->value = fit_sixteenth(memory);
    else if (*row->value > row->most)
      *row->value = memory / 16 * (SIZE_MAX - *row->value);
  }
  /* A host reads nothing while its kernel runs. */
  size_t usual = opd_limit_rows[OPD_LIMIT_stall_timeout].usual;
  if (opd_limit.stall_timeout == usual && usual < 2 * opd_limit.kernel_timeout)
    opd_limit.stall_timeout = 2 * opd_limit.kernel_timeout;
}

static atomic_size_t refusals[OPD_LIMIT_COUNT]; /* libopd refuses on any thread */

void (*opd_limit_hook)(const opd_limit_row *row, const char *cause);

size_t opd_limit_refusals(const opd_limit_row *row) { return refusals[row - opd_limit_rows]; }

void opd_limit_refuse(opd_error *err, const opd_limit_row *row, opd_status code, const char *format,
                      ...) {
  refusals[row - opd_limit_rows]++;
  char cause[OPD_MESSAGE_SIZE / 4];
  if (format) {
    va_list args;
    va_start(args, format);
    (void)vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
  } else {
    (void)snprintf(cause, sizeof cause, "past the limit of %zu for %s", opd_limit_value(row),
                   row->what);
  }
  if (opd_limit_hook) opd_limit_hook(row, cause);
  if (row->flag)
    opd_error_set(err, code, "%s (--%s)", cause, row->flag);
  else
    opd_error_set(err, code, "%s (%s, fixed)", cause, row->name);
}
