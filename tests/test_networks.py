from importlib.metadata import EntryPoint, EntryPoints

import numpy as np
import pytest
import pywt
import rsseg_models
import torch
from rsseg_models import cost, registry
from rsseg_models.freqfusion import similarities
from rsseg_models.haar import HaarConv
from rsseg_models.mfr import MFR
from rsseg_models.reassembly import Reassembly
from support import REFERENCE, load, photo
from torch.nn import functional as F

from rsseg_cli.modelfile.network import weights_of
from rsseg_cli.training.precision import exported


def test_the_networks_have_the_papers_sizes():
    with torch.device("meta"):
        assert cost.parameters(rsseg_models.create("cfenet", 3)) == pytest.approx(24.68e6, rel=0.03)
        assert cost.parameters(rsseg_models.create("haernet", 6)) == pytest.approx(52.09e6, rel=0.05)


@pytest.mark.parametrize(
    ("depth", "kernel", "parameters", "macs"),
    [
        (1, 3, 3_688_020, 628_031_488),
        (2, 3, 6_655_144, 1_071_513_600),
        (3, 3, 9_622_268, 1_514_995_712),
        (2, 5, 11_898_024, 2_011_037_696),
        (2, 7, 19_762_344, 3_420_323_840),
    ],
)
def test_mfr_costs_what_tables_6_and_7_say(depth, kernel, parameters, macs):
    stage = torch.nn.Sequential(*(MFR(256 if n else 512, 256, kernel) for n in range(depth)))
    assert (cost.parameters(stage), cost.macs(stage, 512, 16)) == (parameters, macs)


@pytest.mark.parametrize("kernel", [3, 5])
def test_folded_mfr_equals_the_plain_one(kernel):
    block, x = MFR(12, 8, kernel).double().eval(), torch.randn(2, 12, 8, 10).double()
    folded = block(x)
    block.folded = False
    assert torch.allclose(folded, block(x))


def test_haar_downsampling_equals_pywavelets():
    x, layer = torch.randn(1, 3, 8, 10), HaarConv(3, 12)
    layer.load_state_dict({"weight": torch.eye(12)[..., None, None], "bias": torch.zeros(12)})
    approximation, details = pywt.dwt2(x.numpy(), "haar")
    assert np.allclose(layer(x).detach(), np.concatenate([approximation, *details], 1), atol=1e-6)


