#!/usr/bin/env bash
# usage: use.sh STEP...
# Installs and uses opd as a user would. It runs inside a clean root, with its inputs in /mnt.
set -euxo pipefail
shopt -s inherit_errexit

export OPD_SOCKET=/root/opd.sock PIP_NO_INDEX=1 PIP_FIND_LINKS=/mnt/wheels

# Leaves the daemon running, for later steps.
main_job() {
  opd &
  daemon=$!
  for _ in $(seq 300); do if opctl health; then break; else sleep 0.1; fi; done
  [[ $(opctl call add '[100,200]' '[23,34]') == *123*234* ]]
  opctl load linear /mnt/linear.safetensors
  [[ $(opctl run linear '[10.0,200.0,34.0]') == *10*234* ]]
}

python_job() {
  venv/bin/python /mnt/use.py
  PATH=$PWD/venv/bin:$PATH
  main_job
}

wheel() {
  python3 -m venv venv
  venv/bin/pip install /mnt/opd-*.whl
  # Nothing but glibc comes from the system, though the root has some of the same libraries.
  ldd venv/lib/*/site-packages/opd/bin/* >libraries
  [[ -z $(grep '=>' libraries | grep -vE '/opd\.libs/|^\s(libc|libm)\.so' || true) ]]
  grep -q '^sleef=' venv/lib/*/site-packages/opd-*.dist-info/licenses/BUNDLED
  python_job
}

git_url() {
  local install=(venv/bin/pip install git+file:///mnt/opd.git
    --config-settings cmake.define.OPD_CAPABILITIES=portable) advice
  git config --global safe.directory '*'
  python3 -m venv venv
  # The libraries are missing, and what the failure advises must be enough.
  if "${install[@]}" &>failure; then false; fi
  advice=$(grep -o 'apt-get install .*' failure) || { cat failure && false; }
  $advice -y --no-install-recommends
  "${install[@]}"
  python_job
}

deb() {
  prefix=/usr
  apt-get install -y --no-install-recommends /mnt/opd_*.deb
  [[ -z $(dpkg --verify opd) ]]
  [[ -z $(find /etc -name 'opd*') ]] # no unit is enabled
  ldconfig -p | grep libopd.so.0
  main_job
}

purge() {
  kill "$daemon"
  wait "$daemon"
  apt-get install -y --no-install-recommends systemd
  # As at the first boot of an image, and as if systemd had been there before opd.
  systemctl preset-all
  systemctl --global preset-all
  dpkg --install /mnt/opd_*.deb
  [[ -z $(find /etc -name 'opd*') ]]
  getent group opd-guests
  systemctl enable opd.service
  systemctl --global enable opd.socket
  apt-get purge -y opd
  rm -rf /var/cache/man # of the pages that were read
  [[ -z $(find /etc /usr /var /run -name 'opd*' -o -name '*opd.*' -o -name 'opctl*') ]]
  if ldconfig -p | grep libopd; then false; fi
}

tarball() {
  prefix=/opt/elsewhere
  mkdir $prefix
  tar -xf /mnt/opd-*.tar.gz -C $prefix --strip-components 1
  apt-get satisfy -y --no-install-recommends "$(sed -n "s/.*satisfy '\(.*\)'/\1/p" $prefix/README)"
  export PATH=$prefix/bin:$PATH PKG_CONFIG_PATH=$prefix/lib/pkgconfig XDG_DATA_DIRS=$prefix/share
  main_job
}

develop() {
  local version script
  version=$(opd --version | cut -d ' ' -f 2)
  # shellcheck disable=SC2046 # they are several words
  cc /mnt/add.c $(pkg-config --cflags --libs "opd = $version") -o add
  [[ $(LD_LIBRARY_PATH=${PKG_CONFIG_PATH:+$prefix/lib} ./add) == "1.5 2.5 3.5" ]]
  cmake -S /mnt -B build -DSOURCES=/mnt "-DWANTED=$version"
  cmake --build build
  [[ $(build/add) == "1.5 2.5 3.5" ]]

  man --warnings opd >opd.txt 2>warnings
  man --warnings opctl >opctl.txt 2>>warnings
  [[ ! -s warnings ]]
  grep -e '--max-memory BYTES' opd.txt
  grep 'opctl load minilm' opctl.txt

  script=$prefix/share/bash-completion/completions/opctl
  [[ $(/mnt/complete.sh "$script" 'opctl run li') == linear ]]
  # bash-completion finds it.
  bash -c '. /usr/share/bash-completion/bash_completion; __load_completion opd; complete -p opd' |
    grep -e '-F _opd'
}

for step; do "$step"; done
