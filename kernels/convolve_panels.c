#include "convolve_panels.h"

#include "constant.h"

enum { ROWS_TO_A_PIECE = 2048 };

typedef struct {
  const opd_conv2d *conv;
  opd_conv_packer *pack;
  int64_t groups, chunk, taps;
  char *panels;
} job;

static int64_t panels_in_chunk(const job *j) {
  return opd_divide_up(j->conv->outs, opd_cpu_convolution->panel);
}

static int64_t chunks_in_group(const job *j) { return opd_divide_up(j->conv->ins, j->chunk); }

static int64_t bytes_before(const job *j, int64_t out, opd_conv_range ins) {
  int64_t width = opd_cpu_convolution->panel;
  return opd_conv_panel_row(j->conv, width, j->taps, out, ins) * width * (int64_t)sizeof(float);
}

static void pack_panels(void *arg, int64_t begin, int64_t end, void *scratch) {
  const job *j = arg;
  const opd_conv2d *c = j->conv;
  int64_t width = opd_cpu_convolution->panel;
  for (int64_t i = begin; i < end; i++) {
    int64_t out = i % panels_in_chunk(j) * width;
    int64_t in = i / panels_in_chunk(j) % chunks_in_group(j) * j->chunk;
    int64_t group = i / panels_in_chunk(j) / chunks_in_group(j);
    opd_conv_range outs = {group * c->outs + out, opd_min(width, c->outs - out)};
    opd_conv_range ins = {in, opd_min(j->chunk, c->ins - in)};
    j->pack(c, outs, ins, j->panels + bytes_before(j, outs.first, ins), scratch);
  }
}

static opd_status fill(opd_ctx *cx, void *arg, void *form) {
  job *j = arg;
  j->panels = form;
  return opd_parallel(cx, j->groups * chunks_in_group(j) * panels_in_chunk(j),
                      opd_divide_up(ROWS_TO_A_PIECE, j->chunk * j->taps), pack_panels, j);
}

opd_status opd_conv_find_panels(opd_ctx *cx, const opd_tensor *weight, opd_conv_plan *plan) {
  const struct opd_cpu_convolution *cpu = opd_cpu_convolution;
  opd_conv2d *c = &plan->conv;
  job j = {c, cpu->pack_direct, plan->groups, opd_conv_direct_chunk(c), c->y.taps * c->x.taps};
  opd_form_key key = {cpu, {plan->groups}};
  if (plan->loop == cpu->winograd) {
    j = (job){c, cpu->pack_winograd, plan->groups, opd_conv_winograd_chunk(c),
              OPD_CONV_WINOGRAD_TAPS};
    key.terms[1] = c->x.stride;
  } else if (plan->loop != cpu->direct) {
    return OPD_OK;
  }
  if (2 * c->outs < cpu->panel) return OPD_OK; /* they would be mostly padding */
  int64_t size = bytes_before(&j, plan->groups * c->outs, (opd_conv_range){0});
  const void *panels;
  OPD_TRY(opd_constant_form(cx, weight, key, (size_t)size, fill, &j, &panels));
  c->panels = panels;
  return OPD_OK;
}
