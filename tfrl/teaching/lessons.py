"""Steps with the action that a teacher would have taken, and the loss of copying it."""

import math
from typing import Any

import gymnasium
import keras
import tensorflow as tf

from tfrl.configs.teaching import TAUGHT_DEVIATION
from tfrl.errors import UsageError
from tfrl.models.actor_critic import ActorCriticModel
from tfrl.models.base import Model
from tfrl.models.continuous import ContinuousModel
from tfrl.models.q import QModel
from tfrl.models.torsos import flat_features
from tfrl.ops.distributions import apply_mask, select
from tfrl.ops.losses import weighted_mean
from tfrl.programs.tracing import dependencies
from tfrl.replay.buffer import Replay
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces
from tfrl.spaces.layout import map_structure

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
        self._leaves = model.spaces.action_layout.leaves
        shapes = {name: leaf.shape for name, leaf in zip(self._names, self._leaves, strict=True)}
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
        pairs = zip(self._names, self._leaves, strict=True)
        labels = [tf.cast(steps.extras[name], leaf.dtype) for name, leaf in pairs]

        def step(carried: Any, t: Any) -> tuple[tf.Tensor, Any]:
            rows = map_structure(lambda part: part[t], (steps.observation, steps.action_mask))
            return self._step_loss(*rows, carried[1], [label[t] for label in labels])

        if steps.state is None:
            each = step((None, None), 0)[0][None]
        else:
            length, width = steps.valid.shape
            each, _ = tf.scan(step, tf.range(length), (tf.zeros(width), steps.state[0]))
        return weighted_mean(tf.where(steps.valid, each, 0.0), tf.cast(steps.valid, tf.float32))

    def weights(self) -> list[keras.Variable]:
        """The trainable weights that `loss` depends on."""
        model, example = self._model, self._model.example_batch(2)
        inputs = example.observation, example.action_mask, example.state
        label = model.spaces.action_layout.flatten(example.action)
        return dependencies(lambda: self._step_loss(*inputs, label), model.trainable_variables)[0]

    def _step_loss(
        self, observation: Any, mask: Any, state: Any, label: list[tf.Tensor]
    ) -> tuple[tf.Tensor, Any]:
        """The loss `[B]` of one step, and the memory after it."""
        model = self._model
        if isinstance(model, QModel):
            q, state = model.q_and_state(observation, state)
            return margin_loss(apply_mask(q, mask), label[0]), state
        if isinstance(model, ContinuousModel):
            mean, log_std = model.mean_and_log_std(observation)
            wanted = tf.clip_by_value(flat_features(label), -_REACH, _REACH)
            loss = _distance(tf.tanh(mean), wanted)
            if log_std is not None:
                loss += 0.1 * tf.reduce_sum(tf.square(log_std - math.log(TAUGHT_DEVIATION)), -1)
            return loss, state
        if not isinstance(model, ActorCriticModel):
            raise UsageError(f"A {type(model).__name__} cannot follow a teacher.")
        policy, _, state = model.policy_and_critic(observation, mask, state)
        distances, log_probs = [], []
        for leaf, part, own in zip(self._leaves, policy.parts, label, strict=True):
            if leaf.is_box:
                distances.append(_distance(part.mode(), flat_features([own])))
            else:
                is_choice = isinstance(leaf.space, gymnasium.spaces.Discrete)
                log_probs.append(
                    part.log_prob(own if is_choice else tf.reshape(own, [-1, leaf.size]))
                )
        choices = [choice_loss(tf.add_n(log_probs), self._doubt)] if log_probs else []
        return tf.add_n(distances + choices), state


def margin_loss(q: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
    """`max_a (Q(a) + margin [a != label]) - Q(label)`, from `q [B, n]` and `label [B]`.

    Hester et al. 2018, arXiv:1704.03732, equation 2.
    """
    margins = _MARGIN * (1 - tf.one_hot(label, q.shape[-1]))
    return tf.reduce_max(q + margins, -1) - select(q, label)


def choice_loss(log_prob: tf.Tensor, doubt: float) -> tf.Tensor:
    """A cross-entropy `[B]` that is least where the label has the chance `1 - doubt`."""
    others = tf.math.log(tf.maximum(-tf.math.expm1(log_prob), 1e-6))
    return -(1 - doubt) * log_prob - doubt * others


def _distance(action: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
    """The Gaussian's negative log-likelihood `[B]` at a fixed deviation, up to a constant."""
    return 0.5 * tf.reduce_sum(tf.square((action - wanted) / TAUGHT_DEVIATION), -1)
