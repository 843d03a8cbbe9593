"""Lets a learning run's teacher take the decisions, until a version of its pupil replaces it."""

import collections
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.logs.outcomes import Outcome
from tfrl.logs.spaces import first_action
from tfrl.models.inputs import Arrays
from tfrl.runs.startup import load_tensorflow
from tfrl.server.instances import Instances
from tfrl.serving.interface import SpacesInterface
from tfrl.serving.names import action_names
from tfrl.serving.requests import as_listed
from tfrl.spaces.description import Spaces

if TYPE_CHECKING:
    from tfrl.training.players import Player

# As the manifest's `run.policy`, it marks an export that only gives the teacher its signatures.
TEACHER = "teacher"
_MAX_MEMORIES = 100_000


class ServedTeacher:
    """Asks `player` for one row at a time, and keeps its memory of each episode."""

    def __init__(self, player: "Player") -> None:
        self._player = player
        player.begin(np.random.default_rng(0))
        # By episode, the one that has been quiet for longest first.
        self._memories: collections.OrderedDict[str, Any] = collections.OrderedDict()
        # The episodes' latest decisions, since a report of an end names only that.
        self._episodes: collections.OrderedDict[str, str] = collections.OrderedDict()

    def act(self, interface: SpacesInterface, given: Instances) -> Arrays:
        """The action's outputs `[B, ...]`, as the policy's would be."""
        spaces, arrays = interface.spaces, given.arrays
        mask = interface.flat_mask(arrays) if spaces.masked else None
        mask = np.zeros((len(given.episodes), 0), bool) if mask is None else mask
        leaves = [arrays[x.name].astype(x.dtype) for x in spaces.observation_layout.leaves]
        answers = [
            self._answer(episode, [leaf[row : row + 1] for leaf in leaves], mask[row : row + 1])
            for row, episode in enumerate(given.episodes)
        ]
        layout, first = spaces.action_layout, first_action(spaces)
        outputs = {name: np.concatenate([own[name] for own in answers]) for name in layout.names}
        if names := action_names(spaces):
            outputs["action_name"] = np.array(names, object)[outputs["action"] - first]
        return as_listed(outputs, arrays, first)

    def decided(self, ids: Sequence[str], records: Sequence[Mapping[str, Any]]) -> None:
        for decision, record in zip(ids, records, strict=True):
            if record["episode"] in self._memories:
                _remember(self._episodes, decision, record["episode"])

    def reported(self, reports: Iterable[tuple[str, Outcome]]) -> None:
        """Forgets the episodes that have ended, whose ids may begin others."""
        for decision, outcome in reports:
            if outcome.terminated or outcome.truncated:
                self._memories.pop(self._episodes.pop(decision, ""), None)

    def _answer(self, episode: str | None, leaves: list[np.ndarray], mask: np.ndarray) -> Arrays:
        memory = self._memories.pop(episode or "", None)
        answer = self._player.act(
            leaves, mask, self._player.first_state(1) if memory is None else memory
        )
        if episode and self._player.state_size:
            _remember(self._memories, episode, np.array(answer["state"]))
        return answer


def served_teacher(given: str | None, stored: str | None, spaces: Spaces) -> ServedTeacher:
    """From the name that the user has `given`, or else the path that the run has `stored`."""
    if given is None and not os.path.isabs(stored or ""):
        raise UsageError(
            f"The run's teacher was {stored}, and tfrl imports nothing that a stored file names. "
            "Hand it in with --teacher=module:function."
        )
    load_tensorflow()
    from tfrl.runs.build import load_player
    from tfrl.training.players import player_of

    teacher = load_player(given or stored, "teacher")
    return ServedTeacher(player_of(teacher, spaces, 1, role="The teacher"))


def _remember(recent: collections.OrderedDict[str, Any], key: str, value: Any) -> None:
    recent[key] = value
    if len(recent) > _MAX_MEMORIES:
        recent.popitem(last=False)
