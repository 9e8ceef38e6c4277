#!/usr/bin/env bash
# From ImageNet to 10 other datasets.
# usage: bash cross_dataset.sh DATA [--trainers NAME...] [--datasets NAME...] [--seeds N...] [--opts KEY VALUE...] [--help]
top=$(dirname "${BASH_SOURCE[0]}")/..
PATH=$PATH:$top/.venv/bin exec vlprompt run --configs "$top/configs" cross-dataset "$@"
