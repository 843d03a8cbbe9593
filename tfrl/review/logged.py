"""A log's states as a player would have met them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from tfrl.estimators.agent_policy import spaces_for_rule
from tfrl.estimators.reading import OwnLog, arguments_for, without_ignored
from tfrl.logs import Log, read_log
from tfrl.logs.spaces import in_listed_order
from tfrl.logs.view import LogView
from tfrl.models.inputs import Arrays
from tfrl.review.inputs import States
from tfrl.review.probe import BATCH
from tfrl.spaces.actions import box_scale
from tfrl.training.players import player_of, spaces_known_to


def is_log(source: Any) -> bool:
    """Whether `source` is something that `read_log` reads, and so no environment."""
    if isinstance(source, str) and source not in gymnasium.registry:
        is_file = os.path.exists(os.path.expanduser(source)) or Path(source).suffix[1:].isalpha()
        return source.startswith("minari:") or (is_file and ":" not in Path(source).name)
    return isinstance(source, Log | os.PathLike | Mapping | list) or hasattr(source, "columns")


class LoggedStates:
    """`who` before a log, which is read as its own log was unless `reading` says otherwise."""

    def __init__(self, who: Any, data: Any, reading: Mapping[str, Any]) -> None:
        own = [own] if (own := OwnLog.of(who)) else []
        log = data if isinstance(data, Log) else read_log(data, **arguments_for(own, reading, []))
        log = without_ignored(log, own)
        spaces = spaces_known_to(who) or spaces_for_rule(log)
        self.log = in_listed_order(log, spaces)
        self.view = LogView(self.log, spaces)
        self.player = player_of(who, spaces, BATCH)
        self.player.begin(np.random.default_rng(0))

    def sample(self, count: int, seed: int) -> tuple[np.ndarray, States]:
        """At most `count` rows of the log in a random order, and their states."""
        log, rng = self.log, np.random.default_rng(seed)
        if self.player.state_size:
            # A memory needs an episode from its start, so whole ones are drawn.
            drawn = rng.permutation(log.num_episodes)
            enough = np.searchsorted(np.cumsum(log.lengths[drawn]), 10 * count) + 1
            rows = np.flatnonzero(np.isin(log.episode, drawn[:enough]))
        else:
            rows = rng.permutation(len(log))[:count]
        kept = rng.permutation(len(rows))[:count]
        return rows[kept], self.at(rows).take(kept)

    def logged_action(self, rows: np.ndarray) -> Arrays:
        """By leaf, as an environment would take it."""
        layout, action = self.player.spaces.action_layout, {}
        for leaf, part in zip(
            layout.leaves, layout.flatten(self.view.batch(rows).action), strict=True
        ):
            scale = box_scale(leaf) if leaf.is_box else None
            action[leaf.name] = (
                scale.centre + scale.radius * part if scale else part + leaf.start
            )[:, 0]
        return action

    def at(self, rows: np.ndarray) -> States:
        """For a player with memory, `rows` must be whole episodes in their order."""
        log, player = self.log, self.player
        index = log.state_index[rows]
        observation, mask = self.view.inputs(log.states[index], log.offered(index))
        if mask is None:
            mask = np.ones((len(rows), player.spaces.mask_size * player.spaces.masked), bool)
        leaves = player.spaces.observation_layout.flatten(observation)
        states = States([*leaves, mask, player.first_state(len(rows))])
        if player.state_size:
            self._fill_memory(states, log.step[rows])
        return states

    def _fill_memory(self, states: States, step: np.ndarray) -> None:
        has_next = np.append(np.diff(step) == 1, False)
        now = np.flatnonzero(step == 0)
        while len(now := now[has_next[now]]):
            for rows in np.array_split(now, -(-len(now) // BATCH)):
                *observation, mask, memory = states.take(rows).with_own_memory().arrays
                states.arrays[-1][rows + 1] = self.player.act(observation, mask, memory)["state"]
            now = now + 1
