import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from support import RGBN

settings.register_profile(
    "quick", derandomize=True, max_examples=30, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["RSSEG_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def make_model(tmp_path_factory):
    """Model files of one random convolution, whose maps are quick to make and easy to predict."""
    import torch
    from rsseg_models import registry

    from rsseg_cli.legend import Category, default_colour
    from rsseg_cli.modelfile import store
    from rsseg_cli.modelfile.card import Card, Channel
    from rsseg_cli.modelfile.network import export_graph, weights_of

    def convolution(in_channels, classes, kernel=1):
        return torch.nn.Conv2d(in_channels, classes, kernel, padding=kernel // 2, bias=False)

    registry.BUILT_IN["convolution"] = convolution

    def make(channels=RGBN, codes=(1, 2, 3, 4), kernel=1, **changes):
        torch.manual_seed(0)
        network = registry.create("convolution", len(channels), len(codes), kernel=kernel)
        card = {
            "rsseg": "0.1.0",
            "architecture": "convolution",
            "settings": {"kernel": kernel},
            "parameters": 1,
            "gmac": 0.1,
            "channels": tuple(Channel(name=name, mean=0.45, std=0.2, optional=name == "nir") for name in channels),
            "units": "picture",
            "resolution": (0.5, 1.0),
            "window": 128,
            "overlap": 16,
            "stride": 1,
            "multiple": 32,
            "classes": tuple(Category(code, f"class {code}", default_colour(n)) for n, code in enumerate(codes)),
        }
        path = tmp_path_factory.mktemp("model") / "model.safetensors"
        graph = export_graph(network, len(channels), 64, free=True)
        store.save(path, Card(**card | changes), weights_of(network), graph, {}, "")
        return path

    yield make
    del registry.BUILT_IN["convolution"]


@pytest.fixture(scope="session")
def pixelwise(make_model):
    return make_model()


@pytest.fixture(scope="session")
def contextual(make_model):
    return make_model(kernel=9)


@pytest.fixture(scope="session")
def by_hand(pixelwise):
    """The logits that `pixelwise` must give for 8-bit pixels."""
    from rsseg_cli.modelfile.store import Model

    weights = Model.open(pixelwise).contents()[0]["module.weight"][..., 0, 0].astype(float)
    return lambda values: np.einsum("kc,chw->khw", weights[:, : len(values)], (values / 255 - 0.45) / 0.2)
