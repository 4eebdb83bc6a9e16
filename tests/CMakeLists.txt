add_subdirectory(unit)
add_subdirectory(bench)
add_subdirectory(agents)
add_subdirectory(fuzz)
if(NOT OPD_SANITIZE MATCHES "thread|fuzzer")
  add_subdirectory(faults)
endif()

# AddressSanitizer has an allocator of its own, and opd keeps no spare blocks under it.
if(NOT OPD_SANITIZE)
  add_library(malloc_counter MODULE e2e/malloc_counter.c)
  add_subdirectory(threads)
endif()
