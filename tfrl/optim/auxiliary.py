"""A model's own `auxiliary_losses`, which every optimiser of its weights adds to its loss."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.errors import UsageError, suggest
from tfrl.models.base import Model
from tfrl.ops.control import Metrics, merge_leading
from tfrl.programs.tracing import added_losses, dependencies
from tfrl.spaces.batch import Batch


class AuxiliaryLosses:
    """Computes them on the minibatch at hand, and logs their means over an update.

    Attributes:
        weights: The trainable weights that they depend on.
    """

    def __init__(self, model: Model, step_info: Sequence[str]) -> None:
        self._model, self._batch = model, model.example_batch(2)
        self._names = list(self._trial_losses())
        if unlisted := self._batch.info.keys() - set(step_info):
            raise UsageError(
                f"auxiliary_losses reads batch.info[{min(unlisted)!r}], which step_info does not "
                f"list.{suggest(min(unlisted), step_info)} Give "
                f"step_info={[*step_info, *sorted(unlisted)]}."
            )
        self.weights: list[keras.Variable] = []
        if self._names:
            self.weights = dependencies(self._trial_losses, model.trainable_variables)[0]
            # The sum of each loss over an update, and then how many terms each sum has.
            self._sums = tf.Variable(tf.zeros(len(self._names) + 1), trainable=False)

    def __bool__(self) -> bool:
        return bool(self._names)

    @contextlib.contextmanager
    def on(self, batch: Batch) -> Iterator[None]:
        """A block whose gradient steps compute the losses on this `[T, N]` batch."""
        previous, self._batch = self._batch, batch.map(merge_leading) if self else self._batch
        try:
            yield
        finally:
            self._batch = previous

    def total(self, *, counts: bool = True) -> tf.Tensor:
        """Their sum. Unless it `counts`, it is left out of the logged means."""
        with self._model.passes.paused():
            losses = self._losses()
        values = tf.stack([losses[name] for name in self._names])
        if counts:
            self._sums.assign_add(tf.concat([values, [1.0]], 0))
        return tf.reduce_sum(values)

    def begin(self) -> None:
        if self:
            self._sums.assign(tf.zeros(self._sums.shape))

    def means(self, others: Metrics) -> Metrics:
        """Since `begin`, to go with the update's `others`. NaN if there was no gradient step."""
        if taken := others.keys() & self._names:
            raise UsageError(
                f"The algorithm logs {min(taken)!r} itself. Rename that auxiliary loss."
            )
        means = tf.unstack(self._sums[:-1] / self._sums[-1]) if self else []
        return dict(zip(self._names, means, strict=True))

    def _trial_losses(self) -> Metrics:
        """The losses, by a pass that changes no variable."""
        found: Metrics = {}
        added_losses(lambda: found.update(self._losses()))
        return found

    def _losses(self) -> Metrics:
        losses: Any = self._model.auxiliary_losses(self._batch)
        if not isinstance(losses, dict):
            raise UsageError(
                f"auxiliary_losses must return a dict of scalars by name, got {losses!r:.60}."
            )
        losses = {name: tf.cast(loss, tf.float32) for name, loss in losses.items()}
        for name, loss in losses.items():
            if loss.shape.rank:
                raise UsageError(
                    f"The auxiliary loss {name!r} must be a scalar, got shape {loss.shape}. Take "
                    "its mean over the steps that are batch.valid."
                )
        return losses  # type: ignore[no-any-return]
