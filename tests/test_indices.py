import numpy as np
import pytest
import torch
from support import RGBN, header, load, photo, place, save

from rsseg_cli import RssegError, UsageError, indices
from rsseg_cli.spectral.table import INDICES, compute


def test_indices_equal_values_worked_by_hand():
    pixels = np.array([[51, 204, 0], [102, 102, 0], [10, 10, 9], [153, 51, 0]], "uint8")[:, None]
    (path,) = indices(save("in.tif", pixels, names=RGBN), index="NDVI, gndvi,dvi,rvi,ndwi,savi")
    nan = np.nan
    expected = [
        [0.5, -0.6, nan],
        [0.2, -1 / 3, nan],
        [0.4, -0.6, 0],
        [3, 0.25, nan],
        [-0.2, 1 / 3, nan],
        [0.6 / 1.3, -0.6, 0],
    ]
    assert np.allclose(load(path)[:, 0], expected, equal_nan=True)
    assert header(path, "dtypes")[0] == "float32" and np.isnan(header(path, "nodata"))


@pytest.mark.parametrize(
    ("combo", "names"),
    [
        ("3C", "red green blue"),
        ("4c", "red green blue nir"),
        ("6C-1", "nir ndwi ndvi red green blue"),
        ("6C-2", "nir ndwi gndvi red green blue"),
        ("6C-3", "nir ndwi dvi red green blue"),
        ("6C-4", "nir ndwi rvi red green blue"),
        ("9C", "nir ndwi ndvi gndvi dvi rvi red green blue"),
    ],
)
def test_combinations_have_their_bands_in_order(combo, names):
    (path,) = indices(save("in.tif", photo()), combo=combo)
    assert (path.name, header(path, "descriptions")) == (f"in_{combo.upper()}.tif", tuple(names.split()))
    assert np.allclose(load(path)[names.split().index("red")], photo()[0] / 255)


def test_streamed_equals_in_memory():
    values = np.tile(photo(600, 700, 0, 0), (1, 2, 4))
    red, nir = values[[0, 3]] / 255
    assert np.allclose(load(indices(save("in.tif", values), combo="6C-1")[0])[2], (nir - red) / (nir + red), atol=1e-6)


def test_a_dsm_on_another_grid_is_aligned_and_replaces_ndwi():
    slope = np.tile(np.arange(120, dtype="float32") * 2 + 1, (50, 1))  # metres east of the corner
    (path,) = indices(save("in.tif", photo()), combo="6C-2", dsm=save("dsm.tif", slope, place(2)))
    assert header(path, "descriptions")[1] == "dsm"
    stack = load(path)
    assert np.allclose(stack[1, :100, 2:-2], np.arange(2, 238) + 0.5, atol=0.02)
    assert np.isnan(stack[1, 101:]).all() and not np.isnan(stack[0]).any()


def test_a_folder_is_read_past_its_own_stacks():
    save("in.tif", photo())
    assert indices(".") == indices(".")


@pytest.mark.parametrize("name", INDICES)
def test_numpy_and_torch_agree(name):
    bands = dict(zip(RGBN, (photo() / 255).astype("float32"), strict=True))
    assert np.allclose(
        compute(name, bands), compute(name, {role: torch.from_numpy(band) for role, band in bands.items()})
    )


def test_what_cannot_be_computed_is_named():
    scene = save("in.tif", photo()[:3])
    with pytest.raises(RssegError, match="has no nir"):
        indices(scene, combo="6C-2")
    with pytest.raises(UsageError, match="Choose from ndvi"):
        indices(scene, index="evi")
