#!/bin/sh
# usage: manual.sh PROGRAM PAGE
# Writes the man page of opd or opctl, from its --help and that of each command it lists.
set -eu
program=$1 page=$2

# manual.awk says what the parts are.
"$program" --version >"$page.help"
"$program" --help >>"$page.help"
commands=$(sed -n '/^Commands/,/^$/s/^  \([a-z][a-z-]*\) .*/\1/p' "$page.help")
for command in $commands; do "$program" "$command" --help; done >>"$page.help"

awk -f "$(dirname "$0")/manual.awk" "$page.help" >"$page.new"
mv "$page.new" "$page"
