#!/usr/bin/env bash
# The default model on the field's standard Darcy set: solved at 421², stored at 85², 1000 / 200.
# standard_darcy.sh [MINUTES]
set -euo pipefail
work="$(dirname "$0")/work/standard-darcy"
mkdir -p "$work" && cd "$work"
generate() { [ -e "$1" ] || selfcompose generate darcy-smooth --resolution 85 --refinement 5 -o "$@"; }
generate pairs.h5 --samples 1000
generate test.h5 --samples 200 --seed 1
selfcompose train pairs.h5 -o run --test test.h5 --minutes "${1:-15}" --resume --json
