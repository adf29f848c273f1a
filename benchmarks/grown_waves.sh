#!/usr/bin/env bash
# adaconv-mg at the paper's 480² and 500 kHz, by growing the domain.
# It needs a GPU, a dozen cores and 25 GB of disk.
set -euo pipefail
work="$(dirname "$0")/work/grown-waves"
mkdir -p "$work" && cd "$work"

# generate SIDE SAMPLES SEED...: one file for each seed, each made on a core of its own.
generate() {
    printf '%s\n' "${@:3}" | OMP_NUM_THREADS=1 xargs -P 0 -I SEED \
        selfcompose generate usct --resolution "$1" --samples "$2" --seed SEED -o "$1-SEED.h5" >&2
}
# train SIDE MINUTES RATE BATCH OPTION...
train() {
    printf 'learning_rate = %s\nmax_validation = 24\n' "$3" >"$1.toml"
    selfcompose train "$1-1?.h5" -o "run-$1" --config "$1.toml" --minutes "$2" --batch-size "$4" \
        --symmetry all --json "${@:5}"
}

generate 128 40 {10..19}
generate 256 48 {10..19} &
train 128 1.5 5e-3 32 --model adaconv-mg
wait
{ generate 480 44 {10..19} & generate 480 40 1; wait; } &
train 256 4 3e-3 16 --start run-128
wait
train 480 9 2e-3 12 --start run-256 --test 480-1.h5
