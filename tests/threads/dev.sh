# shellcheck shell=bash

# gcc 12's ThreadSanitizer can't start where addresses are as random as newer systems make them.
under_tsan() {
  local fixed=(setarch --addr-no-randomize)
  "${fixed[@]}" true 2>/dev/null || fixed=()
  TSAN_OPTIONS=halt_on_error=1 "${fixed[@]}" "$@"
}

## threads [--whole]      run the tests of the pool and the ring under ThreadSanitizer; with --whole,
##                        build everything so, and run the tests of the kernels and of libopd, and
##                        some end-to-end tests
command_threads() {
  configure_with_tests build
  compile build --target tsan_pool tsan_ring
  under_tsan build/tsan_pool
  under_tsan build/tsan_ring '*threads*'
  [[ ${1-} == --whole ]] || return 0
  need_venv
  configure_with_tests build-threads -DCMAKE_BUILD_TYPE=Debug "-DCMAKE_C_FLAGS_DEBUG=-O1 -g1" \
    -DOPD_SANITIZE=thread -DOPD_CAPABILITIES=portable
  compile build-threads --target opd client_tests kernels_tests
  under_tsan env -C build-threads ctest --output-on-failure --no-tests=error \
    --parallel "$(nproc)" --label-regex 'client|kernels'
  OPD_BUILD=build-threads under_tsan "$VENV/bin/pytest" --numprocesses "$(nproc)" \
    tests/e2e/test_{order,fused_convolution,fused_products}.py
}
