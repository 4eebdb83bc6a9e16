# shellcheck shell=bash
# The Go module's steps of ./dev.

readonly GO_OLDEST=1.26       # as in go.mod
readonly GO_TOOLCHAIN=go1.27.3 # fetched if the machine's Go is older than that
readonly GO_BACKPORT=1.24

# Whether `go` is at least this version.
go_is_at_least() {
  local version
  version=$(cd / && go env GOVERSION 2>/dev/null) || return
  printf '%s\n' "$1" "${version#go}" | sort -CV
}

# Unpacks the Go of Debian's backports in FOLDER, and leaves the machine's apt sources alone.
unpack_go_backport() {
  local folder=$1 suite mirror package
  suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' "Release: $suite" | sed -n 1p)
  say "installing Go $GO_BACKPORT from $suite-backports in ${folder#"$PWD"/}"
  rm -rf "$folder" && mkdir -p "$folder/lists/partial"
  echo "deb $mirror $suite-backports main" >"$folder/sources.list"
  local apt=(env -C "$folder" apt-get -o "Dir::Etc::SourceList=$folder/sources.list"
    -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder")
  quietly "${apt[@]}" update
  quietly "${apt[@]}" download "golang-$GO_BACKPORT-go" "golang-$GO_BACKPORT-src"
  for package in "$folder"/*.deb; do quietly dpkg-deb -x "$package" "$folder"; done
  touch "$folder/complete"
}

# Makes `go` new enough for the rest of this run. From 1.21 on, Go fetches newer toolchains itself;
# Debian 13 has such a Go, and Debian 12 has one only among its backports.
need_go() {
  local backport=$PWD/.dev/go
  go_is_at_least "$GO_OLDEST" && return
  has go || need golang-go ca-certificates
  if ! go_is_at_least 1.21; then
    [[ -e $backport/complete ]] || unpack_go_backport "$backport"
    PATH=$backport/usr/lib/go-$GO_BACKPORT/bin:$PATH
  fi
  say "using $GO_TOOLCHAIN, which Go fetches once through its module proxy"
  export GOTOOLCHAIN=$GO_TOOLCHAIN
  quietly go version
}

build_go() { need_go; }

test_go() { need_go; }

lint_go() { need_go; }

format_go() { need_go; }
