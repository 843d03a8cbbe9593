"""ONNX export."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from tfrl.errors import import_extra
from tfrl.ops.precision import float64_subtraction
from tfrl.serving.check import CHECKED_ROWS, check_export
from tfrl.serving.conversion import converting
from tfrl.serving.describe import describe_function
from tfrl.serving.manifest import MANIFEST_KEY, Manifest, manifest_text
from tfrl.serving.names import DEFAULT, fitted_inputs
from tfrl.serving.runtimes import load_onnx
from tfrl.serving.signature import Signature, require_portable, trace
from tfrl.spaces.features import MISSING

_OPSET = 17


def write(signature: Signature, manifest: Manifest, path: Path) -> None:
    """Converts the policy into the file `path`, and checks it in ONNX Runtime."""
    tf2onnx, _ = (import_extra(name, "onnx") for name in ("tf2onnx", "onnxruntime"))
    samples = manifest["samples_by_default"]
    function = signature.explore if samples else signature.best
    specs = signature.specs(noise=samples)
    traced = require_portable(trace(function, specs))
    manifest = manifest | {"signatures": {DEFAULT: describe_function(traced)}}

    @tf.function(autograph=False)
    def by_position(*tensors: tf.Tensor) -> Any:
        inputs = dict(zip(specs, tensors, strict=True))
        # Any other tf.where becomes a sum of products, through which a NaN would spread.
        for name in fitted_inputs(signature.model.spaces):
            missing = tf.constant(MISSING, inputs[name].dtype)
            inputs[name] = tf.where(tf.math.is_nan(inputs[name]), missing, inputs[name])
        with float64_subtraction():
            return function(inputs)

    with converting("ONNX"):
        proto = _convert(tf2onnx, by_position.get_concrete_function(*specs.values()), list(specs))
        _replace_erfc(proto.graph)
        proto.metadata_props.add(key=MANIFEST_KEY, value=manifest_text(manifest))
        path.write_bytes(proto.SerializeToString())
        program, _ = load_onnx(path.read_bytes())
        check_export(function, signature.example(CHECKED_ROWS, noise=samples), program.run)


def _convert(tf2onnx: Any, traced: Any, names: list[str]) -> Any:
    """tf2onnx's own `from_function` takes a tensor that a layer holds for one more input."""
    inputs = {tensor.name: name for name, tensor in zip(names, traced.inputs, strict=False)}
    outputs = {tensor.name: name for name, tensor in traced.structured_outputs.items()}
    ends = list(inputs), [tensor.name for tensor in traced.outputs]
    with tf.device("CPU:0"):
        graph = tf2onnx.tf_loader.from_function(traced, *ends)
    options = {"opset": _OPSET, "tensors_to_rename": inputs | outputs}
    return tf2onnx.convert.from_graph_def(graph, traced.name, *ends, **options)[0]


def _replace_erfc(graph: Any) -> None:
    """Writes `erfc(x)`, which GELU uses and ONNX lacks, as `1 - erf(x)`."""
    make_node = import_extra("onnx", "onnx").helper.make_node
    for position, node in reversed(list(enumerate(graph.node))):
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _replace_erfc(attribute.g)
        if node.op_type == "Erfc":
            one, erf = f"{node.name}/one", f"{node.name}/erf"
            replacement = [
                make_node("Constant", [], [one], value_float=1.0),
                make_node("Erf", node.input, [erf]),
                make_node("Sub", [one, erf], node.output),
            ]
            del graph.node[position]
            for new in reversed(replacement):
                graph.node.insert(position, new)
