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
