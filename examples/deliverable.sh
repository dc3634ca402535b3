#!/usr/bin/env bash
# From a folder of orthophotos to a styled raster, clean polygons and a picture.
set -euo pipefail
here=$(dirname "$0")

rsseg tile "$here/maryland_2.tif" --size 512 -o orthos  # These four stand for your folder.

rsseg predict orthos --mosaic --model cfenet-lite -o map.tif
rsseg export map.tif --min-area 25 --simplify 1.5 -o map.gpkg
rsseg export map.tif --image "$here/maryland_2.tif" -o map.png

# The same map by a pipeline, which also keeps one map for each file.
find orthos -name '*.tif' | rsseg predict - --model cfenet-lite -o maps/ | rsseg mosaic - -o joined.tif
