"""Reads and adds the nodes of a function definition, for the rewrites."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.programs.definitions import Definition

FLOAT, BFLOAT16, INT = (kind.as_datatype_enum for kind in (tf.float32, tf.bfloat16, tf.int32))


class RecordedShapes:
    """The shapes that tracing recorded for the tensors of a function definition."""

    def __init__(self, definition: Definition) -> None:
        self._nodes = {node.name: node for node in definition.node_def}
        self._arguments = {
            argument.name: definition.arg_attr[index]
            for index, argument in enumerate(definition.signature.input_arg)
        }

    def of(self, reference: str, rank: int) -> list[int]:
        """The axes of `argument` or of `node:output:index`; -1 where they are unknown."""
        if reference in self._arguments:
            owner, position = self._arguments[reference], 0
        else:
            name, output, index = reference.split(":")
            owner = self._nodes[name]
            position = _first_position(owner, output) + int(index)
        recorded = owner.attr.get("_output_shapes")
        shapes = recorded.list.shape if recorded else []
        sizes = [axis.size for axis in shapes[position].dim] if position < len(shapes) else []
        return sizes if len(sizes) == rank else [-1] * rank


class Replacement:
    """Adds nodes that take the place of `node`. Each method returns its result's reference."""

    def __init__(self, definition: Definition, node: Any) -> None:
        self._nodes = definition.node_def
        self._names = (f"{node.name}_{number}" for number in itertools.count())

    def _transposed(self, tensor: str, order: list[int], dtype: int) -> str:
        return self._add("Transpose:y", [tensor, self._constant(order)], T=dtype, Tperm=INT)

    def _reshaped(self, tensor: str, shape: list[int], dtype: int) -> str:
        result = self._add("Reshape:output", [tensor, self._constant(shape)], T=dtype, Tshape=INT)
        self._nodes[-1].attr["_output_shapes"].list.shape.add().dim.extend(
            tf.TensorShape([None if size < 0 else size for size in shape]).as_proto().dim
        )
        return result

    def _constant(self, numbers: Any) -> str:
        result = self._add("Const:output", [], dtype=INT)
        value = tf.make_tensor_proto(np.array(numbers, np.int32))
        self._nodes[-1].attr["value"].tensor.CopyFrom(value)
        return result

    def _add(self, operation_and_output: str, inputs: list[str], **types: int) -> str:
        operation, output = operation_and_output.split(":")
        node = self._nodes.add(name=next(self._names), op=operation, input=inputs)
        for name, dtype in types.items():
            node.attr[name].type = dtype
        return f"{node.name}:{output}:0"


def redirect(definition: Definition, replaced: Mapping[str, str]) -> None:
    """Has whatever reads a key of `replaced` read its value. XLA drops the unread nodes."""
    for node in definition.node_def:
        node.input[:] = [replaced.get(reference, reference) for reference in node.input]
    definition.ret.update({name: replaced.get(old, old) for name, old in definition.ret.items()})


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
