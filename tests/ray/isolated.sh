#!/usr/bin/env bash
# Runs a command where Ray can reach nothing and leave nothing: in namespaces with only loopback
# and only the command's own processes, and with a home and temporary files that are thrown away.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d /tmp/ray.XXXX) # short enough for Ray's sockets
trap 'rmdir "$scratch"' EXIT

settings=(
  "PATH=$PATH" "HOME=$scratch" "TMPDIR=$scratch" "OPD_DAEMON=$OPD_DAEMON"
  "OPD_MINILM=${OPD_MINILM-}"
  "PYTHONPATH=$root/client/python/src:$root/client/examples:$root/tests/ray"
  RAY_USAGE_STATS_ENABLED=0
  RAY_USAGE_STATS_REPORT_URL= # or Ray reports that reporting is off
  RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 # nodes take 127.0.0.1, and look for no route to the outside
)
# Without ray_bootstrap_config.yaml, Ray asks the clouds' metadata services where it is, even with
# reporting off. The shell stays as process 1, to collect orphans.
# shellcheck disable=SC2016 # that shell expands it
setpriv --pdeathsig KILL unshare --map-root-user --net --pid --mount-proc --kill-child \
  env -i "${settings[@]}" bash -ec '
    ip link set lo up
    mount -t tmpfs scratch "$HOME"
    echo {} >"$HOME/ray_bootstrap_config.yaml"
    timeout --foreground 1800 "$@"
    exit' - "$@"
