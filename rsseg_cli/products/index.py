"""The layer that shows where a folder's tiles lie."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
import shapely

from rsseg_cli.labels.layers import VectorLayer, read_layer
from rsseg_cli.outputs import finished, workshop
from rsseg_cli.products.vectors import on_ground, read_mark, write_layer
from rsseg_cli.raster.content import Content
from rsseg_cli.raster.grid import Box

_MARK = "index"  # Every index has this fingerprint, since each run adds to it.


def update_index(path: Path, tiles: Sequence[tuple[str, Content, Box]], overwrite: bool) -> Path:
    """Add tiles to the index. It keeps those of other runs that still exist, and the CRS that it began with."""
    with workshop(path) as shop:
        ours = path.is_file() and finished(path, _MARK, read_mark, overwrite and read_mark(path) != _MARK)
        layers = [read_layer(path)] if ours else []
        for content, own in groupby(tiles, lambda entry: entry[1]):
            names, _, places = zip(*own, strict=True)
            top, left, bottom, right = np.array(places).T
            shapes, crs = on_ground(shapely.box(left, top, right, bottom), content.grid)
            fields = {"location": np.array(names, object), "scene": np.full(len(names), content.stem, object)}
            layers.append(VectorLayer("", shapes, fields | {"row": top, "column": left}, crs, {}))
        fields = {key: np.concatenate([layer.field(key) for layer in layers]) for key in layers[-1].fields}
        shapes = np.concatenate([layer.on_map(layers[0].crs) for layer in layers])
        latest = {name: n for n, name in enumerate(fields["location"]) if (path.parent / name).exists()}
        kept = [latest[name] for name in sorted(latest)]
        fields = {key: column[kept] for key, column in fields.items()}
        write_layer(shop.drafts / path.name, shapes[kept], fields, layers[0].crs, _MARK)
    return path
