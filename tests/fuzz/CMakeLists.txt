# Every fuzz_NAME.c is a target. With OPD_SANITIZE=...,fuzzer-no-link (see dev.sh) it is linked with
# libFuzzer. In any other build it is a test that replays corpus/NAME.
add_library(fuzz_support STATIC fuzz.c)
target_link_libraries(fuzz_support PUBLIC opd_proto m)

if(OPD_SANITIZE MATCHES fuzzer)
  target_link_options(fuzz_support INTERFACE -fsanitize=fuzzer)
  file(GLOB products ${PROJECT_SOURCE_DIR}/kernels/cpu/gemm*.c)
  set(pointer_checks alignment,null,object-size,pointer-overflow,array-bounds)
  foreach(name ${OPD_CAPABILITIES})
    # Tracing each comparison slows the inner loops, and guides nothing there.
    target_compile_options(opd_cpu_${name} PRIVATE -fno-sanitize-coverage=trace-cmp)
    # Unrolled, with a check on each pointer, some of these take clang minutes to compile.
    set_source_files_properties(${products} TARGET_DIRECTORY opd_cpu_${name} PROPERTIES COMPILE_FLAGS
      "-mllvm -pragma-unroll-threshold=0 -Wno-pass-failed -fno-sanitize=${pointer_checks}")
  endforeach()
else()
  target_sources(fuzz_support PRIVATE replay.c)
endif()

add_library(fuzz_daemon STATIC daemon.c draw.c draw_hints.c draw_tensor.c)
target_link_libraries(fuzz_daemon PUBLIC fuzz_support opd_layers)
target_link_options(fuzz_daemon INTERFACE LINKER:--wrap=opd_context_allocate
                                          LINKER:--wrap=opd_context_parallel)

set(uses_operators fuzz_daemon)
set(uses_programs fuzz_daemon)
set(uses_protobuf opd_pb)
set(uses_safetensors opd_code)
set(replay_operators --random 3000)
set(replay_ring --random 200)

add_custom_target(fuzz_tests)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} fuzz_*.c)
foreach(source ${sources})
  string(REGEX REPLACE "^fuzz_|\\.c$" "" name ${source})
  file(GLOB mutator mutate_${name}.c)
  add_executable(fuzz_${name} ${source} ${mutator})
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(fuzz_${name} PRIVATE ${uses_${name}} fuzz_support)
  add_dependencies(fuzz_tests fuzz_${name})
  add_test(NAME fuzz_${name}
           COMMAND fuzz_${name} ${replay_${name}} ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
  set_tests_properties(fuzz_${name} PROPERTIES LABELS fuzz)
endforeach()

set(cli ${PROJECT_SOURCE_DIR}/client/cli)
target_sources(fuzz_npy PRIVATE ${cli}/npy.c ${cli}/npy_header.c)
target_include_directories(fuzz_npy PRIVATE ${cli})
