#!/usr/bin/env bash
# usage: complete.sh SCRIPT LINE
# Prints what that completion script offers at the end of the line, one a line.
# shellcheck source=/dev/null disable=SC2034 # the script reads COMP_*
source "$1"
COMP_LINE=$2 COMP_POINT=${#2}
program=${2%% *}
read -r _ _ function _ < <(complete -p "${program##*/}")
"$function" "$program" "${2##*[ :=]}"
((${#COMPREPLY[@]} == 0)) || printf '%s\n' "${COMPREPLY[@]}"
