#!/usr/bin/env bash
# All tests and timings that need a GPU. Each part is stopped at its limit, and they add up to under
# ten minutes. A part that fails does not stop the others.
cd "$(dirname "$0")"
failed=0
within() { timeout "$@" || { echo "failed or out of time: ${*:2}" >&2; failed=1; }; }
within 150 python -m pytest -q -m cuda ../tests
within 120 python paper_cost.py --device cuda --batch 8
within 300 python inversion_clinical.py --device cuda
exit $failed
