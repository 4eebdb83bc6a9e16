pkg_check_modules(UV REQUIRED IMPORTED_TARGET libuv)
pkg_check_modules(NGHTTP2 REQUIRED IMPORTED_TARGET libnghttp2)
# Only the two C symbols of fcontext are used, so the static library brings in no C++ runtime.
find_library(FCONTEXT_LIBRARY NAMES libboost_context.a REQUIRED)

# Each folder is a library that uses only those before it.
set(below opd_kernels)
foreach(layer base dispatch program layers peer remote api net)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.c)
  add_library(opd_${layer} STATIC ${sources})
  target_include_directories(opd_${layer} PUBLIC ${layer})
  target_link_libraries(opd_${layer} PUBLIC ${below})
  set(below opd_${layer})
endforeach()
target_link_libraries(opd_base PUBLIC PkgConfig::UV PRIVATE ${FCONTEXT_LIBRARY})
target_link_libraries(opd_program PUBLIC opd_code)
target_link_libraries(opd_net PUBLIC opd_pb PRIVATE PkgConfig::NGHTTP2)

add_executable(opd main.c help.c options.c)
target_link_libraries(opd PRIVATE opd_net)
set_target_properties(opd PROPERTIES ENABLE_EXPORTS ON) # for kernel libraries
install(TARGETS opd)

# systemd looks in lib/ whatever the architecture's library folder is.
install(DIRECTORY systemd/system systemd/user DESTINATION lib/systemd)
install(FILES systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME opd.conf)
