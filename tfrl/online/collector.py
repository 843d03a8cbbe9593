"""The collector that makes its batches from a journal."""

import functools
import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfrl.agents.base import Agent
from tfrl.agents.dagger import DAgger
from tfrl.agents.off_policy import OffPolicyAgent
from tfrl.configs.limits import cost_limits_of
from tfrl.configs.online import OnlineConfig
from tfrl.errors import UsageError, describe_error
from tfrl.logs.decision_files import Record
from tfrl.logs.outcomes import Outcome
from tfrl.models.q import QModel
from tfrl.online.backlog import Backlog
from tfrl.online.corrections import Corrections
from tfrl.online.journal import Journal
from tfrl.online.ledger import Ledger
from tfrl.online.records import Records
from tfrl.online.steps import Step, batch_of_steps
from tfrl.spaces.batch import Batch
from tfrl.teaching.lessons import label_names
from tfrl.training.collector import Collector, prepare_online
from tfrl.training.rollouts import Finished
from tfrl.training.teacher import Teacher

# Episodes enter a replay in pieces of this many spans. A span is a sample's n steps or frames.
_PIECE_SPANS = 8
_MEMORY_PIECE, _MAX_REPLAY_RESERVE = 64, 1024
_SAME_ACTION = 1e-6
_UNREADABLE = (UsageError, LookupError, TypeError, ValueError)


