"""`predict`: from scenes to class maps."""

import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from threadpoolctl import threadpool_limits

from rsseg_cli.console import log
from rsseg_cli.devices import keep_freed_memory
from rsseg_cli.errors import DamagedFile, RssegError
from rsseg_cli.inference import campaign, engine
from rsseg_cli.inference.backend import check_precision, open_backend
from rsseg_cli.inference.job import Job, Settings, check_fit
from rsseg_cli.inference.maps import Map, companions, is_done
from rsseg_cli.labels.pairing import open_area
from rsseg_cli.modelfile import catalogue
from rsseg_cli.modelfile.store import Model
from rsseg_cli.outputs import fingerprint, output_paths, protect, refuse_collisions
from rsseg_cli.raster import stretch
from rsseg_cli.raster.canvas import adjoining, joined
from rsseg_cli.raster.content import PLACE
from rsseg_cli.raster.layer import Reading, ReadingOptions
from rsseg_cli.raster.scene import Scene
from rsseg_cli.raster.sources import Failures, Inputs, find_scenes

if TYPE_CHECKING:
    from rsseg_cli.labels.vectors import Area

_SCENES_COMPARED = 4  # with the training statistics


def predict(
    scenes: Inputs,
    output: str | Path | None = None,
    *,
    model: str | Path = "cfenet",
    tta: str = "none",
    window: int | None = None,
    overlap: int | None = None,
    res: float | str | None = None,
    device: str = "auto",
    precision: str = "auto",
    probabilities: bool = False,
    confidence: bool = False,
    edge_maps: bool = False,
    aoi: str | Path | None = None,
    mosaic: bool = False,
    scheduler: str | None = None,
    overwrite: bool = False,
    co: Mapping[str, str] | None = None,
    written: Callable[[Path], None] = lambda path: None,
    **imagery: Unpack[ReadingOptions],
) -> list[Path]:
    """Map each scene, or all as one with `mosaic`. Returns the files; `written` hears of each when it is ready."""
    loaded = catalogue.load(model)
    wanted = {"confidence": confidence, "probabilities": probabilities, "edges": edge_maps}
    layers = tuple(kind for kind in wanted if wanted[kind])
    settings = Settings(tta.lower(), window, overlap, res, layers).checked(loaded.card)
    check_precision(precision)
    run = _Run(loaded, settings, device, precision, scheduler, open_area(aoi), dict(co or {}), overwrite, written)
    found = run.fitting(find_scenes(scenes, Reading(**imagery), run.failures), mosaic)
    groups = [found] if mosaic else [[scene] for scene in found]
    stems = ["mosaic"] if mosaic else [scene.stem for scene in found]
    files = [companions(path, layers) for path in output_paths(stems, output, "classes")] if found else []
    paths = [path for own in files for path in own.values()]
    refuse_collisions(paths)
    protect([*(path for scene in found for path in scene.paths), loaded.path], paths)
    keep_freed_memory(64)
    with run.stack, threadpool_limits(1, "blas"):
        run.make(found, {group[0]: (group, own) for group, own in zip(groups, files, strict=False)}, mosaic)
    ready = [path for path in paths if path in run.ready]
    run.failures.check(ready)
    return ready


