/* transfer.h: moves a tensor's elements between this process and a handle. The caller has entered
 * the client. */
#ifndef OPD_TRANSFER_H
#define OPD_TRANSFER_H

#include "handle.h"

opd_status opd_transfer_put(opd_client *client, const opd_tensor *local, opd_tensor **out,
                            opd_error *err);
opd_status opd_transfer_get(opd_client *client, opd_handle *handle, opd_tensor **out,
                            opd_error *err);
opd_status opd_transfer_write(opd_client *client, opd_handle *handle, const opd_tensor *local,
                              opd_error *err);

#endif
