#!/usr/bin/env bash
# Checks and times vlprompt on a GPU within 8 minutes, and prints one table. Once installed, it needs no network or data.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
# shellcheck source=scripts/setup.sh
python -c 'import vlprompt, xdist, hypothesis' 2> /dev/null || source scripts/setup.sh test
python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch sees no GPU.")' || exit
exec python benchmarks/gpu.py "$@"
