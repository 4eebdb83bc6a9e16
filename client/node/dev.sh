# shellcheck shell=bash
# The Node.js package's part of ./dev.

node_npm() { (cd client/node && npm --no-update-notifier "$@"); }

need_node() {
  local installed=client/node/node_modules/.installed-lock.json
  has node || need nodejs
  need npm
  cmp -s client/node/package-lock.json "$installed" && return
  say "installing client/node/package-lock.json in client/node/node_modules"
  quietly node_npm ci --no-audit --no-fund
  cp client/node/package-lock.json "$installed"
}

build_node() {
  need_node
  say "building client/node"
  quietly node_npm run build
  mkdir -p "$1/agents"
  printf '#!/usr/bin/env bash\nexec node %q "$@"\n' "$PWD/client/node/dist/test/agent.js" \
    >"$1/agents/node"
  chmod +x "$1/agents/node"
}

test_node() { need_node && OPD_BUILD=$(realpath "$1") node_npm test --silent; }

lint_node() { need_node && node_npm run --silent lint; }

format_node() { need_node && node_npm run --silent format; }
