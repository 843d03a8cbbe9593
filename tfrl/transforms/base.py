"""`Transform`, and the chain in which an agent runs its transforms."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.errors import UsageError, import_user_code
from tfrl.models.sublayers import sublayers
from tfrl.models.weight_names import named_variables
from tfrl.ops.control import Metrics, fold
from tfrl.spaces.batch import Batch


class Transform:
    """Changes the batches that an agent learns from. Subclass it, and write `apply`.

    It runs on each fresh rollout of an on-policy agent, and on each minibatch that an off-policy
    agent has sampled, so a replay keeps the raw steps. Keras layers, optimisers and variables in
    its attributes are stored in checkpoints. Make them in `setup`, under the agent's seed.

    Examples:
        >>> class StepCost(tfrl.Transform):
        ...     def apply(self, batch, seed):
        ...         return batch.replace(reward=batch.reward - 0.1), {}
        >>> agent = tfrl.DQN(tfrl.make_env("CartPole-v1").spaces, transforms=[StepCost()])
    """

    # What checkpoints call its state.
    state_name = "transform"

    def setup(self, agent: Any) -> None:
        """Runs once, before the agent first learns. `agent.make_optimizer` gives an optimiser."""

    def observe(self, batch: Batch) -> None:
        """Sees each fresh `[T, N]` batch once, in order of time, before it is learned from."""

    def apply(self, batch: Batch, seed: tf.Tensor) -> tuple[Batch, Metrics]:
        """The batch to learn from, and scalar metrics. It is compiled with the update.

        `batch` is `[T, N]` tensors: a rollout, or the `n_step` steps of each of N samples. Steps
        that are not `valid` must get no weight. `seed` is a stateless seed.
        """
        raise NotImplementedError


class Transforms:
    """An agent's transforms, in the order in which they run."""

    def __init__(self, transforms: Sequence[Transform]) -> None:
        self.each = list(transforms)

    def setup(self, agent: Any) -> None:
        for transform in self.each:
            transform.setup(agent)
            stored = {
                id(x) for part in agent.parts.values() for x in getattr(part, "variables", ())
            }
            own = dict(_variables_in(vars(transform), ""))
            if new := {name: x for name, x in own.items() if id(x) not in stored}:
                agent.track(new, name=transform.state_name)

    def observe(self, batch: Batch) -> None:
        for transform in self.each:
            transform.observe(batch)

    def apply(self, batch: Batch, seed: tf.Tensor, *, is_fresh: bool) -> tuple[Batch, Metrics]:
        """Each transform also observes a batch that `is_fresh`, as the one before left it."""
        metrics: Metrics = {}
        for index, transform in enumerate(self.each):
            if is_fresh:
                transform.observe(batch)
            # An algorithm numbers the parts of its seed from zero.
            result = transform.apply(batch, fold(seed, -1 - index))
            batch, own = _checked(transform, result, batch)
            metrics |= own
        return batch, metrics


def as_transforms(given: Any) -> list[Transform]:
    """From a list of instances, classes or their `module:Class`."""
    found = []
    for item in given if isinstance(given, list | tuple) else [given]:
        item = import_user_code(item, "transform") if isinstance(item, str) else item
        found.append(item() if isinstance(item, type) else item)
        if not isinstance(found[-1], Transform):
            raise UsageError(f"transforms takes subclasses of tfrl.Transform, got {item!r:.60}.")
    return found


def _checked(transform: Transform, result: Any, given: Batch) -> tuple[Batch, Metrics]:
    name = type(transform).__name__
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Batch)):
        raise UsageError(f"{name}.apply must return a batch and a dict of metrics.")
    if result[0].reward.shape != given.reward.shape:
        raise UsageError(
            f"{name}.apply must keep the batch's shape, {given.reward.shape}, but its reward has "
            f"{result[0].reward.shape}."
        )
    return result


def _variables_in(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Those of variables, layers and Keras optimisers in nested lists and dicts, by their paths."""
    if isinstance(value, tf.Variable | keras.Variable):
        yield path, value
    elif isinstance(value, keras.Layer | keras.Optimizer):
        is_layer = isinstance(value, keras.Layer)
        if not (any(x.built for x in sublayers(value)) if is_layer else value.built):
            raise UsageError(
                f"The transform's {path} is not built, so its weights could not be stored. Call or "
                "build it in setup."
            )
        own = named_variables(value) if is_layer else dict(enumerate(value.variables))
        yield from ((f"{path}/{name}", variable) for name, variable in own.items())
    elif isinstance(value, tf.Module):
        yield from _variables_in(value.variables, path)
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _variables_in(item, f"{path}/{key}".removeprefix("/"))
