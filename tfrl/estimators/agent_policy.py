"""A model, a `Policy` or a rule as the policy of an off-policy evaluation."""

from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.logs.log import NO_ACTION, Log
from tfrl.logs.spaces import first_action, spaces_for
from tfrl.logs.view import LogView
from tfrl.models.actor_critic import ActorCriticModel
from tfrl.models.bandit import BanditModel
from tfrl.models.continuous import ContinuousModel
from tfrl.models.parametric import ParametricQModel
from tfrl.models.pointer import without_padding
from tfrl.models.q import QModel
from tfrl.origins import origin_of
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import candidates_leaf
from tfrl.training.players import player_of, spaces_known_to


class ModelPolicy:
    """Gives a model's probabilities of the actions on offer in a log, or its continuous actions."""

    def __init__(self, model: Any, log: Log, *, stochastic: bool = False) -> None:
        if model.state_size:
            raise UsageError("A policy with a memory cannot be evaluated from a log.")
        if log.continuous == model.spaces.is_discrete or (stochastic and log.continuous):
            what = "samples" if stochastic else "those"
            raise UsageError(
                f"The actions in {log.source} cannot be compared with {what} of a policy over "
                f"{model.spaces.action}."
            )
        self._model, self._stochastic = model, stochastic
        self._view = LogView(log, model.spaces)

    def __call__(self, raw: np.ndarray, offered: np.ndarray) -> np.ndarray:
        model, view, allowed = self._model, self._view, offered != NO_ACTION
        if isinstance(model, ParametricQModel) and candidates_leaf(model.spaces):
            # The log may offer more candidates at once than the model has ever seen.
            scores = model.scores(
                view.state(raw), tf.constant(view.candidates(offered), tf.float32)
            )
            if self._stochastic and isinstance(model, BanditModel):
                return np.asarray(model.probabilities(scores / model.value_scale, allowed))
            best = np.where(allowed, scores, -np.inf).argmax(axis=1)
            return self._explore(np.eye(offered.shape[1])[best], allowed)
        observation, mask = view.inputs(raw, offered)
        if model.spaces.is_discrete and mask is None and offered.shape[1] < model.spaces.mask_size:
            # The policy may choose actions that this log never holds, and must not be excused.
            raise UsageError(
                f"The policy has {model.spaces.mask_size} actions, but {view.log.source} holds "
                f"only {offered.shape[1]}. Add a column of possible actions or an action mask."
            )
        if self._stochastic and (every := self._probabilities(observation, mask)) is not None:
            return np.take_along_axis(every, view.outputs(offered), axis=1) * allowed
        if (real := without_padding(model.spaces, observation, None)) is not None:
            allowed &= np.take_along_axis(real.numpy(), view.outputs(offered), axis=1)
        action = self._action(observation, mask, len(raw))
        layout = model.spaces.action_layout
        if not model.spaces.is_discrete:
            parts = [part.reshape(len(raw), -1) for part in layout.flatten(action)]
            return view.as_logged(np.hstack(parts))
        chosen = view.outputs(offered) == (action - first_action(model.spaces))[:, None]
        return self._explore(chosen / chosen.sum(axis=1, keepdims=True), allowed)

    def _action(self, observation: Any, mask: np.ndarray | None, count: int) -> Any:
        return self._model.step(observation, action_mask=mask, deterministic=True).action

    def _probabilities(self, observation: Any, mask: np.ndarray | None) -> np.ndarray | None:
        """Of all the model's actions, unless it samples by epsilon or not at all."""
        if isinstance(self._model, BanditModel | ContinuousModel):
            return self._model.predict_probabilities(observation, action_mask=mask)
        if not isinstance(self._model, ActorCriticModel):
            return None
        policy, _, _ = self._model.policy_and_critic(observation, mask)
        return policy.parts[0].probs.numpy()  # type: ignore[attr-defined, no-any-return]

    def _explore(self, greedy: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        if not (self._stochastic and isinstance(self._model, QModel)):
            return greedy
        epsilon = float(self._model.epsilon.numpy())
        return (1 - epsilon) * greedy + epsilon * allowed / allowed.sum(axis=1, keepdims=True)


class ExportedPolicy(ModelPolicy):
    """The same for a `tfrl.Policy`."""

    def __init__(self, policy: Any, log: Log, *, stochastic: bool = False) -> None:
        if policy.spaces is None:
            raise UsageError("This export has no manifest, so nothing says what its inputs mean.")
        super().__init__(policy, log, stochastic=stochastic)

    def __call__(self, raw: np.ndarray, offered: np.ndarray) -> np.ndarray:
        if not (leaf := self._model.interface.offered):
            return super().__call__(raw, offered)
        # It takes any number of candidates, and the log may offer more than it has ever seen.
        arrays = self._view.state(raw) | {leaf.name: self._view.candidates(offered)}
        arrays = {
            name: x.astype(self._model.interface.specs[name].dtype) for name, x in arrays.items()
        }
        outputs = self._model.run(
            arrays | {"action_mask": offered != NO_ACTION}, not self._stochastic
        )
        best = np.eye(offered.shape[1])[outputs["action"] - first_action(self._model.spaces)]
        return outputs["probabilities"] if self._stochastic else best  # type: ignore[no-any-return]

    def _probabilities(self, observation: Any, mask: np.ndarray | None) -> np.ndarray | None:
        outputs = self._model.predict(observation, action_mask=mask, deterministic=False)
        return outputs["probabilities"]  # type: ignore[no-any-return]


class RulePolicy(ModelPolicy):
    """The same for a function of one observation. `beside` is a policy that it is compared with."""

    def __init__(self, function: Any, log: Log, beside: Any = None) -> None:
        super().__init__(player_of(function, spaces_for_rule(log, beside), 1), log)

    def _action(self, observation: Any, mask: np.ndarray | None, count: int) -> Any:
        player, spaces = self._model, self._model.spaces
        mask = np.ones((count, 0), bool) if mask is None else mask
        leaves = spaces.observation_layout.flatten(observation)
        action = player.act(leaves, mask, player.first_state(count))
        return spaces.action_layout.unflatten([action[x] for x in spaces.action_layout.names])


def spaces_for_rule(log: Log, beside: Any = None) -> Spaces:
    """Those of the environment of the agent `beside`, or else those that fit the log."""
    known = spaces_known_to(beside)
    is_environments = known and (not known.features or origin_of(beside).get("has_env"))
    spaces = spaces_for(log, parametric=True, known=known if is_environments else None)
    assert spaces.features
    if not spaces.features.get("bounds_from_log"):
        return spaces
    # A rule may go beyond the actions that the log happens to hold.
    action = gymnasium.spaces.Box(-np.inf, np.inf, spaces.action.shape)
    return Spaces(spaces.observation, action, features=spaces.features, precise=spaces.precise)
