#!/usr/bin/env bash
# 1, 2, 4, 8 and 16 shots on the 11 benchmarks.
# usage: bash few_shot.sh DATA [--trainers NAME...] [--datasets NAME...] [--seeds N...] [--opts KEY VALUE...] [--help]
top=$(dirname "${BASH_SOURCE[0]}")/..
PATH=$PATH:$top/.venv/bin exec vlprompt run --configs "$top/configs" few-shot "$@"
