# shellcheck shell=bash
# Completion for opd and opctl. Commands, options and the kinds of operands are read from the
# program's --help, and the names of operators and programs from the daemon.

# Offers the lines of its input that begin with the word. Any client can choose a name in the
# daemon, so only plain ones are offered, and none is given to `compgen -W`, which would expand it.
_opd_offer() {
  local name
  while read -r name _; do
    [[ $name == "$word"* && $name != *[^[:alnum:]_.:-]* ]] && COMPREPLY+=("${name#"$kept"}")
  done
}

# _opd_files PREFIX: offers files, for what follows that prefix of the word.
_opd_files() {
  local name
  compopt -o filenames 2>/dev/null
  while IFS= read -r name; do
    [[ $1 == *@ && -d $name ]] && name+=/ && compopt -o nospace 2>/dev/null
    name=$1$name
    COMPREPLY+=("${name#"$kept"}")
  done < <(compgen -f -- "${word#"$1"}")
}

# _opd_value_of OPTION: prints what the help calls its value, and fails if it takes none.
_opd_value_of() {
  local pattern=$'\n'"  ${1/#-o/--out} ([^[:space:]]+)"
  [[ $1 != *[^[:alnum:]-]* && $help =~ $pattern ]] && echo "${BASH_REMATCH[1]}"
}

_opd_ask() { "$program" "${address[@]}" --timeout 500 "$1" 2>/dev/null; }

_opd_operators() { _opd_offer < <(_opd_ask ops | sed 'p; s/^aten:://' | sort -u); }

# _opd_operand INDEX
_opd_operand() {
  local usage kind
  read -ra usage <<<"$help"
  usage=("${usage[@]:4}") # after "Usage: opctl COMMAND [OPTION...]"
  kind=${usage[$1]-}
  [[ $kind || ${usage[*]} != *... ]] || kind=${usage[-1]}
  case $kind in
    OP) _opd_operators ;;
    NAME) _opd_offer < <(_opd_ask programs | sed '1d; s/^program:://') ;;
    FILE* | LIBRARY*) _opd_files "" ;;
    *\|*) _opd_offer <<<"${kind//|/$'\n'}" ;;
    *) [[ $word != *@* ]] || _opd_files "${word%%@*}@" ;;
  esac
}

_opd() {
  local program=${1/#\~\//$HOME/} line=${COMP_LINE:0:COMP_POINT}
  local words word="" kept help command="" operands=0 address=() option="" each
  COMPREPLY=()
  # COMP_WORDS is split at : and = too, and bash replaces only the last such piece, which is $2.
  read -ra words <<<"$line"
  [[ $line == *[[:space:]] ]] || { word=${words[-1]} && unset 'words[-1]'; }
  kept=${word%"$2"}

  help=$("$program" --help 2>/dev/null) || return
  for each in "${words[@]:1}"; do
    if [[ $option ]]; then
      [[ $option != --socket && $option != --token-file ]] || address+=("$option" "$each")
      option=
    elif [[ $each == --socket=* || $each == --token-file=* ]]; then
      address+=("$each")
    elif [[ $each == -[-a-z]* ]]; then
      _opd_value_of "$each" >/dev/null && option=$each
    elif [[ $command ]]; then
      operands=$((operands + 1))
    elif [[ $each != help && $help == *$'\nCommands'* ]]; then
      command=$each
      help=$("$program" "$command" --help 2>/dev/null) || return
    fi
  done
  if [[ ! $option && $word == --*=* ]]; then
    option=${word%%=*}
    word=${word#*=} kept=${kept#*=}
  fi

  if [[ $option ]]; then
    case $(_opd_value_of "$option") in
      *=PATH) [[ $word != *=* ]] || _opd_files "${word%%=*}=" ;;
      FILE | PATH) _opd_files "" ;;
      OP) _opd_operators ;;
    esac
  elif [[ $word == -* || $help != [Uu]"sage: opctl"* ]]; then
    _opd_offer < <(grep -oE '^  --[a-z0-9-]+(, --[a-z0-9-]+)*' <<<"$help" | tr , '\n')
  elif [[ $command ]]; then
    _opd_operand "$operands"
  else
    _opd_offer < <(sed -n '/^Commands/,/^$/{/^  /p}' <<<"$help")
  fi
  return 0
}

complete -F _opd opd opctl
