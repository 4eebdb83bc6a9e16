/* workload.h: turns recipes into encoded requests, with the inputs that the schemas call for. */
#ifndef OPCTL_WORKLOAD_H
#define OPCTL_WORKLOAD_H

#include "settings.h"

typedef struct {
  const opctl_recipe *recipe;
  const char *label; /* as in "aten::add.Tensor(float32[4], float32[4])"; in the session's arena */
  opd_bytes request;
  bool varies; /* it is random or writes a handle, so its answers may differ */
} opctl_load_call;

typedef struct {
  opctl_load_call *calls;
  size_t ncalls;
  opd_list puts; /* BYTES: requests that each client makes first */
} opctl_workload;

/* Asks the daemon for schemas. `size` stands for N, and no tensor may be past `max_bytes`. */
opd_status opctl_workload_make(opctl_session *session, const opctl_settings *settings, int64_t size,
                               int64_t max_bytes, opd_arena *arena, opctl_workload *out);

/* Puts the line of the mix file, if there is one, before a failure's message. */
void opctl_workload_locate(const opctl_settings *settings, const opctl_recipe *recipe,
                           opd_error *err);

#endif
