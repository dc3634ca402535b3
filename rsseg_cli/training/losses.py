"""Cross-entropy plus Dice, for labels that name one class or a set of them."""

import torch
from torch import Tensor

from rsseg_cli.training.recipe import Recipe

_SHARPEN = 2  # A teacher's choice within a set is made this much firmer than its own logits.


def loss(logits: Tensor, target: Tensor, sets: Tensor, recipe: Recipe, taught: Tensor | None = None) -> Tensor:
    """`target` holds rows of `sets`, which is rows × classes; row 0 allows nothing, and is not scored.

    Within a set, the target follows the teacher's logits `taught`, or else the network's own. The latter has the
    gradient of −log Σ p over the set.
    """
    classes = logits.shape[1]
    allowed = torch.stack([column[target] for column in sets.T], 1)
    labelled, single = target[:, None] > 0, (target[:, None] > 0) & (target[:, None] <= classes)
    log_p = logits.float().log_softmax(1)
    with torch.no_grad():
        wanted = allowed.float()
        if len(sets) > classes + 1:
            guide = log_p if taught is None else taught.float() * _SHARPEN
            wanted = guide.masked_fill(~allowed, -1e4).softmax(1)
        if taught is not None and recipe.distil:
            wanted = torch.lerp(wanted, taught.float().softmax(1), recipe.distil * single)
        wanted = (wanted * (1 - recipe.smoothing) + recipe.smoothing / classes) * labelled
    entropy = -(wanted * log_p).sum() / labelled.sum().clamp(min=1)
    if not recipe.dice:
        return entropy
    p, truth = log_p.exp() * single, allowed & single
    area = truth.sum((0, 2, 3))
    dice = 1 - (2 * (p * truth).sum((0, 2, 3)) + 0.05) / (p.sum((0, 2, 3)) + area + 0.05)
    return entropy + recipe.dice * (dice * (area > 0)).mean()
