#!/usr/bin/env bash
# Installs vlprompt if need be, and tunes real CLIP on handwritten digits.
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh" ""
exec vlprompt demo "$@"
