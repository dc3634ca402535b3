"""The two pictures that end a run."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from rsseg_cli.legend import Legend
from rsseg_cli.products.picture import add_legend, as_picture, coloured
from rsseg_cli.spectral.table import RGB
from rsseg_cli.training.loop import History
from rsseg_cli.training.validation import Validation
from rsseg_cli.training.views import Forward, View

_SHOWN = 5


def curves(history: History) -> Figure:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    span = max(1, len(history.losses) // 50)
    smooth = np.convolve(history.losses or [np.nan], np.ones(span) / span, "valid")
    left.plot(np.arange(len(smooth)) + span, smooth)
    left.set(xlabel="step", ylabel="training loss")
    right.plot([step for step, _ in history.validations], [100 * miou for _, miou in history.validations], "o-")
    right.set(xlabel="step", ylabel="validation mIoU (%)")
    return figure


def predictions(forward: Forward, validation: Validation, views: Sequence[View], legend: Legend) -> Figure:
    """The held-out places with the most classes: imagery, labels and prediction."""
    shown = sorted(views, key=lambda view: -len(np.unique(view.target)))[:_SHOWN]
    figure = Figure(figsize=(2.2 * len(shown) + 2.2, 6.8), layout="constrained")
    axes = figure.subplots(3, len(shown), squeeze=False)
    for column, view in zip(axes.T, shown, strict=True):
        roles = view.chip.roles
        bands = [roles.index(role) for role in RGB] if set(RGB) <= set(roles) else list(range(len(roles)))[:3]
        pictures = {
            "imagery": as_picture(view.chip.values[:, *view.scored.slices][bands]),
            "held-out labels": coloured(view.target.astype(int) - 1, legend),
            "prediction": coloured(validation.logits(forward, view).argmax(0), legend),
        }
        for panel, (title, picture) in zip(column, pictures.items(), strict=True):
            panel.imshow(picture, interpolation="nearest")
            panel.set(xticks=[], yticks=[], ylabel=title if view is shown[0] else "")
    add_legend(figure, legend)
    return figure
