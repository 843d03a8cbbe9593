"""Steps with the action that a teacher would have taken, and the loss of copying it."""

import math
from typing import Any

import keras
import tensorflow as tf

from tfrl.configs.teaching import TAUGHT_DEVIATION
from tfrl.errors import UsageError
from tfrl.models.action_parts import boxes_and_choices
from tfrl.models.actor_critic import ActorCriticModel
from tfrl.models.base import Model
from tfrl.models.continuous import ContinuousModel
from tfrl.models.heads import Policy
from tfrl.models.history import observations_of
from tfrl.models.q import QModel
from tfrl.models.squashed import SquashedPolicy
from tfrl.ops.control import merge_leading
from tfrl.ops.distributions import MultiCategorical, by_choice, select
from tfrl.ops.losses import weighted_mean
from tfrl.programs.tracing import dependencies
from tfrl.replay.buffer import Replay
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces

# How far the Q of the teacher's action is to lie above the others, in the network's units.
_MARGIN = 0.05
# A tanh reaches its bounds only where it has no gradient left.
_REACH = 0.99
_SEQUENCE_LENGTH = 16


def label_names(spaces: Spaces) -> tuple[str, ...]:
    """The entries of `Batch.extras` with the teacher's action in the policy's scale, by leaf."""
    return tuple(f"teacher/{name}" for name in spaces.action_layout.names)


class Lessons:
    """The latest `capacity` labelled steps, for `model` to learn from.

    Args:
        doubt: The chance that a cloned policy is to leave to other choices than the teacher's.
    """

    def __init__(self, model: Model, capacity: int, num_envs: int, doubt: float = 0.0) -> None:
        self._model, self._doubt, self._names = model, doubt, label_names(model.spaces)
        self._layout = layout = model.spaces.action_layout
        shapes = {name: leaf.shape for name, leaf in zip(self._names, layout.leaves, strict=True)}
        self.replay = Replay(model.spaces, capacity, num_envs=num_envs, extras=shapes)

    def push(self, batch: Batch) -> None:
        if not set(self._names) <= set(batch.extras):
            raise UsageError(
                "With a teacher, batches must come from a Trainer's collect or from tfrl.Online, "
                "which ask it at each step."
            )
        self.replay.push(batch)

    def sample(self, size: int, seed: tf.Tensor) -> Batch:
        """About `size` steps `[T, N]`. T is 1, unless the policy has a memory."""
        length = min(_SEQUENCE_LENGTH, size) if self._model.state_size else 1
        return self.replay.sample_sequences(size // length, length, seed=seed)

    def loss(self, steps: Batch) -> tf.Tensor:
        """How far the policy is from the labels of a `sample`."""
        flat = steps.map(merge_leading)
        pairs = zip(self._names, self._layout.leaves, strict=True)
        label = [tf.cast(flat.extras[name], leaf.dtype) for name, leaf in pairs]
        each = self._each_loss(
            observations_of(steps), flat.action_mask, self._layout.unflatten(label)
        )
        return weighted_mean(tf.where(flat.valid, each, 0.0), tf.cast(flat.valid, tf.float32))

    def weights(self) -> list[keras.Variable]:
        """The trainable weights that `loss` depends on."""
        example = self._model.example_batch(2)
        inputs = example.observation, example.action_mask, example.action
        return dependencies(lambda: self._each_loss(*inputs), self._model.trainable_variables)[0]

    def _each_loss(self, observation: Any, mask: Any, label: Any) -> tf.Tensor:
        """`[B]`."""
        model, spaces = self._model, self._model.spaces
        boxes, chosen = boxes_and_choices(spaces, label)
        if isinstance(model, QModel):
            q = by_choice(model.q_values(observation), spaces.mask_counts, mask)
            return tf.reduce_mean(margin_loss(q, chosen), -1)
        if isinstance(model, ContinuousModel):
            mean, log_std = model.mean_and_log_std(observation)
            policy = SquashedPolicy(spaces, mean, log_std, mask)
            action, log_prob = policy.mode(), policy.choices and policy.choices.log_prob(chosen)
            boxes = None if boxes is None else tf.clip_by_value(boxes, -_REACH, _REACH)
        elif isinstance(model, ActorCriticModel):
            head = model.policy_and_critic(observation, mask)[0]
            action, log_prob, log_std = head.mode(), _log_prob_of_choices(spaces, head, label), None
        else:
            raise UsageError(f"A {type(model).__name__} cannot follow a teacher.")
        losses = [] if chosen is None else [choice_loss(log_prob, self._doubt)]
        if boxes is not None:
            # A Gaussian's negative log-likelihood at a fixed deviation, up to a constant.
            miss = boxes_and_choices(spaces, self._layout.unflatten(action))[0] - boxes
            losses.append(0.5 * tf.reduce_sum(tf.square(miss / TAUGHT_DEVIATION), -1))
            if log_std is not None:
                miss = log_std[..., : boxes.shape[1]] - math.log(TAUGHT_DEVIATION)
                losses.append(0.1 * tf.reduce_sum(tf.square(miss), -1))
        return sum(losses)


def margin_loss(q: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
    """`max_a (Q(a) + margin [a != label]) - Q(label)`, from `q [..., n]` and `label [...]`.

    Hester et al. 2018, arXiv:1704.03732.
    """
    margins = _MARGIN * (1 - tf.one_hot(label, q.shape[-1]))
    return tf.reduce_max(q + margins, -1) - select(q, label)


def choice_loss(log_prob: tf.Tensor, doubt: float) -> tf.Tensor:
    """A cross-entropy `[B]` that is least where the label has the chance `1 - doubt`."""
    others = tf.math.log(tf.maximum(-tf.math.expm1(log_prob), 1e-6))
    return -(1 - doubt) * log_prob - doubt * others


def _log_prob_of_choices(spaces: Spaces, policy: Policy, action: Any) -> Any:
    """`[B]`, leaving out the Boxes of an action."""
    layout, total = spaces.action_layout, 0.0
    for leaf, part, own in zip(layout.leaves, policy.parts, layout.flatten(action), strict=True):
        if isinstance(part, MultiCategorical):
            total += part.log_prob(tf.reshape(own, [-1, leaf.size]))
        elif not leaf.is_box:
            total += part.log_prob(own)
    return total
