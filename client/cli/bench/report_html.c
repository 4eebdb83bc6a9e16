/* The report as one page, with its plots as inline SVG. It has no script and loads nothing. */
#include <math.h>

#include "escape.h"
#include "report.h"

enum { WIDTH = 560, HEIGHT = 360, LEFT = 64, RIGHT = 532, TOP = 14, BOTTOM = 310 };

static const char HEAD[] =
    "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
    "<meta name=viewport content='width=device-width,initial-scale=1'>\n"
    "<meta http-equiv=Content-Security-Policy content=\"default-src 'none';style-src "
    "'unsafe-inline'\">\n"
    "<title>opctl bench</title>\n<style>\n"
    ":root{color-scheme:light dark}\n"
    "body{font:15px/1.45 system-ui,sans-serif;max-width:1160px;margin:2em auto;padding:0 1em}\n"
    "h1{font-size:1.5em;margin:0 0 .3em}h2{font-size:1.05em;margin:1.2em 0 .3em}\n"
    "p{margin:.2em 0;overflow-wrap:anywhere}\n"
    ".plots{display:flex;flex-wrap:wrap;gap:0 2em}.plots section{flex:1 1 420px}\n"
    "svg{width:100%}text{font-size:12px;fill:currentColor}.grid{stroke:#8884}\n"
    "polyline{fill:none;stroke-width:2;stroke-linejoin:round}\n"
    ".p50,.p90,.p99{stroke:#888;stroke-width:1.5}.p50{stroke-dasharray:1 4}.p90{stroke-dasharray:6 "
    "4}\n"
    "circle{stroke-width:2}.key svg{width:40px;height:12px;margin-right:.3em}\n"
    ".key{display:inline-block;margin-right:1.2em;font-size:13px}\n"
    "i{display:inline-block;width:.8em;height:.8em;border-radius:50%;margin-right:.4em}\n"
    ".runs{overflow-x:auto;margin-bottom:1em}\n"
    "table{border-collapse:collapse;width:100%;font-variant-numeric:tabular-nums}\n"
    "th,td{text-align:right;padding:.25em .7em;border-bottom:1px solid #8884;white-space:nowrap}\n"
    "</style>\n<h1>opctl bench</h1>\n";

static const char *colour(size_t index) {
  static const char *const colours[] = {"#0072b2", "#e69f00", "#d1342f", "#009e73", "#8e5bc4",
                                        "#56b4e9", "#cc79a7", "#8c6d31", "#7f7f7f", "#a6b91a"};
  return colours[index % (sizeof colours / sizeof *colours)];
}

static void say_paragraph(FILE *to, const char *line) {
  fputs("<p>", to);
  for (size_t len;; line += len + 1) {
    len = strcspn(line, "<>&\"'");
    opd_escape_write(to, (opd_bytes){line, len});
    if (!line[len]) break;
    fprintf(to, "&#%d;", line[len]);
  }
  fputs("</p>\n", to);
}

/* Axes */

/* The powers of ten, in microseconds, at the ends of the latency axis. */
typedef struct {
  int low, high;
} decades;

static double exponent_of(double microseconds) { return log10(fmax(microseconds, 0.1)); }

static decades span(double least, double most) {
  int low = (int)floor(exponent_of(least));
  return (decades){low, (int)fmax(low + 1, ceil(exponent_of(most)))};
}

static double x_at(double share) { return LEFT + (RIGHT - LEFT) * share; }

static double y_at(decades axis, double microseconds) {
  return BOTTOM - (BOTTOM - TOP) * (exponent_of(microseconds) - axis.low) / (axis.high - axis.low);
}

