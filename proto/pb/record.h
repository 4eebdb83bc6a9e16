/* record.h: splits the bytes of a protobuf message into its records, with no copy and no schema. */
#ifndef OPD_PB_RECORD_H
#define OPD_PB_RECORD_H

#include <pb_decode.h>

#include "opd/value.h"

/* One occurrence of a field. */
typedef struct {
  uint32_t number;
  pb_wire_type_t wire;
  uint64_t bits;   /* of a varint or a double */
  opd_bytes bytes; /* if it has a length; they are part of the input */
} opd_pb_record;

/* Takes the first record off `rest`. False if it is malformed or cut short; then `number` is that
 * of its tag, or 0 if not even that could be read. */
bool opd_pb_take_record(opd_bytes *rest, opd_pb_record *out);

bool opd_pb_take_varint(opd_bytes *rest, uint64_t *out);

#endif
