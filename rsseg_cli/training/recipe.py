"""A recipe: every setting of a training run. What it leaves open is chosen to suit the data and the device."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from rsseg_cli.errors import RssegError, UsageError
from rsseg_cli.modelfile.card import About, Positive, Strict, explain

Share = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0, le=100)]
Count = Annotated[int, Field(ge=1)]

BUILT_IN = Path(__file__).with_name("recipes")


class Augment(Strict):
    """Flips and quarter turns always apply."""

    scale: tuple[Positive, Positive] = (0.8, 1.25)
    scale_step: Amount = 0  # 0 draws any scale in the range
    rotate: Share = 0.3  # the share of crops turned by any angle
    colour: Share = 0.1  # the spread of brightness, contrast, saturation, gamma and band gains
    haze: Share = 0
    blur: Annotated[float, Field(ge=1, le=16)] = 1  # Imagery is made to look up to this many times coarser.
    dim: Annotated[float, Field(ge=1, le=16)] = 1  # Some crops are made up to this many times darker.
    shadow: Share = 0  # the share of crops that get false shadows
    noise: Share = 0
    pepper: Share = 0
    tint: dict[str, Share] = {}  # by class name, the spread of that class's own colour
    green: dict[str, Share] = {}  # by class name, the share of crops in which it is made lush
    paste: dict[str, Share] = {}  # by class name, the share of crops that get patches of it from elsewhere
    drop_optional: Share = 0.4


class Data(Strict):
    """One source of labelled imagery. Paths are patterns below the command's IMAGES and LABELS."""

    name: str = "data"
    images: str = ""
    labels: str = ""
    dsm: str | None = None
    classes: str | None = None  # a class table, beside the recipe
    bands: str | None = None
    pixel_size: Positive | None = None
    weight: Positive = 1
    taught: bool = True  # A teacher chooses within its sets.
    # Patterns of the scenes' stems. Without `val`, validation ground is set aside from `train`.
    train: tuple[str, ...] = ("*",)
    val: tuple[str, ...] = ()
    test: tuple[str, ...] = ()


class Scoring(Strict):
    """How the `test` scenes are mapped and scored when training ends."""

    tta: str = "none"
    exclude: tuple[str, ...] = ()
    erode: int = 0


class Recipe(Strict):
    model: str | None = None
    init: Literal["shipped", "imagenet", "random", "teacher"] | None = None
    imagenet: str | None = None  # timm's tag of the encoder's weights
    settings: dict[str, Any] = {}
    combo: str | None = None
    channels: tuple[str, ...] | None = None
    optional: tuple[str, ...] = ()
    res: Positive | Literal["native"] | None = None
    coarsest: Positive | None = None  # Imagery between `res` and this runs at its own resolution.
    window: Annotated[int, Field(ge=32, le=4096)] | None = None  # of the training crops
    predict_window: Annotated[int, Field(ge=32, le=8192)] | None = None
    predict_overlap: Annotated[int, Field(ge=0, le=4096)] = 32
    batch: Annotated[int, Field(ge=2, le=4096)] | None = None
    minutes: Positive | None = None
    epochs: Count | None = None
    steps: Count | None = None
    learning_rate: Positive = 2e-3
    encoder_rate: Amount = 0.3  # as a share of the learning rate
    weight_decay: Amount = 0.01
    schedule: Literal["cosine", "constant"] = "cosine"
    average: bool = True  # Keep an exponential moving average of the weights.
    dice: Amount = 1
    smoothing: Share = 0.02
    balance: Share = 0.5  # 0 samples classes by their area, 1 equally
    teacher: str | None = None  # a model to learn from
    distil: Share = 0  # the teacher's share of the target where a label names one class
    lean: dict[str, float] = {}  # by class name, what is added to the teacher's logit when it chooses
    guess: bool = True  # Also learn from guesses round sparse labels.
    val_share: Annotated[float, Field(gt=0, le=0.5)] = 0.12
    pack: bool = False  # Store the weights in 8 bits.
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    augment: Augment = Augment()
    data: tuple[Data, ...] = (Data(),)
    scoring: Scoring = Scoring()
    about: About = About()


def load_recipe(
    source: str | Path | None, options: Mapping[str, Any], settings: Mapping[str, Any]
) -> tuple[Recipe, Path]:
    """The recipe with the command's options laid over it, and the folder that its files are in."""
    settings = typed(settings)
    fields: dict[str, Any] = {}
    path = Path()
    if source:
        known = {file.stem: file for file in sorted(BUILT_IN.glob("*.toml"))}
        path = known.get(str(source), Path(source))
        if not path.is_file():
            raise RssegError(f"{source} is neither a TOML file nor one of: {', '.join(known)}.")
        try:
            fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise RssegError(f"{path} is not valid TOML in UTF-8: {error}.") from error
    given = {name: value for name, value in options.items() if value is not None}
    given |= {name: value for name, value in settings.items() if name in Recipe.model_fields}
    for rivals in ({"minutes", "epochs", "steps"}, {"combo", "channels"}):
        if len(rivals & given.keys()) > 1:
            raise UsageError(f"Give only one of {', '.join(sorted(rivals & given.keys()))}.")
        if rivals & given.keys():
            fields = {name: value for name, value in fields.items() if name not in rivals}
    fields |= given
    try:
        Recipe.model_validate(fields)
        for name, value in settings.items():
            if name not in Recipe.model_fields:
                table, _, key = name.rpartition(".")
                fields[table or "settings"] = {**fields.get(table or "settings", {}), key: value}
        return Recipe.model_validate(fields), path.parent
    except ValidationError as error:
        raise UsageError(f"{source or 'The training settings'}: {explain(error)}.") from error


def typed(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _typed(value) if isinstance(value, str) else value for name, value in settings.items()}


def _typed(text: str) -> Any:
    """The value of a --set: a TOML value, or else plain text."""
    try:
        return tomllib.loads(f"value = {text.lower() if text.lower() in ('true', 'false') else text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
