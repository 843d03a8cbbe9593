"""Takes decisions and rewards to the versions, the log, the trial and the metrics."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tfrl.configs.online import OnlineConfig
from tfrl.errors import UsageError
from tfrl.logs.decision_files import DecisionWriter
from tfrl.logs.outcomes import Outcome, read_report
from tfrl.models.inputs import Arrays
from tfrl.online.journal import Entry, FileJournal
from tfrl.server.metrics import Metrics
from tfrl.server.payloads import require_known
from tfrl.server.servable import Servable
from tfrl.server.supervisor import Supervisor
from tfrl.server.teacher import ServedTeacher
from tfrl.server.trial_folder import TrialFolder
from tfrl.server.trials import Trials
from tfrl.server.watcher import Watcher
from tfrl.spaces.description import Spaces

_REPORT_FIELDS = ("id", "reward", "terminated", "truncated", "action", "next_observation", "info")
_logger = logging.getLogger("tfrl")


class Traffic:
    """All that the server does with the versions at `export`, apart from HTTP.

    Args:
        trial_share: Without it, each new version takes over at once.
        learner: The process that publishes the versions, if there is one.
        teacher: As for `Servable`.
    """

    def __init__(
        self,
        export: Path,
        log: DecisionWriter | None,
        waiting: OnlineConfig,
        *,
        seed: int | None = None,
        trial_share: float | None = None,
        learner: Supervisor | None = None,
        teacher: Callable[[Spaces], ServedTeacher] | None = None,
    ) -> None:
        self.log, self.metrics = log, Metrics(waiting.missing_reward)
        self.trials: Trials | None = None
        self._learner, self._folder = learner, TrialFolder(export)

        def load(path: Path) -> Servable:
            return Servable(
                path, log, seed, metrics=self.metrics, learning=bool(learner), teacher=teacher
            )

        if trial_share is None:
            self._watcher = Watcher(export, load, is_atomic=bool(learner))
            self._require_tried(self._watcher.loaded[0])
        else:
            self._folder.lock()
            self._watcher = Watcher(
                export, lambda path: load(self._folder.keep(path)), is_atomic=bool(learner)
            )
            self.trials = Trials(self._watcher.loaded[0], trial_share, waiting, seed)
            if state := self._folder.read():
                copies = [load(self._folder.path / name) for name in state["copies"]]
                self.trials.restore(state, copies, self._lines_since)
            self._advance_trials()()
        self._add_gauges()

    @property
    def loaded(self) -> tuple[Servable, ...]:
        """The current version, and then any other that a request may name."""
        return (self.trials or self._watcher).loaded

    @property
    def has_separate_rows(self) -> bool:
        """Whether an instance gets the same kind of answer whatever others are in its request."""
        current, *others = self.loaded
        return current.has_separate_rows and not (self.trials and others)

    def predict(self, signature_name: str, instances: list[Any], named: Servable | None) -> Arrays:
        if self.trials:
            return self.trials.predict(signature_name, instances, named)
        return (named or self._watcher.loaded[0]).predict(signature_name, instances)

    def report(self, entries: list[Any]) -> dict[int, str]:
        """Records the sound entries of a request. Returns why the others were not, by index."""
        assert self.log
        refused: dict[int, str] = {}
        reports: dict[int, tuple[str, Outcome]] = {}
        for index, entry in enumerate(entries):
            try:
                reports[index] = self._read_report(entry)
            except UsageError as error:
                refused[index] = str(error)
        indices = list(reports)
        lines = [{"id": decision, **outcome.given()} for decision, outcome in reports.values()]
        for place, why in self.log.write_rewards(lines).items():
            refused[indices[place]] = why
            del reports[indices[place]]
        self.metrics.reported(reports.values())
        self.metrics.refused.inc(len(refused))
        if self.trials:
            self.trials.reported(reports.values())
        for teacher in filter(None, (servable.teacher for servable in self.loaded)):
            teacher.reported(reports.values())
        return dict(sorted(refused.items()))

    def health(self) -> dict[str, Any]:
        learner = {"learner": self._learner.status} if self._learner else {}
        return {"status": "ok", "version": self.loaded[0].version, **learner}

    async def keep_up(self) -> None:
        """Syncs the log, restarts the learner, takes up a new version and judges the trial."""
        jobs = [self.sync, *([self._learner.keep_running] if self._learner else [])]
        for job in (*jobs, self._watcher.refresh):
            with _tried_again():
                await asyncio.to_thread(job)
        if self.trials:
            with _tried_again():
                await asyncio.to_thread(self._advance_trials())

    def sync(self) -> None:
        if self.log:
            self.log.sync()

    def _read_report(self, entry: Any) -> tuple[str, Outcome]:
        """Checks an entry, and puts its action and its observation as the log holds them."""
        current = self.loaded[0]
        if isinstance(entry, Mapping):
            require_known(entry, _REPORT_FIELDS, "field")
            entry = dict(entry)
            if entry.get("action") is not None:
                entry["action"] = current.logged_action(entry["action"])
            if (observation := entry.pop("next_observation", None)) is not None:
                entry["next"] = current.logged_observation(observation)
        decision, outcome = read_report(entry)
        if outcome.reward is not None and (self.trials or self._learner):
            needed = [name for servable in self.loaded for name in servable.cost_limits]
            needed += current.run["settings"]["step_info"] if self._learner else ()
            for name in needed:
                if name not in (outcome.info or ()):
                    raise UsageError(f"info lacks {name!r}, of the run's cost_limits or step_info.")
        return decision, outcome

    def _advance_trials(self) -> Callable[[], None]:
        """Returns the job that stores their new state."""
        assert self.trials
        newest = self._watcher.loaded[0]
        self.trials.advance(newest)
        state = self.trials.state(self._folder.path)
        in_use = [servable.path for servable in (newest, *self.trials.loaded)]
        return lambda: self._folder.write(state, in_use)

    def _lines_since(self, time: float) -> Iterator[Entry]:
        assert self.log
        return iter(FileJournal.since(self.log.folder, time).read, None)

    def _require_tried(self, newest: Servable) -> None:
        if (state := self._folder.read()) and state["current"] != newest.id:
            raise UsageError(
                f"Version {newest.version} has not won a trial. Give --trial_share to go on with "
                f"the version that has, or delete {self._folder.path} to serve this one."
            )

    def _add_gauges(self) -> None:
        gauge = self.metrics.gauge
        gauge("version", "The current version.", lambda: self.loaded[0].version)
        if trials := self.trials:
            meaning = "The version on trial, or 0."
            gauge("trial_version", meaning, lambda: getattr(trials.candidate, "version", 0))
        if learner := self._learner:
            gauge("learner_up", "Whether the learner runs.", lambda: learner.status == "running")
            gauge("learner_restarts", "How often it was started again.", lambda: learner.restarts)
            meaning = "The steps that the newest version has learned from."
            gauge("learner_steps", meaning, lambda: self._watcher.loaded[0].run["steps"])


@contextlib.contextmanager
def _tried_again() -> Iterator[None]:
    try:
        yield
    except Exception:
        _logger.exception("A background job failed, and will be tried again.")
