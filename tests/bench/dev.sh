# shellcheck shell=bash

# Apart from the other suites, which run in PyTorch's Python. It does not return.
bench_replicas() {
  need_venv
  need_haproxy
  configure build
  compile build --target opd opctl
  OPD_BUILD=build PYTHONPATH=tests exec "$VENV/bin/python" -m bench.replicas "$@"
}
