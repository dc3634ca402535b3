"""Filling in what a recipe leaves open, to suit the imagery, the labels and the device."""

import statistics
from collections.abc import Sequence

from rsseg_cli.errors import RssegError, UsageError
from rsseg_cli.labels.pairing import some
from rsseg_cli.modelfile import catalogue
from rsseg_cli.modelfile.store import Model
from rsseg_cli.spectral.scaling import Units
from rsseg_cli.spectral.table import RGB, combination, needed
from rsseg_cli.training.examples import Example
from rsseg_cli.training.recipe import Augment, Recipe
from rsseg_cli.training.start import has_pretrained_encoder

DEFAULT_MINUTES = 10
_FINEST = 0.25  # metres. Finer imagery is reduced to this: land cover gains more from context than from detail.
_COARSE = 3  # metres. From here on, a road or a house is a single pixel.


def origin(recipe: Recipe, on_gpu: bool) -> tuple[Recipe, Model | None]:
    """Settle the architecture and `init`, and open the model that the run starts from, if any."""
    name = recipe.model or ("cfenet" if on_gpu else "cfenet-lite")
    is_file = name.endswith(".safetensors")
    if is_file and recipe.init not in (None, "shipped"):
        raise UsageError(f"--model {name} already says what to start from. Leave --init out.")
    ablated = set(recipe.settings) - {"pixel"}
    init = recipe.init or ("shipped" if is_file or (name in catalogue.shipped() and not ablated) else None)
    if init == "shipped":
        parent = catalogue.load(name)
        changes = {"model": parent.card.architecture, "init": init, "settings": parent.card.settings | recipe.settings}
        return recipe.model_copy(update=changes), parent
    init = init or ("imagenet" if has_pretrained_encoder(name, recipe.settings) else "random")
    return recipe.model_copy(update={"model": name, "init": init}), None


def for_imagery(recipe: Recipe, examples: Sequence[Example]) -> Recipe:
    """Settle the channels, the resolution and the settings that depend on them."""
    first = examples[0].scene
    channels = recipe.channels or (recipe.combo and combination(recipe.combo, height=bool(first.heights)))
    channels = channels or tuple(sorted(first.roles, key=lambda role: RGB.index(role) if role in RGB else len(RGB)))
    if stray := set(recipe.optional) - set(channels):
        raise UsageError(f"{some(sorted(stray))} is optional, but is not among the channels {','.join(channels)}.")
    for example in examples:
        required = [channel for channel in channels if channel not in recipe.optional]
        example.scene.require(needed(required, example.scene.roles), "training")
    sizes = [statistics.fmean(size) for example in examples if (size := example.scene.pixel_size)]
    native = statistics.median(sizes) if sizes else None
    if isinstance(recipe.res, float) and not sizes:
        raise RssegError(f"{first.name} has no georeferencing, so --res needs --pixel-size.")
    res = recipe.res if isinstance(recipe.res, float) else native and max(native, 0 if recipe.res else _FINEST)
    settings = recipe.settings
    if recipe.model == "cfenet-lite" and is_coarse(res):
        settings = {"pixel": True} | settings
    changes: dict[str, object] = {"channels": channels, "res": res or "native", "settings": settings}
    if is_coarse(res):  # Resampling would mix the spectra that the labels belong to.
        gentle = {"scale": (1.0, 1.0), "rotate": 0.0, "colour": 0.04}
        changes["augment"] = Augment.model_validate(gentle | recipe.augment.model_dump(exclude_unset=True))
    if not (recipe.minutes or recipe.epochs or recipe.steps):
        changes["minutes"] = DEFAULT_MINUTES
    return recipe.model_copy(update=changes)


def is_coarse(res: float | str | None) -> bool:
    return isinstance(res, float) and res >= _COARSE


def units_of(examples: Sequence[Example]) -> Units:
    """What the model will take. Anything can be stretched into a picture, so that serves a mixture."""
    kinds = {example.units for example in examples}
    return kinds.pop() if len(kinds) == 1 else "picture"


def for_chips(recipe: Recipe, largest_side: int, on_gpu: bool) -> Recipe:
    """Settle the crop and the batch. Small crops give a CPU more, and more varied, steps."""
    window = recipe.window or min(384 if on_gpu else 128, max(32, largest_side // 32 * 32))
    return recipe.model_copy(update={"window": window, "batch": recipe.batch or 16})
