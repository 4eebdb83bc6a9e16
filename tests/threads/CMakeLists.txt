# The unit tests of the pool and the ring under ThreadSanitizer, each with only the sources that it
# needs, so that they build in seconds beside any other build.
set(needs_pool kernels/pool.c kernels/pages.c proto/status.c proto/utf8.c proto/escape.c
               proto/spin.c tests/unit/kernels/test_pool.c)
set(needs_ring proto/ring.c tests/unit/proto/test_ring.c)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
foreach(part pool ring)
  list(TRANSFORM needs_${part} PREPEND ${PROJECT_SOURCE_DIR}/)
  add_executable(tsan_${part} EXCLUDE_FROM_ALL ${needs_${part}})
  target_include_directories(tsan_${part} PRIVATE ../unit
                             $<TARGET_PROPERTY:opd_kernels,INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_options(tsan_${part} PRIVATE -fsanitize=thread -O1 -g1)
  target_link_options(tsan_${part} PRIVATE -fsanitize=thread)
  target_link_libraries(tsan_${part} PRIVATE PkgConfig::CMOCKA Threads::Threads)
  # The linter should see each source once, as the product has it.
  set_target_properties(tsan_${part} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endforeach()
