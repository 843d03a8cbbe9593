"""An export's named inputs and outputs, around `Model.serve`."""

import contextlib
import numbers
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.logs.spaces import first_action
from tfrl.models.bandit import BanditModel
from tfrl.models.base import Model, Tensors
from tfrl.models.continuous import ContinuousModel
from tfrl.models.inputs import APPLIED_LOG_PROB, POLICY_SCALE, Arrays, NoiseSpec
from tfrl.models.q import QModel, epsilon_greedy
from tfrl.models.sublayers import sublayers
from tfrl.ops.distributions import apply_mask, argmax
from tfrl.programs.tracing import calls_python, requires_xla
from tfrl.serving.names import BEST, MASK, fitted_inputs
from tfrl.spaces.description import Spaces
from tfrl.spaces.layout import Leaf

_MIXED = ("mixed_float16", "mixed_bfloat16")
_EXPORTED_NAMES = {"allowed": MASK}


class Signature:
    """A policy as functions of named, batched tensors.

    Args:
        model: The policy.
        unsupported: Observations and actions have their space's dtype. One that is among these
            becomes the dtype in which tfrl holds that leaf.
        epsilon: Sampling takes the best action, or with this chance any allowed one. Without it,
            sampling is the model's own.
        masked: Whether there is a mask input. By default, if the model was trained with masks.
        value: Whether the outputs include the critic's `value`. By default, unless the critic reads
            parts of the observation that the policy does not.

    Attributes:
        spaces: The model's, without what only critics see.
    """

    def __init__(
        self,
        model: Model,
        *,
        unsupported: Collection[str] = (),
        epsilon: float | None = None,
        masked: bool | None = None,
        value: bool | None = None,
    ) -> None:
        self.spaces = spaces = model.spaces.for_acting()
        if value and model.spaces.critic_only:
            raise UsageError(
                f"This policy's critic reads {', '.join(model.spaces.critic_only)}, which an "
                "export does not take, so it can give no value. Leave out value."
            )
        self.has_value = not model.spaces.critic_only if value is None else bool(value)
        self.model, self.epsilon = model, check_epsilon(epsilon, spaces)
        self.noise = model.noise if epsilon is None else NoiseSpec(uniform=spaces.mask_size + 1)
        self._unsupported, self._first_action = unsupported, first_action(spaces)
        self._masked = (masked or spaces.masked) and not spaces.mask_in_observation
        self._model_dtypes = {name: array.dtype for name, array in self._served_example(1).items()}

    def specs(self, *, noise: bool = False) -> dict[str, tf.TensorSpec]:
        """The inputs, of any batch size. Those of `draw` and `explore` include the `noise`."""
        return {
            name: tf.TensorSpec((None, *array.shape[1:]), array.dtype, name)
            for name, array in self.example(1, noise=noise).items()
        }

    def example(self, batch: int, *, noise: bool = False) -> Arrays:
        """Plausible inputs of the export."""
        inputs, fitted = self._served_example(batch), fitted_inputs(self.spaces)
        for leaf in self.spaces.observation_layout.leaves:
            values = inputs[leaf.name]
            if leaf.name in fitted:
                values = _raw_features(fitted[leaf.name], values)
            if leaf.is_box and leaf.space.dtype.kind != "f":
                values = np.clip(values.round(), leaf.space.low, leaf.space.high)
            inputs[leaf.name] = values.astype(self._dtype(leaf))
        if noise:
            inputs |= self.noise.draw(np.random.default_rng(0), batch)
        return {_EXPORTED_NAMES.get(name, name): array for name, array in inputs.items()}

    def best(self, inputs: Tensors, *, with_log_prob: bool = False) -> Tensors:
        """The deterministic action's leaves, any `value`, and `next_state` if there is a memory."""
        served = self.model.serve(self._model_inputs(inputs), True, self.has_value)
        return self._outputs(served, with_log_prob)

    def draw(self, inputs: Tensors) -> Tensors:
        """As `best`, for the action that the noise among `inputs` draws, and its `log_prob`."""
        named = self._model_inputs(inputs)
        noise = {"normal": inputs["normal"]} if self.noise.normal else {}
        if self.noise.uniform:
            noise["uniform"] = tf.maximum(inputs["uniform"], 1e-10)
        if self.epsilon is None:
            return self._outputs(self.model.serve(named | noise, False, self.has_value), True)
        served = self.model.serve(named, True, self.has_value)
        is_best = tf.one_hot(served[POLICY_SCALE + "action"], self.model.spaces.mask_size)
        context = {**noise, MASK: self.model._split_inputs(named)[1].get(MASK)}
        choice = epsilon_greedy(is_best, context, self.epsilon, deterministic=False)
        drawn = {"action": choice.action[0] + self._first_action, APPLIED_LOG_PROB: choice.log_prob}
        if self.model.state_size:
            drawn["state"] = self.model.with_action(served["state"], choice.action[0])
        return self._outputs(served | drawn, True)

    def explore(self, inputs: Tensors) -> Tensors:
        """All of `draw`, and the deterministic action's leaves as `best_action...`.

        A memory that holds the action has a `best_next_state` too. One choice among n adds its
        `propensity [B]`, and `scores` and `probabilities`, `[B, n]`.
        """
        spaces = self.model.spaces
        outputs, best = self.draw(inputs), self.best(inputs)
        names = [*spaces.action_layout.names, *["next_state"] * self.model.remembers_action]
        outputs |= {BEST + name: best[name] for name in names}
        if not spaces.is_discrete:
            return outputs
        observation, context = self.model._split_inputs(self._model_inputs(inputs))
        mask = context.get(MASK)
        scores, probabilities = _score_actions(self.model, observation, mask, context.get("state"))
        if self.epsilon is not None:
            index = tf.cast(best["action"], tf.int32) - self._first_action
            probabilities = greedy_mixture(index, spaces.mask_size, mask, self.epsilon)
        outputs["propensity"] = tf.exp(outputs["log_prob"])
        return outputs | {"scores": scores, "probabilities": probabilities}

    def default(self, samples: bool) -> Callable[[Tensors], Tensors]:
        """The one function of a format that has no others, and takes any noise as inputs."""
        return self.explore if samples else self.best

    def with_own_noise(self, function: Callable[[Tensors], Tensors]) -> Callable[..., Tensors]:
        """`draw` or `explore` as a function that makes its own random numbers."""

        def sample(inputs: Tensors) -> Tensors:
            # tf.random would store the trainer's global seed, and every replica would draw alike.
            batch, noise = tf.shape(next(iter(inputs.values())))[0], {}
            for name, size, generate in (
                ("uniform", self.noise.uniform, tf.raw_ops.RandomUniform),
                ("normal", self.noise.normal, tf.raw_ops.RandomStandardNormal),
            ):
                if size:
                    noise[name] = generate(shape=[batch, size], dtype=tf.float32)
            return function(inputs | noise)

        return sample

    def _model_inputs(self, inputs: Tensors) -> Tensors:
        return {
            name: tf.cast(inputs[_EXPORTED_NAMES.get(name, name)], dtype)
            for name, dtype in self._model_dtypes.items()
        }

    def _served_example(self, batch: int) -> Arrays:
        inputs = self.model.example_inputs(batch, masked=self._masked, sample=False)
        spaces = self.model.spaces
        hidden = [leaf.name for leaf in spaces.observation_layout.leaves if spaces.hides(leaf.path)]
        return {name: array for name, array in inputs.items() if name not in hidden}

    def _outputs(self, served: Tensors, with_log_prob: bool) -> Tensors:
        outputs = {
            leaf.name: tf.cast(served[leaf.name], self._dtype(leaf))
            for leaf in self.model.spaces.action_layout.leaves
        }
        if self.has_value:
            outputs["value"] = served["value"]
        if with_log_prob:
            outputs["log_prob"] = served[APPLIED_LOG_PROB]
        if self.model.state_size:
            outputs["next_state"] = served["state"]
        return outputs

    def _dtype(self, leaf: Leaf) -> np.dtype[Any]:
        own = leaf.exported_dtype
        return leaf.dtype if own.name in self._unsupported else own


