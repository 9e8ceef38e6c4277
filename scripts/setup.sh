#!/usr/bin/env bash
# Sourced by demo.sh and test.sh: installs this checkout into .venv, or into $VLPROMPT_VENV, and activates it.
# usage: source setup.sh [EXTRAS]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
venv=${VLPROMPT_VENV:-$PWD/.venv}
python=${PYTHON:-$(command -v "python$(cat .python-version)" || echo python3)}
[ -x "$venv/bin/pip" ] || "$python" -m venv "$venv"
export PATH=$venv/bin:$PATH

# Install again only for other extras, or when the checkout or its requirements have changed.
installed=$venv/vlprompt-installed
checkout="$PWD $(cat pyproject.toml setup.py | cksum)"
grep -qxF "$checkout" "$installed" 2>/dev/null || echo "$checkout" > "$installed"
if ! grep -qxF "[${1:-}]" "$installed"; then
    echo "Installing vlprompt into $venv" >&2
    pip install --quiet --editable ".${1:+[$1]}"
    echo "[${1:-}]" >> "$installed"
fi
