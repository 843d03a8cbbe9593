"""A trained model as the policy of an off-policy evaluation."""

import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.logs.log import NO_ACTION, Log
from tfrl.logs.view import LogView
from tfrl.models.actor_critic import ActorCriticModel
from tfrl.models.base import Model
from tfrl.models.parametric import ParametricQModel
from tfrl.models.pointer import without_padding
from tfrl.models.q import QModel
from tfrl.spaces.features import candidates_leaf


class ModelPolicy:
    """Gives a model's probabilities of the actions on offer in a log, or its continuous actions."""

    def __init__(self, model: Model, log: Log, *, stochastic: bool = False) -> None:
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
            best = np.where(allowed, scores, -np.inf).argmax(axis=1)
            return self._explore(np.eye(offered.shape[1])[best], allowed)
        observation, mask = view.inputs(raw, offered)
        if model.spaces.is_discrete and mask is None and offered.shape[1] < model.spaces.mask_size:
            # The policy may choose actions that this log never holds, and must not be excused.
            raise UsageError(
                f"The policy has {model.spaces.mask_size} actions, but {view.log.source} holds "
                f"only {offered.shape[1]}. Add a column of possible actions or an action mask."
            )
        if self._stochastic and isinstance(model, ActorCriticModel):
            policy, _, _ = model.policy_and_critic(observation, mask)
            every = policy.parts[0].probs.numpy()  # type: ignore[attr-defined]
            return np.take_along_axis(every, view.outputs(offered), axis=1) * allowed
        if (real := without_padding(model.spaces, observation, None)) is not None:
            allowed &= np.take_along_axis(real.numpy(), view.outputs(offered), axis=1)
        action = model.step(observation, action_mask=mask, deterministic=True).action
        layout = model.spaces.action_layout
        if not model.spaces.is_discrete:
            parts = [part.reshape(len(raw), -1) for part in layout.flatten(action)]
            return view.as_logged(np.hstack(parts))
        chosen = view.outputs(offered) == (action - layout.leaves[0].start)[:, None]
        return self._explore(chosen / chosen.sum(axis=1, keepdims=True), allowed)

    def _explore(self, greedy: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        if not (self._stochastic and isinstance(self._model, QModel)):
            return greedy
        epsilon = float(self._model.epsilon.numpy())
        return (1 - epsilon) * greedy + epsilon * allowed / allowed.sum(axis=1, keepdims=True)
