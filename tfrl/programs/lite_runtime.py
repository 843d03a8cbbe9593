"""Runs a converted policy in LiteRT's interpreter. No TensorFlow, so remote workers use it too."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.console import silenced


class LiteProgram(NamedTuple):
    """A flatbuffer whose inputs are a policy's inputs and then its weights, by position.

    It takes the weights at the places `transposed` that way round.
    """

    flatbuffer: bytes
    input_count: int
    transposed: frozenset[int]


class LiteRuntime:
    """Calls a `LiteProgram` on lists of arrays with exactly the traced shapes."""

    def __init__(self, program: LiteProgram) -> None:
        from ai_edge_litert.interpreter import Interpreter

        with silenced():
            self._interpreter: Any = Interpreter(model_content=program.flatbuffer, num_threads=1)
            self._interpreter.allocate_tensors()
        self._types = {x["index"]: x["dtype"] for x in self._interpreter.get_input_details()}
        inputs = list(self._types)
        self._inputs, self._weights = inputs[: program.input_count], inputs[program.input_count :]
        self._transposed = program.transposed
        self._outputs = [detail["index"] for detail in self._interpreter.get_output_details()]

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        for place, (index, weight) in enumerate(zip(self._weights, weights, strict=True)):
            self._interpreter.set_tensor(index, weight.T if place in self._transposed else weight)

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        interpreter = self._interpreter
        for index, array in zip(self._inputs, inputs, strict=False):
            try:
                interpreter.set_tensor(index, array)
            except ValueError:  # Only one of the model and the environment keeps float64.
                interpreter.set_tensor(index, array.astype(self._types[index]))
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in self._outputs]
