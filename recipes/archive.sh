#!/usr/bin/env bash
# Copy what `vlwm report` needs from a run or a study into results/: no data, weights or animations.
#
# Usage: recipes/archive.sh FOLDER results/NAME
set -euo pipefail
mkdir -p "$2"
(cd "$1" && find . -name '*.jsonl' -o -name imagined.npz -o -name config.json -o -name study.json | tar -cf - -T -) |
    tar -xf - -C "$2"
find "$2" -name outcomes.jsonl -exec gzip --force --no-name --best {} +
