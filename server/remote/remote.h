/* remote.h: the kernel that stands for one in a client's process. */
#ifndef OPD_REMOTE_H
#define OPD_REMOTE_H

#include "opd/kernel.h"

/* Sends `invoke` to the client that owns the registration, and waits for its reply. */
extern const opd_kernel opd_remote_kernel;

#endif