class JournalCollector(Collector):
    """Reads only as far as the next batch needs, so its batches depend on the journal alone.

    Attributes:
        ids: The decisions in the latest batch.
        give_way: Called between short stretches of Python, so that other threads need not wait.
        on_updating: Called as an update begins.
        ledger: The steps that still wait for a reward or a result.
    """

    def __init__(self, agent: Agent[Any, Any], journal: Journal, config: OnlineConfig) -> None:
        self._agent, self.journal, self.config = agent, journal, config
        self.records = Records(agent.spaces)
        # A replay's steps need no columns, and one keeps the pieces of episodes longest.
        has_replay = isinstance(agent, OffPolicyAgent)
        self.num_envs = 1 if has_replay else agent.config.num_envs
        prepare_online(agent, self.num_envs)
        self._length = agent.rollout_length(self.num_envs)
        self.steps_per_batch = self._length * self.num_envs
        self.step_info = tuple(dict.fromkeys(agent.config.step_info))
        self._costs = tuple(cost_limits_of(agent))
        self._labels = () if agent.guidance.teacher is None else label_names(agent.spaces)
        self.extras = (*agent.extras, *self._labels)
        only_clones = isinstance(agent, DAgger)
        # These need not know how likely an action was.
        self._takes_any_action = has_replay or only_clones or isinstance(agent.model, QModel)

        remembers = bool(agent.model.state_size)
        if has_replay:
            span = max(agent.config.n_step, agent.spaces.frame_stack)
            piece = _MEMORY_PIECE if remembers else _PIECE_SPANS * span * (span > 1)
        else:
            piece = self._length * remembers
        self._backlog = Backlog(
            self._length,
            self.num_envs,
            piece=piece,
            max_reserve=_MAX_REPLAY_RESERVE if has_replay else self.steps_per_batch,
            clears_memory=remembers and not has_replay,
        )
        needs_reward = not (agent.config.imitates or only_clones)
        self.ledger = Ledger(
            config, self.step_info, self._costs, needs_reward, self._settle, self._finish
        )
        self._corrections = None
        if (replay := getattr(agent, "replay", None)) is not None:
            self._corrections = Corrections(replay, self.num_envs, self.records, has_replay)
        self._counts = dict.fromkeys(("decisions", "reports", "learned", "left_out"), 0)
        self.ids: list[str] = []
        self.give_way: Callable[[], None] = lambda: None
        self.on_updating: Callable[[], None] = lambda: None
        self._ended: list[Finished] = []

    def counts(self) -> dict[str, int]:
        """The decisions and reports read so far. A decision is learned, left out or waiting."""
        return self._counts | {"waiting": len(self.ledger) + len(self._backlog)}

    @property
    def reports(self) -> int:
        return self._counts["reports"]

    def read_batch(self) -> bool:
        """Reads on until a batch is complete, or the journal ends. Returns whether one is."""
        while not (is_complete := self._backlog.has_batch(len(self.ledger.open))):
            self.give_way()
            if (entry := self.journal.read()) is None:
                break
            is_report, record = entry
            self._counts["reports" if is_report else "decisions"] += 1
            (self._read_report if is_report else self._read_decision)(record)
        if self._corrections:
            self._corrections.apply()
        return is_complete

    def collect(self) -> Batch:
        self.give_way()
        columns = self._backlog.take_columns()
        ids = [[step.id for step in column] for column in columns]
        if self._corrections:
            self._corrections.note_pushed(ids)
        self.ids = [decision for column in ids for decision in column]
        self._counts["learned"] += len(self.ids)
        if self._costs:
            # The batch holds pieces of episodes, and not the steps that were left out.
            self._agent.limits.episodes = [
                [*(infos[0][key] for key in self._costs), length]
                for _, _, length, *infos in self._ended
            ]
        self.give_way()
        return batch_of_steps(columns, self._length, self.records, self.step_info, self.extras)

    def learn(self, update: Callable[[], None]) -> float:
        self.give_way()
        self.on_updating()
        update()
        self.give_way()
        return 0.0

    def take_episodes(self) -> list[Finished]:
        ended, self._ended = self._ended, []
        return ended

    def metrics(self) -> dict[str, float]:
        counts = self.counts()
        return {"waiting_steps": counts["waiting"], "left_out_steps": counts["left_out"]}

    def state_dict(self) -> dict[str, Any]:
        return {
            "position": dict(self.journal.position),
            "counts": dict(self._counts),
            "finished": list(self._ended),
            "ledger": self.ledger.state_dict(),
            "backlog": self._backlog.state_dict(),
            "corrections": self._corrections and self._corrections.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.journal.position, self._counts = dict(state["position"]), dict(state["counts"])
        self._ended = list(map(tuple, state["finished"]))
        self.ledger.load_state_dict(state["ledger"])
        self._backlog.load_state_dict(state["backlog"])
        if self._corrections:
            self._corrections.load_state_dict(state["corrections"])

    def _read_decision(self, record: Record) -> None:
        try:
            step = Step.of(record, self.records, self._agent.model.state_size)
        except _UNREADABLE as error:
            self._counts["left_out"] += 1
            return _report_unreadable(record, error)
        name, advice = record.get("episode"), None
        if self._labels and self._labels[0] not in step.extras:
            earlier = self.ledger.open.get(name or "")
            advice = self._label(step, earlier and earlier.advice, record.get("teacher", False))
        self.ledger.decided(step, name, record["time"], record.get("memory"))
        if advice is not None and name is not None and name in self.ledger.open:
            self.ledger.open[name].advice = advice

    def _label(self, step: Step, memory: Any, is_teachers: bool) -> np.ndarray:
        """Asks the teacher about a server's decision. Returns its next memory."""
        teacher = self._teacher
        seen = self.records.for_teacher({name: x[None] for name, x in step.observation.items()})
        memory = teacher.first_memory(1) if memory is None else memory
        labels, memory = teacher.label(*seen, memory, self._agent.steps)
        step.extras |= {name: label[0] for name, label in labels.items()}
        if is_teachers:
            action = self.records.action_leaves(np.array([step.action]))
            as_own = teacher.as_outputs(action, action, "probs" in self.extras)
            step.log_prob = as_own["log_prob"]
            step.extras |= {"probs": as_own["probs"][0]} if "probs" in as_own else {}
        return memory  # type: ignore[no-any-return]

    @functools.cached_property
    def _teacher(self) -> Teacher:
        return Teacher(self._agent, 1)

    def _read_report(self, record: Record) -> None:
        try:
            decision = record["id"]
            queued = self._backlog.get(decision)
            step = queued or self.ledger.waiting(decision)
            report = self._outcome(record, step)
        except _UNREADABLE as error:
            return _report_unreadable(record, error)
        self.ledger.reported(decision, report, record["time"])
        if queued:
            queued.outcome = queued.outcome.then(report)
            if queued.result is None or not self._can_learn(queued):
                self._backlog.remove(queued)
                self._counts["left_out"] += 1
        elif step is None and self._corrections:
            self._corrections.add(decision, report)

    def _outcome(self, record: Record, step: Step | None) -> Outcome:
        """A report's line, with its action and its observation as a step holds them."""
        report = Outcome(**{name: record[name] for name in Outcome._fields if name in record})
        if report.action is not None:
            action = self.records.read_action(report.action, step.listed if step else {})
            report = report._replace(action=action)
        if report.next is not None:
            report = report._replace(next=self.records.read_observation(report.next))
        return report

    def _settle(self, step: Step, is_complete: bool) -> None:
        if is_complete and self._can_learn(step):
            self._backlog.add(step)
        else:
            self._counts["left_out"] += 1

    def _can_learn(self, step: Step) -> bool:
        if step.outcome.action == [] or not all(name in step.extras for name in self.extras):
            return False
        if self._takes_any_action:
            return True
        if (done := step.outcome.action) is not None:
            if not np.allclose(done, step.applied or step.action, 0, _SAME_ACTION):
                return False
            # The same action was confirmed, so its draw before clipping is what counts.
            step.outcome = step.outcome._replace(action=None)
        return step.log_prob is not None

    def _finish(self, total: float, length: int, info: Mapping[str, float]) -> None:
        last_step = self._agent.steps + min(len(self._backlog), self.steps_per_batch)
        self._ended.append((last_step, total, length, *([dict(info)] if info else [])))


def _report_unreadable(record: Record, error: Exception) -> None:
    message = "Skipped a line of the journal about %.60s, which does not fit this run: %.200s"
    logging.getLogger("tfrl").warning(message, record.get("id"), describe_error(error))
