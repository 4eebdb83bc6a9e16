# Without contraction an expression rounds the same way wherever it is inlined, so a result doesn't
# depend on its position in a loop. Kernels ask for a fused multiply-add where they want one.
add_compile_options(-fno-math-errno -ffp-contract=off)

pkg_check_modules(SLEEF REQUIRED IMPORTED_TARGET sleef)

file(GLOB sources CONFIGURE_DEPENDS *.c ops/*.c)
add_library(opd_kernels STATIC ${sources})
target_include_directories(opd_kernels PUBLIC .)
target_link_libraries(opd_kernels PUBLIC opd_proto PkgConfig::SLEEF Threads::Threads m)

# Checks and shapes gain nothing from more, and there is much of them to compile.
target_compile_options(opd_kernels PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O2>)

set(flags_avx2 -mavx2 -mfma -mf16c)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
set(flags_avx512_bf16 ${flags_avx512} -mavx512bf16)
set(base_avx512_bf16 avx512)
set(flags_neon -DOPD_NEON)

set(capabilities portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND capabilities avx2 avx512 avx512_bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND capabilities neon)
endif()
set(OPD_CAPABILITIES "${capabilities}" CACHE STRING "The builds of the inner loops, lowest first")

# Builds cpu/ for each capability. One with a base only adds a dot instruction to that, so it
# builds only the products.
file(GLOB loops CONFIGURE_DEPENDS cpu/*.c)
file(GLOB products CONFIGURE_DEPENDS cpu/gemm*.c cpu/attention*.c cpu/convolution*.c)
foreach(name ${OPD_CAPABILITIES})
  if(base_${name})
    add_library(opd_cpu_${name} OBJECT ${products})
    string(APPEND builds " X(${name}, ${base_${name}})")
  else()
    add_library(opd_cpu_${name} OBJECT ${loops})
    string(APPEND builds " X(${name}, ${name})")
  endif()
  target_compile_definitions(opd_cpu_${name} PRIVATE OPD_CAP=${name})
  target_compile_options(opd_cpu_${name} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O3> ${flags_${name}})
  target_include_directories(opd_cpu_${name} PRIVATE .)
  target_link_libraries(opd_cpu_${name} PRIVATE opd_proto PkgConfig::SLEEF)
  target_sources(opd_kernels PRIVATE $<TARGET_OBJECTS:opd_cpu_${name}>)
endforeach()
set_source_files_properties(cpu.c PROPERTIES COMPILE_OPTIONS "-DOPD_BUILDS(X)=${builds}")
