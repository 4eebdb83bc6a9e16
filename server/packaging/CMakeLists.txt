# What is installed besides the programs and libopd, and how CPack and the wheel pack it all.

set(here ${CMAKE_CURRENT_SOURCE_DIR})
foreach(program opd opctl)
  # A page is made by running its program. It is optional for the sake of a cross build, and of a
  # build of chosen targets.
  if(NOT CMAKE_CROSSCOMPILING)
    add_custom_command(OUTPUT ${program}.1 DEPENDS ${program} manual.sh manual.awk VERBATIM
                       COMMAND sh ${here}/manual.sh $<TARGET_FILE:${program}> ${program}.1)
    add_custom_target(${program}_manual ALL DEPENDS ${program}.1)
  endif()
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${program}.1 OPTIONAL
          DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  install(FILES completion.bash RENAME ${program}
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)

  if(SKBUILD)
    install(TARGETS ${program} COMPONENT wheel EXCLUDE_FROM_ALL DESTINATION opd/bin)
    install(PROGRAMS launcher.py RENAME ${program} COMPONENT wheel EXCLUDE_FROM_ALL
            DESTINATION ${SKBUILD_SCRIPTS_DIR})
  endif()
endforeach()

foreach(manager system user)
  install(FILES opd.preset RENAME 90-opd.preset DESTINATION lib/systemd/${manager}-preset)
endforeach()

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_FILE_NAME opd-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The opd developers <opd@opd.invalid>")
set(CPACK_PACKAGE_DESCRIPTION
    "A daemon that runs ATen operators and whole models for other processes,
with the command-line client opctl, and the C library libopd and its headers.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE
    GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PRE_BUILD_SCRIPTS ${here}/finish.cmake)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${here}/debian/postinst ${here}/debian/prerm
    ${here}/debian/postrm ${here}/debian/triggers)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
