"""The optimisation itself, and its checkpoints."""

import copy
import json
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
from rsseg_models import Network
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from rsseg_cli.console import log, progress
from rsseg_cli.errors import RssegError
from rsseg_cli.modelfile.card import Channel
from rsseg_cli.training.batches import Batch, Batches
from rsseg_cli.training.losses import loss
from rsseg_cli.training.recipe import Recipe
from rsseg_cli.training.team import Team

CHECKPOINT_SECONDS = 60
_WARM_UP = 0.04
_AVERAGE_EVERY = 4  # steps


@dataclass
class History:
    step: int = 0
    seconds: float = 0
    losses: list[float] = field(default_factory=list)
    validations: list[tuple[int, float]] = field(default_factory=list)  # step and mIoU


class Trainer:
    def __init__(
        self,
        network: Network,
        batches: Batches,
        sets: np.ndarray,
        recipe: Recipe,
        team: Team,
        teacher: tuple[Network, tuple[Channel, ...]] | None = None,
    ) -> None:
        self.batches, self.recipe, self.team = batches, recipe, team
        self.sets = torch.from_numpy(sets).to(team.device)
        self.network = team.placed(network)
        self.average = copy.deepcopy(self.network).eval().requires_grad_(False)
        self.teacher = teacher
        self.shared = nn.parallel.DistributedDataParallel(self.network) if team.size > 1 else self.network
        groups: dict[tuple[bool, bool], list[nn.Parameter]] = {}
        for name, parameter in self.network.named_parameters():
            groups.setdefault((name.startswith("encoder."), parameter.ndim > 1), []).append(parameter)
        self.optimiser = torch.optim.AdamW(
            [
                {
                    "params": members,
                    "share": recipe.encoder_rate if encoder else 1,
                    "weight_decay": recipe.weight_decay * decays,
                }
                for (encoder, decays), members in groups.items()
            ],
            fused=True,
        )
        self.scaler = torch.amp.GradScaler(team.device.type, enabled=team.half == torch.float16)
        self.history = History()
        self._next: Batch | None = None

    def step(self, done: float) -> float:
        """One update, at this share of the schedule. Returns the loss."""
        recipe, history = self.recipe, self.history
        decay = (1 + math.cos(math.pi * done)) / 2 if recipe.schedule == "cosine" else 1
        for group in self.optimiser.param_groups:
            group["lr"] = recipe.learning_rate * group["share"] * min(1, 0.05 + done / _WARM_UP) * decay
        batch = self._next or self.batches.at(history.step, self.team.rank)
        with self.team.autocast():
            logits = self.shared(batch.inputs)
            taught = self._taught(batch)
        value = loss(logits.contiguous(), batch.target, self.sets, recipe, taught)
        self.scaler.scale(value).backward()
        self._next = self.batches.at(history.step + 1, self.team.rank)  # while a GPU is still busy with the gradients
        if not math.isfinite(number := value.item()):
            raise RssegError(f"The loss became {number} at step {history.step}. Try a lower --set learning_rate=...")
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        history.step += 1
        if history.step % _AVERAGE_EVERY == 0:
            self._update_average()
        return number

    @torch.no_grad()
    def _taught(self, batch: Batch) -> Tensor | None:
        if not self.teacher:
            return None
        teacher, channels = self.teacher
        return teacher(batch.undisturbed(channels)).contiguous()

    @torch.no_grad()
    def _update_average(self) -> None:
        # The average spans about the last twelfth of the steps so far.
        weight = min(1, 12 * _AVERAGE_EVERY / max(1, self.history.step)) if self.recipe.average else 1
        for mean, now in zip(self.average.state_dict().values(), self.network.state_dict().values(), strict=True):
            mean.lerp_(now, weight) if now.is_floating_point() else mean.copy_(now)

    def run(self, steps: int | None, seconds: float, checkpoint: Path, validate: Callable[[], float]) -> None:
        """Train for `steps`, or else for `seconds`. Validation takes about a thirtieth of the time."""
        history, team = self.history, self.team
        if team.agree(checkpoint.exists()):
            history = self._load(checkpoint)
            log.info("Continuing from step %d.", history.step)
        began, shown = time.monotonic() - history.seconds, 0.0
        saved, due = history.seconds, history.seconds + 10
        with progress("Training", 1) as advance:
            while (done := team.agree(history.step / steps if steps else history.seconds / seconds)) < 1:
                history.losses.append(self.step(done))
                history.seconds = time.monotonic() - began
                advance(done - shown)
                shown = done
                if team.leads and history.seconds > due:
                    history.validations.append((history.step, validate()))
                    recent = np.mean(history.losses[-50:])
                    log.info(
                        "%3.0f%%  step %d  loss %.3f  validation mIoU %.1f",
                        100 * done,
                        history.step,
                        recent,
                        100 * history.validations[-1][1],
                    )
                    cost = time.monotonic() - began - history.seconds
                    due = history.seconds + max(30 * cost, history.seconds / max(done, 1e-3) / 12)
                if team.leads and history.seconds > saved + CHECKPOINT_SECONDS:
                    self._save(checkpoint)
                    saved = history.seconds
        if history.step % _AVERAGE_EVERY:
            self._update_average()
        if team.leads and history.seconds > CHECKPOINT_SECONDS:
            self._save(checkpoint)

    def _state(self) -> dict[str, Tensor]:
        modules = {"network": self.network, "average": self.average}
        return {
            f"{owner}/{name}": value for owner, module in modules.items() for name, value in module.state_dict().items()
        }

    def _save(self, path: Path) -> None:
        moments = self.optimiser.state_dict()["state"]
        tensors = self._state() | {
            f"moment/{n}/{key}": value for n, state in moments.items() for key, value in state.items()
        }
        path.parent.mkdir(exist_ok=True)
        draft = path.with_suffix(".draft")
        save_file(
            {name: value.contiguous() for name, value in tensors.items()},
            draft,
            {"history": json.dumps(asdict(self.history))},
        )
        draft.replace(path)

    def _load(self, path: Path) -> History:
        tensors = load_file(path)
        for name, value in self._state().items():
            value.copy_(tensors.pop(name))
        parameters = [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
        moments: dict[int, dict[str, Tensor]] = {}
        for name, value in tensors.items():
            _, number, key = name.split("/")
            # The fused optimiser pairs moments and weights by their order in memory.
            like = torch.empty_like(parameters[int(number)]) if value.ndim else value
            moments.setdefault(int(number), {})[key] = like.copy_(value)
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        with safe_open(path, "pt") as file:
            self.history = History(**json.loads(file.metadata()["history"]))
        return self.history
