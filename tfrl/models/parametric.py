"""Models that value an action by its features, so that the candidates may change at every step."""

import functools
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces as gym

from tfrl.errors import UsageError
from tfrl.models.base import Tensors
from tfrl.models.dense import head, set_bias
from tfrl.models.inputs import NoiseSpec, PolicyStep, observation_inputs
from tfrl.models.preprocessing import preprocess
from tfrl.models.q import QModel, epsilon_greedy
from tfrl.models.torsos import Torso, UserTorso, flat_features
from tfrl.models.user_torsos import user_torsos
from tfrl.spaces.actions import flatten_mask
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import CANDIDATES, candidates_leaf, mark_missing, state_leaves


class ParametricQModel(QModel):
    """Subclass this and write `score(state, action, training)`.

    An environment offers candidates as a Box `[K, G]` under the key `candidates` of a Dict
    observation, with `Discrete(K)` actions and an action mask for empty slots. Without that, the
    candidates are those of the log that the model learned from, or one-hot vectors.

    Args:
        spaces: `env.spaces`.
        **kwargs: As for `keras.Model`.

    Examples:
        >>> class Match(tfrl.ParametricQModel):
        ...     def __init__(self, spaces):
        ...         super().__init__(spaces)
        ...         self.user, self.item = keras.layers.Dense(8), keras.layers.Dense(8)
        ...
        ...     def score(self, state, action, training):
        ...         return tf.reduce_sum(self.user(state) * self.item(action), -1)
        >>> agent = tfrl.ParametricDQN(tfrl.make_env("CartPole-v1").spaces, model=Match)
    """

    def __init__(self, spaces: Spaces, **kwargs: Any) -> None:
        spaces.require_discrete("A model that scores candidates")
        super().__init__(spaces, **kwargs)
        spaces.require_no_sets("A model that scores candidates")
        offered, fitted = candidates_leaf(spaces), spaces.features or {}
        if offered and offered.kind not in (None, "flat", "raw"):
            raise UsageError(f"encode cannot make {offered.kind} of the candidates' features.")
        if offered and (not offered.is_box or offered.shape[:-1] != (self.num_actions,)):
            raise UsageError(
                f"candidates must be a Box of shape ({self.num_actions}, features), one row for "
                f"each action; got {offered.space}."
            )
        if not state_leaves(spaces):
            raise UsageError("The observation needs a state beside its candidates.")
        self._offered_dtype = offered.dtype if offered else np.dtype(np.float32)
        if offered and offered.name in self.encoder.normalizers:
            self.encoder.normalizers[offered.name].pools_rows = True
        table = fitted.get("action_table")
        self.fixed_candidates = None
        if not offered:
            self.fixed_candidates = np.asarray(table or np.eye(self.num_actions), np.float32)
        self.action_size = (
            offered.shape[-1] if offered else len(table[0]) if table else self.num_actions
        )

    def score(self, state: tf.Tensor, action: tf.Tensor, training: bool) -> tf.Tensor:
        """Q `[n]` or `[n, 1]` of encoded states `[n, F]` and actions `[n, G]`."""
        raise UsageError(f"{type(self).__name__} must define score(state, action, training).")

    def _call_inputs(self, observation: Any) -> Any:
        layout = self.spaces.observation_layout
        inputs = [
            self._encoded_state(dict(zip(layout.names, layout.flatten(observation), strict=True)))
        ]
        if self.fixed_candidates is None:
            inputs.append(self._normalized(observation[CANDIDATES]))
        return inputs

    def call(self, inputs: list[tf.Tensor], training: bool = False) -> tf.Tensor:
        return self._score_all(*self._state_and_candidates(inputs), training)

    def flat_inputs(self, observation: Any) -> tf.Tensor:
        state, candidates = self._state_and_candidates(self._call_inputs(observation))
        return flat_features(self._pairs(state, candidates, candidates.shape[1]))

    def _state_and_candidates(self, inputs: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        state, *offered = (tf.cast(part, tf.float32) for part in inputs)
        if not offered:
            offered = [tf.zeros_like(state[:, :1, None]) + self.fixed_candidates]
        return state, offered[0]

    def scores(self, state: Mapping[str, tf.Tensor], candidates: tf.Tensor) -> tf.Tensor:
        """Q `[B, K]` in reward units, from raw state leaves by name and raw `[B, K, G]`, any K."""
        values = self._score_all(self._encoded_state(state), self._normalized(candidates), False)
        return values * self.value_scale

    def action_value(
        self, obs: Any, *, deterministic: bool = False, action_mask: Any = None
    ) -> tuple[Any, Any]:
        if self.fixed_candidates is None and not (isinstance(obs, Mapping) and CANDIDATES in obs):
            raise UsageError("This policy needs candidates. Call model.step(obs, candidates=...).")
        return super().action_value(obs, deterministic=deterministic, action_mask=action_mask)

    def step(
        self,
        obs: Any,
        *,
        state: Any = None,
        episode_start: Any = None,
        action_mask: Any = None,
        candidates: Any = None,
        deterministic: bool = False,
    ) -> PolicyStep:
        """With raw `candidates [batch, K, G]`, for any K, the action is a position among them.

        `obs` is then the state alone, and `action_mask [batch, K]` marks the slots in use.
        """
        if candidates is None:
            return super().step(
                obs,
                state=state,
                episode_start=episode_start,
                action_mask=action_mask,
                deterministic=deterministic,
            )
        leaves, is_single = self._state_inputs(obs)
        offered = self._action_inputs(
            np.asarray(candidates)[None] if is_single else candidates, 3, leaves
        )
        mask = np.ones(offered.shape[:2]) if action_mask is None else np.atleast_2d(action_mask)
        if mask.shape != offered.shape[:2] or not mask.any(axis=1).all():
            raise UsageError(
                f"action_mask must have shape {offered.shape[:2]} and allow a candidate in each "
                f"row, got the shape {mask.shape}."
            )
        allowed = flatten_mask(mask, offered.shape[1], (len(offered),))
        noise = NoiseSpec(uniform=offered.shape[1] + 1).draw(self._private.rng, len(offered))
        outputs = self._chooser(bool(deterministic))(leaves, offered, allowed, noise["uniform"])
        row = 0 if is_single else slice(None)
        action, value, log_prob = (output.numpy()[row] for output in outputs)
        return PolicyStep(action, value, log_prob, None)

    def train_on_targets(self, states: Any, actions: Any, target_q: Any) -> dict[str, float]:
        """One gradient step of Q(states, raw action features `[B, G]`) towards `target_q [B]`.

        The optimiser and loss are those of `compile`; without it, Adam and the squared error.
        """
        state, _ = self._state_inputs(states)
        return self._step_towards(state, self._action_inputs(actions, 2, state), target_q)

    def _chosen_values(self, arrays: Tensors, actions: tf.Tensor) -> tf.Tensor:
        # Through Keras's call, which starts the layers' losses afresh.
        inputs = [self._encoded_state(arrays), self._normalized(actions[:, None])]
        return tf.cast(keras.Model.__call__(self, inputs, training=True), tf.float32)[:, 0]

    def _encoded_state(self, leaves: Mapping[str, Any]) -> tf.Tensor:
        return flat_features(
            [
                self.encoder.encode_leaf(leaf, leaves[leaf.name])
                for leaf in state_leaves(self.spaces)
            ]
        )

    def _normalized(self, candidates: Any) -> tf.Tensor:
        """Raw `[B, K, G]` as float32. A log's own preprocessing follows later, in `_pairs`."""
        offered = candidates_leaf(self.spaces)
        if not offered or "action_preprocessing" in (self.spaces.features or {}):
            return tf.cast(candidates, tf.float32)
        return self.encoder.encode_leaf(offered, candidates)

    def _score_all(self, state: tf.Tensor, candidates: tf.Tensor, training: bool) -> tf.Tensor:
        count = candidates.shape[1] or tf.shape(candidates)[1]
        values = self.score(*self._pairs(state, candidates, count), training)
        return tf.reshape(tf.cast(values, tf.float32), [-1, count])

    def _pairs(
        self, state: tf.Tensor, candidates: tf.Tensor, count: Any
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """A row of the state and of the action's features for each of `count` candidates."""
        action = tf.reshape(candidates, [-1, self.action_size])
        if statistics := (self.spaces.features or {}).get("action_preprocessing"):
            action = preprocess(statistics, action)
        return tf.reshape(tf.tile(state, [1, count]), [-1, state.shape[-1]]), action

    def _state_inputs(self, obs: Any) -> tuple[dict[str, np.ndarray], bool]:
        """Checks a caller's state: the observation's other keys, or the only one's array."""
        layout, leaves = self.spaces.observation_layout, state_leaves(self.spaces)
        obs = mark_missing(self.spaces, obs)
        if len(leaves) == len(layout.leaves):
            return observation_inputs(layout, obs)
        if not isinstance(obs, Mapping):
            obs = {leaves[0].path[0]: obs}
        return observation_inputs(layout.only(leaves), obs)

    def _action_inputs(
        self, actions: Any, rank: int, state: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        array, batch = np.asarray(actions, self._offered_dtype), len(next(iter(state.values())))
        if (
            array.ndim != rank
            or array.shape[:: rank - 1] != (batch, self.action_size)
            or not array.size
        ):
            expected = f"({batch}, {'K, ' * (rank - 2)}{self.action_size})"
            raise UsageError(f"Action features must have shape {expected}, got {array.shape}.")
        may_be_missing = "action_preprocessing" in (self.spaces.features or {})
        if (np.isinf(array) if may_be_missing else ~np.isfinite(array)).any():
            raise UsageError("Action features must be finite.")
        return array

    def _chooser(self, deterministic: bool) -> Any:
        key = ("candidates", deterministic)
        if key not in self._private.functions:
            self.initialize()
            leaves = state_leaves(self.spaces)
            signature = [
                {leaf.name: tf.TensorSpec((None, *leaf.shape), leaf.dtype) for leaf in leaves},
                tf.TensorSpec((None, None, self.action_size), self._offered_dtype),
                tf.TensorSpec((None, None), tf.bool),
                tf.TensorSpec((None, None)),
            ]
            choose = functools.partial(self._choose, deterministic)
            self._private.functions[key] = tf.function(
                choose, input_signature=signature, autograph=False
            )
        return self._private.functions[key]

    def _choose(
        self,
        deterministic: bool,
        state: Tensors,
        offered: tf.Tensor,
        mask: tf.Tensor,
        noise: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        inputs, epsilon = (
            {"action_mask": mask, "uniform": noise},
            tf.convert_to_tensor(self.epsilon),
        )
        decision = epsilon_greedy(self.scores(state, offered), inputs, epsilon, deterministic)
        return decision.action[0], decision.value, decision.log_prob


@keras.saving.register_keras_serializable(package="tfrl")
class ParametricQNetwork(ParametricQModel):
    """The stock model: dense layers on the state's and the action's features side by side."""

    def __init__(
        self,
        spaces: Spaces,
        *,
        torso: UserTorso | None = None,
        name: str | None = None,
        **torso_options: Any,
    ) -> None:
        super().__init__(spaces, name=name, dtype="float32")
        (layer,) = user_torsos(torso, 1)
        flat = Spaces(gym.Box(0, 1), spaces.action)
        self.torso = Torso(flat, layer=layer, name="torso", **torso_options)
        self.q_head = head(1, None, "q")
        self._adopt_torsos(torso, [layer])

    def _torso_example(self) -> Any:
        state, *_ = self._call_inputs(self.example_observation(2))
        return tf.concat(self._pairs(state, tf.zeros([2, 1, self.action_size]), 1), -1)

    def score(self, state: tf.Tensor, action: tf.Tensor, training: bool) -> tf.Tensor:
        return self.q_head(self.torso(tf.concat([state, action], -1), training=training))

    def start_values_at(self, value: float) -> bool:
        return set_bias(self.q_head, value)
