# Debian 12 and 13 name this library differently, and 13's pkg-config file is unusable.
find_library(MSGPACK_LIBRARY NAMES msgpack-c msgpackc REQUIRED)
find_path(MSGPACK_INCLUDE_DIR msgpack.h REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(opd_proto STATIC ${sources})
target_include_directories(opd_proto PUBLIC include .)
target_include_directories(opd_proto SYSTEM PRIVATE ${MSGPACK_INCLUDE_DIR})
target_link_libraries(opd_proto PRIVATE ${MSGPACK_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS} m)

install(DIRECTORY include/opd DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

add_subdirectory(pb)
add_subdirectory(program)
