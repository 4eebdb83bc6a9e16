# shellcheck shell=bash

## coverage [--report] [--missing]
##                        run what `test` runs in a build for gcov, and fail if less than 90% of the
##                        lines of server, proto, kernels or client/c ran; --report only reads the
##                        last run's counts, and --missing lists the lines that didn't run
command_coverage() {
  local folder=build-coverage
  if [[ ${1-} == --report ]]; then
    shift
  else
    # gcov works out most counts from a few others, so one lost update could mark a line as run.
    configure_with_tests "$folder" -DCMAKE_BUILD_TYPE=Debug \
      "-DCMAKE_C_FLAGS_DEBUG=-O1 --coverage -fprofile-update=atomic" \
      -DCMAKE_SHARED_LINKER_FLAGS=-Wl,--exclude-libs,libgcov.a \
      "-DOPD_CAPABILITIES=$(command_capabilities | tr ' ' ';')"
    find "$folder" -name '*.gcda' -delete
    run_tests "$folder" true
  fi
  say "counting the builds of the inner loops that this CPU can run: $(command_capabilities)"
  python3 tests/coverage/report.py "$folder" "$@"
}
