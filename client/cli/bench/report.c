/* What the formats share, and the two plain ones: the table and CSV. */
#include "report.h"

#include <inttypes.h>
#include <math.h>

#include "escape.h"

enum { LINE_SIZE = OPD_MESSAGE_SIZE + 512 };

#define SAY(...)                                    \
  do {                                              \
    char line[LINE_SIZE];                           \
    (void)snprintf(line, sizeof line, __VA_ARGS__); \
    say(to, line);                                  \
  } while (0)

opctl_row opctl_report_row(const opctl_result *run) {
  return (opctl_row){{
      {"N", "size", 0, (double)run->point.size},
      {"clients", "clients", 0, (double)run->point.clients},
      {"depth", "pipeline", 0, (double)run->point.depth},
      {"rate", "rate", 0, run->point.rate > 0 ? run->point.rate : NAN},
      {"offered/s", "offered_per_s", 0, run->offered_per_s},
      {"calls/s", "calls_per_s", 0, run->calls_per_s},
      {"p50 us", "p50_us", 1, run->latency.p50},
      {"p90 us", "p90_us", 1, run->latency.p90},
      {"p99 us", "p99_us", 1, run->latency.p99},
      {"p99.9 us", "p99.9_us", 1, run->latency.p999},
      {"max us", "max_us", 1, run->latency.max},
      {"errors", "errors", 0, (double)run->counts.errors},
      {"timeouts", "timeouts", 0, (double)run->counts.timeouts},
      {"unsent", "unsent", 0, (double)run->unsent},
  }};
}

bool opctl_report_shows(const opctl_report *report, int column) {
  const opctl_settings *s = report->settings;
  const char *key = opctl_report_row(report->runs).at[column].key;
  if (strcmp(key, "size") == 0) return s->sizes.len > 1;
  if (strcmp(key, "offered_per_s") == 0 || strcmp(key, "unsent") == 0)
    return s->search || *s->rates.at > 0;
  return strcmp(key, "rate") != 0;
}

const opctl_result *opctl_report_best(const opctl_report *report) {
  const opctl_result *best = report->runs;
  for (const opctl_result *run = best; run < report->runs + report->nruns; run++)
    if (run->calls_per_s > best->calls_per_s) best = run;
  return report->found ? report->found : best;
}

void opctl_report_preamble(FILE *to, const opctl_report *report, opctl_say *say) {
  const opctl_settings *s = report->settings;
  const opctl_result *best = opctl_report_best(report);
  if (best->ncalls > 1)
    SAY("A mix of %zu calls, from %s", best->ncalls, s->mix);
  else if (s->sizes.len > 1)
    SAY("%s at N = %" PRId64 ", and other sizes", best->each->label, best->point.size);
  else
    say(to, best->each->label);
  const char *open = s->poisson ? "open loop, Poisson arrivals" : "open loop, constant rate";
  SAY("opd %s (%s) over %s; %s; %g s after %g s of warm-up", report->version, report->capability,
      s->transport->name, s->search || *s->rates.at > 0 ? open : "closed loop", s->duration,
      s->warmup);
}

static void note_run(FILE *to, const opctl_result *run, bool searching, const char *which,
                     opctl_say *say) {
  if (run->cut_short) SAY("%sCut short after %.2f s: %s", which, run->seconds, run->cut_short);
  if (searching && run->point.rate == 0) SAY("%sA closed loop, to find the ceiling.", which);
  if (run->generator_limited)
    SAY("%sThe generator was the limit: busy %.0f%% of the time, and behind schedule %.0f%%.",
        which, 100 * run->busy, 100 * run->late);
  else if ((double)run->unsent > 0.01 * run->offered_per_s * run->seconds && !run->cut_short)
    SAY("%sCalls were due faster than answers came; more --clients or --pipeline may help.", which);
  if (run->missed) SAY("%sMissed %s.", which, run->missed);
  for (const opctl_call_result *call = run->each; call < run->each + run->ncalls; call++)
    if (call->first_error)
      SAY("%s%s failed %" PRId64 " times, first with: %s", which, call->label, call->counts.errors,
          call->first_error);
}

