"""A run that learns from a journal, in this process or beside the server that writes it."""

import dataclasses
import functools
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.agents.base import Agent
from tfrl.configs.online import OnlineConfig
from tfrl.configs.run import EnvConfig
from tfrl.errors import UsageError
from tfrl.estimators.unseen import LEARNED_LOGS, LearnedLog
from tfrl.files import PathLike
from tfrl.online.collector import JournalCollector
from tfrl.online.journal import FileJournal, Journal
from tfrl.runs.build import Run, run_plan
from tfrl.runs.directory import RunDirectory
from tfrl.runs.plan import Plan
from tfrl.runs.planning import plan_run
from tfrl.runs.request import Request, split_settings
from tfrl.runs.tasks.environment import EnvironmentTask
from tfrl.spaces.description import Spaces
from tfrl.training.callbacks import Callback, callback_list
from tfrl.training.trainer import Trainer

JOURNAL = "journal"
POLL_SECONDS = 0.05
_NEED_ENVIRONMENT = (*EnvConfig.fields(), "num_workers", "hindsight", "data", "policies")


def learn_from_journal(
    run_dir: PathLike,
    *,
    stop: threading.Event,
    journal: PathLike | None = None,
    algo: Any = None,
    spaces: Spaces | None = None,
    callbacks: Sequence[Callback] = (),
    on_idle: Callable[[Trainer[Any]], None] | None = None,
    **settings: Any,
) -> Run:
    """Learns from what another process appends to the folder `journal`, until `stop` is set.

    A `run_dir` that holds such a run goes on from its last checkpoint, with the same batches as
    before it was killed. `on_idle` is called while the journal has nothing new. The other
    arguments are those of `tfrl.Online`.
    """
    directory = RunDirectory(run_dir)
    plan = OnlinePlan.of(directory, algo, spaces.encoded if spaces else None, settings)
    if getattr(plan.plan.settings, "critic_only", ()):
        remedy = "tfrl.Online, whose ask takes the whole observation"
        if plan.plan.env.features:  # Online refuses a run that comes from a log.
            remedy = "tfrl.train in an environment, and this run as init_from"
        raise UsageError(
            "A server's requests lack the keys of critic_only, so its journal cannot train the "
            f"critics. Learn with {remedy}."
        )
    files = FileJournal(directory.path / JOURNAL if journal is None else Path(journal))
    return plan.run(files, Pace(stop, on_idle), callbacks)


class Pace(Callback):
    """Holds the trainer until the journal has a batch; ends it once none is left after `stop`."""

    changes_weights, logs_episodes = False, False

    def __init__(
        self, stop: threading.Event, on_idle: Callable[[Trainer[Any]], None] | None = None
    ) -> None:
        self.stop, self._on_idle = stop, on_idle

    def on_train_begin(self, trainer: Trainer[Any]) -> None:
        # The run's length is the span of its schedules. A live system goes on after that.
        trainer.target = sys.maxsize
        self.on_settled(trainer, {})

    def on_settled(self, trainer: Trainer[Any], metrics: dict[str, float]) -> None:
        assert isinstance(trainer.collector, JournalCollector)
        while trainer.stop_reason is None:
            is_last_look = self.stop.is_set()
            if trainer.collector.read_batch():
                return
            if is_last_look:
                trainer.stop("it was closed")
            else:
                self.wait(trainer)

    def wait(self, trainer: Trainer[Any]) -> None:
        """Called whenever all of the journal has been read."""
        if self._on_idle:
            self._on_idle(trainer)
        self.stop.wait(POLL_SECONDS)


