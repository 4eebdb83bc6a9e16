# Without contraction an expression rounds the same way wherever it is inlined, so a result doesn't
# depend on its position in a loop. Kernels ask for a fused multiply-add where they want one.
add_compile_options($<$<NOT:$<CONFIG:Debug>>:-O3> -fno-math-errno -ffp-contract=off)

file(GLOB sources CONFIGURE_DEPENDS *.c ops/*.c)
add_library(opd_kernels STATIC ${sources})
target_include_directories(opd_kernels PUBLIC .)
target_link_libraries(opd_kernels PUBLIC opd_proto Threads::Threads m)

# Builds cpu/ for one capability of cpu.c, with the flags that follow its name.
file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*.c)
function(opd_add_capability name)
  if(NOT cpu_sources)
    return()
  endif()
  add_library(opd_cpu_${name} OBJECT ${cpu_sources})
  target_compile_definitions(opd_cpu_${name} PRIVATE OPD_CAP=${name})
  target_compile_options(opd_cpu_${name} PRIVATE ${ARGN})
  target_include_directories(opd_cpu_${name} PRIVATE .)
  target_link_libraries(opd_cpu_${name} PRIVATE opd_proto)
  target_sources(opd_kernels PRIVATE $<TARGET_OBJECTS:opd_cpu_${name}>)
endfunction()

opd_add_capability(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
  opd_add_capability(avx2 ${avx2})
  opd_add_capability(avx512 ${avx512})
  opd_add_capability(avx512_bf16 ${avx512} -mavx512bf16)
endif()
