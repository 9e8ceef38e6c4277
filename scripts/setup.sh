#!/usr/bin/env bash
# Sourced by demo.sh and test.sh: installs this checkout into .venv, or into $VLPROMPT_VENV, and activates it.
# usage: source setup.sh [EXTRAS]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
venv=${VLPROMPT_VENV:-$PWD/.venv}
python=${PYTHON:-$(command -v "python$(cat .python-version)" || echo python3)}
[ -x "$venv/bin/pip" ] || "$python" -m venv "$venv"
export PATH=$venv/bin:$PATH

# Install again only when the checkout, its requirements or the extras have changed.
wanted="$PWD ${1:-} $(cat pyproject.toml setup.py | cksum)"
if ! grep -qxF "$wanted" "$venv/vlprompt-installed" 2>/dev/null; then
    echo "Installing vlprompt into $venv" >&2
    pip install --quiet --editable ".${1:+[$1]}"
    echo "$wanted" > "$venv/vlprompt-installed"
fi
