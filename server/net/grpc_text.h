/* grpc_text.h: the two gRPC headers that have a syntax of their own. */
#ifndef OPD_GRPC_TEXT_H
#define OPD_GRPC_TEXT_H

#include "opd/value.h"

/* Reads `grpc-timeout`, rounding up. False if it is malformed. */
bool opd_grpc_read_timeout(opd_bytes text, uint64_t *ms);

/* Makes `grpc-message` of UTF-8 text, for the caller to free. NULL if memory ran out. A long one
 * loses its middle, since clients replace an error that has over 8 KB of metadata by their own. */
char *opd_grpc_write_message(const char *text);

#endif
