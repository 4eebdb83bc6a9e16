/* poll_room.h: libuv has a table with a place for each descriptor, and aborts if it can't grow it.
 * So the memory for that is set aside first, where a failure can be reported. */
#ifndef OPD_POLL_ROOM_H
#define OPD_POLL_ROOM_H

#include <uv.h>

/* Call it before the loop is made. */
void opd_poll_room_init(void);

/* Does what uv_poll_init does on the default loop, and sees to it that uv_poll_start can't abort.
 */
int opd_poll_init(uv_poll_t *poll, int fd);

#endif
