"""Rewrites the float32 matrix products of a function definition into forms that XLA runs faster.

It works on the traced graph, so it serves any layer and any algorithm, gradients included.
"""

import itertools
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.programs.definitions import Definition

_THIN_COLUMNS = range(2, 17)
_MIN_THIN_ROWS = 64
# A product with a shorter side, such as an input's or a head's, gains nothing from rounding.
MIN_BFLOAT16_SIDE = 32
_BLOCK = 16
_FLOAT, _BFLOAT16, _INT = (kind.as_datatype_enum for kind in (tf.float32, tf.bfloat16, tf.int32))


def rewrite_products(definition: Definition, *, bfloat16: bool) -> None:
    """With `bfloat16`, large products round their factors to that, and still sum in float32."""
    shapes = _MatrixShapes(definition)
    replaced = {}
    for node in list(definition.node_def):
        if node.op != "MatMul" or node.attr["T"].type != _FLOAT:
            continue
        product = _Product(definition, node)
        rows, depth = shapes.of(product.left)[:: -1 if product.transposes_left else 1]
        columns = shapes.of(product.right)[0 if product.transposes_right else 1]
        is_gradient = product.transposes_left and not product.transposes_right
        if bfloat16 and min(rows, depth, columns) >= MIN_BFLOAT16_SIDE:
            replaced[f"{node.name}:product:0"] = product.in_bfloat16(rows, depth)
        elif is_gradient and columns in _THIN_COLUMNS and depth >= _MIN_THIN_ROWS:
            replaced[f"{node.name}:product:0"] = product.with_thin_factor_first()
    # Nothing reads the old nodes afterwards, so XLA drops them.
    for node in definition.node_def:
        node.input[:] = [replaced.get(reference, reference) for reference in node.input]
    definition.ret.update({name: replaced.get(old, old) for name, old in definition.ret.items()})


class _MatrixShapes:
    """The shapes that tracing recorded for the matrices of a function definition."""

    def __init__(self, definition: Definition) -> None:
        self._nodes = {node.name: node for node in definition.node_def}
        self._arguments = {
            argument.name: definition.arg_attr[index]
            for index, argument in enumerate(definition.signature.input_arg)
        }

    def of(self, reference: str) -> list[int]:
        """Rows and columns of `argument` or of `node:output:index`; -1 where they are unknown."""
        if reference in self._arguments:
            owner, position = self._arguments[reference], 0
        else:
            name, output, index = reference.split(":")
            owner = self._nodes[name]
            position = _first_position(owner, output) + int(index)
        recorded = owner.attr.get("_output_shapes")
        shapes = recorded.list.shape if recorded else []
        sizes = [axis.size for axis in shapes[position].dim] if position < len(shapes) else []
        return sizes if len(sizes) == 2 else [-1, -1]


def _first_position(node: Any, output: str) -> int:
    """How many tensors a node returns before its named `output`, as `Qr` does `q` before `r`."""
    outputs = tf.compat.v1.get_default_graph().op_def_for_type(node.op).output_arg
    position = 0
    for earlier in outputs[: [each.name for each in outputs].index(output)]:
        if earlier.number_attr:
            position += node.attr[earlier.number_attr].i
        elif earlier.type_list_attr:
            position += len(node.attr[earlier.type_list_attr].list.type)
        else:
            position += 1
    return position


class _Product:
    """Adds nodes that compute a `MatMul` node's result, and returns the reference of the last."""

    def __init__(self, definition: Definition, node: Any) -> None:
        self._nodes = definition.node_def
        self._names = (f"{node.name}_{number}" for number in itertools.count())
        self.left, self.right = node.input[:2]
        self.transposes_left, self.transposes_right = (
            name in node.attr and node.attr[name].b for name in ("transpose_a", "transpose_b")
        )

    def with_thin_factor_first(self) -> str:
        """`x' g` as `(g' x)'`, which takes a fifth of the time for a head's gradient `g`."""
        # The two reversals cancel. They keep XLA from folding the transposes back in.
        thin = self._reversed(self._transposed(self.right, [1, 0], _FLOAT))
        flipped = self._add("MatMul:product", [thin, self.left], T=_FLOAT)
        return self._transposed(self._reversed(flipped), [1, 0], _FLOAT)

    def in_bfloat16(self, rows: int, depth: int) -> str:
        left, right = (
            self._add("Cast:y", [factor], SrcT=_FLOAT, DstT=_BFLOAT16)
            for factor in (self.left, self.right)
        )
        if self.transposes_left:
            # XLA has no bfloat16 kernel for that form, and its plain transpose misses the cache.
            block = max(size for size in range(1, _BLOCK + 1) if depth % size == 0)
            left = self._reshaped(left, [depth // block, block, rows])
            left = self._kept_apart(self._transposed(left, [0, 2, 1], _BFLOAT16))
            left = self._reshaped(self._transposed(left, [1, 0, 2], _BFLOAT16), [rows, depth])
            left = self._kept_apart(left)
        types = {"Ta": _BFLOAT16, "Tb": _BFLOAT16, "Tout": _FLOAT}
        product = self._add("BatchMatMulV3:output", [left, right], **types)
        self._nodes[-1].attr["adj_y"].b = self.transposes_right
        return product

    def _transposed(self, tensor: str, order: list[int], dtype: int) -> str:
        return self._add("Transpose:y", [tensor, self._constant(order)], T=dtype, Tperm=_INT)

    def _reversed(self, tensor: str) -> str:
        return self._add("ReverseV2:output", [tensor, self._constant([0])], T=_FLOAT, Tidx=_INT)

    def _reshaped(self, tensor: str, shape: list[int]) -> str:
        inputs = [tensor, self._constant(shape)]
        return self._add("Reshape:output", inputs, T=_BFLOAT16, Tshape=_INT)

    def _kept_apart(self, tensor: str) -> str:
        result = self._add("XlaOptimizationBarrier:output", [tensor])
        self._nodes[-1].attr["T"].list.type.append(_BFLOAT16)
        return result

    def _constant(self, numbers: list[int]) -> str:
        result = self._add("Const:output", [], dtype=_INT)
        value = tf.make_tensor_proto(np.array(numbers, np.int32))
        self._nodes[-1].attr["value"].tensor.CopyFrom(value)
        return result

    def _add(self, operation_and_output: str, inputs: list[str], **types: int) -> str:
        operation, output = operation_and_output.split(":")
        node = self._nodes.add(name=next(self._names), op=operation, input=inputs)
        for name, dtype in types.items():
            node.attr[name].type = dtype
        return f"{node.name}:{output}:0"
