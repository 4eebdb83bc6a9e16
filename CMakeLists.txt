cmake_minimum_required(VERSION 3.18)
project(opd VERSION 0.1.0 LANGUAGES C DESCRIPTION "PyTorch's operator dispatcher as a local service")

option(OPD_TESTS "Build the tests and benchmarks (needs cmocka)" OFF)
option(OPD_WERROR "Treat compiler warnings as errors" OFF)
option(OPD_LTO "Optimise at link time, in gcc builds without debugging or sanitizers" ON)
set(OPD_SANITIZE "" CACHE STRING "Sanitizers to build with, as in address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_compile_definitions(_GNU_SOURCE OPD_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wno-missing-field-initializers
                    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>")
if(OPD_WERROR)
  add_compile_options(-Werror)
endif()
if(OPD_SANITIZE)
  add_compile_options(-fsanitize=${OPD_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${OPD_SANITIZE})
endif()

include(GNUInstallDirs)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# Each layer is a target that exports its own headers, so an include against the grain
# (server -> kernels -> proto, client -> proto) fails to build.
add_subdirectory(proto)
add_subdirectory(kernels)
add_subdirectory(server)
add_subdirectory(client)
add_subdirectory(server/packaging)

# A small call passes through some hundred short functions in many files, so the daemon and libopd
# are optimised whole. The objects hold plain code too, which keeps the tests' links quick. The
# kernels gain little by it for their size, and are left out.
if(OPD_LTO AND CMAKE_C_COMPILER_ID STREQUAL GNU
   AND NOT CMAKE_BUILD_TYPE STREQUAL Debug AND NOT OPD_SANITIZE)
  foreach(part proto base dispatch program layers peer remote api net client_objects)
    target_compile_options(opd_${part} PRIVATE -flto -ffat-lto-objects -fno-semantic-interposition
                                               -fno-plt)
  endforeach()
  foreach(product opd opd_client opctl)
    target_link_options(${product} PRIVATE -flto=auto)
  endforeach()
  add_link_options(-fno-lto) # for the tests, which follow
endif()

if(OPD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
