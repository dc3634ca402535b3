"""Scores from a confusion matrix whose rows are the reference and whose columns are the prediction."""

from collections.abc import Collection
from typing import Any

import numpy as np

from rsseg_cli.legend import Legend


def scores(counts: np.ndarray, legend: Legend, excluded: Collection[int] = ()) -> dict[str, Any]:
    """`counts` may have one more column, of pixels with no prediction. `excluded` positions stay out of the means."""
    size = len(legend)
    n = counts.astype(float)
    hits, truth, claimed, total = n.diagonal(), n.sum(1), n.sum(0)[:size], n.sum()
    present = truth + claimed > 0

    def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
        return np.divide(top, bottom, out=np.zeros(size), where=bottom > 0)

    each = {
        "iou": ratio(hits, truth + claimed - hits),
        "f1": ratio(2 * hits, truth + claimed),
        "precision": ratio(hits, claimed),
        "recall": ratio(hits, truth),
    }
    averaged = present & ~np.isin(np.arange(size), list(excluded))
    means = {name: float(values[averaged].mean()) if averaged.any() else None for name, values in each.items()}
    oa = float(hits.sum() / total) if total else None
    chance = float(truth @ claimed / total**2) if total else 1
    return {
        "pixels": int(counts.sum()),
        "oa": oa,
        "miou": means["iou"],
        "mf1": means["f1"],
        "mean_precision": means["precision"],
        "mean_recall": means["recall"],
        "fwiou": float(truth @ each["iou"] / total) if total else None,
        "kappa": (oa - chance) / (1 - chance) if oa is not None and chance < 1 else None,
        "classes": [
            {"code": category.code, "name": category.name, "pixels": int(counts[k].sum())}
            | {name: float(values[k]) if present[k] else None for name, values in each.items()}
            for k, category in enumerate(legend)
        ],
        "confusion": counts[:, :size].tolist(),
    }