def check_epsilon(epsilon: Any, spaces: Spaces) -> float | None:
    """`epsilon` as a float, if a policy over `spaces` can explore with it."""
    if epsilon is None:
        return None
    if isinstance(epsilon, bool) or not isinstance(epsilon, numbers.Real) or not 0 <= epsilon <= 1:  # type: ignore[operator]
        raise UsageError(f"epsilon must be a number from 0 to 1, got {epsilon!r}.")
    if not spaces.is_discrete:
        raise UsageError(
            f"epsilon needs a Discrete action space, got {spaces.action}. Ask for sample instead, "
            "which draws from the policy's own distribution."
        )
    return float(epsilon)


def _score_actions(
    model: Model, observation: Any, mask: tf.Tensor | None, state: tf.Tensor | None
) -> tuple[Any, Any]:
    """Scores and the model's own probabilities, both `[B, n]`.

    A score is Q in reward units for a Q-model, and the log-probability for any other policy.
    """
    if isinstance(model, QModel):
        q, _ = model.q_and_state(observation, state)
        if isinstance(model, BanditModel):
            return apply_mask(q * model.value_scale, mask), model.probabilities(q, mask)
        best, epsilon = argmax(apply_mask(q, mask)), tf.convert_to_tensor(model.epsilon)
        probabilities = greedy_mixture(best, model.num_actions, mask, epsilon)
        return apply_mask(q * model.value_scale, mask), probabilities
    if isinstance(model, ContinuousModel):
        choice = model.choices(observation, mask, state)
        return tf.squeeze(choice.log_probs, 1), choice.flat_probs
    policy, _, _ = model.policy_and_critic(observation, mask, state)
    return policy.parts[0].log_probs, policy.parts[0].probs


