"""`cost_limits` inside an agent: a critic and a Lagrange multiplier for each cost."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.configs.limits import EVALUATED_COSTS
from tfrl.envs.infos import column_name
from tfrl.errors import UsageError
from tfrl.models.history import Role
from tfrl.models.values import Values
from tfrl.ops.control import Metrics
from tfrl.optim.rates import CRITIC_RATE
from tfrl.optim.stand_in import StandIn
from tfrl.optim.target import Target
from tfrl.replay.samples import Transitions
from tfrl.spaces.batch import Batch
from tfrl.spaces.layout import map_structure
from tfrl.state import State
from tfrl.transforms.base import Transform
from tfrl.transforms.cost_controller import CostController, Units

# The run's length in steps, where nobody has planned one.
_LEAST_HORIZON = 100_000
# One critic's `output(observation, action, training, state=)`, as `[B, ...]`.
Output = Callable[..., tf.Tensor]


class CostCritic(StandIn):
    """The agent's critic with other weights. It learns one cost as a negative reward."""

    def __init__(self, agent: Any, key: str, outputs: Callable[[bool], Any]) -> None:
        super().__init__(agent.model, outputs)
        self.key, self.name, self._rates = key, column_name(key), agent.optimization.rates
        agent.track(self.weights, name="cost_critic")
        self.optimizer = agent.make_optimizer(
            self.trainable, f"the loss of {key}'s critic", name="cost_optimizer", rate=CRITIC_RATE
        )

    def knob(self, kind: str) -> tf.Tensor:
        """This cost's "multiplier", "_weight" or "_unit" in the present update."""
        return self._rates.current[f"{kind}_{self.name}"]

    def reward(self, steps: Batch | Transitions) -> tf.Tensor:
        """What it learns from. For a replay's sample, that is the sum over its `n_step` steps."""
        return steps.info[f"_reward_{self.name}"]

    def descend(self, tape: tf.GradientTape, loss: tf.Tensor, skip: Any = False) -> Metrics:
        self.optimizer.minimize(tape, loss, None, skip)
        return {f"critic_loss_{self.name}": loss}


