#!/usr/bin/env bash
# usage: bundle.sh WHEEL FOLDER
# Puts in FOLDER a copy of the wheel that needs only glibc. It has the other shared libraries
# inside, with their notices. Needs auditwheel, patchelf and wheel, on Debian.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
auditwheel repair --wheel-dir "$work" "$1"
wheel unpack --dest "$work/tree" "$work"/*.whl
tree=$(echo "$work"/tree/*)
notices=$(echo "$tree"/*.dist-info)/licenses
mkdir -p "$notices/common-licenses"

# Files of what is compiled in, and then the shared libraries, by the names that they had.
files=('*/libboost_context.a' '*/libprotobuf-nanopb.a' '*/include/msgpack/unpack_template.h')
for library in "$tree"/opd.libs/*; do
  files+=("*/$(cc -print-multiarch)/$(sed -E 's/-[0-9a-f]{8}\././' <<<"${library##*/}")")
done
owners=$(dpkg-query --search "${files[@]}" | cut -d ' ' -f 1 | sed 's/:$//')
mapfile -t packages <<<"$owners"

{
  echo "This wheel has code from these Debian packages. Their notices are beside this file, and"
  echo "\`apt-get source NAME=VERSION\` gives their source. The notices don't cover opd itself."
  echo
  # shellcheck disable=SC2016 # dpkg expands these
  dpkg-query --show --showformat '${source:Package}=${source:Version}\n' "${packages[@]}" | sort -u
} >"$notices/BUNDLED"
for package in "${packages[@]%%:*}"; do
  cp "/usr/share/doc/$package/copyright" "$notices/$package.copyright"
done
# Debian's notices refer to these rather than repeat them.
for text in /usr/share/common-licenses/*; do
  if grep -qF "$text" "$notices"/*.copyright; then cp "$text" "$notices/common-licenses/"; fi
done

wheel pack --dest-dir "$2" "$tree"
