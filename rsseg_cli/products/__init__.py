"""Index stacks, tiles, mosaics, polygons and pictures."""
