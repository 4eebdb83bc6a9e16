# shellcheck shell=bash
# What the end-to-end tests need besides Python.

# unpack_service PACKAGE: in .dev/PACKAGE, since installing Debian's package would start a service.
unpack_service() {
  local folder=$PWD/.dev/$1
  has apt-get || die "please install $1"
  say "unpacking $1 in ${folder#"$PWD"/}"
  rm -rf "$folder" && mkdir -p "$folder"
  as_root apt-get update -qq || say "going on with the package lists that could be updated"
  quietly env -C "$folder" apt-get download "$1"
  quietly dpkg-deb -x "$folder"/*.deb "$folder"
}

need_haproxy() {
  need openssl
  PATH=$PWD/.dev/haproxy/usr/sbin:$PATH
  ! haproxy -v &>/dev/null || return 0
  unpack_service haproxy
  say "installing the libraries that haproxy needs"
  quietly as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get satisfy -y --no-install-recommends "$(dpkg-deb -f .dev/haproxy/*.deb Depends)"
}

# What its package depends on is for its web pages, which the tests don't open.
need_prometheus() {
  PATH=$PWD/.dev/prometheus/usr/bin:$PATH
  { has prometheus && has promtool; } || unpack_service prometheus
}
