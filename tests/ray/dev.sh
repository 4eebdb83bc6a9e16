# shellcheck shell=bash

need_ray() {
  cmp -s tests/ray/requirements.txt .dev/ray/requirements.txt && return
  need python3-venv
  say "installing tests/ray/requirements.txt in .dev/ray"
  quietly python3 -m venv --clear .dev/ray
  quietly .dev/ray/bin/pip install --no-compile -r tests/ray/requirements.txt
  cp tests/ray/requirements.txt .dev/ray/
}

## ray [--minilm] [ARG...]
##                        test opd.ray on a two-node Ray cluster, in namespaces with no network;
##                        --minilm exports the real model for the example; ARGs go to pytest
command_ray() {
  has ip || need iproute2
  has unshare || need util-linux
  need_ray
  configure build
  compile build --target opd opctl
  export OPD_DAEMON=$PWD/build/opd PYTHONPATH=$PWD/client/python/src
  if [[ ${1-} == --minilm ]]; then
    shift
    need_torch
    need_beside_torch "${MODEL_PACKAGES[@]}"
    export OPD_MINILM=$PWD/build/minilm
    say "exporting MiniLM to build/minilm"
    HF_HUB_DISABLE_TELEMETRY=1 PYTHONPATH=$PYTHONPATH:tests \
      quietly "$OPD_TORCH_PYTHON" tests/ray/export_minilm.py "$OPD_MINILM"
  fi
  tests/ray/isolated.sh "$PWD/.dev/ray/bin/python" -m pytest tests/ray "$@"
}
