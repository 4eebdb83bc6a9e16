#!/usr/bin/env bash
# usage: image.sh TOOLS PYTHON [SUITE [CMAKE OPTION...]]
# Builds the Dockerfile and tests the image, then removes it all. Needs root, but no container
# engine and no registry: the base is made from the Debian archive that this machine's apt uses.
set -euo pipefail
cd "$(dirname "$0")/../.."
PATH=$1:$PATH
python=$2
shift 2

codename=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
suite=${1-$codename}
# shellcheck disable=SC2016 # apt expands it
archive=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $codename" | sed -n 1p)
: "${archive:?apt has no source for $codename}"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export BUILDAH_ISOLATION=chroot
buildah=(buildah --root "$work/images" --runroot "$work/run" --storage-driver vfs)

# Shows a step's output only if it fails.
logged() { "$@" >"$work/log" 2>&1 || { cat "$work/log" >&2 && false; }; }

echo "making a base of Debian $suite"
logged mmdebstrap --variant=apt "$suite" "$work/base.tar" "$archive"
container=$("${buildah[@]}" from scratch)
logged "${buildah[@]}" add "$container" "$work/base.tar" /
logged "${buildah[@]}" config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin "$container"
logged "${buildah[@]}" commit --rm "$container" opd-base

echo "building the image"
# The OCI format has no health check.
logged "${buildah[@]}" build --format docker --pull-never --build-arg BASE=localhost/opd-base \
  --build-arg "CMAKE_OPTIONS=${*:2}" -f docker/Dockerfile -t opd .

echo "testing it"
# The new network has only loopback, and every container ends with the new pid namespace.
OPD_BUILDAH=${buildah[*]} unshare --net --pid --fork --kill-child --mount-proc \
  "$python" -B -m pytest -p no:cacheprovider --basetemp "$work/tests" tests/containers
