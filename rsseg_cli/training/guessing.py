"""Guessing the ground round sparse labels, with a linear classifier.

A few polygons lie inside their classes. A network that sees only those never meets a boundary, and learns the places
instead of the cover. A linear classifier cannot do that, and its guesses show the network the boundaries.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.ndimage import maximum_filter, uniform_filter
from scipy.special import softmax
from torch.nn import functional as F

from rsseg_cli.console import log
from rsseg_cli.modelfile.card import Channel
from rsseg_cli.raster.grid import Box
from rsseg_cli.raster.resample import resample
from rsseg_cli.training.chips import TRAINING, Chip
from rsseg_cli.training.views import Forward, View, covering

_REACH = 128  # pixels from a label
_SIDE, _MARGIN = 320, 16
_SPARSE = 0.1  # the most of the ground within reach that is labelled
_MOST_VIEWS = 300  # Labels in more places than that need no help.
_SAMPLES = 2**16
_FITS = 0.85  # The classifier must get this share of its own labels right, by class.
_SURE = 0.5


def guess(chips: Sequence[Chip], sets: np.ndarray, channels: Sequence[Channel], opinion: Forward | None) -> np.ndarray:
    """Write guesses into the unlabelled training targets, as new rows of the sets, and return those sets.

    `opinion` is a network that knows other classes, whose logits join the classifier's inputs.
    """
    classes = sets.shape[1]
    views = _round_sparse_labels(chips) if len(sets) + classes <= 256 else []
    if not views:
        return sets

    def described(view: View) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        features = view.logits(lambda x: _features(x, opinion), channels, _SIDE)
        return features, view.chip.target[view.scored.slices], view.chip.state[view.scored.slices] == TRAINING

    rng = np.random.default_rng(0)
    known: list[tuple[np.ndarray, np.ndarray]] = []
    unknown = known.copy()
    for features, target, usable in map(described, views):
        for kept, where in [(known, (target > 0) & (target <= classes)), (unknown, target == 0)]:
            pixels = rng.permutation(np.flatnonzero(where & usable))[: _SAMPLES // len(views)]
            kept.append((features.reshape(len(features), -1)[:, pixels].T, target.ravel()[pixels]))
    (x, y), (around, _) = (map(np.concatenate, zip(*kept, strict=True)) for kept in (known, unknown))
    if not len(y) or not len(around):
        return sets
    weights, bias, fit = _classifier(x, y.astype(int) - 1, around, classes, len(channels))
    if fit < _FITS:
        return sets
    log.info("The labels are sparse, so training also learns from a linear classifier's guesses round them.")
    for features, target, usable in map(described, views):
        where = (target == 0) & usable
        p = softmax(features[:, where].T @ weights + bias, 1)
        target[where] = (len(sets) + p.argmax(1)) * (p.max(1) >= _SURE)
    return np.concatenate([sets, np.eye(classes, dtype=bool)])


def _round_sparse_labels(chips: Sequence[Chip]) -> list[View]:
    views: list[View] = []
    labelled = near = 0
    for chip in chips:
        own = (chip.target > 0) & (chip.state == TRAINING)
        reach = maximum_filter(own, 2 * _REACH + 1) & (chip.state == TRAINING)
        labelled, near = labelled + own.sum(), near + reach.sum()
        views += covering(chip, reach, _SIDE, _MARGIN)
        if len(views) > _MOST_VIEWS:
            return []
    return views if labelled < _SPARSE * near else []


def _features(x: np.ndarray, opinion: Forward | None) -> np.ndarray:
    """Each pixel's bands, their mean and texture nearby, and the opinion."""

    def nearby(x: np.ndarray) -> np.ndarray:
        return uniform_filter(uniform_filter(x, 5, axes=(2, 3)), 5, axes=(2, 3))

    mean = nearby(x)
    parts = [x, mean, np.log(np.sqrt(np.maximum(nearby(x * x) - mean**2, 0)) + 0.03)]
    if opinion:
        logits = opinion(x)[0]
        zoom = _SIDE / logits.shape[-1]
        parts.append(resample(logits, Box(0, 0, *logits.shape[1:]), Box(0, 0, _SIDE, _SIDE), (zoom, zoom))[None])
    return np.concatenate(parts, 1)


def _classifier(
    x: np.ndarray, y: np.ndarray, around: np.ndarray, classes: int, bands: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Logistic regression with equal classes: its weights, its bias for the ground `around`, and how well it fits."""
    mean, std = around.mean(0), np.concatenate([x, around]).std(0) + 1e-6
    std[bands:] *= 2.5  # Surroundings count for less than the pixel itself.
    inputs, labels = torch.from_numpy((x - mean) / std).float(), torch.from_numpy(y)
    counts = torch.bincount(labels, minlength=classes)
    share = 1 / counts.clamp(min=1)
    w, b = torch.zeros(x.shape[1], classes, requires_grad=True), torch.where(counts > 0, 0.0, -1e3).requires_grad_()
    optimiser = torch.optim.LBFGS([w, b], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> float:
        optimiser.zero_grad()
        value = F.cross_entropy(inputs @ w + b, labels, share) + w.square().sum() / 800
        value.backward()
        return value.item()

    optimiser.step(loss)
    fit = float(np.average(((inputs @ w + b).argmax(1) == labels).numpy(), weights=share[labels].numpy()))
    weights = w.detach().numpy() / std[:, None]
    bias = b.detach().numpy() - mean @ weights
    # People draw rare classes far more often than those occur. So estimate how common each is (Saerens et al. 2002),
    # but apply only part of that, so that none dies out.
    logits, prior = around @ weights + bias, np.zeros(classes)
    for _ in range(5):
        prior = 0.8 * np.log(softmax(logits + prior, 1).mean(0) + 1e-9)
    return weights, bias + prior, fit
