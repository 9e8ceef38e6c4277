#!/usr/bin/env bash
# Installs vlprompt if need be, and runs the tests. Arguments go to pytest.
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh" test
exec pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
