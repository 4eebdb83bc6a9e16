/* intake.h: decides when a connection's input is handled, so that none holds the loop for long.
 *
 * Note [Input takes turns]: a little input is fed to its protocol as it is read. Much is fed in a
 * task, which gives way as it decodes and admits messages. And once a turn of the loop has had its
 * fill of input, connections wait in their process's share before they are read. In both cases the
 * intake is busy. Its protocol may then be in the middle of `feed`, so the connection must not
 * read, fill, settle or close. */
#ifndef OPD_INTAKE_H
#define OPD_INTAKE_H

#include "protocol.h"
#include "task.h"

enum { OPD_INTAKE_SIZE = 128 << 10 }; /* what one connection may read in one turn */

typedef struct opd_intake {
  opd_chore turn; /* first, so that it converts to the intake */
  bool busy;
  /* The rest is private. */
  opd_link *link;
  void (*read)(opd_link *link);
  const opd_protocol *protocol;
  void *speaker;
  opd_bytes input;
} opd_intake;

/* `read` takes the connection's input, or sees to its end. False if memory ran out. */
bool opd_intake_open(opd_intake *intake, opd_link *link, void (*read)(opd_link *link));
void opd_intake_close(opd_intake *intake);

/* Calls `read`, now or in its turn. The intake is not busy. */
void opd_intake_ask(opd_intake *intake);
void opd_intake_ask_later(opd_intake *intake); /* never now */

/* Where to read to. Ask again for each read. */
char *opd_intake_room(void);

/* `input` lies in that room. If this leaves the intake busy, the link is changed when that ends. */
void opd_intake_feed(opd_intake *intake, const opd_protocol *protocol, void *speaker,
                     opd_bytes input);

#endif
