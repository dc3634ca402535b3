"""The stored ONNX graph as an OpenVINO model, in floats or in 8 bits."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rsseg_cli.modelfile.runtime import core, ops, ov, passes
from rsseg_cli.modelfile.store import Ranges

_NARROW = 16  # A convolution with fewer output channels is cheap, and what it gives is sensitive.
_SAMPLES = 2**14
_SHARED = ("Relu", "MaxPool", "Clamp")


def bind(weights: Mapping[str, np.ndarray], graph: bytes) -> ov.Model:
    """The graph with its weights as constants. A graph that cannot be trusted or read raises ValueError."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        parsed = onnx.load_from_string(graph)
        _vet(parsed)
        for item in list(parsed.graph.input)[1:]:
            parsed.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(weights[item.name]), item.name))
        del parsed.graph.input[1:]
        return core().read_model(parsed.SerializeToString(), b"")
    except (DecodeError, KeyError, RuntimeError) as error:
        raise ValueError(f"its graph cannot be read ({' '.join(str(error).split())[-300:]})") from error


def _vet(message: Any) -> None:
    for field, value in message.ListFields():
        if field.name == "external_data" or (field.name == "data_location" and value):
            raise ValueError("its graph names external files")
        if field.name == "op_type" and value in ("Loop", "Scan"):
            raise ValueError("its graph has a loop")
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                _vet(child)


def _quantisable(model: ov.Model) -> dict[str, list[ov.Node]]:
    """The convolutions worth running in 8 bits, by the name that the stored graph gives their input."""
    found: dict[str, list[ov.Node]] = {}
    for node in model.get_ordered_ops():
        if node.get_type_name() == "Convolution" and (names := node.input_value(0).get_names()):
            width = node.get_output_partial_shape(0)[1]
            if width.is_dynamic or width.get_length() >= _NARROW:
                found.setdefault(min(names), []).append(node)
    return found


def measure_ranges(model: ov.Model, inputs: Iterable[np.ndarray]) -> Ranges:
    """For each convolution's input, the range whose 256 levels lose least on these samples."""
    model = model.clone()
    names = list(_quantisable(model))
    watched = ov.Model(
        [convolutions[0].input_value(0) for convolutions in _quantisable(model).values()], model.get_parameters()
    )
    request = core().compile_model(watched, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    rng = np.random.default_rng(0)
    samples: list[list[np.ndarray]] = [[] for _ in names]
    for x in inputs:
        request.infer(x, share_outputs=True)
        for kept, tensor in zip(samples, request.output_tensors, strict=True):
            values = tensor.data.ravel()
            kept.append(values[rng.integers(values.size, size=_SAMPLES)])
    return {name: _best_range(np.concatenate(kept)) for name, kept in zip(names, samples, strict=True)}


def _best_range(values: np.ndarray) -> tuple[float, float]:
    signed = values.min() < 0
    top = max(float(np.abs(values).max()), 1e-6)
    candidates = top * np.linspace(0.3, 1, 15)
    step = candidates / (127 if signed else 255)
    tail = np.abs(values[np.abs(values) > candidates[0]])
    clipping = (np.maximum(tail - candidates[:, None], 0) ** 2).sum(1)
    high = float(candidates[np.argmin(np.count_nonzero(values) * step**2 / 12 + clipping)])
    return (-high * 128 / 127 if signed else 0.0), high


def quantised(model: ov.Model, ranges: Ranges) -> ov.Model:
    """A copy with the marks by which OpenVINO runs convolutions in 8 bits: per tensor in, per channel for weights."""
    model = model.clone()
    folding = passes.Manager()
    folding.register_pass(passes.ConstantFolding())
    folding.run_passes(model)
    for name, convolutions in _quantisable(model).items():
        if name not in ranges:
            continue
        source = convolutions[0].input_value(0)
        # After a ReLU every reader takes the 8-bit values, so the floats are never written.
        everyone = source.get_node().get_type_name() in _SHARED
        readers = source.get_target_inputs() if everyone else [node.input(0) for node in convolutions]
        low, high = map(np.float32, ranges[name])
        rounded = ops.fake_quantize(source, low, high, low, high, 256)
        for reader in readers:
            reader.replace_source_output(rounded.output(0))
        for node in convolutions:
            weights = node.input_value(1).get_node()
            if weights.get_type_name() == "Constant":
                top = np.abs(weights.data).max(tuple(range(1, weights.data.ndim)), keepdims=True).clip(min=1e-12)
                node.input(1).replace_source_output(ops.fake_quantize(weights, -top, top, -top, top, 255).output(0))
    model.validate_nodes_and_infer_types()
    return model
