"""From a trained network to its model file. Every score comes from the weights as they are stored."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rsseg_models import cost
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from rsseg_cli import __version__
from rsseg_cli.assessment.scores import scores
from rsseg_cli.assessment.text import class_table
from rsseg_cli.console import log
from rsseg_cli.modelfile import graph, store
from rsseg_cli.modelfile.card import Card
from rsseg_cli.modelfile.network import weights_of
from rsseg_cli.outputs import MARK, pictures
from rsseg_cli.training import plots, precision
from rsseg_cli.training.ground import Ground
from rsseg_cli.training.loop import Trainer
from rsseg_cli.training.validation import Validation
from rsseg_cli.training.views import Forward, View

_CALIBRATION_PIXELS = 2**20
_WINDOW = 512
_COMPARED_VIEWS = 48
_PIXELS_PER_VIEW = 2000  # for fitting the temperature


def finish(
    path: Path,
    mark: str,
    trainer: Trainer,
    validation: Validation,
    ground: Ground,
    started_from: str,
) -> None:
    recipe, channels, legend = trainer.recipe, ground.channels, ground.legend
    assert recipe.model and recipe.window
    network = trainer.average.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    tensors = store.packed(weights_of(network)) if recipe.pack else weights_of(network)
    weights = store.unpacked(tensors)
    network.load_state_dict({name: torch.from_numpy(np.asarray(value)) for name, value in weights.items()})
    stored, bound, exact, fixed = precision.exported(network, weights, len(channels), validation.side)
    calibration = [validation.views[0].inputs(channels, validation.side)] if fixed else _training_crops(trainer)
    ranges = graph.measure_ranges(bound, calibration)
    compared = precision.comparisons(bound, exact, ranges, validation, validation.sample(_COMPARED_VIEWS), legend)
    safe: list[Any] = [name for name, comparison in compared.items() if precision.is_safe(comparison)]
    safe += ["bf16"] * (safe == ["int8"] and "bf16" in precision.fast_precisions())  # int8 ran with bf16 round it.

    optional = [channel.name for channel in channels if channel.optional]
    results: dict[str, Any] = {}
    for without in [[], optional] if optional else [[]]:
        views = [view for view in validation.views if not without or set(without) <= set(view.chip.roles)]
        for source, counts in validation.run(exact, views, without).items():
            name = "validation" + f", {recipe.data[source].name}" * (len(recipe.data) > 1)
            results[name + f", without {','.join(without)}" * bool(without)] = scores(counts, legend)
    first = validation.of_first_source(_COMPARED_VIEWS)
    resolution = (recipe.res, max(recipe.res, recipe.coarsest or 0)) if isinstance(recipe.res, float) else None
    usual = min(_WINDOW, recipe.window * 4 // 3) if network.short_sighted else _WINDOW
    window = validation.side if fixed else recipe.predict_window or usual
    window = -(-window // network.multiple) * network.multiple
    card = Card(
        rsseg=__version__,
        architecture=recipe.model,
        settings=recipe.settings,
        parameters=cost.parameters(network),
        gmac=round(cost.macs(network, len(channels), 1024) / 1e9, 2),
        channels=tuple(channels),
        units=ground.units,
        resolution=resolution,
        window=window,
        overlap=min(recipe.predict_overlap, window // 4),
        stride=network.stride,
        multiple=network.multiple,
        fixed_window=fixed,
        classes=legend,
        temperature=_temperature(exact, validation, first),
        safe_precisions=tuple(safe),
        started_from=started_from,
        recipe=_shareable(recipe.model_dump(mode="json", exclude={"about"})) | {"steps_done": trainer.history.step},
        data=tuple(
            f"{recipe.data[source].name}: {count} scene{'s' * (count > 1)}"
            for source, count in Counter(example.source for example in ground.examples).items()
        ),
        scores=results | {"precisions": compared},
        about=recipe.about,
    )
    store.save(path, card, tensors, stored, ranges, mark)
    name, headline = next(iter(results.items()))
    trainer.history.validations.append((trainer.history.step, headline["miou"]))
    figures = plots.curves(trainer.history), plots.predictions(exact, validation, first, legend)
    for figure, picture in zip(figures, pictures(path), strict=True):
        figure.savefig(picture, dpi=100, metadata={"Comment": f"{MARK}={mark}"})
    log.info("\nScores on %s:\n%s", name, class_table(headline))


def _shareable(recipe: dict[str, Any]) -> dict[str, Any]:
    """A model file gets passed on, so it names no folder of the machine that made it."""
    return recipe | {"teacher": recipe["teacher"] and Path(recipe["teacher"]).name}


def _training_crops(trainer: Trainer) -> list[np.ndarray]:
    """Augmented crops, whose spread prepares the int8 ranges for imagery unlike the training set."""
    crops: list[np.ndarray] = []
    while sum(crop[:, 0].size for crop in crops) < min(_CALIBRATION_PIXELS, 256 * trainer.batches.sampler.window**2):
        batch = trainer.batches.at(len(crops), rank=trainer.team.size).inputs.cpu().contiguous().numpy()
        side = batch.shape[-1] // trainer.average.multiple * trainer.average.multiple
        crops += [part[..., :side, :side].copy() for part in np.array_split(batch, max(1, len(batch) // 4))]
    return crops


def _temperature(forward: Forward, validation: Validation, views: Sequence[View]) -> float:
    """The divisor of the logits under which the validation labels are most likely (Guo et al. 2017)."""
    rng = np.random.default_rng(0)
    logits, allowed = [], []
    for view in views:
        labelled = np.flatnonzero(view.target)
        chosen = rng.choice(labelled, min(len(labelled), _PIXELS_PER_VIEW), replace=False)
        found = validation.logits(forward, view)
        logits.append(found.reshape(len(found), -1)[:, chosen].T)
        allowed.append(validation.sets[view.target.ravel()[chosen]])
    z, mask = np.concatenate(logits), np.concatenate(allowed)

    def surprise(temperature: float) -> float:
        return float(np.mean(logsumexp(z / temperature, 1) - logsumexp(np.where(mask, z / temperature, -np.inf), 1)))

    return round(float(minimize_scalar(surprise, bounds=(0.5, 5), method="bounded", options={"xatol": 0.01}).x), 2)
