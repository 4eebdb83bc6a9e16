#!/usr/bin/env bash
# usage: try-image.sh [SUITE [CMAKE OPTION...]]
# Builds the Dockerfile and calls an operator inside the image, then removes it all. Needs root,
# buildah and mmdebstrap, but no container engine and no registry: the base is made from the
# Debian archive that this machine's apt uses.
set -euo pipefail
cd "$(dirname "$0")/.."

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
logged "${buildah[@]}" build --pull-never --build-arg BASE=localhost/opd-base \
  --build-arg "CMAKE_OPTIONS=${*:2}" -f docker/Dockerfile -t opd .

echo "calling add in it"
container=$("${buildah[@]}" from --pull-never localhost/opd)
# shellcheck disable=SC2016 # the container's shell expands these
"${buildah[@]}" run "$container" -- sh -ec '
  test "$(id -u)" != 0
  opd &
  trap "kill $!" EXIT
  for _ in $(seq 100); do opctl info >/dev/null 2>&1 && break; sleep 0.1; done
  opctl call add "[100,200]" "[23,34]" | tee /tmp/sum
  grep -q "123.*234" /tmp/sum
  trap - EXIT
  kill $!
  wait $!'
