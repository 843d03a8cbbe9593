"""A network's flat output as a distribution over any action space."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces as gym

from tfrl.errors import UsageError
from tfrl.ops import distributions
from tfrl.ops.distributions import Distribution
from tfrl.spaces.actions import box_scale
from tfrl.spaces.description import Spaces
from tfrl.spaces.layout import Leaf


class Policy:
    """Independent distributions, one for each leaf of the action. Actions are lists of leaves."""

    def __init__(self, leaves: Sequence[Leaf], parts: list[Distribution], noise: list[int]) -> None:
        self._leaves = leaves
        self._noise_sizes = noise
        self.parts = parts

    def mode(self) -> list[tf.Tensor]:
        return self._shaped([part.mode() for part in self.parts])

    def sample(self, noise: Mapping[str, tf.Tensor]) -> list[tf.Tensor]:
        used = {"uniform": 0, "normal": 0}
        actions = []
        for leaf, part, size in zip(self._leaves, self.parts, self._noise_sizes, strict=True):
            kind = "normal" if leaf.is_box else "uniform"
            actions.append(part.sample(_columns(noise[kind], used[kind], size)))
            used[kind] += size
        return self._shaped(actions)

    def log_prob(self, action: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.add_n(
            [
                part.log_prob(a if _is_choice(leaf) else tf.reshape(a, [-1, leaf.size]))
                for leaf, part, a in zip(self._leaves, self.parts, action, strict=True)
            ]
        )

    def applied_log_prob(self, action: Sequence[tf.Tensor]) -> tf.Tensor:
        """`log_prob` of the action as the environment gets it, which is clipped and rounded."""
        return self.log_prob(list(map(_as_applied, self._leaves, action)))

    def probabilities(self) -> tf.Tensor:
        """`[B, mask_size]`, for a policy whose every part is discrete."""
        return tf.concat([part.flat_probs for part in self.parts], -1)  # type: ignore[attr-defined]

    def entropy(self) -> tf.Tensor:
        return tf.add_n([part.entropy() for part in self.parts])

    def kl(self, other: "Policy") -> tf.Tensor:
        return tf.add_n([a.kl(b) for a, b in zip(self.parts, other.parts, strict=True)])

    def _shaped(self, actions: list[tf.Tensor]) -> list[tf.Tensor]:
        pairs = zip(self._leaves, actions, strict=True)
        return [tf.reshape(action, [-1, *leaf.shape]) for leaf, action in pairs]


class PolicyHead(keras.layers.Layer):
    """Reads `[B, size]` as logits or means, leaf by leaf; owns the Gaussians' log deviations.

    With `sde_features`, that many further columns are the features that shape the noise.
    """

    def __init__(
        self, spaces: Spaces, log_std_init: float, sde_features: int, **kwargs: Any
    ) -> None:
        super().__init__(dtype="float32", **kwargs)
        self._spaces = spaces
        self.sde_features = sde_features
        leaves = spaces.action_layout.leaves
        self.size = sum(_output_size(leaf) for leaf in leaves)
        continuous = sum(leaf.size for leaf in leaves if leaf.is_box)
        if sde_features and not continuous:
            raise UsageError(f"sde needs Box actions, got {spaces.action}.")
        self.normal_size = continuous * max(sde_features, 1)
        if continuous:
            shape = (sde_features, continuous) if sde_features else (continuous,)
            initializer = keras.initializers.Constant(log_std_init)
            self.log_std = self.add_weight(shape, initializer, name="log_std")
        self.built = True

    def distribution(self, outputs: tf.Tensor, mask: tf.Tensor | None) -> Policy:
        if outputs.shape[1:] != [self.size + self.sde_features]:
            raise UsageError(
                f"The model's logits must have shape (batch, {self.size + self.sde_features}) for "
                f"the action space {self._spaces.action}, got {outputs.shape}."
            )
        leaves = self._spaces.action_layout.leaves
        parts, noise = [], []
        output_at = mask_at = std_at = 0
        for leaf in leaves:
            own = _columns(outputs, output_at, _output_size(leaf))
            output_at += _output_size(leaf)
            if leaf.is_box:
                parts.append(self._gaussian(own, outputs, std_at))
                noise.append(leaf.size * max(self.sde_features, 1))
                std_at += leaf.size
            else:
                noise.append(int(leaf.counts.sum()))
                own_mask = None if mask is None else _columns(mask, mask_at, noise[-1])
                parts.append(_discrete(leaf, own, own_mask))
                mask_at += noise[-1]
        return Policy(leaves, parts, noise)

    def _gaussian(self, mean: tf.Tensor, outputs: tf.Tensor, start: int) -> Distribution:
        log_std = _columns(tf.convert_to_tensor(self.log_std), start, mean.shape[-1])
        if not self.sde_features:
            return distributions.Gaussian(mean, log_std)
        features = tf.stop_gradient(outputs[:, self.size :])
        return distributions.StateDependentGaussian(mean, features, log_std)


def to_environment(leaf: Leaf, action: tf.Tensor) -> tf.Tensor:
    """A leaf of actions in the policy's scale, as the environment takes it."""
    if not leaf.is_box:
        return action + leaf.start.astype(np.int32) if leaf.start.any() else action
    scale = box_scale(leaf)
    action = tf.minimum(tf.maximum(scale.centre + scale.radius * action, scale.low), scale.high)
    return action if leaf.space.dtype.kind == "f" else tf.round(action)


def _as_applied(leaf: Leaf, action: tf.Tensor) -> tf.Tensor:
    if not leaf.is_box:
        return action
    scale = box_scale(leaf)
    return (to_environment(leaf, action) - scale.centre) / scale.radius


def _discrete(leaf: Leaf, logits: tf.Tensor, mask: tf.Tensor | None) -> Distribution:
    if _is_choice(leaf):
        return distributions.Categorical(logits, mask)
    if isinstance(leaf.space, gym.MultiBinary):
        return distributions.Bernoulli(logits, mask)
    return distributions.MultiCategorical(logits, leaf.counts.ravel().tolist(), mask)


def _is_choice(leaf: Leaf) -> bool:
    return isinstance(leaf.space, gym.Discrete)


def _output_size(leaf: Leaf) -> int:
    is_elementwise = leaf.is_box or isinstance(leaf.space, gym.MultiBinary)
    return leaf.size if is_elementwise else int(leaf.counts.sum())


def _columns(tensor: tf.Tensor, start: int, size: int) -> tf.Tensor:
    if size == tensor.shape[-1]:
        return tensor
    if tensor.dtype == tf.bool:  # LiteRT cannot split booleans.
        return tensor[:, start : start + size]
    return tf.split(tensor, [start, size, tensor.shape[-1] - start - size], -1)[1]
