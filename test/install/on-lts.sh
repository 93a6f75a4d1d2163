#!/usr/bin/env bash
# Runs a command on the current Node LTS, in a copy of this built checkout.
set -euo pipefail
LTS=26
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

npm install --prefix "$work" --no-save --loglevel=error "node@$LTS"
home=$(echo "$work"/node_modules/node/node_modules/node-*-*/include)/..
cp -a "$(dirname "$0")/../.." "$work/checkout"
cd "$work/checkout"
export PATH="$home/bin:$PATH"
node --version | grep "^v$LTS\."

# SQLite's binding is compiled for one version of Node.
npm_config_nodedir=$home JOBS=max npm rebuild --loglevel=error better-sqlite3
"$@"
