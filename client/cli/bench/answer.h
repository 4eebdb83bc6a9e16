/* answer.h: gets single answers before a run, and judges those that come during it. */
#ifndef OPCTL_ANSWER_H
#define OPCTL_ANSWER_H

#include "link.h"

/* Sends a request on an idle link and waits for its response, which the arena then owns. Fails only
 * if there is none within `seconds`, or a signal comes. */
opd_status opctl_answer_await(opctl_link *link, opd_bytes request, double seconds, opd_arena *arena,
                              opd_message *out);

/* Makes the memory of a response last as long as `owner`, which frees it. */
opd_status opctl_answer_keep(opd_arena *owner, opd_arena *response, opd_error *err);

/* The error in a response, or OPD_OK. */
opd_status opctl_answer_status(const opd_message *response, opd_error *err);

/* Whether two results are the same, bit for bit, or with `shapes_only` in all but their numbers. */
bool opctl_answer_matches(const opd_value *expected, const opd_value *got, bool shapes_only);

#endif
