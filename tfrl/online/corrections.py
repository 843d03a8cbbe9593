"""Changes the steps in a replay whose outcomes were reported again."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.logs.outcomes import Outcome
from tfrl.online.records import ALLOWED, Records
from tfrl.replay.buffer import Replay
from tfrl.replay.ring import scatter


class Corrections:
    """Knows which decision each slot of `replay` holds, at eight bytes a step.

    Args:
        takes_actions: Whether the algorithm can learn from an action that it did not choose.
    """

    def __init__(self, replay: Replay, width: int, records: Records, takes_actions: bool) -> None:
        self._replay, self._records, self._takes_actions = replay, records, takes_actions
        self._keys = np.zeros((replay.rows, width), np.uint64)
        self._written = [0] * width
        self._due: dict[int, Outcome] = {}

    def note_pushed(self, columns: Sequence[Sequence[str]]) -> None:
        """Hears the ids in each column of the batch that the replay gets next."""
        for place, ids in enumerate(columns):
            rows = (self._written[place] + np.arange(len(ids))) % len(self._keys)
            self._keys[rows, place] = np.array([_key(decision) for decision in ids], np.uint64)
            self._written[place] += len(ids)

    def add(self, decision: str, report: Outcome) -> None:
        key = _key(decision)
        self._due[key] = self._due[key].then(report) if key in self._due else report

    def apply(self) -> None:
        """Writes what was added, with one search of the replay. Steps that it lacks are skipped."""
        if not self._due:
            return
        due, self._due = self._due, {}
        keys = self._keys[: max(self._written)].ravel()
        changes: dict[str, dict[int, Any]] = {}
        for slot in np.flatnonzero(np.isin(keys, np.array(list(due), np.uint64))).tolist():
            for name, value in self._columns(due[int(keys[slot])]).items():
                changes.setdefault(name, {})[slot] = value
        variables = self._replay.named_variables
        for name in changes.keys() & variables.keys():
            values = np.array(list(changes[name].values()))
            scatter(variables[name], tf.constant(list(changes[name])), tf.constant(values))

    def state_dict(self) -> dict[str, Any]:
        return {"keys": self._keys[: max(self._written)].copy(), "written": list(self._written)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._keys[: len(state["keys"])], self._written = state["keys"], list(state["written"])

    def _columns(self, report: Outcome) -> dict[str, Any]:
        """What `report` says, by the names of the replay's variables."""
        columns: dict[str, Any] = {
            f"info/{key}": value for key, value in (report.info or {}).items()
        }
        if report.reward is not None:
            columns["reward"] = report.reward
        if report.terminated:
            columns["terminated"] = True
        if report.action is not None and self._takes_actions and not self._records.lists_actions:
            leaves = self._records.action_leaves(np.array(report.action))
            columns |= dict(zip(self._records.spaces.action_layout.names, leaves, strict=True))
        for name, array in (report.next or {}).items():
            columns["next/mask" if name == ALLOWED else f"next/{name}"] = array
        return columns


def _key(decision: str) -> int:
    """An id's random token plus its number."""
    token, _, number = decision.partition("-")
    return (int(token, 16) + int(number)) % 2**64
