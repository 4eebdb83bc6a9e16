# shellcheck shell=bash
# Sourced by ./dev.

readonly FUZZ_ROW='%-12s %8s %12s %12s %7s %9s\n'

# fuzz_one PROGRAM FOLDER SECONDS: runs a target until the time is up or it finds a fault. Adds what
# it learns to the corpus in FOLDER, and its row of the table to FOLDER/runs.
fuzz_one() {
  local program=$1 name=${1##*/fuzz_} folder=$2/${1##*/fuzz_} seconds=$3
  local log found=0 real user system executions edges TIMEFORMAT='%R %U %S'
  mkdir -p "$folder"/{corpus,findings}
  log=$folder/$(date +%Y%m%d-%H%M%S).log
  { time UBSAN_OPTIONS=print_stacktrace=1 "$program" -max_total_time="$seconds" -max_len=4096 \
    -timeout=60 -print_final_stats=1 -artifact_prefix="$folder/findings/" \
    "$folder/corpus" "tests/fuzz/corpus/$name"; } &>"$log" || found=1
  read -r real user system < <(tail -n 1 "$log" | tr , .)
  executions=$(sed -n 's/^stat::number_of_executed_units: *//p' "$log")
  edges=$(sed -n 's/^#[0-9].* cov: \([0-9]*\) .*/\1/p' "$log" | tail -n 1)
  # shellcheck disable=SC2059 # the format is a constant
  printf "$FUZZ_ROW" "$name" "${real%.*}" "$(((10#${user/./} + 10#${system/./}) / 1000))" \
    "${executions:-0}" "${edges:-0}" "$found" >>"$folder/runs"
  sed -n "s/^fuzz: /$name: /p" "$log" >&2
  ((!found)) || say "$name found a fault: see $log"
}

## fuzz [--seconds N] [TARGET...]
##                        fuzz each target of tests/fuzz, or those named, for N seconds (60); the
##                        corpora, logs and findings stay in $OPD_FUZZ_FOLDER (build-fuzz/work)
command_fuzz() {
  local seconds=60 folder=${OPD_FUZZ_FOLDER:-build-fuzz/work} capability name found=0 row
  if [[ ${1-} == --seconds ]]; then
    [[ ${2-} =~ ^[1-9][0-9]*$ ]] || die "--seconds needs a whole number above 0"
    seconds=$2
    shift 2
  fi
  local targets=("$@")
  (($#)) || for name in tests/fuzz/corpus/*; do targets+=("${name##*/}"); done
  for name in "${targets[@]}"; do
    [[ -e tests/fuzz/fuzz_$name.c ]] || die "no target '$name'; see tests/fuzz/corpus"
  done

  need clang-14 llvm-14 libclang-rt-14-dev
  capability=$(command_capabilities | cut -d ' ' -f 1-2)
  configure_with_tests build-fuzz -DCMAKE_C_COMPILER=clang-14 -DCMAKE_BUILD_TYPE=Debug \
    "-DCMAKE_C_FLAGS_DEBUG=-O1 -gline-tables-only -gdwarf-4" "-DOPD_CAPABILITIES=${capability#* }" \
    -DOPD_SANITIZE=address,undefined,float-cast-overflow,fuzzer-no-link
  compile build-fuzz --target "${targets[@]/#/fuzz_}"

  say "fuzzing ${targets[*]} for $seconds s each, $(nproc) at a time"
  for name in "${targets[@]}"; do
    (($(jobs -pr | wc -l) < $(nproc))) || wait -n
    fuzz_one "build-fuzz/tests/fuzz/fuzz_$name" "$folder" "$seconds" &
  done
  wait
  # shellcheck disable=SC2059
  printf "$FUZZ_ROW" target seconds 'CPU seconds' executions edges findings
  for name in "${targets[@]}"; do
    row=$(tail -n 1 "$folder/$name/runs")
    echo "$row"
    found=$((found + ${row##* }))
  done
  ((found == 0))
}
