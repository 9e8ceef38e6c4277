#!/usr/bin/env bash
# Both papers' ablation and sensitivity tables.
# usage: bash ablations.sh DATA [--trainers NAME...] [--datasets NAME...] [--seeds N...] [--opts KEY VALUE...] [--help]
top=$(dirname "${BASH_SOURCE[0]}")/..
PATH=$PATH:$top/.venv/bin exec vlprompt run --configs "$top/configs" ablations "$@"
