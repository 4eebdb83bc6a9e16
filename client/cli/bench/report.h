/* report.h: shows the runs as a table, JSON, CSV or a page. Failures to write are left in the
 * stream's error flag. */
#ifndef OPCTL_REPORT_H
#define OPCTL_REPORT_H

#include <stdio.h>

#include "result.h"
#include "settings.h"

typedef struct {
  const opctl_settings *settings;
  const char *version, *capability; /* the daemon's */
  opctl_result *runs;
  size_t nruns;              /* at least 1 */
  const opctl_result *found; /* by a search: the highest rate that passed, or NULL */
} opctl_report;

void opctl_report_table(FILE *to, const opctl_report *report);
void opctl_report_csv(FILE *to, const opctl_report *report);
void opctl_report_html(FILE *to, const opctl_report *report);
opd_status opctl_report_json(const opctl_report *report, opd_arena *arena, opd_error *err);

/* What the formats share */

typedef struct {
  const char *heading; /* for people */
  const char *key;     /* for programs */
  int decimals;
  double value; /* NaN if there is none */
} opctl_cell;

enum { OPCTL_COLUMNS = 14 };
typedef struct {
  opctl_cell at[OPCTL_COLUMNS];
} opctl_row;

opctl_row opctl_report_row(const opctl_result *run);

/* Whether a column tells people anything: a size that is not swept is in the calls' labels. */
bool opctl_report_shows(const opctl_report *report, int column);

/* The run that stands for all: what a search found, else the one with the most calls a second. */
const opctl_result *opctl_report_best(const opctl_report *report);

/* These give `say` the lines that go above and below the figures, as plain text. */
typedef void opctl_say(FILE *to, const char *line);
void opctl_report_preamble(FILE *to, const opctl_report *report, opctl_say *say);
void opctl_report_notes(FILE *to, const opctl_report *report, opctl_say *say);

#endif
