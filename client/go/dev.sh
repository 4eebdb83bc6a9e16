# shellcheck shell=bash
# The Go module's steps of ./dev.

readonly GO_OLDEST=1.26       # as in go.mod
readonly GO_TOOLCHAIN=go1.27.3 # fetched if the machine's Go is older than that
readonly GO_BACKPORT=1.23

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

# Writes the stubs of proto/opd.proto to FOLDER, with the generators that go.mod pins.
generate_go() {
  local plugin options=()
  for plugin in go go-grpc; do
    options+=("--plugin=protoc-gen-$plugin=$(go -C client/go tool -n "protoc-gen-$plugin")"
      "--${plugin}_out=paths=source_relative,Mopd.proto=opd.example/opd/opdv1:$1")
  done
  # The line with protoc's version would differ from machine to machine.
  protoc -I proto "${options[@]}" opd.proto && sed -i -E '/^\/\/\s+(- )?protoc\s/d' "$1"/*.pb.go
}

go_stubs_are_current() {
  local fresh=.dev/go-stubs
  rm -rf "$fresh" && mkdir -p "$fresh" && generate_go "$fresh" || return
  diff -rq "$fresh" client/go/opdv1 || { say "the Go stubs are stale: run ./dev format" && false; }
}

# The gofmt on the PATH may be older than the toolchain in use.
run_gofmt() { go run cmd/gofmt "$@" client/go; }

build_go() {
  need_go
  say "building the Go agent"
  quietly go -C client/go build -o "$(realpath "$1")/agents/go" ./internal/agent
}

# The race detector is Go's sanitizer. It needs a build of gRPC of its own, which is slow to make.
test_go() {
  local race=false
  [[ $1 != *sanitize ]] || race=true
  need_go
  OPD_BUILD=$(realpath "$1") go -C client/go test -count=1 -race="$race" .
}

lint_go() {
  need_go && need_build_tools && run_gofmt -d &&
    go -C client/go vet ./... && go -C client/go mod tidy -diff && go_stubs_are_current
}

format_go() {
  need_go
  need_build_tools
  generate_go client/go/opdv1
  run_gofmt -w
}
