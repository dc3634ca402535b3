"""Exporting a trained network for the CPU, and finding which reduced precisions leave its maps alone."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from rsseg_models import Network

from rsseg_cli.assessment.scores import scores
from rsseg_cli.errors import RssegError
from rsseg_cli.legend import Legend
from rsseg_cli.modelfile import graph
from rsseg_cli.modelfile.network import export_graph
from rsseg_cli.modelfile.runtime import core, fast_precisions, hint, ov
from rsseg_cli.modelfile.store import Ranges
from rsseg_cli.training.validation import Validation
from rsseg_cli.training.views import Forward, View

AGREEMENT, MIOU_CHANGE = 0.99, 0.003


def compiled(model: ov.Model, precision: str, ranges: Ranges) -> Forward:
    model = graph.quantised(model, ranges) if precision == "int8" else model
    request = core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": hint(precision)}).create_infer_request()
    return lambda x: request.infer(np.ascontiguousarray(x))[0]


def exported(
    network: Network, weights: Mapping[str, np.ndarray], channels: int, side: int
) -> tuple[bytes, ov.Model, Forward, bool]:
    """The graph, checked against torch: stored, bound and compiled, and whether it takes only windows of `side`."""
    problem = "its graph gives other logits than torch"
    for free in (True, False):
        shape = (2, channels, 2 * network.multiple, 3 * network.multiple) if free else (1, channels, side, side)
        x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        with torch.no_grad():
            expected = network.coarse(x).numpy()
        try:
            stored = export_graph(network, channels, max(128, network.multiple) if free else side, free=free)
            bound = graph.bind(weights, stored)
            forward = compiled(bound, "fp32", {})
            found = forward(x.numpy())
        except (RuntimeError, ValueError) as error:
            problem = " ".join(str(error).split())[:300]
            continue
        if found.shape == expected.shape and np.abs(found - expected).max() <= 0.01 * np.abs(expected).max() + 1e-4:
            return stored, bound, forward, not free
    raise RssegError(f"This network cannot be exported for the CPU: {problem}.")


def comparisons(
    bound: ov.Model, exact: Forward, ranges: Ranges, validation: Validation, views: Sequence[View], legend: Legend
) -> dict[str, dict[str, float]]:
    """Each fast precision's worst agreement with fp32 and change of mIoU, with and without optional channels."""
    optional = tuple(channel.name for channel in validation.channels if channel.optional)

    def maps(forward: Forward) -> list[list[np.ndarray]]:
        return [
            [validation.logits(forward, view, without).argmax(0) for view in views]
            for without in sorted({(), optional})
        ]

    def miou(found: list[np.ndarray]) -> float:
        return scores(np.sum([validation.confusion(*pair) for pair in zip(views, found, strict=True)], 0), legend)[
            "miou"
        ]

    expected, results = maps(exact), {}
    for precision in fast_precisions():
        pairs = list(zip(expected, maps(compiled(bound, precision, ranges)), strict=True))
        same = [np.concatenate([(a == b).ravel() for a, b in zip(*pair, strict=True)]).mean() for pair in pairs]
        results[precision] = {
            "agreement": float(min(same)),
            "miou_change": max(abs(miou(a) - miou(b)) for a, b in pairs),
        }
        if is_safe(results[precision]):
            break  # The slower ones round less.
    return results


def is_safe(comparison: Mapping[str, float]) -> bool:
    return comparison["agreement"] >= AGREEMENT and comparison["miou_change"] <= MIOU_CHANGE