void opctl_report_notes(FILE *to, const opctl_report *report, opctl_say *say) {
  const opctl_result *best = opctl_report_best(report);
  if (best->ncalls > 1 && report->nruns > 1) SAY("In run %td:", best - report->runs + 1);
  for (const opctl_call_result *call = best->each;
       best->ncalls > 1 && call < best->each + best->ncalls; call++)
    SAY("%s: %" PRId64 " calls, p50 %.1f us, p99 %.1f us", call->label, call->counts.calls,
        call->latency.p50, call->latency.p99);
  for (size_t i = 0; i < report->nruns; i++) {
    char which[32] = "";
    if (report->nruns > 1) (void)snprintf(which, sizeof which, "Run %zu: ", i + 1);
    note_run(to, &report->runs[i], report->settings->search, which, say);
  }
  if (report->found)
    SAY("The highest rate with p99 within %g us is %.0f calls/s, in run %td.",
        report->settings->max_p99 * 1e6, best->point.rate, best - report->runs + 1);
}

/* The table */

static void say_plainly(FILE *to, const char *line) {
  opd_escape_write(to, opd_value_string(line).string);
  fputc('\n', to);
}

void opctl_report_table(FILE *to, const opctl_report *report) {
  int widths[OPCTL_COLUMNS] = {0};
  for (size_t i = 0; i < report->nruns; i++) {
    opctl_row row = opctl_report_row(&report->runs[i]);
    for (int k = 0; k < OPCTL_COLUMNS; k++) {
      int width = snprintf(NULL, 0, "%.*f", row.at[k].decimals, row.at[k].value);
      widths[k] = (int)fmax(widths[k], 2 + fmax(width, (double)strlen(row.at[k].heading)));
    }
  }
  opctl_report_preamble(to, report, say_plainly);
  fputs("\nrun", to);
  for (int k = 0; k < OPCTL_COLUMNS; k++)
    if (opctl_report_shows(report, k))
      fprintf(to, "%*s", widths[k], opctl_report_row(report->runs).at[k].heading);
  for (size_t i = 0; i < report->nruns; i++) {
    opctl_row row = opctl_report_row(&report->runs[i]);
    fprintf(to, "\n%3zu", i + 1);
    for (int k = 0; k < OPCTL_COLUMNS; k++)
      if (opctl_report_shows(report, k))
        fprintf(to, "%*.*f", widths[k], row.at[k].decimals, row.at[k].value);
  }
  fputc('\n', to);
  opctl_report_notes(to, report, say_plainly);
}

/* CSV */

static bool starts_formula(const char *text) {
  static const char *const signs[] = {"=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20"};
  text += strspn(text, " \"");
  for (size_t i = 0; i < sizeof signs / sizeof *signs; i++)
    if (strncmp(text, signs[i], strlen(signs[i])) == 0) return true;
  return false;
}

/* A spreadsheet runs a cell that starts like a formula, quoted or not, unless an apostrophe leads.
 * In some locales it takes any semicolon for the start of a cell. */
static void put_field(FILE *to, const char *text) {
  fputs(",\"", to);
  if (!text) text = "";
  if (starts_formula(text)) fputc('\'', to);
  for (size_t len;; text += len + 1) {
    len = strcspn(text, "\";");
    opd_escape_write(to, (opd_bytes){text, len});
    if (!text[len]) break;
    fputs(text[len] == '"' ? "\"\"" : starts_formula(text + len + 1) ? ";'" : ";", to);
  }
  fputc('"', to);
}

void opctl_report_csv(FILE *to, const opctl_report *report) {
  for (int k = 0; k < OPCTL_COLUMNS; k++)
    fprintf(to, "%s,", opctl_report_row(report->runs).at[k].key);
  fputs("generator_limited,workload,transport,version,capability,missed,cut_short,first_error\n",
        to);
  for (const opctl_result *run = report->runs; run < report->runs + report->nruns; run++) {
    opctl_row row = opctl_report_row(run);
    for (int k = 0; k < OPCTL_COLUMNS; k++) {
      if (!isnan(row.at[k].value)) fprintf(to, "%.15g", round(row.at[k].value * 1e3) / 1e3);
      fputc(',', to);
    }
    fputs(run->generator_limited ? "true" : "false", to);
    const char *error = NULL;
    for (size_t i = 0; !error && i < run->ncalls; i++) error = run->each[i].first_error;
    const char *texts[] = {run->ncalls > 1 ? report->settings->mix : run->each->label,
                           report->settings->transport->name,
                           report->version,
                           report->capability,
                           run->missed ? run->missed + strspn(run->missed, "-") : NULL,
                           run->cut_short,
                           error};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) put_field(to, texts[i]);
    fputc('\n', to);
  }
}
