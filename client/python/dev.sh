# shellcheck shell=bash
# The Python package's part of ./dev. Its style is checked and set with the other Python files'.

build_python() {
  need_venv
  mkdir -p "$1/agents"
  printf '#!/usr/bin/env bash\nPYTHONPATH=%q exec %q %q "$@"\n' \
    "$PWD/client/python/src" "$VENV/bin/python" "$PWD/client/python/tests/agent.py" \
    >"$1/agents/python"
  chmod +x "$1/agents/python"
}

test_python() {
  need git
  need_venv
  OPD_BUILD=$1 "$VENV/bin/pytest" --numprocesses "$(nproc)" -c pyproject.toml client/python/tests
}

lint_python() {
  "$VENV/bin/mypy" client/python/src client/python/example.py client/examples/*.py \
    client/python/tests/agent.py
}

format_python() { :; }
