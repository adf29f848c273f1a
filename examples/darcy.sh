#!/usr/bin/env bash
# Generates Darcy flow data, trains on it for two minutes, and reports the error on a test set.
set -euo pipefail
folder="${1:-runs/darcy-$(date +%Y%m%d-%H%M%S)}"

selfcompose generate darcy-rough -o "$folder/train.h5" --samples 1000 --resolution 64
selfcompose generate darcy-rough -o "$folder/test.h5" --samples 100 --resolution 64 --seed 1
selfcompose train "$folder/train.h5" -o "$folder/run" --test "$folder/test.h5" --minutes 2
