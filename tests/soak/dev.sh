# shellcheck shell=bash

## soak [PART...]         run the long tests, or some of them (--help says more)
command_soak() {
  need_venv
  need_haproxy
  configure_with_tests build
  compile build
  OPD_BUILD=build PYTHONPATH=tests exec "$VENV/bin/python" -m soak "$@"
}
