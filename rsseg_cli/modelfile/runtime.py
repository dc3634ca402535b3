"""OpenVINO, loaded without its telemetry."""

import sys
from functools import cache

import numpy as np

# Importing openvino imports its converter, which reports the import over the network. A None here makes that
# one import fail, which openvino allows for. No consent file is read or written.
_CONVERTER = "openvino.tools.ovc"
_blocked = sys.modules.setdefault(_CONVERTER, None) is None  # type: ignore[arg-type]
try:
    import openvino as ov
    from openvino import opset13 as ops
    from openvino import passes
finally:
    if _blocked:
        del sys.modules[_CONVERTER]

__all__ = ["core", "fast_precisions", "hint", "ops", "ov", "passes"]


@cache
def core() -> ov.Core:
    return ov.Core()


@cache
def fast_precisions() -> tuple[str, ...]:
    """The reduced precisions that this processor computes both quickly and correctly, the fastest first."""
    has_bf16 = "BF16" in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return ("int8",) * _sums_int8_exactly() + ("bf16",) * has_bf16


def _sums_int8_exactly() -> bool:
    """Without VNNI, x86 adds pairs of 8-bit products in 16 bits, and large ones saturate."""
    import platform

    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False  # Nothing has been measured elsewhere.
    image = ops.parameter([1, 32, 4, 4], np.float32)
    low, high = np.float32(0), np.float32(1)
    weights = ops.fake_quantize(np.ones((32, 32, 1, 1), np.float32), -high, high, -high, high, 255)
    summed = ops.convolution(
        ops.fake_quantize(image, low, high, low, high, 256), weights, [1, 1], [0, 0], [0, 0], [1, 1]
    )
    probe = core().compile_model(ov.Model([summed], [image]), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return bool(np.allclose(probe(np.ones((1, 32, 4, 4), np.float32))[0], 32, rtol=0.01))


def hint(precision: str) -> str:
    """The type in which OpenVINO computes whatever is not in 8 bits."""
    return "bf16" if precision != "fp32" and "bf16" in fast_precisions() else "f32"
