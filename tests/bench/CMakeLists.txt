add_library(bench_measure OBJECT measure.c)
target_include_directories(bench_measure INTERFACE .)
foreach(name bandwidth calls peak ping_pong)
  add_executable(bench_${name} ${name}.c)
  target_link_libraries(bench_${name} PRIVATE bench_measure)
endforeach()

target_link_libraries(bench_calls PRIVATE opd_client)

add_library(bench_repeat MODULE repeat.c)
target_link_libraries(bench_repeat PRIVATE opd_client)

# The limits are those of the machine that builds them, whatever the build type.
foreach(name bandwidth peak)
  target_compile_options(bench_${name} PRIVATE -O2 -march=native)
  target_link_libraries(bench_${name} PRIVATE opd_kernels)
endforeach()

# The daemon without its counters, to measure their cost. These objects take the place of the
# libraries' own, and all else is as in opd.
get_target_property(sources opd SOURCES)
list(APPEND sources dispatch/call.c peer/request.c program/chain.c)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/server/)
add_executable(bench_uncounted_opd EXCLUDE_FROM_ALL ${sources})
target_compile_definitions(bench_uncounted_opd PRIVATE OPD_COUNTING=0)
target_link_libraries(bench_uncounted_opd PRIVATE opd_net)
set_target_properties(bench_uncounted_opd PROPERTIES ENABLE_EXPORTS ON
                      COMPILE_OPTIONS $<TARGET_PROPERTY:opd_peer,COMPILE_OPTIONS>
                      LINK_OPTIONS $<TARGET_PROPERTY:opd,LINK_OPTIONS>)
