"""Estimates from a stratified random sample (Olofsson et al. 2014), whatever its strata (Stehman 2014)."""

from collections.abc import Collection
from typing import Any

import numpy as np

from rsseg_cli.assessment.scores import scores
from rsseg_cli.legend import Legend

_Z = 1.96


def estimate(
    counts: np.ndarray, hectares: np.ndarray, legend: Legend, excluded: Collection[int] = ()
) -> dict[str, Any]:
    """`counts` holds each stratum's confusion matrix of points. Intervals need two points in every stratum."""
    n = counts.sum((1, 2))[:, None]
    weights = hectares[:, None] / hectares.sum()
    shares = counts / n[..., None]
    hits, truth, claimed = (
        np.einsum("hkk->hk", shares[..., : len(legend)]),
        shares.sum(2),
        shares.sum(1)[:, : len(legend)],
    )

    def interval(y: np.ndarray, x: np.ndarray) -> list[float | None]:
        """For the ratio of two indicators' means, given by stratum, where y implies x (Stehman's eq. 28)."""
        with np.errstate(all="ignore"):
            whole = (weights * x).sum(0)
            ratio = (weights * y).sum(0) / whole
            spread = y * (1 - y) + ratio**2 * x * (1 - x) - 2 * ratio * y * (1 - x)
            half = _Z * np.sqrt((weights**2 * np.maximum(spread, 0) / (n - 1)).sum(0)) / whole
        return [float(value) if np.isfinite(value) and n.min() > 1 else None for value in half]

    result = scores((weights[..., None] * shares).sum(0), legend, excluded)
    result |= {"pixels": int(n.sum()), "confusion": counts.sum(0)[:, : len(legend)].tolist()}
    result["oa_ci95"] = interval(hits.sum(1, keepdims=True), np.ones_like(weights))[0]
    each = zip(result["classes"], counts.sum((0, 2)), interval(hits, claimed), interval(hits, truth), strict=True)
    for row, points, users, producers in each:
        row |= {"pixels": int(points), "precision_ci95": users, "recall_ci95": producers}
    total = float(hectares.sum())
    result["area"] = [
        {"code": category.code, "name": category.name, "hectares": float(share * total), "ci95": half and half * total}
        for category, share, half in zip(
            legend, (weights * truth).sum(0), interval(truth, np.ones_like(truth)), strict=True
        )
    ]
    return result
