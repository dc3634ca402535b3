import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from rio_cogeo import cog_validate
from scipy.special import softmax
from support import EXAMPLE, RGBN, header, leftovers, load, photo, place, save, save_shapes, shifted, square

from rsseg_cli import RssegError, UsageError, indices, predict
from rsseg_cli.errors import BatchError
from rsseg_cli.inference import backend, job
from rsseg_cli.inference.eager import Eager
from rsseg_cli.inference.lattice import Axis
from rsseg_cli.modelfile.store import Model


def mapped(scene, model, **options):
    return load(predict(scene, "out.tif", model=model, overwrite=True, **options)[0])


@given(st.integers(1, 150), st.integers(1, 150), st.sampled_from([32, 64, 96]), st.integers(0, 24))
def test_a_pixelwise_model_gives_one_map_at_any_size_window_and_overlap(
    pixelwise, by_hand, height, width, window, overlap
):
    values = photo(height, width)
    found = mapped(save("in.tif", values, names=RGBN), pixelwise, window=window, overlap=overlap)
    assert np.array_equal(found, by_hand(values).argmax(0) + 1)


@given(st.integers(1, 5000), st.sampled_from([64, 256, 1024]), st.integers(0, 48), st.booleans())
def test_windows_cover_an_axis_and_their_weights_sum_to_one(size, window, overlap, shrink):
    axis = Axis.over(size, window, overlap, 32, 4, shrink=shrink)
    total = np.zeros((axis.origins[-1] + axis.window) // 4)
    for number, origin in enumerate(axis.origins):
        total[origin // 4 :][: axis.window // 4] += axis.taper(number)
    assert len(total) * 4 >= size
    assert np.allclose(total, 1)


def test_overlap_removes_the_seams(contextual):
    scene = save("in.tif", photo(256, 256), names=RGBN)
    whole = mapped(scene, contextual, window=256)
    butted, blended = (mapped(scene, contextual, window=64, overlap=overlap) for overlap in (0, 32))
    assert (blended != whole).mean() < (butted != whole).mean() / 10


@pytest.mark.parametrize("tta", ["flip", "d4"])
def test_tta_turns_its_views_back(pixelwise, contextual, by_hand, tta):
    values = photo(64, 96)
    assert np.array_equal(mapped(save("in.tif", values), pixelwise, tta=tta), by_hand(values).argmax(0) + 1)
    mirrored = mapped(save("mirrored.tif", values[..., ::-1]), contextual, tta=tta)
    assert (mirrored[:, ::-1] == mapped("in.tif", contextual, tta=tta)).mean() > 0.999


def test_multiscale_tta_stays_in_place(pixelwise):
    values = np.kron(photo(6, 6, 500, 100), np.ones((32, 32), "uint8"))
    scene = save("in.tif", values, names=RGBN)
    assert np.array_equal(
        mapped(scene, pixelwise, tta="multiscale")[8::32, 8::32], mapped(scene, pixelwise)[8::32, 8::32]
    )


def test_the_map_is_a_styled_cog_on_the_grid_of_its_scene(pixelwise):
    (path,) = predict(EXAMPLE, model=pixelwise)
    assert path == Path("maryland_2_classes.tif")
    assert cog_validate(path, strict=True, quiet=True)[0]
    with rasterio.open(path) as made, rasterio.open(EXAMPLE) as scene:
        assert (made.shape, made.transform, made.crs) == (scene.shape, scene.transform, scene.crs)
        assert (made.dtypes, made.nodata) == (("uint8",), 255)
        assert made.colormap(1)[1][:3] == Model.open(pixelwise).card.classes[0].rgb
        assert Model.open(pixelwise).digest in made.tags()["RSSEG_MODEL"]
        assert json.loads(made.tags()["RSSEG_SETTINGS"])["tta"] == "none"
    assert "class 3" in Path(f"{path}.aux.xml").read_text()
    assert not leftovers()


def test_nodata_is_kept_and_empty_windows_are_not_run(pixelwise, by_hand, monkeypatch):
    from rsseg_cli.inference.compiled import Lane

    calls, forward = [], Lane.forward
    monkeypatch.setattr(Lane, "forward", lambda self, x: calls.append(1) or forward(self, x))
    values = photo(64, 640)
    values[..., 40:] = 0
    found = mapped(save("in.tif", values, nodata=0, names=RGBN), pixelwise, window=64, overlap=0)
    assert np.array_equal(found, np.where(values[0] > 0, by_hand(values).argmax(0) + 1, 255))
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("codes", "dtype", "nodata"), [((0, 1, 2, 7), "uint8", 255), ((0, 255, 3, 1000), "uint16", 65535)]
)
def test_nodata_is_never_a_class(make_model, by_hand, codes, dtype, nodata):
    found = mapped(save("in.tif", photo()), make_model(codes=codes))
    assert np.array_equal(found, np.array(codes)[by_hand(photo()).argmax(0)])
    assert (found.dtype, header("out.tif", "nodata")) == (dtype, nodata)


def test_probabilities_and_confidence_are_named_and_calibrated(make_model, by_hand):
    paths = predict(save("in.tif", photo()), model=make_model(temperature=2.0), probabilities=True, confidence=True)
    assert [path.name for path in paths] == ["in_classes.tif", "in_confidence.tif", "in_probabilities.tif"]
    expected = softmax(by_hand(photo()) / 2, 0)
    assert np.allclose(load(paths[2]), expected, atol=1e-3)
    assert np.allclose(load(paths[1]), expected.max(0), atol=1e-3)
    assert header(paths[2], "descriptions") == ("class 1", "class 2", "class 3", "class 4")


def test_a_missing_optional_band_reads_as_the_training_mean(pixelwise, by_hand):
    assert np.array_equal(mapped(save("in.tif", photo()[:3]), pixelwise), by_hand(photo()[:3]).argmax(0) + 1)


@pytest.mark.parametrize("size", [0.125, 0.3, 2.0])
def test_other_resolutions_are_resampled_there_and_back_without_a_shift(pixelwise, by_hand, size):
    values = np.kron(photo(5, 7, 500, 100), np.ones((40, 40), "uint8"))
    found, expected = mapped(save("in.tif", values, place(size), names=RGBN), pixelwise), by_hand(values).argmax(0) + 1
    inner = (np.arange(280) + 5) % 40 >= 10
    assert np.array_equal(found[inner[:200]][:, inner], expected[inner[:200]][:, inner])
    assert json.loads(header("out.tif", "tags")["RSSEG_SETTINGS"])["zoom"] == [size / min(max(size, 0.5), 1)] * 2


def test_imagery_far_from_the_models_resolution_is_refused(pixelwise):
    scene = save("in.tif", photo(), place(10))
    with pytest.raises(RssegError, match=r"10 m pixels.*rsseg train.*--res native"):
        predict(scene, model=pixelwise)
    assert mapped(scene, pixelwise, res="native").shape == (200, 240)


def test_a_scene_unlike_the_training_data_gets_a_warning(make_model, caplog):
    from rsseg_cli.modelfile.card import Channel

    model = make_model()
    card = Model.open(model).card
    narrow = card.model_copy(update={"channels": tuple(Channel(name=name, mean=0.95, std=0.01) for name in RGBN)})
    from rsseg_cli.modelfile import store

    store.save(model, narrow, *Model.open(model).contents(), {}, "")
    mapped(save("in.tif", photo()), model)
    assert "far from" in caplog.text


def test_a_model_of_indices_takes_the_raw_scene_or_its_stack(make_model):
    model = make_model(channels=("nir", "ndwi", "gndvi", "red", "green", "blue"))
    scene = save("in.tif", photo())
    assert np.array_equal(mapped(scene, model), mapped(indices(scene, combo="6C-2"), model))


def test_a_surface_model_and_heights_above_ground_give_one_map(make_model):
    model, scene = make_model(channels=(*RGBN, "dsm")), save("in.tif", photo())
    heights = np.zeros((200, 240), "float32")
    heights[50:70, 80:100] = 8
    plain = mapped(scene, model, dsm=save("heights.tif", heights))
    assert np.array_equal(plain, mapped(scene, model, dsm=save("surface.tif", heights + 412)))
    assert not np.array_equal(plain, mapped(scene, model, dsm=save("flat.tif", heights * 0)))
    with pytest.raises(RssegError, match="--dsm"):
        mapped(scene, model)


def quarters(values):
    for top, left in np.ndindex(2, 2):
        box = values[:, top * 100 : top * 100 + 100, left * 120 : left * 120 + 120]
        save(f"parts/{top}{left}.tif", box, shifted(top * 100, left * 120), names=RGBN)


def test_adjoining_files_give_the_map_of_the_merged_image(contextual):
    whole = mapped(save("whole.tif", photo(), names=RGBN), contextual)
    quarters(photo())
    assert np.array_equal(mapped("parts", contextual, mosaic=True), whole)
    parts = [load(path) for path in predict("parts", "maps/", model=contextual)]
    assert np.array_equal(np.block([parts[:2], parts[2:]]), whole)


def test_an_area_of_interest_masks_the_map_and_changes_nothing_else(contextual):
    scene = save("in.tif", photo())
    whole, limited = (
        mapped(scene, contextual),
        mapped(scene, contextual, aoi=save_shapes("aoi.gpkg", [square(20, 30, 90, 150)])),
    )
    assert np.array_equal(limited[20:90, 30:150], whole[20:90, 30:150])
    assert (limited != 255).sum() == 70 * 120
    with pytest.raises(RssegError, match="does not overlap"):
        mapped(scene, contextual, aoi=save_shapes("far.gpkg", [square(900, 900, 950, 950)]))


def test_a_batch_carries_on_past_bad_files_and_skips_finished_ones(pixelwise):
    quarters(photo())
    Path("parts/broken.tif").write_bytes(b"nonsense")
    save("parts/grey.tif", photo()[0], shifted(900, 900))
    with pytest.raises(BatchError, match=r"(?s)broken.tif.*grey.tif has no red") as caught:
        predict("parts", "maps/", model=pixelwise)
    stamps = [path.stat().st_mtime_ns for path in caught.value.written]
    assert len(stamps) == 4
    with pytest.raises(BatchError) as again:
        predict("parts", "maps/", model=pixelwise)
    assert [path.stat().st_mtime_ns for path in again.value.written] == stamps


def test_another_result_is_replaced_only_on_request(pixelwise):
    scene = save("in.tif", photo())
    predict(scene, "out.tif", model=pixelwise)
    with pytest.raises(RssegError, match="--overwrite"):
        predict(scene, "out.tif", model=pixelwise, tta="flip")
    with pytest.raises(RssegError, match="never replaced"):
        predict(scene, scene, model=pixelwise, overwrite=True)
    with pytest.raises(RssegError, match="Several inputs"):
        predict([scene, save("other/in.tif", photo())], "maps/", model=pixelwise)


def test_strips_do_not_change_the_map(contextual, monkeypatch):
    scene = save("in.tif", np.tile(photo(100, 700, 0, 0), (1, 1, 4)), names=RGBN)
    whole = mapped(scene, contextual)
    monkeypatch.setattr(job, "_LOGIT_BYTES", 1)
    assert np.array_equal(mapped(scene, contextual), whole)


def use_two_devices(monkeypatch):
    def two_devices(model, *_, **__):
        eager = Eager(model, ["cpu", "cpu"], "auto")
        eager.pixels = 3 * 128**2
        return eager

    monkeypatch.setattr(sys.modules[predict.__module__], backend.open_backend.__name__, two_devices)


@pytest.mark.parametrize("options", [{}, {"tta": "d4"}, {"tta": "multiscale"}, {"res": 0.7}])
def test_torch_on_two_devices_gives_what_the_compiled_graph_gives(contextual, monkeypatch, options):
    values = photo()
    values[:, :30, :50] = 0
    scene = save("in.tif", values, nodata=0)
    compiled = predict(scene, "a.tif", model=contextual, probabilities=True, **options)
    use_two_devices(monkeypatch)
    eager = predict(scene, "b.tif", model=contextual, probabilities=True, **options)
    assert np.allclose(load(compiled[1]), load(eager[1]), atol=2e-3, equal_nan=True)
    assert (load(compiled[0]) == load(eager[0])).mean() > 0.9999


def test_one_batch_holds_windows_of_unlike_files(contextual, monkeypatch):
    holed = photo(64, 64)
    holed[:, :9] = 0
    scenes = [
        save("holed.tif", holed, names=RGBN, nodata=0),
        save("rgb.tif", photo(64, 64)[:3], names=RGBN[:3]),
        save("deep.tif", photo(64, 64).astype("uint16") * 16, names=RGBN),
    ]
    singly = predict(scenes, "a/", model=contextual)
    use_two_devices(monkeypatch)
    for one, other in zip(singly, predict(scenes, "b/", model=contextual), strict=True):
        assert (load(one) == load(other)).mean() > 0.999


def test_a_batch_that_does_not_fit_is_halved(contextual):
    import torch

    eager = Eager(Model.open(contextual), ["cpu"], "auto")
    eager.pixels, x = 8 * 32**2, torch.randn(8, 4, 32, 32)
    with eager.lane() as lane:
        expected, coarse = lane.forward(x), lane.network.coarse

        def cramped(batch):
            if len(batch) > 2:
                raise torch.OutOfMemoryError
            return coarse(batch)

        lane.network.coarse = cramped
        assert torch.allclose(lane.forward(x), expected, atol=1e-5)
    assert eager.batch_size((32, 32)) == 2


def test_a_damaged_or_unwritable_cache_only_costs_time(pixelwise, monkeypatch):
    monkeypatch.setenv("RSSEG_CACHE", "cache")
    expected = mapped(save("in.tif", photo()), pixelwise)
    (blob,) = Path("cache").iterdir()
    whole = blob.read_bytes()
    for damaged in (b"", whole[: len(whole) // 2], whole[:-200] + bytes(200), whole):
        blob.write_bytes(damaged)
        assert np.array_equal(mapped("in.tif", pixelwise), expected)
    monkeypatch.setenv("RSSEG_CACHE", "in.tif/cache")
    assert np.array_equal(mapped("in.tif", pixelwise), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"tta": "all"},
        {"window": 0},
        {"overlap": 999},
        {"res": "fine"},
        {"device": "tpu"},
        {"precision": "int4"},
        {"edge_maps": True},
    ],
)
def test_senseless_options_are_wrong_usage(pixelwise, options):
    with pytest.raises(UsageError):
        mapped(save("in.tif", photo()), pixelwise, **options)


def test_the_cpu_path_loads_neither_torch_nor_any_telemetry(pixelwise, tmp_path):
    script = (
        "import sys;"
        "sys.addaudithook(lambda event, _: event in ('socket.connect', 'socket.getaddrinfo') and sys.exit(event));"
        f"import rsseg_cli; rsseg_cli.predict({str(EXAMPLE)!r}, model={str(pixelwise)!r}, device='cpu');"
        "print([name for name in sys.modules if name == 'torch' or 'telemetry' in name])"
    )
    (home := tmp_path / "home").mkdir()
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=os.environ | {"HOME": str(home)}
    )
    assert done.stdout == "[]\n", done.stderr
    assert not list(home.iterdir())
