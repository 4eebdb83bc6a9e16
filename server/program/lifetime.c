/* Finds the step after which each register is released. */
#include <stdlib.h>

#include "pace.h"
#include "steps.h"

#define BORROWED SIZE_MAX

static void note_reads(const opd_operand *operands, size_t count, size_t step, size_t *last,
                       size_t *reads) {
  for (const opd_operand *operand = operands; operand < operands + count; operand++) {
    opd_pace();
    if (operand->kind == OPD_OPERAND_LIST)
      note_reads(operand->list.at, operand->list.len, step, last, reads);
    if (operand->kind != OPD_REGISTER) continue;
    reads[operand->reg]++;
    if (last[operand->reg] != BORROWED) last[operand->reg] = step;
  }
}

static void assign(opd_program *p, size_t *last, size_t *reads, size_t *room) {
  for (size_t reg = 0; reg < p->code.nregisters; reg++) {
    opd_pace();
    last[reg] = BORROWED;
  }
  for (size_t s = 0; s < p->nsteps; s++) {
    opd_pace();
    const opd_instruction *code = p->steps[s].code;
    note_reads(code->operands, code->noperands, s, last, reads);
    for (size_t i = 0; i < code->noutputs; i++) last[code->output + i] = s;
  }
  for (size_t reg = 0; reg < p->code.nregisters; reg++) {
    opd_pace();
    if (last[reg] != BORROWED) p->steps[last[reg]].nending++;
  }
  for (opd_step *step = p->steps; step < p->steps + p->nsteps; step++) {
    opd_pace();
    step->ending = room;
    room += step->nending;
    step->nending = 0;
  }
  for (size_t reg = 0; reg < p->code.nregisters; reg++) {
    opd_pace();
    opd_step *step = last[reg] == BORROWED ? NULL : &p->steps[last[reg]];
    if (step) step->ending[step->nending++] = reg;
  }
}

opd_status opd_program_find_lifetimes(opd_program *program, size_t *reads, opd_error *err) {
  size_t count = program->code.nregisters;
  size_t *last = calloc(count + 1, sizeof *last);
  size_t *room = opd_arena_alloc(program->arena, count, sizeof *room);
  opd_status status = last && room ? OPD_OK : opd_no_memory(err);
  if (status == OPD_OK) assign(program, last, reads, room);
  free(last);
  return status;
}