class _Run:
    def __init__(
        self,
        model: Model,
        settings: Settings,
        device: str,
        precision: str,
        scheduler: str | None,
        area: "Area | None",
        options: dict[str, str],
        overwrite: bool,
        written: Callable[[Path], None],
    ) -> None:
        self.model, self.settings, self.device, self.precision = model, settings, device, precision
        self.scheduler, self.area, self.options, self.overwrite = scheduler, area, options, overwrite
        self.written, self.failures, self.stack = written, Failures(), ExitStack()
        self.ready: set[Path] = set()
        self.lanes: int | None = None

    def fitting(self, scenes: list[Scene], mosaic: bool) -> list[Scene]:
        """The scenes that the model can map. A mosaic with a hole in it would be a wrong map, so it takes all."""
        fit = []
        for scene in scenes:
            with self.failures:
                check_fit(scene, self.model.card, self.settings.res)
                fit.append(scene)
        if mosaic:
            self.failures.check()
        if bare := [scene.name for scene in fit if not scene.pixel_size]:
            more = f" and {len(bare) - 1} more" * (len(bare) > 1)
            log.info(
                "%s%s: no ground resolution is known, so pixels run as they are (see --pixel-size).", bare[0], more
            )
        if self.area and fit and not any(self.area.touches(scene.grid, scene.grid.box) for scene in fit):
            raise RssegError(f"{self.area.name} does not overlap {fit[0].name}{' or the others' * (len(fit) > 1)}.")
        return fit

    def make(
        self, scenes: list[Scene], outputs: dict[Scene, tuple[list[Scene], dict[str, Path]]], mosaic: bool
    ) -> None:
        """`outputs` gives each output's scenes and files, by its first scene. All of `scenes` lend context."""
        marks = {}
        for first, (group, files) in outputs.items():
            identities = [(scene.identity, scene.pixel_size) for scene in group]
            core = asdict(replace(self.settings, layers=()))
            mark = fingerprint(
                identities, self.model.digest, core, self.precision, self.options, self.area and self.area.stamp
            )
            with self.failures:
                if is_done(files, mark, self.overwrite):
                    self._announce(files)
                else:
                    marks[first] = mark
        while marks := {first: mark for first, mark in marks.items() if outputs[first][1]["classes"] not in self.ready}:
            try:
                maps = self._plan(scenes, {first: (outputs[first][1], mark) for first, mark in marks.items()}, mosaic)
                if maps:
                    campaign.make(maps, self._engine[0], self.area, lambda one: self._announce(one.files))
                return
            except DamagedFile as error:  # Carry on without it.
                damaged = {scene for scene in scenes if error.path in scene.paths}
                if mosaic or not damaged:
                    raise
                self.failures.messages.append(str(error))
                scenes = [scene for scene in scenes if scene not in damaged]
                marks = {first: mark for first, mark in marks.items() if first not in damaged}

    def _plan(self, scenes: list[Scene], outputs: dict[Scene, tuple[dict[str, Path], str]], mosaic: bool) -> list[Map]:
        jobs = []
        for canvas in [joined(scenes)] if mosaic else adjoining(scenes):
            if outputs.keys() & set(canvas.scenes):
                canvas.scaling  # noqa: B018  A damaged file shows here, and is the caller's to handle.
                with self.failures:
                    jobs.append(Job.plan(canvas, self.model.card, self.settings))
        for job in jobs[:_SCENES_COMPARED]:
            job.warn_if_unfamiliar()
        if len(jobs) == 1 and len(jobs[0].lattice.covering(jobs[0].working)) == 1:
            self.lanes = 1
        maps = []
        for job in jobs:
            canvas, precision = job.canvas, self._engine[1]
            used = asdict(self.settings) | {"precision": precision, "zoom": job.zoom, "bands": job.roles}
            tags = {"RSSEG_MODEL": f"{self.model.path.stem} {self.model.digest}", "RSSEG_SETTINGS": json.dumps(used)}
            tags |= stretch.record(*canvas.scaling)
            around = fingerprint([scene.identity for scene in canvas.scenes], used, self.device)
            places = [(scenes[0], canvas.grid.box)] if mosaic else zip(canvas.scenes, canvas.places.boxes, strict=True)
            for scene, box in places:
                if scene in outputs:
                    files, mark = outputs[scene]
                    own = None if mosaic else scene
                    place = {key: value for key, value in scene.layers[0].file.tags.items() if key == PLACE}
                    maps.append(
                        Map(
                            job,
                            own,
                            box,
                            files,
                            mark,
                            fingerprint(mark, around),
                            tags | place,
                            self.options,
                            self.overwrite,
                        )
                    )
        return maps

    @cached_property
    def _engine(self) -> tuple[campaign.Engine, str]:
        """What computes blocks, and in which precision."""
        if self.scheduler:
            from rsseg_cli.inference.cluster import Cluster

            cluster = self.stack.enter_context(
                Cluster(self.scheduler, self.model, self.settings, self.device, self.precision)
            )
            return cluster.run, cluster.precision
        backend = open_backend(self.model, self.settings, self.device, self.precision, lanes=self.lanes)
        return (lambda blocks, advance: engine.run(blocks, backend, advance)), backend.precision

    def _announce(self, files: dict[str, Path]) -> None:
        for path in files.values():
            self.ready.add(path)
            self.written(path)
