"""Converts a traced function for another runtime: LiteRT or ONNX."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfrl.console import silenced
from tfrl.errors import import_extra
from tfrl.programs import cache
from tfrl.programs.definitions import fingerprint

_FLATBUFFERS: dict[str, bytes] = {}


def to_litert(traced: Any) -> bytes:
    """A flatbuffer with the trace's inputs, in order. What the trace captures becomes constant."""
    with silenced():
        converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module())
        # A SavedModel on the way would double the time, and shuffle the inputs.
        converter.experimental_lower_to_saved_model = False
        return converter.convert()  # type: ignore[no-any-return]


def to_litert_cached(traced: Any) -> bytes:
    """Converts equal graphs once. The trace's results must depend on nothing that it captures."""
    name = f"{fingerprint(traced)}.tflite"
    if name not in _FLATBUFFERS:
        if not (stored := cache.read(name)):
            cache.write(name, stored := {name: to_litert(traced)})
        _FLATBUFFERS.update(stored)
    return _FLATBUFFERS[name]


def to_onnx(traced: Any, input_names: Sequence[str], opset: int) -> Any:
    """An ONNX model of a trace that takes tensors by position and returns them in a dict."""
    tf2onnx = import_extra("tf2onnx", "onnx")
    # tf2onnx's own `from_function` takes a tensor that a layer holds for one more input.
    inputs = {tensor.name: name for name, tensor in zip(input_names, traced.inputs, strict=False)}
    outputs = {tensor.name: name for name, tensor in traced.structured_outputs.items()}
    ends = list(inputs), [tensor.name for tensor in traced.outputs]
    with tf.device("CPU:0"):
        graph = tf2onnx.tf_loader.from_function(traced, *ends)
    options = {"opset": opset, "tensors_to_rename": inputs | outputs}
    return tf2onnx.convert.from_graph_def(graph, traced.name, *ends, **options)[0]
