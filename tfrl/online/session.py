"""`tfrl.Online`: decisions in the caller's threads, and learning in a thread of its own."""

import atexit
import functools
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np

from tfrl.envs.infos import describe_fault, number_at, numbers_in
from tfrl.errors import UsageError
from tfrl.files import PathLike
from tfrl.logs.decision_files import DecisionWriter
from tfrl.online.collector import JournalCollector
from tfrl.online.decider import Decider
from tfrl.online.journal import FileJournal, MemoryJournal
from tfrl.online.learner import JOURNAL, POLL_SECONDS, OnlinePlan, Pace
from tfrl.origins import origin_of
from tfrl.runs.directory import RunDirectory
from tfrl.serving.manifest import describe_spaces, new_manifest
from tfrl.spaces.description import Spaces
from tfrl.training.callbacks import Callback
from tfrl.training.episodes import Episodes
from tfrl.training.trainer import Trainer

_SECONDS_PER_SYNC = 1.0
# How long the learner steps back for calls that are under way.
_PAUSE_SECONDS, _MAX_PAUSES = 5e-4, 6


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
        self._loop = loop = _Loop(plan, callbacks)
        atexit.register(self.close)
        try:
            loop.start()
        except BaseException:
            self.close()
            raise
        self.agent: Any = loop.trainer.agent
        self._records, self._step_info = loop.collector.records, loop.collector.step_info

    @property
    def episodes(self) -> Episodes:
        return self._loop.trainer.episodes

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
        loop, episode = self._loop, _episode_name(episode_id)
        arrays = self._records.checked(observation, action_mask)
        with loop.lock:
            loop.require_open()
            action, record, carried = loop.decider.decide(arrays, episode)
            (decision,) = loop.writer.write_decisions(loop.header, [record])
            loop.decider.keep(episode, decision, carried)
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
        loop = self._loop
        with loop.lock:
            loop.require_open()
            if refused := loop.writer.write_rewards([report]):
                raise UsageError(refused[0])
            if terminated or truncated:
                loop.decider.end(decision_id)
            elif action is not None:
                loop.decider.overrule(decision_id, report["action"])
            loop.reports += 1
        loop.keep_up()

    def counts(self) -> dict[str, int]:
        """The `decisions` and `reports` read so far; and the `learned`, `left_out`, `waiting`."""
        return self._loop.collector.counts()

    def close(self) -> None:
        """Learns every batch that is complete, and saves the run. Open episodes stay open there."""
        atexit.unregister(self.close)
        self._loop.finish()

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


class _Loop(Pace):
    """The learner's thread, and what it shares with the callers'.

    Attributes:
        lock: Held while a caller decides or writes, and while the decider takes new weights.
        reports: How many the journal holds.
    """

    trainer: Trainer[Any]
    collector: JournalCollector
    decider: Decider
    header: dict[str, Any]

    def __init__(self, plan: OnlinePlan, callbacks: Any) -> None:
        super().__init__(threading.Event())
        self._plan, self._callbacks = plan, callbacks
        self.lock, self.reports = threading.Lock(), 0
        self._memory = MemoryJournal()
        self.writer: DecisionWriter | MemoryJournal = self._memory
        self._folder: Path | None = plan.directory and plan.directory.path / JOURNAL
        self._thread = threading.Thread(target=self._run, name="tfrl-learner", daemon=True)
        self._is_ready, self._has_work = threading.Event(), threading.Event()
        self._progress = threading.Condition()
        self._has_ended, self._synced = False, 0.0
        self._error: BaseException | None = None

    def start(self) -> None:
        """Returns once all that an earlier process wrote has been learned from again."""
        self._thread.start()
        self._is_ready.wait()
        if self._has_ended:
            self.finish()
            raise UsageError(f"The run stopped as it began, because {self.trainer.stop_reason}.")

    def require_open(self) -> None:
        if self.stop.is_set():
            raise UsageError("This learner is closed. Open its run_dir again to go on.")
        if self._has_ended:  # Learning has stopped or failed, and the policy goes on deciding.
            self._memory.clear()

    def keep_up(self) -> None:
        """Waits while more reports are unread than a batch has steps. Raises if learning failed."""
        collector = self.collector
        if self.reports - collector.reports >= collector.steps_per_batch:
            self._has_work.set()
            with self._progress:
                self._progress.wait_for(self._is_within_a_batch)
        if self._error:
            raise self._error

    def finish(self) -> None:
        with self.lock:
            self.stop.set()
        self._has_work.set()
        self._thread.join()
        self.writer.sync()
        error, self._error = self._error, None
        if error:
            raise error

    def on_settled(self, trainer: Trainer[Any], metrics: dict[str, float]) -> None:
        if self._is_ready.is_set():
            self._give_way()
            weights = self.decider.read_weights()
            self._give_way()
            with self.lock:
                self.decider.take(*weights)
        self._sync_if_due()
        super().on_settled(trainer, metrics)

    def wait(self, trainer: Trainer[Any]) -> None:
        if not self._is_ready.is_set():
            self._open(trainer)
        self._wake_tellers()
        self._sync_if_due()
        self._has_work.wait(POLL_SECONDS)
        self._has_work.clear()

    def _open(self, trainer: Trainer[Any]) -> None:
        assert isinstance(trainer.collector, JournalCollector)
        agent, self.collector = trainer.agent, trainer.collector
        self.decider, self.reports = Decider(agent, self.collector), self.collector.reports
        manifest = new_manifest("policy", "agent", 1, origin_of(agent))
        manifest |= describe_spaces(agent.spaces) | {"action_names": None}
        self.header = {"version": 1, "manifest": manifest}
        if self._folder:
            self.writer = DecisionWriter(self._folder, self._plan.config.missing_reward)
        self.collector.give_way, self.collector.on_updating = self._give_way, self._wake_tellers
        self._is_ready.set()

    def on_train_begin(self, trainer: Trainer[Any]) -> None:
        self.trainer = trainer
        super().on_train_begin(trainer)

    def _give_way(self) -> None:
        """A caller lets go of the GIL for its network and its writes, and needs it back."""
        for _ in range(_MAX_PAUSES):
            if not self.lock.locked():
                return
            time.sleep(_PAUSE_SECONDS)

    def _wake_tellers(self) -> None:
        with self._progress:
            self._progress.notify_all()

    def _sync_if_due(self) -> None:
        if time.monotonic() > self._synced + _SECONDS_PER_SYNC:
            self.writer.sync()
            self._synced = time.monotonic()

    def _is_within_a_batch(self) -> bool:
        collector = self.collector
        return self._has_ended or self.reports - collector.reports <= collector.steps_per_batch

    def _run(self) -> None:
        try:
            journal = FileJournal(self._folder) if self._folder else self._memory
            self._plan.run(journal, self, self._callbacks)
        except BaseException as error:
            self._error = error
        finally:
            self._has_ended = True
            self._is_ready.set()
            self._wake_tellers()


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
