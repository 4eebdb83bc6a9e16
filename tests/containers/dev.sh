# shellcheck shell=bash

readonly CONTAINER_TOOLS=$PWD/.dev/containers
readonly CONTAINER_PACKAGES=(docker-compose=5.5.1 kubernetes-client=1.34.3 kubernetes-server=1.34.3
  etcd=3.4.16)

need_container_tools() {
  has ip || need iproute2
  [[ $(cat "$CONTAINER_TOOLS/complete" 2>/dev/null) != "${CONTAINER_PACKAGES[*]}" ]] || return 0
  has micromamba || die "please install micromamba, to get ${CONTAINER_PACKAGES[*]}"
  say "installing ${CONTAINER_PACKAGES[*]} in ${CONTAINER_TOOLS#"$PWD"/}"
  rm -rf "$CONTAINER_TOOLS"
  quietly micromamba create -y -p "$CONTAINER_TOOLS" -c conda-forge "${CONTAINER_PACKAGES[@]}"
  echo "${CONTAINER_PACKAGES[*]}" >"$CONTAINER_TOOLS/complete"
}

## image [SUITE [CMAKE OPTION...]]
##                        build docker/Dockerfile with buildah on a Debian suite (this machine's by
##                        default), run the Compose file's and the manifests' containers from it,
##                        and throw it away
command_image() {
  need buildah mmdebstrap
  need_container_tools
  need_venv
  as_root tests/containers/image.sh "$CONTAINER_TOOLS/bin" "$VENV/bin/python" "$@"
}

## manifests              validate the files for Compose, Prometheus and Kubernetes, each with its
##                        own tool
command_manifests() {
  need openssl
  need_container_tools
  need_prometheus
  "$CONTAINER_TOOLS/bin/docker-compose" --file docker/compose.yaml config --quiet
  promtool check config docker/prometheus.yml
  as_root unshare --net --pid --fork --kill-child --mount-proc \
    tests/containers/manifests.sh "$CONTAINER_TOOLS/bin"
}