static void begin_plot(FILE *to, const char *title, const char *across, decades axis) {
  fprintf(to, "<section><h2>%s</h2>\n<svg viewBox='0 0 %d %d' role=img aria-label='%s'>\n", title,
          WIDTH, HEIGHT, title);
  fprintf(to, "<text x=%d y=%d text-anchor=middle>%s</text>\n", (LEFT + RIGHT) / 2, BOTTOM + 40,
          across);
  static const int steps[] = {1, 2, 5};
  for (int i = 0; i <= 3 * (axis.high - axis.low); i += axis.high - axis.low > 3 ? 3 : 1) {
    int power = axis.low + i / 3;
    double us = steps[i % 3] * pow(10, power);
    double y = y_at(axis, us);
    fprintf(to,
            "<path class=grid d='M%d %.1fH%d'/><text x=%d y=%.1f text-anchor=end>%g %s</text>\n",
            LEFT, y, RIGHT, LEFT - 8, y + 4,
            us / (power >= 6   ? 1e6
                  : power >= 3 ? 1e3
                               : 1),
            power >= 6   ? "s"
            : power >= 3 ? "ms"
                         : "µs");
  }
}

static void put_tick(FILE *to, double share, double number, const char *unit) {
  fprintf(to,
          "<path class=grid d='M%.1f %dV%d'/><text x=%.1f y=%d text-anchor=middle>%g%s</text>\n",
          x_at(share), TOP, BOTTOM, x_at(share), BOTTOM + 18, number, unit);
}

/* Latency against throughput */

static const char *const PERCENTILES[] = {"p50", "p90", "p99"};

/* A colour is a run in both plots, so the percentiles differ in their dashes and dots. */
static void put_dot(FILE *to, double x, double y, size_t which, const char *ink) {
  fprintf(to, "<circle cx=%.1f cy=%.1f r=%d stroke='%s' fill='%s'>", x, y, which ? 4 : 2, ink,
          which == 1 ? "Canvas" : ink);
}

static double percentile(const opctl_result *run, size_t which) {
  return which == 0 ? run->latency.p50 : which == 1 ? run->latency.p90 : run->latency.p99;
}

/* A line joins the runs that differ only in the innermost setting that is swept. This gives the one
 * before `run` on its line, or NULL. */
static const opctl_result *predecessor(const opctl_report *report, const opctl_result *run) {
  const opctl_settings *s = report->settings;
  bool by_rate = s->search || s->rates.len > 1;
  bool by_depth = !by_rate && s->depths.len > 1;
  bool by_clients = !by_rate && !by_depth && s->clients.len > 1;
  const opctl_result *before = NULL;
  for (const opctl_result *other = report->runs; other < report->runs + report->nruns; other++) {
    opctl_point a = other->point;
    opctl_point b = run->point;
    if (!by_rate) {
      bool joined =
          by_depth ? a.size == b.size && a.clients == b.clients : !by_clients || a.size == b.size;
      if (joined && other + 1 == run) return other;
    } else if (a.size == b.size && a.clients == b.clients && a.depth == b.depth && a.rate > 0 &&
               a.rate < b.rate && (!before || a.rate > before->point.rate)) {
      before = other;
    }
  }
  return before;
}