class CostLimits(Transform):
    """Turns limits on costs into a penalty: the policy ascends `(Q + sum w C) / (1 + sum m)`.

    C is a `CostCritic`, m its multiplier from the `CostController`, and w is m in the units of Q.
    Without limits it is false, has no critics, and changes nothing.

    Attributes:
        evaluated: The fields of a `CostReport` on the agent's present weights, if there is one.
        episodes: The costs and the length of each episode that has ended since the last batch. A
            collector sets them if its batches hold `interrupted` pieces of episodes.
    """

    def __init__(self, limits: Mapping[str, float]) -> None:
        self._limits = dict(limits)
        self.critics: list[CostCritic] = []
        self.evaluated: dict[str, Any] | None = None
        self.episodes: list[list[float]] = []
        self._is_used = False

    def __bool__(self) -> bool:
        return bool(self._limits)

    # On the host.

    def setup(self, agent: Any) -> None:
        if agent.source.is_fixed or not self.critics:
            raise _unsupported(agent)
        self._agent, limits = agent, list(self._limits.values())
        self._controller = agent.add_state(
            "cost_controller", CostController(agent.num_envs, limits)
        )
        units = Units(agent.num_envs, len(limits) + 1, agent.config.gamma)
        self._units = agent.add_state("cost_units", units)
        agent.add_state("cost_limits", self)

    def control(self, batch: Batch) -> dict[str, float]:
        """Takes a fresh `[T, N]` batch of arrays, and gives the knobs of its update."""
        if not self:
            return {}
        agent, controller, config = self._agent, self._controller, self._agent.config
        self.evaluated = None
        costs, valid = self._costs_of(batch), np.asarray(batch.valid)
        signals = np.concatenate([costs, np.asarray(batch.reward)[..., None]], -1)
        if batch.interrupted is None:
            self._units.observe(signals, np.asarray(batch.continues), valid)
            episodes = controller.finished(costs, np.asarray(batch.done), valid)
        else:
            self._units.observe(signals, batch.continues | batch.interrupted, valid)
            episodes, self.episodes = np.reshape(self.episodes, (-1, len(self._limits) + 1)), []
        # Until the policy learns, no multiplier changes its costs.
        waiting = getattr(config, "learning_starts", 0), agent.guidance.lengths()["hold_steps"]
        if agent.steps >= max(waiting):
            horizon = agent.schedule_steps or max(agent.steps, _LEAST_HORIZON)
            controller.control(episodes, horizon, agent.progress(agent.steps))

        *units, reward_unit = self._units.sizes() / config.return_spread
        reward_unit = 1.0 if config.normalize_rewards else reward_unit
        knobs: dict[str, float] = {}
        for index, critic in enumerate(self.critics):
            multiplier = controller.multipliers[index]
            own = {"multiplier": multiplier, "_weight": multiplier * reward_unit}
            own |= {"_unit": units[index], "set_point": controller.set_point[index]}
            knobs |= {f"{kind}_{critic.name}": float(value) for kind, value in own.items()}
        return knobs

    def correct(self, costs: Mapping[str, float]) -> None:
        """Takes the mean episode costs of the deterministic policy."""
        evaluated = np.array([costs[key] for key in self._limits])
        self._controller.correct(evaluated, self._agent.progress(self._agent.steps))

    def state_dict(self) -> State:
        """Part of the agent's `policy_state` too, so that it stays with the weights."""
        return {EVALUATED_COSTS: self.evaluated} if self.evaluated else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.evaluated = state.get(EVALUATED_COSTS)

    # In compiled code.

    def make_critics(self, agent: Any, outputs: Callable[[bool], Any]) -> None:
        """For an agent's `setup`: copies the weights behind its critic's `outputs(training)`."""
        self.critics = [CostCritic(agent, key, outputs) for key in self._limits]

    def apply(self, batch: Batch, seed: tf.Tensor) -> tuple[Batch, Metrics]:
        config, rewards = self._agent.config, {}
        for critic in self.critics:
            reward = tf.where(batch.valid, -batch.info[critic.key] / critic.knob("_unit"), 0.0)
            if self._agent.replays:
                # A transition keeps the info of its first step, so that must hold the sum.
                later = tf.pad(reward, [[0, config.n_step], [0, 0]])
                for ahead in range(1, config.n_step):
                    reward += config.gamma**ahead * later[ahead : ahead + reward.shape[0]]
            rewards[f"_reward_{critic.name}"] = reward
        return batch.replace(info=batch.info | rewards), {}

    def penalty(self, value: Callable[[CostCritic], tf.Tensor]) -> Any:
        """`sum w C`, where `value` gives each C."""
        self._is_used = True
        return sum(critic.knob("_weight") * value(critic) for critic in self.critics)

    def blend(self, own: tf.Tensor, value: Callable[[CostCritic], tf.Tensor]) -> tf.Tensor:
        """A value or advantage of the reward, with those of the costs. Its size stays the same."""
        if not self:
            return own
        total = 1 + sum(critic.knob("multiplier") for critic in self.critics)
        return (own + self.penalty(value)) / total

    def require_use(self) -> None:
        """Follows the tracing of an update, which may be a subclass's own."""
        if self and not self._is_used and not tf.executing_eagerly():
            raise _unsupported(self._agent)

    def _costs_of(self, batch: Batch) -> np.ndarray:
        for key in self._limits:
            if key not in batch.info:
                raise UsageError(f"cost_limits names {key!r}, which batch.info lacks.")
            if not np.isfinite(batch.info[key]).all():
                raise UsageError(f"The batch's cost {key!r} holds NaN or infinity.")
        return np.stack([batch.info[key] for key in self._limits], -1, dtype=float)


