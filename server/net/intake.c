#include "intake.h"

#include <stdlib.h>

enum { MUCH = 8 << 10 }; /* in bytes: that many values take about a slice to decode */

/* A task keeps the room that its input is in, so another must be at hand. */
static char *room, *spare_room;

static void take_turn(opd_chore *turn) {
  opd_intake *intake = (opd_intake *)turn;
  intake->busy = false;
  intake->read(intake->link);
}

bool opd_intake_open(opd_intake *intake, opd_link *link, void (*read)(opd_link *link)) {
  *intake = (opd_intake){{{opd_share_join(link->process.pid)}, take_turn}, false, link, read};
  if (!room) room = malloc(OPD_INTAKE_SIZE);
  return room;
}

void opd_intake_close(opd_intake *intake) { opd_share_leave(intake->turn.share.parent); }

void opd_intake_ask_later(opd_intake *intake) {
  intake->busy = true;
  opd_chore_queue(&intake->turn, OPD_WOKEN);
}

void opd_intake_ask(opd_intake *intake) {
  if (opd_tasks_begin_input())
    intake->read(intake->link);
  else
    opd_intake_ask_later(intake);
}

char *opd_intake_room(void) { return room; }

static void feed(void *arg) {
  opd_intake *intake = arg;
  char *own = room;
  room = spare_room;
  spare_room = NULL;
  intake->protocol->feed(intake->speaker, intake->input);
  free(spare_room);
  spare_room = room;
  room = own; /* which is in the cache */
  intake->busy = false;
  intake->link->changed(intake->link);
}

void opd_intake_feed(opd_intake *intake, const opd_protocol *protocol, void *speaker,
                     opd_bytes input) {
  if (input.len + intake->link->undecoded >= MUCH) {
    if (!spare_room) spare_room = malloc(OPD_INTAKE_SIZE);
    intake->protocol = protocol;
    intake->speaker = speaker;
    intake->input = input;
    intake->busy = true;
    if (spare_room && opd_task_run_input(intake->turn.share.parent, feed, intake)) return;
    intake->busy = false;
  }
  protocol->feed(speaker, input);
}
