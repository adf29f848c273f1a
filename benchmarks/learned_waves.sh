#!/usr/bin/env bash
# adaconv-mg on generated waves: learned_waves.sh SIDE KILOHERTZ MINUTES [SEED [OPTION...]]
# The options go to train, which runs in work/waves-SIDE-KILOHERTZkHz and makes run-MINUTES-SEED.
set -euo pipefail
side=$1 frequency=${2}kHz minutes=$3 seed=${4:-0} samples=${SAMPLES:-1000}
work="$(dirname "$0")/work/waves-$side-$frequency"
mkdir -p "$work" && cd "$work"
generate() { [ -e "$1" ] || selfcompose generate usct --resolution "$side" --frequency "$frequency" -o "$@"; }
generate pairs.h5 --samples "$samples"
generate test.h5 --samples $((samples / 10)) --seed 1
selfcompose train pairs.h5 -o "run-$minutes-$seed" --model adaconv-mg --test test.h5 \
    --minutes "$minutes" --seed "$seed" --resume --json "${@:5}"
