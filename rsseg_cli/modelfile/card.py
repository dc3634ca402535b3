"""The card: everything about a model but its numbers."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from rsseg_cli.legend import MAX_CLASSES, MAX_CODE, Category
from rsseg_cli.spectral.scaling import Units

Positive = Annotated[float, Field(gt=1e-9, lt=1e9)]
Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,63}$")]


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Channel(Strict):
    """The network sees (value − mean) / std. Where an optional channel is missing, it sees 0."""

    name: Name
    mean: float
    std: Positive
    optional: bool = False


class About(Strict):
    summary: str = ""
    licence: str = ""
    credits: tuple[str, ...] = ()
    limits: tuple[str, ...] = ()


class Card(Strict):
    format: Literal[1] = 1
    rsseg: str
    architecture: str
    settings: dict[str, bool | int | float | str | list[int]]
    parameters: int
    gmac: Annotated[float, Field(ge=0)]  # for 1024² pixels
    channels: Annotated[tuple[Channel, ...], Field(min_length=1, max_length=512)]
    units: Units
    resolution: tuple[Positive, Positive] | None  # the finest and the coarsest at which it works, in metres
    window: Annotated[int, Field(ge=16, le=8192)]
    overlap: Annotated[int, Field(ge=0, le=4096)]
    stride: Literal[1, 2, 4, 8]  # input pixels per logit
    multiple: Literal[8, 16, 32, 64, 128, 256]  # A window's sides are multiples of this.
    fixed_window: bool = False  # The graph takes only `window`.
    classes: Annotated[tuple[Category, ...], Field(min_length=2, max_length=MAX_CLASSES)]
    temperature: Positive = 1.0  # Logits divided by this give calibrated probabilities.
    safe_precisions: tuple[Literal["int8", "bf16"], ...] = ()  # those that matched fp32 on validation ground
    started_from: str = "random"
    recipe: dict[str, Any] = {}
    data: tuple[str, ...] = ()
    scores: dict[str, Any] = {}
    about: About = About()

    @model_validator(mode="after")
    def _check(self) -> Self:
        codes = [category.code for category in self.classes]
        if len(set(codes)) < len(codes) or not 0 <= min(codes) <= max(codes) < MAX_CODE:
            raise ValueError(f"class codes must be distinct, from 0 to {MAX_CODE - 1}")
        if any(len(c.colour) != 7 or not c.rgb or not c.name.isprintable() for c in self.classes):
            raise ValueError("classes need plain names, and colours as #rrggbb")
        if all(channel.optional for channel in self.channels) or self.overlap * 2 > self.window:
            raise ValueError("one channel must be required, and the overlap at most half the window")
        if (self.resolution and self.resolution[0] > self.resolution[1]) or self.window % self.multiple:
            raise ValueError("the resolution must go from fine to coarse, and the window be a multiple of `multiple`")
        return self

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(channel.name for channel in self.channels)

    @property
    def required(self) -> tuple[str, ...]:
        return tuple(channel.name for channel in self.channels if not channel.optional)


def explain(error: ValidationError) -> str:
    return "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}".lstrip(": ") for item in error.errors()[:3])
