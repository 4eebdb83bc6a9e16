#!/usr/bin/env bash
# Shows opd at work, on a daemon of its own. Usage: demo.sh BUILD_DIR [PASSES]
set -euo pipefail

build=$(cd "${1:?usage: demo.sh BUILD_DIR [PASSES]}" && pwd)
passes=${2:-200}
folder=$(mktemp -d)
export OPD_SOCKET=$folder/opd.sock

clean_up() {
  local job
  # Newest first, so that no client sees the daemon go.
  for job in $(jobs -p | tac); do
    kill "$job" 2>/dev/null || true
    wait "$job" 2>/dev/null || true
  done
  rm -rf "$folder"
}
trap clean_up EXIT
trap 'exit 1' HUP INT PIPE TERM

opctl() { "$build/opctl" "$@"; }

# Runs a command until it succeeds, for ten seconds at most.
await() {
  for _ in {1..500}; do
    if "$@" >/dev/null 2>&1; then return; fi
    sleep 0.02
  done
  "$@"
}

# Passes on one line from the program at a descriptor.
relay() {
  local line
  read -r -t 120 -u "$1" line
  echo "   $line"
}

run_layer() {
  echo "$passes" >&3
  relay 4
}

show_table() {
  local op
  for op in linear gelu; do
    printf '   table %-7s%s\n' "$op" "$(opctl table "$op.default" | grep AutogradCPU)"
  done
}

tables_are() { [[ $(opctl table linear && opctl table gelu) == "$1" ]]; }

mkfifo "$folder"/{to_layer,from_layer,from_counter}
"$build/opd" 2>"$folder/log" &
await opctl info || { cat "$folder/log" >&2 && exit 1; }

echo "1. A client calls operators on tensors held in the daemon."
"$build/examples/layer" <"$folder/to_layer" >"$folder/from_layer" &
exec 3>"$folder/to_layer" 4<"$folder/from_layer"
relay 4
run_layer
show_table
before=$(opctl table linear && opctl table gelu)

echo
echo "2. A second process defines an operator, and puts itself in the first one's path."
"$build/examples/counter" >"$folder/from_counter" &
counter=$!
exec 5<"$folder/from_counter"
relay 5
show_table
run_layer
for op in aten::linear aten::gelu aten::softmax.int; do
  count=$(opctl call demo::calls "'$op'")
  printf '   %-34s = %s\n' "demo::calls('$op')" "$count"
done

echo
echo "3. It dies of kill -9. The table goes back, and the first client carries on."
{ kill -9 "$counter" && wait "$counter"; } 2>/dev/null || true
await tables_are "$before"
show_table
run_layer
echo "   $(opctl call demo::calls "'aten::linear'" 2>&1)"