def greedy_mixture(best: tf.Tensor, count: int, mask: tf.Tensor | None, epsilon: Any) -> tf.Tensor:
    """`(1 - epsilon) [a = best] + epsilon / allowed actions` as `[B, count]`; 0 where masked."""
    uniform = 1 / count
    if mask is not None:
        allowed = tf.cast(mask, tf.float32)
        uniform = allowed / tf.reduce_sum(allowed, -1, keepdims=True)
    # LiteRT's converter loses the batch axis of a product with zero.
    return tf.one_hot(best, count, on_value=1.0 - epsilon, off_value=0.0) + epsilon * uniform


@contextlib.contextmanager
def in_float32(model: Model) -> Iterator[None]:
    """Turns mixed precision off. Its weights are float32 anyway, and CPU runtimes lack it."""
    mixed = [(x, x.dtype_policy) for x in sublayers(model) if x.dtype_policy.name in _MIXED]
    try:
        for layer, _ in mixed:
            layer.dtype_policy = "float32"
        yield
    finally:
        for layer, policy in mixed:
            layer.dtype_policy = policy


def _raw_features(statistics: Mapping[str, Any], normal: np.ndarray) -> np.ndarray:
    """Standard normal `[..., F]` as a log's numbers and category codes, a tenth of them missing."""
    raw, numeric = np.floor(3 * np.abs(normal)) - 1, statistics["numeric"]
    spread = [1 / gain if gain else 1.0 for gain in statistics["gain"]]
    raw[..., numeric] = normal[..., numeric] * spread + statistics["center"]
    return np.where(np.random.default_rng(0).random(raw.shape) < 0.1, np.nan, raw)


def trace(function: Callable[[Tensors], Tensors], specs: Mapping[str, tf.TensorSpec]) -> Any:
    """A concrete function of keyword tensors."""
    by_keyword = tf.function(lambda **inputs: function(inputs), autograph=False)
    return by_keyword.get_concrete_function(**specs)


def require_portable(traced: Any) -> Any:
    """Returns the concrete function `traced`, unless it needs Python or XLA to run."""
    if calls_python(traced):
        raise UsageError(
            "The model calls Python through tf.py_function or tf.numpy_function, which an export "
            "cannot hold. Write that part in TensorFlow operations."
        )
    if requires_xla(traced):
        raise UsageError(
            "The model calls a function with jit_compile=True, which serving runtimes refuse. "
            "Remove that argument: tfrl compiles training by itself."
        )
    return traced
