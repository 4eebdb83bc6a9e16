# CPack runs this on the installed tree, before it packs that.

set(root ${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX})

if(CPACK_GENERATOR STREQUAL DEB)
  execute_process(COMMAND gzip -9n opd.1 opctl.1 WORKING_DIRECTORY ${root}/share/man/man1
                  COMMAND_ERROR_IS_FATAL ANY)
  return()
endif()

# A tarball has no field for its dependencies, so a file lists them.
execute_process(COMMAND objdump -p bin/opd bin/opctl lib/libopd.so WORKING_DIRECTORY ${root}
                OUTPUT_VARIABLE headers COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "NEEDED +[^\n]+" libraries "${headers}")
list(TRANSFORM libraries REPLACE "NEEDED +" "  ")
list(REMOVE_DUPLICATES libraries)
list(SORT libraries)
list(JOIN libraries "\n" libraries)

# dpkg-shlibdeps insists on a source package around it.
set(scratch ${CPACK_TOPLEVEL_DIRECTORY}/shlibdeps)
file(WRITE ${scratch}/debian/control "")
execute_process(COMMAND dpkg-shlibdeps -O ${root}/bin/opd ${root}/bin/opctl ${root}/lib/libopd.so
                WORKING_DIRECTORY ${scratch} OUTPUT_VARIABLE depends ERROR_QUIET
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "shlibs:Depends=" "" depends "${depends}")

file(WRITE ${root}/README "opd ${CPACK_PACKAGE_VERSION}: ${CPACK_PACKAGE_DESCRIPTION_SUMMARY}.

This folder works from any place. Put its bin on PATH, and see `man opd` and `man opctl`.

The programs need these shared libraries:

${libraries}

On Debian, this installs them:

  apt-get satisfy '${depends}'
")
