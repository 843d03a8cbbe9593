"""Finds runs, and tells which of them are seeds of one experiment."""

import dataclasses
import functools
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.analysis import AXES
from tfrl.errors import UsageError
from tfrl.files import PathLike
from tfrl.origins import origin_of
from tfrl.runs.datasets import DATASETS, PLACES
from tfrl.runs.directory import RunDirectory
from tfrl.runs.replacing import REPLACED
from tfrl.runs.tables import Columns, read_sheet

# These change what is logged and kept, and where the work is done, but not what is learned.
_BOOKKEEPING = {"eval_every", "eval_episodes", "log_every", "checkpoint_every", "keep_checkpoints"}
_BOOKKEEPING |= {"device", "ray_address", "worker_cpus", "checkpoint_seconds", "trackers"}
_BOOKKEEPING |= {"best_by"}
_RECENT_EPISODES = 100


class StoredRun:
    """The record and the logs of a run directory. Logs are read when first used."""

    def __init__(self, path: PathLike) -> None:
        self.path = _expanded(path)
        self.record = RunDirectory(path).description(kind=None)
        if "algorithm" not in self.record:
            raise UsageError(f"{self.path} was not made by `tfrl train`.")

    @functools.cached_property
    def episodes(self) -> Columns:
        return self._read("episodes.csv", "return", "length")

    @functools.cached_property
    def evaluations(self) -> Columns:
        return self._read("evaluations.csv", "mean_return", "mean_length")

    @functools.cached_property
    def metrics(self) -> Columns:
        return self._read("metrics.csv", "updates")

    @property
    def title(self) -> str:
        """The algorithm, and the environment or else the file that it learned from."""
        files = [Path(name).stem for name in map(_file_of, self._datasets.values()) if name]
        return " on ".join(
            filter(None, [self.record["algorithm"], self.record.get("env") or "".join(files[:1])])
        )

    @property
    def settings(self) -> dict[str, Any]:
        """What decides the run's outcome, apart from its seed and length."""
        merged = {**(self.record.get("run") or {}), **(self.record.get("settings") or {})}
        for dataset in self._datasets.values():
            reading = dataset["reading"]
            merged |= {name: value for name, value in reading.items() if name not in PLACES}
            # By content: a log may be moved, or replaced by another of the same name.
            merged[dataset["setting"]] = f"#{str(dataset['fingerprint'])[:8]}"
        merged["user_code"] = ",".join(self.record.get("user_code", ())) or None
        merged["transforms"] = ",".join(self.record.get("transforms", ())) or None
        eval_env = self.record.get("eval_env")
        merged["eval_env"] = "own" if eval_env == "" else eval_env
        merged["pretrained"] = bool(self.record.get("init_from"))
        return {name: value for name, value in merged.items() if name not in _BOOKKEEPING}

    @property
    def step_unit(self) -> str:
        """What the column `step` counts."""
        if "log" in self.record:
            return AXES["updates"]
        return "training sequences" if "text" in self.record else AXES["steps"]

    @property
    def last_step(self) -> int:
        tables = self.metrics, self.evaluations, self.episodes
        return int(max(np.nanmax(table.get("step", [0]), initial=0) for table in tables))

    @property
    def final_score(self) -> float | None:
        """The last evaluation's return, since the best would flatter; else recent episodes'."""
        for values in (
            self.evaluations.get("mean_return", np.empty(0))[-1:],
            self.episodes.get("return", np.empty(0))[-_RECENT_EPISODES:],
        ):
            if len(known := values[~np.isnan(values)]):
                return float(known.mean())
        return None

    @property
    def _datasets(self) -> dict[str, Any]:
        return {kind: self.record[kind] for kind in DATASETS if kind in self.record}

    def _read(self, name: str, *columns: str) -> Columns:
        table = read_sheet(self.path / name).numbers
        if table and (missing := {"seconds", *columns} - set(table)):
            raise UsageError(f"{self.path / name} has no column {min(missing)!r}.")
        return table


class RunInMemory(StoredRun):
    """What `tfrl.train` returned without a directory. It has kept no rows of metrics."""

    def __init__(self, run: Any) -> None:
        self.agent = run.agent
        self.record, rows = origin_of(run.agent), run.episodes.rows()
        self.path = Path(f"{self.title}, seed {self.record['seed']}")
        self.episodes = _columns(rows)
        steps = np.array([step for step, _ in run.trainer.evaluations], float)
        seconds = np.interp(steps, [0, *run.episodes.steps], [0, *run.episodes.seconds])
        self.evaluations = {"step": steps, "seconds": seconds} | _columns(
            run.trainer.evaluation_means
        )
        # Batches have one size, so this one row converts any step into updates.
        end = {"step": run.agent.steps, "seconds": run.trainer.seconds}
        self.metrics = _columns([end | {"updates": run.agent.updates}])


@dataclasses.dataclass(frozen=True)
class Experiment:
    """Runs that differ only in their seed."""

    label: str
    runs: list[StoredRun]


def find_runs(paths: PathLike | Iterable[PathLike]) -> list[StoredRun]:
    """Each path's run, or else every run below it; a run that is named twice counts once."""
    found: dict[Path, Path] = {}
    for path in map(_expanded, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if not path.is_dir():
            raise UsageError(f"{path} is not a folder. Name a run directory, or a folder of runs.")
        own = path / "run.json"
        below = (r for r in path.rglob("run.json") if REPLACED not in r.relative_to(path).parts)
        records = [own] if own.exists() else sorted(below)
        if not records:
            raise UsageError(f"{path} holds no run: there is no run.json in or below it.")
        for record in records:
            found.setdefault(record.parent.resolve(), record.parent)
    if not found:
        raise UsageError("Name at least one run directory.")
    return [StoredRun(path) for path in found.values()]


def group_seeds(runs: Sequence[StoredRun]) -> list[Experiment]:
    """Groups by algorithm, environment and settings; labels name the settings that differ."""
    groups: dict[str, list[StoredRun]] = {}
    for run in runs:
        groups.setdefault(json.dumps([run.title, run.settings], sort_keys=True), []).append(run)
    experiments = []
    for group in groups.values():
        if len({run.record.get("seed") for run in group}) < len(group):
            # With a seed repeated, the runs differ in something unrecorded, such as a model.
            experiments += separately(group)
            continue
        first = group[0]
        rivals = [run.settings for run in runs if run.title == first.title]
        differences = [
            f"{name}={_differing(value, rivals) if name == 'env_kwargs' else value}"
            for name, value in first.settings.items()
            if any(rival.get(name) != value for rival in rivals)
        ]
        experiments.append(Experiment(", ".join([first.title, *differences]), group))
    return experiments


def separately(runs: Sequence[StoredRun]) -> list[Experiment]:
    """One experiment for each run, labelled by its path."""
    return [Experiment(str(run.path), [run]) for run in runs]


def _differing(env_kwargs: dict[str, Any], rivals: list[dict[str, Any]]) -> dict[str, Any]:
    """Without the arguments that all `rivals` share: a picture must not show a password."""
    others = [rival.get("env_kwargs", {}).items() for rival in rivals]
    return dict(pair for pair in env_kwargs.items() if any(pair not in own for own in others))


def _columns(rows: Sequence[dict[str, float]]) -> Columns:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: np.array([row.get(name, np.nan) for row in rows], float) for name in names}


def _expanded(path: PathLike) -> Path:
    return Path(path).expanduser()


def _file_of(dataset: dict[str, Any]) -> str | None:
    return dataset["reading"].get(dataset["setting"])  # type: ignore[no-any-return]
