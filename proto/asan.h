/* asan.h: whether this build has AddressSanitizer, and its interface if so. Only such a build
 * includes the sanitizer's header, which clang ships in a package of its own. */
#ifndef OPD_ASAN_H
#define OPD_ASAN_H

#if defined(__SANITIZE_ADDRESS__)
#define OPD_ASAN 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define OPD_ASAN 1
#endif
#endif

#ifdef OPD_ASAN
#include <sanitizer/asan_interface.h>
#else
#define OPD_ASAN 0
#define ASAN_POISON_MEMORY_REGION(bytes, size) ((void)(bytes), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(bytes, size) ((void)(bytes), (void)(size))
#endif

#endif
