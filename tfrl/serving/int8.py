"""LiteRT export whose hidden layers multiply in int8.

One scale for a whole tensor would erase a feature in small units, a masked logit or a narrow gap
between two Q-values. So normalisation, the output layers and all that follows stay in float32.
"""

import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.models.inputs import Arrays
from tfrl.ops.precision import float32_subtraction
from tfrl.serving import litert
from tfrl.serving.agreement import Play, compare, played_inputs, summary
from tfrl.serving.check import converting, live_outputs
from tfrl.serving.describe import describe_function
from tfrl.serving.manifest import Manifest
from tfrl.serving.names import DEFAULT
from tfrl.serving.runtimes import litert_interpreter, load_litert
from tfrl.serving.signature import Signature, require_portable, trace
from tfrl.serving.tensors import common_rows
from tfrl.serving.tf_runtime import function_program
from tfrl.training.seen import seen_by

UNSUPPORTED = (*litert.UNSUPPORTED, "int64")
_PRODUCTS = {"FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D"}


class _Operator(NamedTuple):
    """`name` is that of its first output. `inputs` and `outputs` are the numbers of tensors."""

    kind: str
    name: str
    inputs: set[int]
    outputs: set[int]


def write(signature: Signature, manifest: Manifest, path: Path, *, play: Play | None) -> None:
    """Quantises the policy into the file `path`, unless it then falls short of the original."""
    litert_interpreter()
    samples = manifest["samples_by_default"]
    function, specs = signature.default(samples), signature.specs(noise=samples)
    exact = require_portable(trace(function, specs))
    original = function_program(exact)
    manifest = manifest | {"signatures": {DEFAULT: describe_function(exact)}}
    rows = seen_by(signature.model).sample()
    if not rows and play is None:
        raise UsageError(
            "int8 is calibrated on the observations of a run, and this policy has none stored: "
            "it comes from tfrl 0.2, from env_backend=graph or from outside tfrl.train. Give env, "
            "in which it can play to collect some."
        )
    rows = rows or played_inputs(original, manifest, play)  # type: ignore[arg-type]
    rows = signature.example(common_rows(rows), noise=samples) | rows
    rows = {name: rows[name].astype(spec.dtype.as_numpy_dtype) for name, spec in specs.items()}
    live_outputs(function, rows)
    with float32_subtraction():
        traced = trace(function, specs)
    # The converter warns of an interpreter that it uses itself.
    with converting("LiteRT"), warnings.catch_warnings(action="ignore"):
        flatbuffer = _quantised(traced, rows)
        quantised, _ = load_litert(flatbuffer)
    report = {"type": "int8"} | compare(original, quantised, manifest, rows, play)
    litert.write_file(flatbuffer, manifest | {"quantization": report}, path, small=True)
    logging.getLogger("tfrl").warning("%s", summary(report))


def _quantised(traced: Any, rows: Arrays) -> bytes:
    operators = _operators(litert.to_flatbuffer(traced))
    last = _last_products(operators)
    if all(operator in last for operator in operators if operator.kind in _PRODUCTS):
        raise UsageError("This policy has no hidden layer to quantise. Leave out quantize.")

    def one_by_one() -> Iterator[Arrays]:
        for row in range(common_rows(rows)):
            yield {name: array[row : row + 1] for name, array in rows.items()}

    converter = litert.converter(traced)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = one_by_one
    # The debugger is the converter's one public way to leave some operators in float.
    options = tf.lite.experimental.QuantizationDebugOptions(
        denylisted_ops=sorted({operator.kind for operator in operators} - _PRODUCTS),
        denylisted_nodes=[operator.name for operator in last],
    )
    debugger = tf.lite.experimental.QuantizationDebugger(converter=converter, debug_options=options)
    flatbuffer = bytes(debugger.get_nondebug_quantized_model())
    for tensor in litert_interpreter()(model_content=flatbuffer).get_tensor_details():
        if tensor["dtype"] == np.int64:
            raise UsageError(
                f"An int8 export holds no int64, but the model computes {tensor['name']} in it. "
                "Use int32 there, as with tf.argmax(..., output_type=tf.int32)."
            )
    return flatbuffer


def _operators(flatbuffer: bytes) -> list[_Operator]:
    """In the order in which they run."""
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(flatbuffer)
    names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    kinds = [names[max(x.builtinCode, x.deprecatedBuiltinCode)] for x in model.operatorCodes]
    graph = model.subgraphs[0]
    return [
        _Operator(
            kinds[operator.opcodeIndex],
            graph.tensors[operator.outputs[0]].name.decode(),
            set(operator.inputs),
            set(operator.outputs),
        )
        for operator in graph.operators
    ]


def _last_products(operators: list[_Operator]) -> list[_Operator]:
    """The dense and convolutional layers on whose result no other one depends."""
    feeding: set[int] = set()
    last = []
    for operator in reversed(operators):
        is_product, feeds = operator.kind in _PRODUCTS, bool(operator.outputs & feeding)
        if is_product and not feeds:
            last.append(operator)
        if is_product or feeds:
            feeding |= operator.inputs
    return last
