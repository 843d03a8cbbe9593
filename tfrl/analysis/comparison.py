"""A table of experiments' final scores."""

import dataclasses
import json
import os
from collections.abc import Sequence
from typing import Any

from tfrl.analysis.runs import Experiment, StoredRun, group_seeds
from tfrl.analysis.statistics import FEW_SEEDS, bootstrap_iqm


@dataclasses.dataclass(frozen=True)
class ComparisonRow:
    """Runs that differ only in their seed.

    Attributes:
        path: The folder that holds them.
        title: Their algorithm, and what it learned from.
        steps: How far each run got.
        scores: Each run's last evaluation, or else the mean of its last 100 episodes.
        iqm: The interquartile mean of `scores`, or `None` without any.
        interval: Its 95% bootstrap interval, or `None` with fewer than two scores.
        settings: Those in which they differ from another row.
    """

    path: str
    title: str
    steps: list[int]
    scores: list[float]
    iqm: float | None
    interval: tuple[float, float] | None
    settings: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """`rows` are ordered from the highest score to the lowest. It prints as a table."""

    rows: list[ComparisonRow]

    def __str__(self) -> str:
        header = ["Runs", "Experiment", "Seeds", "Steps", "Score", "95% interval", "Settings"]
        table = [header, *map(_cells, self.rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        if any(1 < len(row.scores) < FEW_SEEDS for row in self.rows):
            lines.append(f"With fewer than {FEW_SEEDS} seeds, an interval is too narrow.")
        return "\n".join(lines)


def compare_runs(runs: Sequence[StoredRun]) -> Comparison:
    experiments = group_seeds(runs)
    settings = [experiment.runs[0].settings for experiment in experiments]
    rows = [_row(experiment, settings) for experiment in experiments]
    return Comparison(sorted(rows, key=lambda row: (row.iqm is None, -(row.iqm or 0))))


def _row(experiment: Experiment, rivals: list[dict[str, Any]]) -> ComparisonRow:
    runs = experiment.runs
    scores = [score for run in runs if (score := run.final_score) is not None]
    iqm, low, high = map(float, bootstrap_iqm(scores)) if scores else (None, 0.0, 0.0)
    return ComparisonRow(
        os.path.relpath(os.path.commonpath([run.path.absolute() for run in runs])),
        runs[0].title,
        [run.last_step for run in runs],
        scores,
        iqm,
        (low, high) if len(scores) > 1 else None,
        {k: v for k, v in runs[0].settings.items() if any(r.get(k, v) != v for r in rivals)},
    )


def _cells(row: ComparisonRow) -> list[str]:
    shortest, longest = min(row.steps), max(row.steps)
    return [
        row.path,
        row.title,
        str(len(row.scores)),
        f"{longest:,}" if shortest == longest else f"{shortest:,} to {longest:,}",
        "" if row.iqm is None else f"{row.iqm:.6g}",
        "" if row.interval is None else "{:.6g} to {:.6g}".format(*row.interval),
        " ".join(f"{k}={json.dumps(v, separators=(',', ':'))}" for k, v in row.settings.items()),
    ]