class ReplayCostLimits(CostLimits):
    """For an agent with a replay: each cost's critic is a Q-function that learns from samples."""

    def make_q_critics(
        self, agent: Any, output: Output, action: Any, values: Values, *, has_target: bool
    ) -> None:
        """`action` is an example, for one row. Without a target, `output` normalises its batch."""
        if not self:
            return
        # Not `values` itself: a transform stores any layer that it holds, and the model has it.
        self._output, self._mean, self._loss = output, values.mean, values.loss
        observation = agent.model.example_observation(1)
        self.make_critics(agent, lambda training: output(observation, action, training))
        self._targets: dict[CostCritic, Target] = {}
        for critic in self.critics if has_target else ():
            self._targets[critic] = agent.add_state("cost_target", Target(critic.weights))
        # The penalty's weights, as they were when the targets were.
        self._old_weights = tf.Variable(tf.zeros(len(self.critics)), trainable=False)
        agent.track({"old": self._old_weights}, name="cost_weights")

    def learn(self, sample: Transitions, action: Any, next_action: Any) -> Metrics:
        """Moves each critic towards `reward + discount * C(next_observation, next_action)`."""
        metrics: Metrics = {}
        now, after = (sample.observation, action), (sample.next_observation, next_action)
        for critic in self.critics:
            if self._targets:
                next_value = self._next_value(critic, *after)
                with tf.GradientTape() as tape, critic.active():
                    output = self._output(*now, True)
            else:
                with tf.GradientTape() as tape, critic.active():
                    output, next_output = self._as_one_batch(now, after)
                next_value = self._mean(next_output)
            target = critic.reward(sample) + sample.discount * next_value
            with tape:
                loss = tf.reduce_mean(self._loss(output, target) * sample.weight)
            metrics |= critic.descend(tape, loss)
        return metrics

    def follow(self, share: Any) -> None:
        """Moves the critics' targets, as `Target.follow` does."""
        for critic in self.critics:
            self._targets[critic].follow(share)
        if self:
            weights = tf.stack([critic.knob("_weight") for critic in self.critics])
            self._old_weights.assign(share * weights + (1 - share) * self._old_weights)

    def penalized(self, q: tf.Tensor, observation: Any, action: Any) -> tf.Tensor:
        """What the policy ascends in place of `q [B]`, the reward's value of these actions."""

        def value(critic: CostCritic) -> tf.Tensor:
            with critic.active():
                return self._mean(self._output(observation, action, False))

        return self.blend(q, value)

    def target_penalty(self, sample: Transitions, next_action: Any) -> tf.Tensor:
        """What joins the target `[B]` of a Q-function that is its own policy, and so learns both.

        Its target network holds the future costs at the weights of its last copy. The critics
        put that right, so a new multiplier acts at once and not after many copies.
        """
        penalty = self.penalty(lambda critic: critic.reward(sample))
        for critic, old in zip(self.critics, tf.unstack(self._old_weights), strict=True):
            future = self._next_value(critic, sample.next_observation, next_action)
            penalty += (critic.knob("_weight") - old) * sample.discount * future
        return penalty

    def _as_one_batch(self, *pairs: tuple[Any, Any]) -> list[tf.Tensor]:
        """The outputs for each pair of observations and actions, under one batch's statistics."""
        recall = functools.partial(self._agent.model.recall, role=Role.CRITIC)
        parts = [(*recall(observation), action) for observation, action in pairs]
        observation, memory, action = map_structure(lambda *x: tf.concat(x, 0), *parts)
        return tf.split(self._output(observation, action, True, **memory), len(pairs))

    def _next_value(self, critic: CostCritic, observation: Any, action: Any) -> tf.Tensor:
        with critic.trailing(self._targets[critic]):
            return self._mean(self._output(observation, action, False))


def _unsupported(agent: Any) -> UsageError:
    where = " from a log" if agent.source.is_fixed else ""
    return UsageError(
        f"{type(agent).__name__} cannot keep cost_limits{where}: its update does not use them. "
        "Train ppo, sac, crossq, td3 or dqn in an environment."
    )
