# shellcheck shell=bash

## package [--check] [CMAKE OPTION...]
##                        make the .deb, the tarball and the platform wheel in build-package/dist;
##                        --check then installs each, and the last commit by its git URL, in a
##                        clean root, and uses it there
command_package() {
  local folder=build-package tools=$PWD/.dev/packaging check=false
  [[ ${1-} != --check ]] || { check=true && shift; }
  need dpkg-dev file patchelf
  need_venv "$tools" tests/package/requirements.txt
  configure $folder -DCMAKE_INSTALL_LIBDIR=lib "$@"
  compile $folder
  say "packing"
  rm -rf $folder/dist $folder/wheel
  # It finds the programs built. It leaves its own settings in the cache, so those go afterwards.
  cp $folder/CMakeCache.txt $folder/CMakeCache.saved
  CMAKE_GENERATOR=Ninja quietly "$tools/bin/pip" wheel --no-index --no-deps --no-build-isolation \
    --config-settings build-dir=$folder --wheel-dir $folder/wheel .
  mv $folder/CMakeCache.saved $folder/CMakeCache.txt
  configure $folder
  quietly cpack --config $folder/CPackConfig.cmake -B $folder/dist
  rm -r $folder/dist/_CPack_Packages
  PATH=$tools/bin:$PATH quietly server/packaging/bundle.sh $folder/wheel/*.whl $folder/dist
  ls -1 $folder/dist/*
  ! $check || check_packages $folder/dist "$tools/bin/pip"
}

# check_packages FOLDER PIP. With $OPD_ROOTS, the clean roots are kept there for the next time.
check_packages() {
  need git mmdebstrap
  scratch=$(mktemp -d)
  trap 'as_root rm -rf --one-file-system "$scratch"' EXIT
  local inputs=$scratch/inputs roots=${OPD_ROOTS:-$scratch/roots} python
  say "making clean roots"
  quietly as_root tests/package/roots.sh "$roots" make

  mkdir "$inputs"
  cp "$1"/* tests/package/{use.sh,use.py,complete.sh,CMakeLists.txt} "$inputs"
  cp tests/fixtures/linear.safetensors client/examples/{add.c,rotary/rotary.c} "$inputs"
  quietly git clone --bare --no-local . "$inputs/opd.git"
  # Fetched out here, where pip has its settings.
  python=$(readlink "$roots/base/usr/bin/python3")
  quietly "$2" download --only-binary :all: --python-version "${python#python}" \
    --dest "$inputs/wheels" msgpack numpy scikit-build-core

  # Each is tried without the tools first, whose libraries would hide a missing dependency.
  check_in base wheel
  check_in base deb
  check_in tools:base deb develop purge
  check_in base tarball
  check_in tools:base tarball develop
  check_in tools:base git_url
}

# check_in LAYERS STEP...: takes those steps of use.sh in a new layer above those.
check_in() {
  say "checking: ${*:2}"
  as_root rm -rf "$roots/trial"
  quietly as_root tests/package/roots.sh "$roots" run "trial:$1" "$inputs" bash /mnt/use.sh "${@:2}"
}