@dataclasses.dataclass(frozen=True)
class OnlinePlan:
    """A `Plan` whose `env` is only its `Spaces`."""

    plan: Plan
    config: OnlineConfig
    directory: RunDirectory | None
    resumes: bool

    @classmethod
    def of(
        cls,
        directory: RunDirectory | None,
        algo: Any,
        make_spaces: Callable[[Any], Spaces] | None,
        settings: Mapping[str, Any],
    ) -> "OnlinePlan":
        """`make_spaces` takes the setting `encode`. What is `None` comes from an earlier run."""
        own, settings = split_settings(settings, OnlineConfig.fields())
        if unused := [name for name in _NEED_ENVIRONMENT if settings.get(name)]:
            raise UsageError(f"{unused[0]} does not apply where a system asks for its decisions.")
        stored = directory.description() if directory and directory.holds_run() else None
        if stored is not None:
            _require_resumable(directory, stored, settings.get("steps"))
            own = stored["online"] | own
        parent = settings.get("init_from")
        earlier = stored or (RunDirectory(parent).description() if parent else {})
        if not earlier and (algo is None or make_spaces is None):
            raise UsageError("A new run needs an algorithm, an observation and an action space.")
        if make_spaces:
            spaces = make_spaces(settings.get("encode") or earlier.get("spaces", {}).get("encode"))
        else:
            spaces = Spaces.from_dict(earlier["spaces"])
        if stored is not None:
            spaces = _stored_spaces(stored, spaces)
        else:
            algo = algo or earlier["algorithm"]
            settings = _new_run_defaults(settings) | settings
        request = Request.of(algo=algo, env=spaces, **settings)
        plan = plan_run(request, directory, stored is not None)
        if plan.run.eval_every and plan.eval_env is None:
            raise UsageError("Evaluations need a simulator. Give eval_env, or set eval_every=0.")
        return cls(plan, OnlineConfig.from_dict(own), directory, stored is not None)

    def run(self, journal: Journal, pace: Pace, callbacks: Sequence[Callback]) -> Run:
        return run_plan(
            self.plan,
            self.directory,
            resume=self.resumes,
            callbacks=[*callback_list(callbacks), _AddLast(pace)],
            progress=False,
            open_task=functools.partial(_JournalTask, journal, self.config),
        )


class _AddLast(Callback):
    """Puts the pace after the run's own callbacks, so that all is saved before it waits."""

    changes_weights = False

    def __init__(self, pace: Pace) -> None:
        self._pace = pace

    def on_train_begin(self, trainer: Trainer[Any]) -> None:
        trainer.callbacks.append(self._pace)


class _Callers(NamedTuple):
    """Stands where a run has its environments."""

    spaces: Spaces
    wrapper_names: tuple[str, ...] = ()


class _JournalTask(EnvironmentTask):
    def __init__(
        self, journal: Journal, config: OnlineConfig, *arguments: Any, **more: Any
    ) -> None:
        self._journal, self._config = journal, config
        super().__init__(*arguments, **more)
        self.findings["online"] = config.to_dict()

    def open_envs(self) -> Any:
        return _Callers(self.plan.env)

    def collector(self, learner: Agent[Any, Any]) -> JournalCollector:
        super().collector(learner)
        # So that `ope` gives no verdict on the journal that the policy learned from.
        if all(log.rows or log.fingerprint for log in LEARNED_LOGS[learner.model]):
            LEARNED_LOGS[learner.model].append(LearnedLog(None))
        return JournalCollector(learner, self._journal, self._config)


def _require_resumable(directory: Any, stored: Mapping[str, Any], steps: Any) -> None:
    if "online" not in stored:
        raise UsageError(
            f"{directory} holds a run that did not learn online. Give it as init_from, with a new "
            "run_dir."
        )
    if steps is not None and steps < stored["steps"]:
        raise UsageError(f"The run's schedules span {stored['steps']:,} steps, and cannot shrink.")


def _stored_spaces(stored: Mapping[str, Any], given: Spaces) -> Spaces:
    spaces = Spaces.from_dict(stored["spaces"])
    spaces.require_same(given, "the run", "this call")
    if given.masked and not spaces.masked:
        raise UsageError("The run was made without masked=True. Start a new one with init_from.")
    return spaces


def _new_run_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    defaults: dict[str, Any] = {} if given.get("eval_env") is not None else {"eval_every": 0}
    if given.get("steps") is None and "preset" not in given:
        # Without a known length, a falling rate would end all learning at an arbitrary step.
        defaults["preset"] = {"learning_rate_schedule": "constant"}
    return defaults
