"""The thread in which `Online` learns."""

import threading
import time
from typing import Any

from tfrl.errors import UsageError
from tfrl.logs.decision_files import DecisionWriter
from tfrl.online.collector import JournalCollector
from tfrl.online.decider import Decider
from tfrl.online.journal import FileJournal, MemoryJournal
from tfrl.online.learner import JOURNAL, POLL_SECONDS, OnlinePlan, Pace
from tfrl.origins import origin_of
from tfrl.serving.manifest import describe_spaces, new_manifest
from tfrl.training.trainer import Trainer

_SECONDS_PER_SYNC = 1.0
# How long the learner steps back for calls that are under way.
_PAUSE_SECONDS, _MAX_PAUSES = 5e-4, 6


class LearnerThread(Pace):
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
        self.lock, self.reports, self._reports_before_reading = threading.Lock(), 0, 0
        self._memory = MemoryJournal()
        self.writer: DecisionWriter | MemoryJournal = self._memory
        self._folder = plan.directory.path / JOURNAL if plan.directory else None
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
            remedy = " Open its run_dir again to go on." if self._folder else ""
            raise UsageError(f"This learner is closed.{remedy}")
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

    def on_train_begin(self, trainer: Trainer[Any]) -> None:
        self.trainer = trainer
        super().on_train_begin(trainer)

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
        if (lost := self._reports_before_reading - self.collector.reports) > 0:
            with self.lock:  # Their file was moved away, and `tell` must not wait for them.
                self.reports -= lost
        self._wake_tellers()
        self._sync_if_due()
        self._has_work.wait(POLL_SECONDS)
        self._has_work.clear()
        self._reports_before_reading = self.reports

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
