#!/usr/bin/env bash
# Base-to-new on the 11 benchmarks.
# usage: bash base2new.sh DATA [--trainers NAME...] [--datasets NAME...] [--seeds N...] [--opts KEY VALUE...] [--help]
top=$(dirname "${BASH_SOURCE[0]}")/..
PATH=$PATH:$top/.venv/bin exec vlprompt run --configs "$top/configs" base2new "$@"
