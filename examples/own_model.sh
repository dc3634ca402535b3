#!/usr/bin/env bash
# Train on one scene's labels, then map and score the other. The first argument is the minutes to train for.
set -euo pipefail
here=$(dirname "$0")

rsseg train "$here/maryland_1.tif" "$here/maryland_1_reference.tif" --classes "$here/chesapeake.csv" \
    --minutes "${1:-5}" -o mine.safetensors
rsseg predict "$here/maryland_2.tif" --model mine.safetensors |
    rsseg evaluate - "$here/maryland_2_reference.tif" --classes "$here/chesapeake.csv"
