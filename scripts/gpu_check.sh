#!/usr/bin/env bash
# Installs vlprompt if need be, and runs the GPU tests and benchmarks.
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh" test
python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch sees no GPU.")'
pytest -m cuda
python benchmarks/steps.py
python benchmarks/commands.py jpeg --images 20000
