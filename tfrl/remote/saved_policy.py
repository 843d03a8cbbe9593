"""A policy that LiteRT does not run, as a SavedModel that travels to workers."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfrl.console import silenced
from tfrl.errors import UsageError
from tfrl.models.actor import Actor
from tfrl.models.sublayers import lookup_tables
from tfrl.programs.tracing import calls_python


def save_policy(actor: Actor) -> dict[str, bytes]:
    """The files of `actor.stateless()`, by path. Workers then need none of the model's code."""
    module = tf.Module()
    module.act = actor.stateless()
    traced = module.act.get_concrete_function()
    if calls_python(traced):
        raise UsageError(
            "The model calls Python through tf.py_function or tf.numpy_function, which cannot "
            "travel to workers. Write it in TensorFlow operations, or set num_workers=0."
        )
    # The graph also reads weights that no action depends on, such as the critic's.
    module.unused = list(traced.variables)
    module.outside = list(actor.outside)
    module.tables = lookup_tables(actor.model)
    with tempfile.TemporaryDirectory() as folder:
        with silenced():
            tf.saved_model.save(module, folder)
        files = [path for path in Path(folder).rglob("*") if path.is_file()]
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


class SavedRuntime:
    """Runs what `save_policy` gave, with the interface of `LiteRuntime`."""

    def __init__(self, files: dict[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(content)
            self._module = tf.saved_model.load(folder)
        (traced,) = self._module.act.concrete_functions
        self._types = [spec.dtype for spec in traced.structured_input_signature[0]]
        self._weights: list[tf.Tensor] = []
        self._outside_values = [variable.numpy() for variable in self._module.outside]

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        count = len(weights) - len(self._outside_values)
        self._weights = [tf.constant(weight) for weight in weights[:count]]
        for index, value in enumerate(weights[count:]):
            # Only a new value, as acting itself may move a variable, such as a generator's state.
            if not np.array_equal(value, self._outside_values[index]):
                self._module.outside[index].assign(value)
                self._outside_values[index] = np.array(value)

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        outputs = self._module.act(*map(tf.constant, inputs, self._types), *self._weights)
        return [output.numpy() for output in outputs]