@pytest.mark.parametrize(("kernel", "scale"), [(5, 2), (3, 1)])
def test_tiled_reassembly_equals_its_formula(kernel, scale):
    values, kernels = torch.randn(2, 3, 6, 9), torch.randn(2, 6 * scale, 9 * scale, kernel**2)
    taps = F.unfold(F.pad(values, [kernel // 2] * 4, mode="replicate"), kernel).reshape(2, 3, -1, 6, 9)
    expected = torch.einsum("bckyx,byxk->bcyx", taps.repeat_interleave(scale, 3).repeat_interleave(scale, 4), kernels)
    layer = Reassembly(kernel, scale)
    assert torch.allclose(layer(values, layer.bands(kernels)), expected, atol=1e-5)


def test_similarities_equal_eight_cosines():
    x = torch.randn(1, 5, 7, 9)
    around = F.unfold(x, 3, dilation=2, padding=2).reshape(1, 5, 9, 7, 9)[:, :, [0, 1, 2, 3, 5, 6, 7, 8]]
    assert torch.allclose(similarities(x), F.cosine_similarity(x[:, :, None], around), atol=1e-6)


def test_a_network_takes_any_size():
    assert rsseg_models.create("cfenet-lite", 5, 3).eval()(torch.zeros(1, 5, 33, 70)).shape == (1, 3, 33, 70)


def test_unknown_names_and_settings_list_the_choices():
    with pytest.raises(ValueError, match="cfenet, cfenet-lite"):
        rsseg_models.create("nonesuch")
    with pytest.raises(ValueError, match="width, edge, aspp"):
        rsseg_models.create("haernet", depth=3)


def unpadded(in_channels, classes):
    return torch.nn.Conv2d(in_channels, classes, 3)


def test_another_package_adds_a_network_but_must_keep_the_size(monkeypatch):
    point = EntryPoint("mine", f"{__name__}:unpadded", "rsseg.models")
    monkeypatch.setattr(registry, "entry_points", lambda group: EntryPoints([point]))
    monkeypatch.setattr(EntryPoint, "load", lambda self: unpadded)
    with pytest.raises(ValueError, match="must keep the size"):
        rsseg_models.create("mine")(torch.zeros(1, 4, 32, 32))


NARROW = {"width": 16}
VARIANTS = [
    ("cfenet", {}),
    *(("cfenet", NARROW | {block: False}) for block in ("wppm", "ff", "ace", "mfr")),
    ("cfenet", NARROW | {"pappm": True, "offsets": False, "mfr_kernel": 5, "mfr_depth": 1}),
    ("cfenet", NARROW | {"encoder": "resnet50", "mfr_depth": 1}),
    ("cfenet", NARROW | {"encoder": "swin_tiny_patch4_window7_224", "mfr_depth": 1}),
    ("cfenet-lite", {"pixel": True}),
    *(("haernet", {"width": 8} | off) for off in ({}, {"edge": False}, {"aspp": False})),
    ("resunet", {"width": 8}),
    ("dino", {}),
    ("unet", {"encoder": "vgg16", "width": 8}),
    ("unet", {"encoder": "resnet50", "width": 8}),
]


@pytest.mark.parametrize(("name", "settings"), VARIANTS, ids=lambda value: str(value).replace("'", ""))
def test_every_variant_overfits_a_real_batch_and_survives_the_compiled_path(name, settings):
    torch.manual_seed(0)
    corners = [(896, 128), (320, 0)]
    x = torch.tensor(np.stack([photo(64, 64, *corner) for corner in corners]) / 50 - 2.5, dtype=torch.float32)
    y = torch.tensor(np.stack([load(REFERENCE)[top : top + 64, left : left + 64] for top, left in corners]) == 2).long()
    network = rsseg_models.create(name, 4, 2, **settings)
    slow = [p for key, p in network.named_parameters() if key.startswith("encoder.")]
    quick = [p for key, p in network.named_parameters() if not key.startswith("encoder.")]
    optimiser = torch.optim.Adam([{"params": slow, "lr": 1e-4}, {"params": quick, "lr": 5e-3}], fused=True)
    for _ in range(80):
        logits = network(x)
        if (accuracy := (logits.argmax(1) == y).float().mean()) > 0.9:
            break
        optimiser.zero_grad()
        F.cross_entropy(logits, y).backward()
        optimiser.step()
    assert accuracy > 0.9 > 0.75 > max(y.float().mean(), 1 - y.float().mean())
    weights, again = weights_of(network.eval()), rsseg_models.create(name, 4, 2, **settings).eval()
    again.load_state_dict({key: torch.from_numpy(np.asarray(value)) for key, value in weights.items()})
    expected = network.coarse(x[:1]).detach().numpy()
    assert np.allclose(exported(again, weights, 4, 64)[2](x[:1].numpy()), expected, atol=2e-3 * np.abs(expected).max())


def test_a_narrow_haernet_trains_in_channels_last_as_it_predicts():
    network = rsseg_models.create("haernet", width=8).to(memory_format=torch.channels_last)
    x = torch.randn(8, 4, 128, 128).contiguous(memory_format=torch.channels_last)
    with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
        network(x).float().square().mean().backward()
    projection, y = network.down[1].shortcut[0], torch.randn(1, 9, 15, 16)
    assert projection.weight.grad.isfinite().all()
    assert torch.allclose(projection(y), projection.eval()(y), atol=1e-5)
