#!/usr/bin/env bash
# usage: roots.sh FOLDER make
#        roots.sh FOLDER run LAYER[:LAYER...] INPUTS COMMAND...
# Clean roots of this machine's Debian release. `make` leaves two layers in FOLDER: `base`, with apt
# and Python, and `tools`, with what a C programmer has besides. `run` stacks layers, the top one
# first, makes that one if it is new, and runs a command there with the folder INPUTS at /mnt.
set -euo pipefail
roots=$(realpath -m "$1")

# The namespaces take the mounts and any stray process with them when the command ends.
run() {
  local top=$roots/${1%%:*} lower=$roots/${1#*:}
  mkdir -p "$top" "$roots/work" "$roots/mounted"
  # shellcheck disable=SC2016 # the inner shell expands these
  unshare --mount --pid --fork --kill-child bash -euc '
    mount -t overlay overlay -o "$1" "$0"
    mount -t proc proc "$0/proc"
    mount --rbind /dev "$0/dev"
    mount --bind -o ro "$2" "$0/mnt"
    cp /etc/hosts /etc/resolv.conf "$0/etc/"
    chroot "$0" env -i -C /root HOME=/root LANG=C.UTF-8 PATH=/usr/sbin:/usr/bin \
      DEBIAN_FRONTEND=noninteractive "${@:3}"
    exit' "$roots/mounted" "upperdir=$top,lowerdir=${lower//:/:$roots/},workdir=$roots/work" "${@:2}"
}

make_layers() {
  local codename archive
  [[ ! -e $roots/complete ]] || return 0
  codename=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  # shellcheck disable=SC2016 # apt expands it
  archive=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $codename" |
    sed -n 1p)
  rm -rf "$roots" && mkdir -p "$roots"
  mmdebstrap --variant=apt --include=python3-venv --dpkgopt=force-unsafe-io \
    --skip=cleanup/apt/lists "$codename" "$roots/base" "${archive:?apt has no source for $codename}"
  run tools:base "$roots/base/mnt" apt-get install -y --no-install-recommends \
    gcc libc6-dev make cmake ninja-build pkg-config git man-db bash-completion
  touch "$roots/complete"
}

case $2 in
  make) make_layers ;;
  run) run "${@:3}" ;;
esac
