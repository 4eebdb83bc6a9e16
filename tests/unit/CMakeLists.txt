pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Every LAYER/test_NAME.c is a program, linked with the library opd_LAYER and with the other
# sources of its folder.
file(GLOB tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.c)
foreach(source ${tests})
  get_filename_component(layer ${source} DIRECTORY)
  get_filename_component(name ${source} NAME_WE)
  file(GLOB support CONFIGURE_DEPENDS ${layer}/*.c)
  list(FILTER support EXCLUDE REGEX "/test_[^/]*$")
  add_executable(${name} ${source} ${support})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_include_directories(${name} PRIVATE .)
  target_link_libraries(${name} PRIVATE opd_${layer} PkgConfig::CMOCKA Threads::Threads m)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
