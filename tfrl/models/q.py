"""Models that give a value for each discrete action."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.errors import DivergedError, UsageError
from tfrl.models.action_parts import action_leaves, best_choices
from tfrl.models.base import Decision, Model, Tensors
from tfrl.models.dense import head, set_bias
from tfrl.models.history import observations_of
from tfrl.models.inputs import NoiseSpec, observation_inputs
from tfrl.models.pointer import action_head, mean_over_actions, without_padding
from tfrl.models.sublayers import computes_in_float16
from tfrl.models.torsos import Torso, UserTorso, flat_features
from tfrl.models.user_torsos import user_torsos
from tfrl.ops.control import dense_gradients, merge_leading
from tfrl.ops.distributions import MASKED, apply_mask, argmax, by_choice, select
from tfrl.spaces.actions import require_only_choices
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces
from tfrl.spaces.layout import map_structure


def epsilon_greedy(q: tf.Tensor, inputs: Tensors, epsilon: Any, deterministic: bool) -> Decision:
    """The best allowed action of `q [B, n]`, or with chance `epsilon` any allowed one.

    It takes `n + 1` uniform numbers.
    """
    mask = inputs.get("action_mask")
    q = apply_mask(q, mask)
    action = greedy = argmax(q)
    value = tf.reduce_max(q, -1)
    if deterministic:
        return Decision([action], value, tf.zeros_like(value))
    epsilon = inputs.get("epsilon", epsilon)
    coin, scores = inputs["uniform"][:, 0], inputs["uniform"][:, 1:]
    action = tf.where(coin < epsilon, argmax(apply_mask(scores, mask)), greedy)
    choices = q.shape[-1] if mask is None else tf.reduce_sum(tf.cast(mask, tf.float32), -1)
    # Not a product: at an epsilon of 1, LiteRT's converter would lose its batch axis.
    probability = epsilon / choices + tf.where(action == greedy, 1.0 - epsilon, 0.0)
    return Decision([action], value, tf.math.log(probability))


def branching_epsilon_greedy(
    spaces: Spaces, q: tf.Tensor, inputs: Tensors, epsilon: Any, deterministic: bool
) -> Decision:
    """`epsilon_greedy` for each of D choices on its own. It takes `n + D` uniform numbers."""
    mask, counts = inputs.get("action_mask"), spaces.mask_counts
    q = by_choice(q, counts, mask)
    chosen = greedy = argmax(q)
    value = tf.reduce_mean(tf.reduce_max(q, -1), -1)
    log_prob = tf.zeros_like(value)
    if not deterministic:
        epsilon = tf.reshape(inputs.get("epsilon", epsilon), [-1, 1])
        coins, scores = tf.split(inputs["uniform"], [len(counts), spaces.mask_size], -1)
        chosen = tf.where(coins < epsilon, best_choices(spaces, scores, mask), greedy)
        allowed = tf.reduce_sum(tf.cast(q > MASKED, tf.float32), -1)
        chance = epsilon / allowed + tf.where(chosen == greedy, 1.0 - epsilon, 0.0)
        log_prob = tf.reduce_sum(tf.math.log(chance), -1)
    return Decision(action_leaves(spaces, None, chosen), value, log_prob)


class QModel(Model):
    """Subclass this and write `call(observation)`, returning Q as `[B, self.num_actions]`.

    Returning `[B, self.num_actions, K]` makes them K quantiles of the return. Sampled actions are
    epsilon-greedy with the weight `epsilon`, which an agent sets to its `final_epsilon`. A model
    with memory sets `state_size`, and `call(observation, state=None)` returns `(q, state)`.

    For an action of several choices, the values of each stand side by side, as in a flat mask, and
    an action's Q is the mean of its choices' values. Seyde et al. 2023, arXiv:2210.12566.

    Args:
        spaces: `env.spaces`.
        **kwargs: As for `keras.Model`.

    Examples:
        >>> class Linear(tfrl.QModel):
        ...     def __init__(self, spaces):
        ...         super().__init__(spaces)
        ...         self.q = keras.layers.Dense(self.num_actions)
        ...
        ...     def call(self, observation):
        ...         return self.q(observation)
        >>> agent = tfrl.DQN(tfrl.make_env("CartPole-v1").spaces, model=Linear)
    """

    def __init__(self, spaces: Spaces, **kwargs: Any) -> None:
        super().__init__(spaces, **kwargs)
        require_only_choices(spaces, "A Q-model")
        if spaces.critic_only:
            raise UsageError(
                "critic_only needs a policy apart from its critic, but a Q-model acts by its "
                "values. Use sac or ppo, or iql for a log."
            )
        self.num_actions = spaces.mask_size
        self.epsilon = self._add_scalar("epsilon", "zeros")

    @property
    def noise(self) -> NoiseSpec:
        return NoiseSpec(uniform=self.num_actions + len(self.spaces.mask_counts))

    def quantiles(self, observation: Any, training: bool = False) -> tf.Tensor:
        """`[B, n, K]`, where K is 1 for a model of the mean."""
        return self._quantiles_and_state(observation, None, training)[0]

    def _quantiles_and_state(
        self, observation: Any, state: tf.Tensor | None, training: bool, **sequence: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        observation, memory = self.recall(observation, state)
        outputs = self(observation, training=training, **memory, **sequence)
        if not memory:
            return self._as_quantiles(outputs, observation), None
        if not isinstance(outputs, tuple | list) or len(outputs) != 2:
            raise UsageError(f"{type(self).__name__}.call must return (q, state).")
        return self._as_quantiles(outputs[0], observation), outputs[1]

    def _as_quantiles(self, q: Any, observation: Any) -> tf.Tensor:
        if not tf.is_tensor(q) or len(q.shape) not in (2, 3) or q.shape[1] != self.num_actions:
            raise UsageError(
                f"{type(self).__name__}.call must return Q-values of shape "
                f"(batch, {self.num_actions}), got {getattr(q, 'shape', type(q).__name__)}."
            )
        q = q if len(q.shape) == 3 else tf.expand_dims(q, -1)
        # So that no maximum or softmax over actions, in any algorithm, can pick padding.
        real = without_padding(self.spaces, observation, None)
        return q if real is None else apply_mask(q, tf.expand_dims(real, -1))

    def q_values(self, observation: Any, training: bool = False) -> tf.Tensor:
        """`[B, n]`, in the units that the model learns in."""
        return _mean_of_quantiles(self.quantiles(observation, training))

    def q_and_state(
        self, observation: Any, state: tf.Tensor | None, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """`q_values`, and the next state `[B, S]` of a model with memory."""
        if not self.state_size:
            return self.q_values(observation, training), None
        q, state = self._quantiles_and_state(observation, state, training)
        return _mean_of_quantiles(q), state

    def q_along(self, steps: Batch, training: bool) -> tf.Tensor:
        """Q `[T, N, n]` of consecutive steps. A memory starts from `steps.state[0]`."""
        if self.takes_sequences:
            rows, state = map_structure(merge_leading, (steps.observation, steps.state))
            keep = tf.cast(steps.continues, tf.float32)
            q, _ = self._quantiles_and_state(rows, state, training, keep=keep)
        else:
            q = self.quantiles(observations_of(steps), training)
        return tf.reshape(_mean_of_quantiles(q), [*steps.reward.shape, -1])

    def flat_inputs(self, observation: Any) -> tf.Tensor:
        """The encoded numbers `[n, F]` that Q is computed from."""
        return flat_features(keras.tree.flatten(self.encoder(observation)))

    def decide(self, observation: Any, inputs: Tensors, deterministic: bool) -> Decision:
        epsilon = tf.convert_to_tensor(self.epsilon)
        q, state = self.q_and_state(observation, inputs.get("state"))
        if self.spaces.is_discrete:
            decision = epsilon_greedy(q, inputs, epsilon, deterministic)
        else:
            decision = branching_epsilon_greedy(self.spaces, q, inputs, epsilon, deterministic)
        return decision._replace(state=state)

    def predict_q(self, obs: Any, *, action_mask: Any = None, state: Any = None) -> np.ndarray:
        """Q in reward units: `[batch, n]`, or `[n]` for one observation. Masked, it is `-inf`."""
        return self._predict(self._q_in_reward_units, obs, action_mask, state)

    def predict_probabilities(
        self, obs: Any, *, action_mask: Any = None, state: Any = None
    ) -> np.ndarray:
        """The chance that `step` samples each action, epsilon-greedily; shaped as `predict_q`."""
        q = self.predict_q(obs, action_mask=action_mask, state=state)
        epsilon, chances = float(self.epsilon.numpy()), []
        for own in np.split(q, np.cumsum(self.spaces.mask_counts)[:-1], -1):
            allowed = own > -np.inf
            is_best = np.arange(own.shape[-1]) == own.argmax(-1)[..., None]
            explored = allowed / allowed.sum(-1, keepdims=True)
            chances.append(epsilon * explored + (1 - epsilon) * is_best)
        return np.concatenate(chances, -1, dtype=np.float32)

    def _q_in_reward_units(self, observation: Any, inputs: Tensors) -> tf.Tensor:
        q = self.q_and_state(observation, inputs.get("state"))[0] * self.value_scale
        return tf.where(inputs.get("action_mask", True), q, -np.inf)

    def train_on_targets(self, states: Any, actions: Any, target_q: Any) -> dict[str, float]:
        """One gradient step of Q(states, actions) towards `target_q [B]`, in reward units.

        `actions` are `[B]` as the environment takes them, or one-hot `[B, n]`. The optimiser and
        loss are those of `compile`; without it, Adam and the squared error.
        """
        if not self.spaces.is_discrete:
            raise UsageError(
                f"train_on_targets needs a Discrete action space, got {self.spaces.action}."
            )
        arrays, _ = observation_inputs(self.spaces.observation_layout, states)
        indices = self._action_indices(np.asarray(actions), len(next(iter(arrays.values()))))
        return self._step_towards(arrays, indices, target_q)

    def _step_towards(self, arrays: Any, actions: np.ndarray, target_q: Any) -> dict[str, float]:
        count = len(actions)
        targets = np.asarray(target_q, np.float32)
        if targets.shape not in ((count,), (count, 1)) or not np.isfinite(targets).all():
            raise UsageError(f"target_q must be {count} finite numbers, got shape {targets.shape}.")
        if not self.compiled:
            adam = keras.optimizers.Adam()
            scaled = computes_in_float16(self)
            self.compile(optimizer=keras.optimizers.LossScaleOptimizer(adam) if scaled else adam)
        key = ("train_on_targets", self.optimizer, self.loss)
        if key not in self._private.functions:
            self.initialize()
            if not self.optimizer.built:
                self.optimizer.build(self.trainable_variables)
            specs = tf.nest.map_structure(
                lambda a: tf.TensorSpec((None, *a.shape[1:]), a.dtype),
                (arrays, actions, targets.ravel()),
            )
            self._private.functions[key] = tf.function(self._fit_targets, input_signature=specs)
        metrics = self._private.functions[key](arrays, actions, targets.ravel())
        if not np.isfinite(metrics["grad_norm"]):
            raise DivergedError("The gradient of the Q loss is not finite, and was not applied.")
        return {name: float(value) for name, value in metrics.items()}

    def _chosen_values(self, arrays: Tensors, actions: tf.Tensor) -> tf.Tensor:
        layout = self.spaces.observation_layout
        observation = layout.unflatten([arrays[name] for name in layout.names])
        return select(self.q_values(observation, training=True), actions)

    def _fit_targets(self, arrays: Tensors, actions: tf.Tensor, target: tf.Tensor) -> Tensors:
        loss_function = keras.losses.get(self.loss or "mse")
        with tf.GradientTape() as tape:
            q = self._chosen_values(arrays, actions) * self.value_scale
            loss = tf.cast(tf.reduce_mean(loss_function(target[:, None], q[:, None])), tf.float32)
            loss += sum(tf.reduce_sum(tf.cast(added, tf.float32)) for added in self.losses)
            scaled = self.optimizer.scale_loss(loss)
        scale = self.optimizer.scale_loss(tf.constant(1.0))
        gradients = dense_gradients(tape, scaled, self.trainable_variables)
        norm = tf.linalg.global_norm([tf.cast(part, tf.float32) for part in gradients]) / scale
        if isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer):
            # It skips a step that overflows float16, and lowers its scale.
            self.optimizer.apply(gradients, self.trainable_variables)
            norm = tf.where(tf.math.is_finite(norm), norm, loss * 0)
        elif tf.math.is_finite(norm):
            self.optimizer.apply(gradients, self.trainable_variables)
        return {"loss": loss, "q_value": tf.reduce_mean(q), "grad_norm": norm}

    def _action_indices(self, actions: np.ndarray, count: int) -> np.ndarray:
        leaf = self.spaces.action_layout.leaves[0]
        if actions.shape == (count, self.num_actions):
            if not (np.isin(actions, (0, 1)).all() and (actions.sum(1) == 1).all()):
                raise UsageError("One-hot actions must have a single 1 in each row.")
            return np.asarray(actions.argmax(1), np.int32)
        if actions.shape not in ((count,), (count, 1)):
            raise UsageError(
                f"actions must have shape ({count},) or, one-hot, ({count}, {self.num_actions}); "
                f"got {actions.shape}."
            )
        if (bad := leaf.outside(actions)).any():
            raise UsageError(f"The action {actions[bad][0]} is not in {leaf.space}.")
        return np.asarray(actions.ravel() - leaf.start, np.int32)


def _mean_of_quantiles(q: tf.Tensor) -> tf.Tensor:
    return tf.squeeze(q, -1) if q.shape[-1] == 1 else tf.reduce_mean(q, -1)


@keras.saving.register_keras_serializable(package="tfrl")
class QNetwork(QModel):
    """The stock Q-model. With `dueling`, `Q = V + A - mean(A)` (Wang et al., arXiv:1511.06581)."""

    def __init__(
        self,
        spaces: Spaces,
        *,
        torso: UserTorso | None = None,
        dueling: bool = False,
        quantiles: int | None = None,
        name: str | None = None,
        **torso_options: Any,
    ) -> None:
        super().__init__(spaces, name=name, dtype="float32")
        (layer,) = user_torsos(torso, 1)
        self._quantile_count = quantiles
        self.torso = Torso(spaces, layer=layer, name="torso", **torso_options)
        self.q_head = action_head(spaces, self.num_actions * (quantiles or 1), None, "q")
        self.state_head = head(quantiles or 1, None, "state_value") if dueling else None
        self._adopt_torsos(torso, [layer])

    def call(self, observation: Any, training: bool = False) -> tf.Tensor:
        features, *items = self.torso(observation, training=training, with_items=True)
        return self._from_features(features, items)

    def start_values_at(self, value: float) -> bool:
        return set_bias(self.state_head or self.q_head, value)

    def _from_features(self, features: tf.Tensor, items: list[Any]) -> tf.Tensor:
        q = self.q_head(features, *items)
        if self._quantile_count:
            q = tf.reshape(q, [-1, self.num_actions, self._quantile_count])
        if self.state_head is None:
            return q
        value = self.state_head(features)
        value = tf.expand_dims(value, 1) if self._quantile_count else value
        return value + q - mean_over_actions(q, *items)
