#!/usr/bin/env bash
# usage: gather.sh ROOT FILE...
# Makes ROOT a file system with those programs and libraries, the shared libraries that they need,
# and Debian's record and licence of each package that they have code from.
set -euo pipefail
root=$1
shift

# What is compiled in, and so unknown to ldd.
readonly BUILT_IN=('*/libprotobuf-nanopb.a' '*/libboost_context.a' '/usr/include/msgpack.h')

needed=$(ldd "$@")
if grep 'not found' <<<"$needed" >&2; then exit 1; fi
mapfile -t libraries < <(grep -oP '/\S+(?= \(0x)' <<<"$needed" | sort -u)

# By name alone, since dpkg knows a library under only one of /lib and /usr/lib.
mapfile -t names < <(realpath "${libraries[@]}" | sed 's|.*/|*/|')
owners=$(dpkg-query --search "${names[@]}" "${BUILT_IN[@]}")
mapfile -t packages < <(grep -v '^diversion ' <<<"$owners" | cut -d: -f1 | sort -u)

mkdir -p "$root"/{run,var/lib/dpkg}
cp --dereference --parents --recursive --target-directory "$root" "$@" "${libraries[@]}" \
  /etc/os-release /etc/debian_version /usr/share/common-licenses
for package in "${packages[@]}"; do
  install -D -m 0644 "/usr/share/doc/$package/copyright" "$root/usr/share/doc/$package/copyright"
done
dpkg-query --status "${packages[@]}" >"$root/var/lib/dpkg/status"

printf '%s\n' root:x:0:0::/:/nonexistent opd:x:10001:10001::/:/nonexistent >"$root/etc/passwd"
printf '%s\n' root:x:0: opd:x:10001: >"$root/etc/group"
printf '%s\n' 'passwd: files' 'group: files' 'hosts: files dns' >"$root/etc/nsswitch.conf"
