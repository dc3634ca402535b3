#!/usr/bin/env bash
# How good is a map, and where should one look next?
set -euo pipefail
here=$(dirname "$0")

rsseg predict "$here/maryland_2.tif" --model cfenet-lite --confidence -o assessed.tif
rsseg evaluate assessed.tif "$here/maryland_2_reference.tif" --classes "$here/four_classes.csv" \
    --images "$here/maryland_2.tif" --report report.html --csv scores.csv

rsseg export assessed.tif --doubtful 20 -o doubtful.gpkg

# Without a reference map, fill in these points in QGIS, then run:
#   rsseg evaluate assessed.tif points.gpkg --field reference --report areas.html
rsseg sample assessed.tif --count 400 -o points.gpkg
