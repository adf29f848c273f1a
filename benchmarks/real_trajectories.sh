#!/usr/bin/env bash
# The public Burgers and Kuramoto-Sivashinsky trajectories: real_trajectories.sh DATA
set -euo pipefail
data=$1 work="$(dirname "$0")/work/real-trajectories"
train() { selfcompose train --resume --config "$(dirname "$0")/processor_time.toml" "$@"; }
train "$data/burgers_train_16.pt" -o "$work/burgers" --trajectory y --minutes 1
selfcompose evaluate "$work/burgers" "$data/burgers_test_16.pt" --steps 10 --json
# There is one trajectory, so the report's rollouts start in its held-out end.
train "$data/kuramoto_sivishinky.mat" -o "$work/chaos" --trajectory uu --periodic --minutes 2 --json
