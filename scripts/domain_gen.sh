#!/usr/bin/env bash
# From ImageNet to its 4 variants.
# usage: bash domain_gen.sh DATA [--trainers NAME...] [--datasets NAME...] [--seeds N...] [--opts KEY VALUE...] [--help]
top=$(dirname "${BASH_SOURCE[0]}")/..
PATH=$PATH:$top/.venv/bin exec vlprompt run --configs "$top/configs" domain-gen "$@"
