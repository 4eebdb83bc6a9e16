/* transfer.h: moves a tensor's elements between this process and a handle: in one request if they
 * fit in a message or in the segment, and else in ranges. The caller has entered the client. */
#ifndef OPD_TRANSFER_H
#define OPD_TRANSFER_H

#include "handle.h"

/* For `stand_in`, see Note [Stand-ins]. */
opd_status opd_transfer_put(opd_client *client, const opd_tensor *local, bool stand_in,
                            opd_tensor **out, opd_error *err);
opd_status opd_transfer_get(opd_client *client, opd_handle *handle, opd_tensor **out,
                            opd_error *err);
/* The same for a handle that nothing can have resized since `remote` described it. */
opd_status opd_transfer_get_described(const opd_tensor *remote, opd_tensor **out, opd_error *err);
opd_status opd_transfer_write(opd_client *client, opd_handle *handle, const opd_tensor *local,
                              opd_error *err);

/* Replaces each stand-in within an owned value by a local tensor. */
opd_status opd_transfer_fetch(opd_value *value, opd_error *err);

/* Gives a second handle on the same elements, whose geometry is sure to hold from one range to the
 * next. That of the first is unknown if it is a promise, and changes if an operator resizes it. */
opd_status opd_transfer_pin(opd_client *client, opd_handle *handle, opd_tensor **out,
                            opd_error *err);

#endif
