add_library(bench_measure OBJECT measure.c)
target_include_directories(bench_measure INTERFACE .)
foreach(name calls peak ping_pong)
  add_executable(bench_${name} ${name}.c)
  target_link_libraries(bench_${name} PRIVATE bench_measure)
endforeach()

target_link_libraries(bench_calls PRIVATE opd_client)

# The peak is that of the machine that builds it, whatever the build type.
target_compile_options(bench_peak PRIVATE -O2 -march=native)
target_link_libraries(bench_peak PRIVATE opd_kernels)
