"""What Keras's `fit` does for layers besides descending: their own losses, and their statistics.

A policy's loss runs in inference mode, or its probability ratios would not start at 1. So for a
model whose layers add losses or keep statistics, each gradient step repeats its pass in training
mode. Statistics that this moves wait until the update ends. Other models pay nothing.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.models.base import Model
from tfrl.ops.control import Metrics, merge_leading
from tfrl.optim.auxiliary import AuxiliaryLosses
from tfrl.programs.tracing import added_losses
from tfrl.spaces.batch import Batch
from tfrl.spaces.layout import map_structure

Values = Iterable[tuple[keras.Variable, Any]]
Assigned = Callable[[keras.Variable], tf.Tensor | None]


class LayerEffects:
    """The losses and statistics of one model's layers, and its `auxiliary` losses."""

    def __init__(self, model: Model, auxiliary: AuxiliaryLosses) -> None:
        """Finds out what the layers do, by a pass in training mode that changes nothing."""
        self.model, self.auxiliary = model, auxiliary
        self._totals: list[tf.Variable] = []
        losses, assigned = model.training_pass()
        written = [weight for weight in model.weights if assigned(weight) is not None]
        self._adds_losses, self._needs_pass = bool(losses), bool(losses or written)
        self._pending = [_Pending(weight) for weight in written if not weight.trainable]

    def loss_for(self, weights: Sequence[keras.Variable]) -> "LayerLoss | None":
        """What a step of `weights` has to add to its loss and to keep, if anything."""
        in_model = not {*map(id, weights)}.isdisjoint(map(id, self.model.weights))
        needs_pass = in_model and self._needs_pass
        regularized = [w for w in weights if w.regularizer is not None]
        has_auxiliary = not {*map(id, weights)}.isdisjoint(map(id, self.auxiliary.weights))
        if not (needs_pass or regularized or has_auxiliary):
            return None
        total = None
        if regularized or self._adds_losses:
            total = tf.Variable([0.0, 0.0], trainable=False)
            self._totals.append(total)
        auxiliary = self.auxiliary if has_auxiliary else None
        return LayerLoss(self if needs_pass else None, auxiliary, regularized, total)

    def _without_filler(self, batch: Batch) -> Batch:
        """With a real observation in each filler step, since layers know nothing of `valid`."""
        if not self._needs_pass:
            return batch
        valid = merge_leading(batch.valid)
        first = tf.argmax(tf.cast(valid, tf.int32), output_type=tf.int32)
        rows = tf.reshape(tf.where(valid, tf.range(valid.shape[0]), first), batch.valid.shape)
        real = map_structure(lambda part: tf.gather(merge_leading(part), rows), batch.observation)
        return batch.replace(observation=real)

    def during(self, batch: Batch, update: Callable[[Batch], Metrics]) -> Metrics:
        """Runs an update. Its metrics gain `layer_loss` and the auxiliary losses, as means."""
        for pending in self._pending:
            pending.begin()
        for total in self._totals:
            total.assign([0.0, 0.0])
        self.auxiliary.begin()
        batch = self._without_filler(batch)

        def whole_pass() -> Any:
            return self.model.run_all_layers(map_structure(merge_leading, batch.observation), True)

        with self.model.passes.recording(whole_pass), self.auxiliary.on(batch):
            metrics = update(batch)
        metrics |= self.auxiliary.means(metrics)
        for pending in self._pending:
            pending.finish()
        if not self._totals:
            return metrics
        sums, counts = tf.unstack(tf.stack(self._totals), axis=1)
        mean = tf.reduce_sum(tf.math.divide_no_nan(sums, counts))
        return metrics | {"layer_loss": tf.where(tf.reduce_any(counts > 0), mean, float("nan"))}

    def losses_of(self, rerun: Callable[[], Any], values: Values = ()) -> list[tf.Tensor]:
        """What the layers add in the training pass `rerun`, with some weights read as `values`."""
        if not self._adds_losses:
            return []
        with self.model.passes.paused():
            return added_losses(rerun, values)[0]

    def repeat_latest_pass(self) -> tuple[list[tf.Tensor], Callable[[tf.Tensor], None]]:
        """The losses that it adds, and a function that keeps its writes if the step is safe."""
        latest = self.model.passes.latest()
        if latest is None:  # Outside an update.
            return [], lambda safe: None
        if latest.was_training:  # It has moved the statistics itself.
            return self.losses_of(latest.rerun), lambda safe: None
        values = [(pending.weight, pending.value) for pending in self._pending]
        with self.model.passes.paused():
            losses, assigned = added_losses(latest.rerun, values)
        return losses, functools.partial(self._keep, assigned)

    def _keep(self, assigned: Assigned, safe: tf.Tensor) -> None:
        waiting = {id(pending.weight): pending for pending in self._pending}
        # The others are random states, and kernels that a layer rescales, as spectral norms do.
        for variable in self.model.variables:
            if (value := assigned(variable)) is None:
                continue
            if id(variable) in waiting:
                waiting[id(variable)].write(value, safe)
            else:
                variable.assign(tf.where(safe, value, variable))


class LayerLoss:
    """What the model adds to one optimiser's loss."""

    def __init__(
        self,
        effects: LayerEffects | None,
        auxiliary: AuxiliaryLosses | None,
        regularized: Sequence[keras.Variable],
        total: tf.Variable | None,
    ) -> None:
        self._effects, self.regularized, self._total = effects, regularized, total
        self.auxiliary = auxiliary

    def __call__(self) -> tuple[tf.Tensor, Callable[[tf.Tensor], None]]:
        """The loss, and a function to call with whether the step is taken, before it is."""
        losses, keep = self._effects.repeat_latest_pass() if self._effects else ([], None)
        loss = regularization(self.regularized) + sum(losses)

        def finish(safe: tf.Tensor) -> None:
            self.record(loss)
            if keep is not None:
                keep(safe)

        return loss + self.auxiliary.total() if self.auxiliary else loss, finish

    def record(self, loss: tf.Tensor) -> None:
        """Counts one step's `loss` towards the logged mean."""
        if self._total is not None:
            self._total.assign_add([loss, 1.0])


def regularization(weights: Iterable[keras.Variable], values: Values = ()) -> tf.Tensor:
    """The sum of the regularisers of those `weights` that have one, some read as `values`."""
    given = {id(weight): value for weight, value in values}
    terms = [w.regularizer(given.get(id(w), w)) for w in weights if w.regularizer is not None]
    return sum((tf.reduce_sum(tf.cast(term, tf.float32)) for term in terms), tf.constant(0.0))


class _Pending:
    """The value that a statistic will take when the update ends."""

    def __init__(self, weight: keras.Variable) -> None:
        self.weight = weight
        self.value = tf.Variable(weight.numpy(), trainable=False)
        self._is_written = tf.Variable(False, trainable=False)

    def begin(self) -> None:
        self.value.assign(self.weight)
        self._is_written.assign(False)

    def write(self, value: tf.Tensor, safe: tf.Tensor) -> None:
        self.value.assign(tf.where(safe, value, self.value))
        self._is_written.assign(True)

    def finish(self) -> None:
        self.weight.assign(tf.where(self._is_written, self.value, self.weight))
