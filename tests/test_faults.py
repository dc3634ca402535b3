"""Never a partial file under the final name, and never a damaged earlier result."""

import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from support import COMMAND, RGBN, blobs, leftovers, load, photo, run, save, shifted

from rsseg_cli import RssegError, export, indices, predict
from rsseg_cli.errors import BatchError
from rsseg_cli.inference.maps import Map
from rsseg_cli.raster.grid import Box, Grid
from rsseg_cli.raster.writer import Layout, raster_writer


@pytest.fixture(scope="module")
def large(tmp_path_factory, contextual):
    folder = tmp_path_factory.mktemp("large")
    scene = save(
        folder / "in.tif",
        np.tile(photo(1024, 1024, 0, 0), (1, 4, 2)),
        names=RGBN,
        tiled=True,
        compress="deflate",
        zlevel=1,
    )
    return scene, load(predict(scene, folder / "out.tif", model=contextual)[0])


def count_cells(monkeypatch, fail_after=None):
    added, add = [], Map.add

    def counted(self, cell, layers):
        if len(added) == fail_after:
            raise KeyboardInterrupt
        added.append(cell)
        add(self, cell, layers)

    monkeypatch.setattr(Map, "add", counted)
    return added


@pytest.mark.parametrize(("how", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_run_continues_inside_the_scene(large, contextual, monkeypatch, how, code):
    process = subprocess.Popen(
        [*COMMAND, "predict", large[0], "-o", "out.tif", "--model", contextual],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits it ignored.
    )
    while len(list(Path().glob(".out.tif.rsseg/kept-*/*"))) < 2 and process.poll() is None:
        time.sleep(0.002)
    process.send_signal(how)
    assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == code and not Path("out.tif").exists()
    added = count_cells(monkeypatch)
    assert np.array_equal(load(predict(large[0], "out.tif", model=contextual)[0]), large[1])
    assert len(added) < 8 and not leftovers()


def test_half_done_work_of_other_settings_or_half_written_is_discarded(large, contextual, monkeypatch):
    for options, redone in [({"overlap": 0}, 8), ({}, 6)]:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            count_cells(patch, fail_after=3)
            predict(large[0], "out.tif", model=contextual, **options)
        piece = next(Path().glob(".out.tif.rsseg/kept-*/*"))
        piece.write_bytes(piece.read_bytes()[:-40])
        with monkeypatch.context() as patch:
            added = count_cells(patch)
            assert np.array_equal(load(predict(large[0], "out.tif", model=contextual)[0]), large[1])
        assert len(added) == redone and not leftovers()
        Path("out.tif").unlink()


def test_two_runs_on_one_output_both_succeed(large, contextual):
    line = [*COMMAND, "predict", large[0], "-o", "out.tif", "--model", contextual]
    processes = [subprocess.Popen(line, stdout=subprocess.PIPE) for _ in range(2)]
    assert [(process.communicate()[0], process.returncode) for process in processes] == [(b"out.tif\n", 0)] * 2
    assert np.array_equal(load("out.tif"), large[1]) and not leftovers()


@pytest.mark.parametrize(
    "line",
    [
        "predict in.tif -o out.tif",
        "indices in.tif -o out.tif",
        "mosaic in.tif -o out.tif",
        *(f"export map.tif -o out.{suffix}" for suffix in ("tif", "png", "gpkg", "geojson", "shp", "fgb")),
    ],
)
def test_a_full_disk_leaves_the_earlier_result(pixelwise, line):
    def fill_up():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (15_000, 15_000))

    save("in.tif", photo(700, 700, 0, 0), names=RGBN)
    save("map.tif", blobs(400, 400, side=1 if line.endswith(("tif", "png")) else 8))
    (output := Path(line.split()[-1])).write_text("earlier")
    done = run(*line.split(), "--overwrite", *["--model", pixelwise] * line.startswith("predict"), preexec_fn=fill_up)
    assert done.returncode == 1 and f"{output} could not be written" in done.stderr
    assert output.read_text() == "earlier" and not leftovers()


def test_an_unwritable_folder_is_named_before_the_work(pixelwise, monkeypatch):
    added = count_cells(monkeypatch)
    with pytest.raises(RssegError, match="cannot be written"):
        predict(save("in.tif", photo()), "in.tif/maps/", model=pixelwise)
    assert not added


def test_a_bad_block_halfway_fails_that_file_alone(large, contextual):
    import rasterio

    with rasterio.open(large[0]) as dataset:
        offset = int(dataset.get_tag_item("BLOCK_OFFSET_1_7", "TIFF", 1))
    data = bytearray(large[0].read_bytes())
    data[offset : offset + 500] = bytes(500)
    Path("bad.tif").write_bytes(data)
    good = save("good.tif", photo(), shifted(0, 2048), names=RGBN)
    for function, folder, options in [(predict, "maps", {"model": contextual}), (indices, "stacks", {"index": "ndvi"})]:
        with pytest.raises(BatchError, match=r"bad\.tif is damaged"):
            function(["bad.tif", good], f"{folder}/", **options)
        assert [path.name for path in Path(folder).glob("*.tif")] == ["good.tif"]


def test_stale_sidecars_go_with_the_file_that_they_described():
    for suffix in ("", ".ovr", ".aux.xml"):
        Path(f"out.tif{suffix}").write_text("earlier")
    export(save("map.tif", blobs(9, 9)), "out.tif", overwrite=True)
    assert [path.name for path in Path().glob("out*")] == ["out.tif"]


def test_an_output_that_may_pass_4_gb_is_a_bigtiff():
    from rsseg_cli.raster.align import Pixels

    with raster_writer(
        Path("out.tif"), Grid(70_000, 70_000), Layout("imagery", "uint8", [None]), "", {"SPARSE_OK": "YES"}
    ) as write:
        write(Box(69_999, 69_999, 70_000, 70_000), Pixels(np.ones((1, 1, 1), "uint8"), None))
    assert Path("out.tif").read_bytes()[:4] == b"II+\0"


@pytest.mark.parametrize(
    "verb",
    [
        "predict in.tif --probabilities --model {model} -o",
        "indices in.tif --index ndvi -o",
        "mosaic in.tif -o",
        "evaluate map.tif map.tif --csv",
    ],
)
def test_memory_does_not_grow_with_the_scene(pixelwise, verb):
    def peak(side):
        for name, bands in [("in.tif", photo(64, 64)), ("map.tif", blobs(64, 64)[None])]:
            save(
                name,
                bands.repeat(side // 64, 1).repeat(side // 64, 2),
                names=RGBN[: len(bands)],
                tiled=True,
                compress="zstd",
                zstd_level=1,
            )
        line = [*COMMAND, *verb.format(model=pixelwise).split(), f"{side}.tif"]
        script = f"import resource, subprocess; subprocess.run({line}, check=True, capture_output=True); print(resource.getrusage(-1).ru_maxrss)"
        return (
            int(
                subprocess.run(
                    [COMMAND[0], "-c", script],
                    capture_output=True,
                    check=True,
                    env={**os.environ, "GDAL_CACHEMAX": "8"},
                ).stdout
            )
            * 1024
        )

    assert peak(6144) - peak(3072) < 6144**2 * 3  # less than the pixels that were added, at 4 bytes each
