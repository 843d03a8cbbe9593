"""An export's named inputs and outputs, around `Model.serve`."""

import contextlib
import functools
import numbers
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.models.base import Model, Tensors
from tfrl.models.encoder import observed_mask
from tfrl.models.inputs import APPLIED_LOG_PROB, POLICY_SCALE, Arrays, NoiseSpec
from tfrl.models.pointer import without_padding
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
    """

    def __init__(
        self,
        model: Model,
        *,
        unsupported: Collection[str] = (),
        epsilon: float | None = None,
        masked: bool | None = None,
    ) -> None:
        spaces = model.spaces
        self.model, self.epsilon = model, check_epsilon(epsilon, spaces)
        self.noise = model.noise if epsilon is None else NoiseSpec(uniform=spaces.mask_size + 1)
        self._unsupported = unsupported
        self._masked = (masked or spaces.masked) and not spaces.mask_in_observation
        example = model.example_inputs(1, masked=self._masked, sample=False)
        self._model_dtypes = {name: array.dtype for name, array in example.items()}

    def specs(self, *, noise: bool = False) -> dict[str, tf.TensorSpec]:
        """The inputs, of any batch size. Those of `draw` and `explore` include the `noise`."""
        return {
            name: tf.TensorSpec((None, *array.shape[1:]), array.dtype, name)
            for name, array in self.example(1, noise=noise).items()
        }

    def example(self, batch: int, *, noise: bool = False) -> Arrays:
        """Plausible inputs of the export."""
        inputs = self.model.example_inputs(batch, masked=self._masked, sample=False)
        fitted = fitted_inputs(self.model.spaces)
        for leaf in self.model.spaces.observation_layout.leaves:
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
        """The deterministic action's leaves, `value`, and `next_state` if there is a memory."""
        served = self.model.serve(self._model_inputs(inputs), deterministic=True)
        return self._outputs(served, with_log_prob)

    def draw(self, inputs: Tensors) -> Tensors:
        """As `best`, for the action that the noise among `inputs` draws, and its `log_prob`."""
        named = self._model_inputs(inputs)
        noise = {"normal": inputs["normal"]} if self.noise.normal else {}
        if self.noise.uniform:
            noise["uniform"] = tf.maximum(inputs["uniform"], 1e-10)
        if self.epsilon is None:
            return self._outputs(self.model.serve(named | noise, deterministic=False), True)
        served = self.model.serve(named, deterministic=True)
        is_best = tf.one_hot(served[POLICY_SCALE + "action"], self.model.spaces.mask_size)
        context = {**noise, MASK: self._mask(named)}
        choice = epsilon_greedy(is_best, context, self.epsilon, deterministic=False)
        drawn = {"action": choice.action[0] + self._first_action, APPLIED_LOG_PROB: choice.log_prob}
        return self._outputs(served | drawn, True)

    def explore(self, inputs: Tensors) -> Tensors:
        """All of `draw`, and the deterministic action's leaves as `best_action...`.

        One choice among n adds its `propensity [B]`, and `scores` and `probabilities`, `[B, n]`.
        """
        spaces = self.model.spaces
        outputs, best = self.draw(inputs), self.best(inputs)
        outputs |= {BEST + name: best[name] for name in spaces.action_layout.names}
        if not spaces.is_discrete:
            return outputs
        named = self._model_inputs(inputs)
        mask = self._mask(named)
        scores, probabilities = score_actions(self.model, named, mask)
        if self.epsilon is not None:
            index = tf.cast(best["action"], tf.int32) - self._first_action
            probabilities = greedy_mixture(index, spaces.mask_size, mask, self.epsilon)
        outputs["propensity"] = tf.exp(outputs["log_prob"])
        return outputs | {"scores": scores, "probabilities": probabilities}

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

    @functools.cached_property
    def _first_action(self) -> int:
        return int(self.model.spaces.action_layout.leaves[0].start)

    def _model_inputs(self, inputs: Tensors) -> Tensors:
        return {
            name: tf.cast(inputs[_EXPORTED_NAMES.get(name, name)], dtype)
            for name, dtype in self._model_dtypes.items()
        }

    def _mask(self, named: Tensors) -> tf.Tensor | None:
        spaces = self.model.spaces
        mask = observed_mask(spaces, named) if spaces.mask_in_observation else named.get("allowed")
        layout = spaces.observation_layout
        return without_padding(spaces, layout.unflatten([named[x] for x in layout.names]), mask)

    def _outputs(self, served: Tensors, with_log_prob: bool) -> Tensors:
        outputs = {
            leaf.name: tf.cast(served[leaf.name], self._dtype(leaf))
            for leaf in self.model.spaces.action_layout.leaves
        }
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


def score_actions(model: Model, inputs: Tensors, mask: tf.Tensor | None) -> tuple[Any, Any]:
    """Scores and the model's own probabilities, both `[B, n]`, from the inputs of `serve`.

    A score is Q in reward units for a Q-model, and the log-probability for any other policy.
    """
    layout = model.spaces.observation_layout
    observation = layout.unflatten([inputs[name] for name in layout.names])
    if isinstance(model, QModel):
        q, _ = model.q_and_state(observation, inputs.get("state"))
        best, epsilon = argmax(apply_mask(q, mask)), tf.convert_to_tensor(model.epsilon)
        probabilities = greedy_mixture(best, model.num_actions, mask, epsilon)
        return apply_mask(q * model.value_scale, mask), probabilities
    policy, _, _ = model.policy_and_critic(observation, mask, inputs.get("state"))
    return policy.parts[0].log_probs, policy.parts[0].probs


def greedy_mixture(best: tf.Tensor, count: int, mask: tf.Tensor | None, epsilon: Any) -> tf.Tensor:
    """`(1 - epsilon) [a = best] + epsilon / allowed actions` as `[B, count]`; 0 where masked."""
    uniform = 1 / count
    if mask is not None:
        allowed = tf.cast(mask, tf.float32)
        uniform = allowed / tf.reduce_sum(allowed, -1, keepdims=True)
    return (1 - epsilon) * tf.one_hot(best, count) + epsilon * uniform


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
