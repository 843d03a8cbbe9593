"""ONNX export."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfrl.errors import import_extra
from tfrl.models.base import Tensors
from tfrl.ops.precision import float64_subtraction
from tfrl.programs.conversion import to_onnx
from tfrl.serving.check import CHECKED_ROWS, check_export, converting
from tfrl.serving.describe import describe_function
from tfrl.serving.manifest import MANIFEST_KEY, Manifest, manifest_text
from tfrl.serving.names import DEFAULT, fitted_inputs
from tfrl.serving.runtimes import load_onnx
from tfrl.serving.signature import Signature, require_portable, trace
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import MISSING

_OPSET = 17


def write(signature: Signature, manifest: Manifest, path: Path) -> None:
    """Converts the policy into the file `path`, and checks it in ONNX Runtime."""
    for name in ("tf2onnx", "onnxruntime"):
        import_extra(name, "onnx")
    samples = manifest["samples_by_default"]
    function, specs = signature.default(samples), signature.specs(noise=samples)
    traced = require_portable(trace(function, specs))
    manifest = manifest | {"signatures": {DEFAULT: describe_function(traced)}}
    with converting("ONNX"):
        proto = to_proto(function, specs, signature.spaces)
        proto.metadata_props.add(key=MANIFEST_KEY, value=manifest_text(manifest))
        path.write_bytes(proto.SerializeToString())
        program, _ = load_onnx(path.read_bytes())
        check_export(function, signature.example(CHECKED_ROWS, noise=samples), program.run)


def to_proto(
    function: Callable[[Tensors], Tensors], specs: Mapping[str, tf.TensorSpec], spaces: Spaces
) -> Any:
    """An ONNX model of one of a `Signature`'s functions."""

    @tf.function(autograph=False)
    def by_position(*tensors: tf.Tensor) -> Any:
        inputs = dict(zip(specs, tensors, strict=True))
        # Any other tf.where becomes a sum of products, through which a NaN would spread.
        for name in fitted_inputs(spaces):
            missing = tf.constant(MISSING, inputs[name].dtype)
            inputs[name] = tf.where(tf.math.is_nan(inputs[name]), missing, inputs[name])
        with float64_subtraction():
            return function(inputs)

    proto = to_onnx(by_position.get_concrete_function(*specs.values()), list(specs), _OPSET)
    _replace_erfc(proto.graph)
    return proto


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
