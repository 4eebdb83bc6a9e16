# shellcheck shell=bash

# gcc 12's ThreadSanitizer can't start where addresses are as random as newer systems make them.
under_tsan() {
  local fixed=(setarch --addr-no-randomize)
  "${fixed[@]}" true 2>/dev/null || fixed=()
  TSAN_OPTIONS=halt_on_error=1 "${fixed[@]}" "$@"
}

## threads                run the tests of the pool and the ring under ThreadSanitizer
command_threads() {
  configure_with_tests build
  compile build --target tsan_pool tsan_ring
  under_tsan build/tsan_pool
  under_tsan build/tsan_ring '*threads*'
}
