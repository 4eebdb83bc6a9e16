# The protobuf codec. It is a library apart, since libopd has no use for it.
find_package(nanopb CONFIG REQUIRED)
find_program(PROTOC protoc REQUIRED)

file(GLOB protos CONFIGURE_DEPENDS *.proto)
list(APPEND protos ${PROJECT_SOURCE_DIR}/proto/opd.proto ${PROJECT_SOURCE_DIR}/proto/program.proto)
set(descriptors ${CMAKE_CURRENT_BINARY_DIR}/descriptors.pb)
add_custom_command(OUTPUT ${descriptors} DEPENDS ${protos} VERBATIM
                   COMMAND ${PROTOC} -I ${PROJECT_SOURCE_DIR}/proto -o ${descriptors}
                           --include_imports --include_source_info ${protos})
set_source_files_properties(descriptor.c PROPERTIES OBJECT_DEPENDS ${descriptors}
                            COMPILE_DEFINITIONS OPD_DESCRIPTORS="${descriptors}")

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(opd_pb STATIC ${sources})
target_include_directories(opd_pb PUBLIC .)
target_link_libraries(opd_pb PUBLIC opd_proto PRIVATE nanopb::protobuf-nanopb-static m)
