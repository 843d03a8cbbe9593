"""The latest pass through a model, kept so that an optimiser can repeat it in training mode."""

import collections
import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf


class Pass(NamedTuple):
    """`rerun` makes the pass again in training mode; `was_training` says if it already was."""

    rerun: Callable[[], Any]
    was_training: bool


class PassLog:
    """Keeps one pass for each graph, because a loop's tensors cannot be used outside it."""

    def __init__(self) -> None:
        self._passes: dict[tf.Graph, Pass] | None = None

    def recording(self, fallback: Callable[[], Any]) -> contextlib.AbstractContextManager[None]:
        """A block in which passes are kept. Outside one, none is.

        The training pass `fallback` stands in where the model was called only in an inner graph.
        """
        return self._using(collections.defaultdict(lambda: Pass(fallback, False)))

    def paused(self) -> contextlib.AbstractContextManager[None]:
        """A block for passes that no gradient goes through, such as a bootstrap's."""
        return self._using(None)

    def note(self, rerun: Callable[[], Any], was_training: bool = False) -> None:
        if self._passes is not None:
            self._passes[tf.compat.v1.get_default_graph()] = Pass(rerun, was_training)

    def latest(self) -> Pass | None:
        return None if self._passes is None else self._passes[tf.compat.v1.get_default_graph()]

    @contextlib.contextmanager
    def _using(self, passes: dict[tf.Graph, Pass] | None) -> Iterator[None]:
        previous, self._passes = self._passes, passes
        try:
            yield
        finally:
            self._passes = previous
