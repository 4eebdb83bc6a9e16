/* rpc_unpack.h: msgpack bytes become values. It serves rpc_read.c alone. */
#ifndef OPD_RPC_UNPACK_H
#define OPD_RPC_UNPACK_H

#include "arena.h"

typedef struct {
  opd_value root;
  size_t size;    /* the bytes that it took */
  size_t objects; /* inside the root, at any depth */
} opd_unpacked;

/* Unpacks the object that `bytes` starts with. Strings stay where they are, and get a NUL after
 * them, so the bytes are spoilt and need one to spare after `len`. Lists go in `arena`.
 *
 * False if the object is cut off, is not msgpack, nests past OPD_MAX_NESTING, declares more than
 * `max_objects`, or memory ran out. It never allocates for more than `max_objects`. */
bool opd_rpc_unpack(char *bytes, size_t len, size_t max_objects, opd_arena *arena,
                    opd_unpacked *out);

#endif