static void plot_throughput(FILE *to, const opctl_report *report) {
  double least = INFINITY;
  double most = 0;
  double fastest = 1;
  for (const opctl_result *run = report->runs; run < report->runs + report->nruns; run++) {
    least = fmin(least, run->latency.p50);
    most = fmax(most, run->latency.p99);
    fastest = fmax(fastest, run->calls_per_s);
  }
  decades axis = span(least, most);
  begin_plot(to, "Latency against throughput", "calls a second", axis);
  double step = pow(10, floor(log10(fastest)));
  step /= fastest < 1.6 * step ? 5 : fastest < 4 * step ? 2 : 1;
  int ticks = (int)ceil(fastest / step);
  double end = ticks * step;
  double unit = end >= 2e6 ? 1e6 : end >= 2e3 ? 1e3 : 1;
  for (int i = 0; i <= ticks; i++)
    put_tick(to, (double)i / ticks, i * step / unit,
             !i || unit == 1 ? ""
             : unit == 1e3   ? "k"
                             : "M");
  for (const opctl_result *run = report->runs; run < report->runs + report->nruns; run++) {
    const opctl_result *before = predecessor(report, run);
    for (size_t k = 0; before && k < 3; k++)
      fprintf(to, "<path class=%s d='M%.1f %.1fL%.1f %.1f'/>\n", PERCENTILES[k],
              x_at(before->calls_per_s / end), y_at(axis, percentile(before, k)),
              x_at(run->calls_per_s / end), y_at(axis, percentile(run, k)));
  }
  for (size_t i = 0; i < report->nruns; i++) {
    const opctl_result *run = &report->runs[i];
    double x = x_at(run->calls_per_s / end);
    for (size_t k = 0; k < 3; k++) {
      put_dot(to, x, y_at(axis, percentile(run, k)), k, colour(i));
      fprintf(to, "<title>run %zu: %s %.1f µs at %.0f calls/s</title></circle>\n", i + 1,
              PERCENTILES[k], percentile(run, k), run->calls_per_s);
    }
    fprintf(to, "<text x=%.1f y=%.1f text-anchor=end>%zu</text>\n", x - 5,
            y_at(axis, run->latency.p99) - 5, i + 1);
  }
  fputs("</svg>\n", to);
  for (size_t k = 0; k < 3; k++) {
    fprintf(to, "<span class=key><svg><path class=%s d='M0 6H40'/>", PERCENTILES[k]);
    put_dot(to, 20, 6, k, "#888");
    fprintf(to, "</circle></svg>%s</span>\n", PERCENTILES[k]);
  }
  fputs("<span class=key>Numbers and colours are runs.</span></section>\n", to);
}

/* Latency by percentile */

static void plot_percentiles(FILE *to, const opctl_report *report) {
  double least = INFINITY;
  double most = 0;
  int nines = 2;
  for (const opctl_result *run = report->runs; run < report->runs + report->nruns; run++) {
    least = fmin(least, run->curve[0]);
    most = fmax(most, run->latency.max);
    while (nines * OPCTL_CURVE_STEPS < run->curve_size - 1) nines++;
  }
  decades axis = span(least, most);
  begin_plot(to, "Latency by percentile", "percentile", axis);
  for (int i = 0; i <= nines; i++) put_tick(to, (double)i / nines, 100 - 100 * pow(10, -i), "%");
  for (size_t i = 0; i < report->nruns; i++) {
    const opctl_result *run = &report->runs[i];
    fprintf(to, "<polyline stroke='%s' points='", colour(i));
    for (int k = 0; k < run->curve_size; k++)
      fprintf(to, "%.1f,%.1f ", x_at((double)k / OPCTL_CURVE_STEPS / nines),
              y_at(axis, run->curve[k]));
    fprintf(to, "'><title>run %zu</title></polyline>\n", i + 1);
  }
  fputs("</svg>\n", to);
  for (size_t i = 0; i < report->nruns; i++)
    fprintf(to, "<span class=key><i style='background:%s'></i>run %zu</span>\n", colour(i), i + 1);
  fputs("</section>\n", to);
}

static void put_table(FILE *to, const opctl_report *report) {
  fputs("<h2>Runs</h2>\n<div class=runs><table>\n<tr><th>run", to);
  for (int k = 0; k < OPCTL_COLUMNS; k++)
    if (opctl_report_shows(report, k))
      fprintf(to, "<th>%s", opctl_report_row(report->runs).at[k].heading);
  for (size_t i = 0; i < report->nruns; i++) {
    opctl_row row = opctl_report_row(&report->runs[i]);
    fprintf(to, "\n<tr><td><i style='background:%s'></i>%zu", colour(i), i + 1);
    for (int k = 0; k < OPCTL_COLUMNS; k++)
      if (opctl_report_shows(report, k))
        fprintf(to, "<td>%.*f", row.at[k].decimals, row.at[k].value);
  }
  fputs("\n</table></div>\n", to);
}

void opctl_report_html(FILE *to, const opctl_report *report) {
  fputs(HEAD, to);
  opctl_report_preamble(to, report, say_paragraph);
  fputs("<div class=plots>\n", to);
  plot_throughput(to, report);
  plot_percentiles(to, report);
  fputs("</div>\n", to);
  put_table(to, report);
  opctl_report_notes(to, report, say_paragraph);
  fputs("</html>\n", to);
}
