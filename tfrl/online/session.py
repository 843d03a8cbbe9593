"""`tfrl.Online`: decisions in the caller's threads, and learning in a thread of its own."""

import atexit
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np

from tfrl.envs.infos import describe_fault, number_at, numbers_in
from tfrl.errors import UsageError
from tfrl.files import PathLike
from tfrl.online.learner import OnlinePlan
from tfrl.online.thread import LearnerThread
from tfrl.runs.directory import RunDirectory
from tfrl.spaces.description import Spaces
from tfrl.training.callbacks import Callback
from tfrl.training.episodes import Episodes


class Decision(NamedTuple):
    """What `Online.ask` returns.

    Attributes:
        id: What `tell` takes.
        action: As the action space holds it.
        propensity: The chance of this action, if that space is `Discrete`.
        log_prob: Its logarithm, or for a Box the log-density in the action's own units.
    """

    id: str
    action: Any
    propensity: float | None
    log_prob: float | None


class Online:
    """Learns from a system that asks for decisions, and tells their outcomes later.

    Any thread may call `ask` and `tell`. Close it, or use it in a `with` block.

    Args:
        algo: As for `train`. A `run_dir` that goes on, or `init_from`, gives the first three.
        observation_space: A Gymnasium space.
        action_space: Likewise.
        masked: Whether `ask` takes an `action_mask`.
        run_dir: A folder for the run and its journal. If it holds one, that goes on.
        callbacks: `Callback`s, which are called in the learner's thread.
        **settings: `missing_reward`, `reward_timeout`, `episode_timeout`, and the arguments and
            settings of `train`. `steps` is the span of the schedules; learning goes on after it.

    Attributes:
        agent: What learns. Use it after `close`, or in a callback: until then its weights change.
        episodes: The finished episodes' `returns` and `lengths`.
        run_dir: Its folder, if it has one.

    Examples:
        >>> spaces = gym.spaces.Box(0, 1, (3,)), gym.spaces.Discrete(2)
        >>> with tfrl.Online("dqn", *spaces) as learner:
        ...     decision = learner.ask([0.2, 0.5, 0.1], episode_id="pump-3")
        ...     learner.tell(decision.id, 1.0, terminated=True)
    """

    def __init__(
        self,
        algo: Any = None,
        observation_space: gymnasium.Space[Any] | None = None,
        action_space: gymnasium.Space[Any] | None = None,
        *,
        masked: bool = False,
        run_dir: PathLike | None = None,
        callbacks: Sequence[Callback] | Callback | None = (),
        **settings: Any,
    ) -> None:
        directory = None if run_dir is None else RunDirectory(run_dir)
        make_spaces = None
        if observation_space is not None or action_space is not None:
            make_spaces = functools.partial(_spaces, observation_space, action_space, masked)
        plan = OnlinePlan.of(directory, algo, make_spaces, settings)
        if plan.plan.env.features:
            raise UsageError(
                "This policy reads a log's features by name. Let it learn with tfrl serve --learn."
            )
        self.run_dir = directory and directory.as_given()
        self._thread = thread = LearnerThread(plan, callbacks)
        atexit.register(self.close)
        try:
            thread.start()
        except BaseException:
            self.close()
            raise
        self.agent: Any = thread.trainer.agent
        self._records, self._step_info = thread.collector.records, thread.collector.step_info

    @property
    def episodes(self) -> Episodes:
        return self._thread.trainer.episodes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def ask(
        self, observation: Any, *, episode_id: str | int | None = None, action_mask: Any = None
    ) -> Decision:
        """Decides for one observation. It never waits for an update.

        Args:
            observation: It is also the result of the episode's previous decision.
            episode_id: Without one, the decision stands alone.
            action_mask: True for each allowed action.
        """
        thread, episode = self._thread, _episode_name(episode_id)
        arrays = self._records.checked(observation, action_mask)
        with thread.lock:
            thread.require_open()
            action, record, carried = thread.decider.decide(arrays, episode)
            (decision,) = thread.writer.write_decisions(thread.header, [record])
            thread.decider.keep(episode, decision, carried)
        propensity = record.get("propensity")
        log_prob = float(np.log(propensity)) if propensity else record.get("log_prob")
        return Decision(decision, action, propensity, log_prob)

    def tell(
        self,
        decision_id: str,
        reward: float | None = None,
        *,
        terminated: bool = False,
        truncated: bool = False,
        next_observation: Any = None,
        next_action_mask: Any = None,
        action: Any = None,
        info: Mapping[str, Any] | None = None,
    ) -> None:
        """Reports all or a part of an outcome. It waits while learning is over a batch behind.

        Args:
            decision_id: The `id` of a decision, from this process or an earlier one.
            reward: The latest one holds.
            terminated: The episode reached a state that is worth nothing.
            truncated: It was cut off. The step is learned from only with its `next_observation`.
            next_observation: The step's result, where no further `ask` will give it.
            next_action_mask: The mask of that observation.
            action: What was really done, if not the decision's action.
            info: As a step's `info`. A reward comes with the keys of `step_info` and `cost_limits`.
        """
        report = {"id": decision_id, "reward": _plain(reward)}
        report |= {"terminated": _plain(terminated), "truncated": _plain(truncated)}
        if next_observation is not None:
            report["next"] = self._records.observation(next_observation, next_action_mask)
        elif next_action_mask is not None:
            raise UsageError("next_action_mask needs next_observation.")
        if action is not None:
            report["action"] = self._records.action(action)
        if numbers := self._numbers(info, needs_all=reward is not None):
            report["info"] = numbers
        thread = self._thread
        with thread.lock:
            thread.require_open()
            if refused := thread.writer.write_rewards([report]):
                raise UsageError(refused[0])
            if terminated or truncated:
                thread.decider.end(decision_id)
            elif action is not None:
                thread.decider.overrule(decision_id, report["action"])
            thread.reports += 1
        thread.keep_up()

    def counts(self) -> dict[str, int]:
        """The `decisions` and `reports` read so far; and the `learned`, `left_out`, `waiting`."""
        return self._thread.collector.counts()

    def close(self) -> None:
        """Learns every batch that is complete, and saves the run. Open episodes stay open there."""
        atexit.unregister(self.close)
        self._thread.finish()

    def _numbers(self, info: Any, needs_all: bool) -> dict[str, float]:
        if not isinstance(info, Mapping | None):
            raise UsageError(f"info must be a dict, got {info!r:.60}.")
        numbers = {key: x for key, x in numbers_in(info).items() if np.isfinite(x)} if info else {}
        for key in self._step_info:
            value = number_at(info, key)
            if np.isfinite(value):
                numbers[key] = value
            elif needs_all or np.isinf(value):
                raise UsageError(f"tell got {describe_fault(key, value).removesuffix(',')}.")
        return numbers


def _spaces(observation: Any, action: Any, masked: bool, encode: Any) -> Spaces:
    for name, space in (("observation_space", observation), ("action_space", action)):
        if not isinstance(space, gymnasium.Space):
            raise UsageError(f"{name} must be a Gymnasium space, got {space!r:.60}.")
    return Spaces(observation, action, masked=masked, encode=encode)


def _episode_name(episode_id: Any) -> str | None:
    if episode_id is None:
        return None
    is_name = isinstance(episode_id, str | int | np.integer) and not isinstance(episode_id, bool)
    if not is_name or episode_id == "":
        raise UsageError(f"episode_id must be text or a whole number, got {episode_id!r:.60}.")
    return str(episode_id)


def _plain(value: Any) -> Any:
    """NumPy's scalars as Python's."""
    is_one = isinstance(value, np.generic | np.ndarray) and value.size == 1
    return value.item() if is_one else value
