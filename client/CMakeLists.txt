# libopd. Its objects also go straight into opctl, which so runs from any prefix.
file(GLOB sources CONFIGURE_DEPENDS c/*.c)
add_library(opd_client_objects OBJECT ${sources})
target_include_directories(opd_client_objects PUBLIC c/include)
target_link_libraries(opd_client_objects PUBLIC opd_proto Threads::Threads)

add_library(opd_client SHARED)
set_target_properties(opd_client PROPERTIES OUTPUT_NAME opd EXPORT_NAME opd
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_include_directories(opd_client INTERFACE
                           $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/c/include>
                           $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/proto/include>)
target_link_libraries(opd_client PRIVATE opd_client_objects)
# A thread that ends runs code of the library (proto/spare.c), even after a dlclose.
target_link_options(opd_client PRIVATE LINKER:-z,nodelete)

file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(c/opd.pc.in opd.pc @ONLY)

add_library(headers INTERFACE) # for kernel libraries, which link nothing
install(TARGETS opd_client headers EXPORT opd INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT opd NAMESPACE opd:: FILE opdConfig.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/opd)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(opdConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/opdConfigVersion.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/opd)
install(FILES c/include/opd.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/opd.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# The arithmetic of `opctl bench`, apart so that unit tests can link it.
set(load_sources cli/bench/histogram.c cli/bench/schedule.c)
add_library(opd_load STATIC ${load_sources})
target_include_directories(opd_load INTERFACE cli/bench)
target_link_libraries(opd_load PRIVATE m)

pkg_check_modules(NGHTTP2 REQUIRED IMPORTED_TARGET libnghttp2)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} cli/*.c cli/bench/*.c
     cli/monitor/*.c)
list(REMOVE_ITEM sources ${load_sources})
add_executable(opctl ${sources})
target_include_directories(opctl PRIVATE c cli)
target_link_libraries(opctl PRIVATE opd_client_objects opd_code opd_load opd_pb PkgConfig::JANSSON
                                    PkgConfig::MICROHTTPD PkgConfig::NGHTTP2 m)
set_target_properties(opctl PROPERTIES ENABLE_EXPORTS ON) # for kernel libraries
install(TARGETS opctl)

# Each examples/NAME.c becomes examples/NAME in the build folder.
file(GLOB examples CONFIGURE_DEPENDS examples/*.c)
foreach(source ${examples})
  get_filename_component(name ${source} NAME_WE)
  add_executable(example_${name} ${source})
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name}
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
  target_link_libraries(example_${name} PRIVATE opd_client)
endforeach()

add_library(rotary MODULE examples/rotary/rotary.c)
set_target_properties(rotary PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
target_include_directories(rotary PRIVATE ${PROJECT_SOURCE_DIR}/proto/include)
