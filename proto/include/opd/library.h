/* library.h: makes a table of kernels into a library, for `opd --load` or `opctl host`.
 *
 *   static const opd_impl impls[] = {{"my::twice(Tensor x) -> Tensor", "CPU", &twice_kernel}, {0}};
 *   OPD_LIBRARY(impls);
 *
 * Build it with -shared -fPIC, and link nothing of opd's: whoever loads it has the functions. */
#ifndef OPD_LIBRARY_H
#define OPD_LIBRARY_H

#include "opd/box.h"

/* Rises with any change to these headers that a library built before it could notice. */
#define OPD_ABI_VERSION 1

typedef struct {
  int abi_version; /* first, in every version */
  const opd_impl *impls;
} opd_library;

#ifdef __cplusplus
#define OPD_LIBRARY_LINKAGE OPD_API
#else
#define OPD_LIBRARY_LINKAGE extern OPD_API
#endif

#define OPD_LIBRARY(table)                                 \
  OPD_LIBRARY_LINKAGE const opd_library opd_library_entry; \
  const opd_library opd_library_entry = {OPD_ABI_VERSION, table}

#endif
