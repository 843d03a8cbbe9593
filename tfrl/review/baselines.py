"""A baseline's scores in the form of a run, so that plots and tables treat it like one."""

import contextlib
import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.analysis.runs import RunInMemory, StoredRun
from tfrl.multiagent.roster import Lineup
from tfrl.review.arena import Arena, open_player, player_name
from tfrl.review.stage import Stage
from tfrl.training.rollouts import evaluation_seed

_CLOCKS = ("step", "seconds", "updates")
# With the environment and the seed, these decide the episodes that a run is evaluated on.
_EPISODE_SETTINGS = ("eval_env", "env_kwargs", "wrappers", "opponent", "frozen")


class BaselineRun(StoredRun):
    """Has the same evaluation, `means`, at the start and at the end of `run`."""

    def __init__(self, name: str, run: StoredRun, means: Mapping[str, float]) -> None:
        self.path = Path(name)
        self.record = {"algorithm": name, "env": run.record["env"], "seed": run.record["seed"]}
        self._run = run
        self.episodes, self.metrics = _clocks(run.episodes), _clocks(run.metrics)
        tables = run.metrics, run.evaluations, run.episodes
        ends = {
            clock: np.array([0, max(np.nanmax(x.get(clock, [0]), initial=0) for x in tables)])
            for clock in ("step", "seconds")
        }
        self.evaluations = ends | {column: np.full(2, mean) for column, mean in means.items()}

    @property
    def settings(self) -> dict[str, Any]:
        return _episode_settings(self._run)

    @property
    def step_unit(self) -> str:
        return self._run.step_unit

    @property
    def last_step(self) -> int:
        return 0


def play_baselines(runs: Sequence[StoredRun], baseline: Any, **where: Any) -> list[StoredRun]:
    """Each baseline on the episodes that each run was evaluated on.

    `baseline` is one, a list, or a mapping from names. `where` goes to `Arena.of_run`.
    """
    if not isinstance(baseline, Mapping):
        each = baseline if isinstance(baseline, list | tuple) else [baseline]
        names = list(map(player_name, each))
        baseline = {
            name if names.count(name) == 1 else f"{name} {index + 1}": who
            for index, (name, who) in enumerate(zip(names, each, strict=True))
        }
    # Runs that share an environment and a seed share their episodes. The longest spans the line.
    distinct = {_episodes_key(run): run for run in sorted(runs, key=lambda run: run.last_step)}
    played: list[StoredRun] = []
    for name, given in baseline.items():
        who = open_player(given, "baseline")
        for run in distinct.values():
            count = run.record["run"]["eval_episodes"]
            seed = evaluation_seed(run.record["seed"])
            with contextlib.ExitStack() as cleanup:
                arena = _arena_for_baseline(run, where)
                result = Stage(who, arena, count, seed, cleanup, role="The baseline").play()
            played.append(BaselineRun(str(name), run, result.means()))
    return played


def _arena_for_baseline(run: StoredRun, where: Mapping[str, Any]) -> Arena:
    """Where `run` was evaluated. In a game, the baseline takes the sides that its policies had."""
    arena, spaces = Arena.of_run(run.record, **where), run.record["spaces"]
    if len(spaces.get("policies", ())) < 2:
        return arena
    lineup = Lineup.from_dict(spaces)
    sides = lineup.sides(lineup.policies.keys() - set(run.record["run"]["frozen"]))
    team = run.agent if isinstance(run, RunInMemory) else run.path
    return dataclasses.replace(arena, sides=sides, team=team)


def _episode_settings(run: StoredRun) -> dict[str, Any]:
    return {name: run.settings.get(name) for name in _EPISODE_SETTINGS}


def _episodes_key(run: StoredRun) -> str:
    record = run.record
    return json.dumps([record["env"], record["seed"], _episode_settings(run)], sort_keys=True)


def _clocks(table: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The columns that relate one axis of a plot to another."""
    return {name: column for name, column in table.items() if name in _CLOCKS}
