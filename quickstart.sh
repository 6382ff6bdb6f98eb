#!/usr/bin/env bash
# Installs what training and evaluation need, then runs a five-seed study on the default bundled pair.
set -euo pipefail
cd "$(dirname "$0")"
source scripts/environment.sh ""
python train.py -m objective=four_ratio seed=2026,2027,2028,2029,2030
python evaluate.py
