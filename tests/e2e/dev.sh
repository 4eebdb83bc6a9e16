# shellcheck shell=bash
# What the end-to-end tests need besides Python.

# Unpacked rather than installed, since Debian's package would start a service.
need_haproxy() {
  local folder=$PWD/.dev/haproxy
  need openssl
  PATH=$folder/usr/sbin:$PATH
  ! haproxy -v &>/dev/null || return 0
  has apt-get || die "please install HAProxy"
  say "unpacking haproxy in ${folder#"$PWD"/}, and installing the libraries that it needs"
  rm -rf "$folder" && mkdir -p "$folder"
  as_root apt-get update -qq || say "going on with the package lists that could be updated"
  quietly env -C "$folder" apt-get download haproxy
  quietly as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get satisfy -y --no-install-recommends "$(dpkg-deb -f "$folder"/*.deb Depends)"
  quietly dpkg-deb -x "$folder"/*.deb "$folder"
}
