# The files of programs and models. It is a library apart, since libopd has no use for it.
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
find_package(nanopb CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(opd_code STATIC ${sources})
target_include_directories(opd_code PUBLIC .)
target_link_libraries(opd_code PUBLIC opd_proto
                      PRIVATE opd_pb nanopb::protobuf-nanopb-static PkgConfig::JANSSON m)
