"""A run's logs as curves: choosing an axis, smoothing, and joining seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfrl.analysis.runs import StoredRun
from tfrl.analysis.statistics import Estimate, bootstrap_iqm
from tfrl.envs.infos import SUCCESS, column_name
from tfrl.runs.tables import Columns

SUCCESS_RATE = "success_rate"
_COUNTERS = ("step", "updates", "episodes", "seconds")
_MAX_GRID_POINTS = 400


class Curve(NamedTuple):
    """Finite points `[n]`, with `x` never decreasing."""

    x: np.ndarray
    y: np.ndarray


def logged_metrics(run: StoredRun) -> list[str]:
    return [name for name in run.metrics if name not in _COUNTERS]


def episode_metrics(run: StoredRun) -> list[str]:
    """What training episodes or evaluations measured. `info.` sets a key apart from a metric."""
    means = [name.removeprefix("mean_") for name in run.evaluations if name.startswith("mean_")]
    names = dict.fromkeys(["return", "length", *run.episodes, *means])
    keys = [
        f"info.{name}" if name in run.metrics else name
        for name in names
        if name not in ("step", "seconds")
    ]
    return keys + [SUCCESS_RATE] * (SUCCESS in names)


def limits_of(run: StoredRun) -> dict[str, float]:
    return dict((run.record.get("settings") or {}).get("cost_limits", {}))


def limit_on(run: StoredRun, metric: str) -> float | None:
    """The run's limit on one of its `episode_metrics`, if it has one."""
    for key, limit in limits_of(run).items():
        name = column_name(key)
        if metric == (f"info.{name}" if name in run.metrics else name):
            return limit
    return None


def training_curve(run: StoredRun, metric: str, axis: str) -> Curve:
    """One point for each episode if the metric is an episode's, or else for each logged row."""
    if metric in logged_metrics(run):
        return _curve(run, run.metrics, run.metrics[metric], axis)
    if metric == SUCCESS_RATE and SUCCESS in run.episodes:
        return _curve(run, run.episodes, (run.episodes[SUCCESS] > 0).astype(float), axis)
    table = run.episodes
    return _curve(run, table, table.get(metric, table.get(metric.removeprefix("info."))), axis)


def evaluation_curve(run: StoredRun, metric: str, axis: str) -> Curve:
    table = {} if metric in logged_metrics(run) else run.evaluations
    columns = [metric] * (metric == SUCCESS_RATE) + [
        f"mean_{metric}",
        f"mean_{metric.removeprefix('info.')}",
    ]
    return _curve(run, table, next((table[name] for name in columns if name in table), None), axis)


def smoothed(curve: Curve, window: int) -> Curve:
    """Each point becomes the mean of the last `window` points, or of as many as there are."""
    count = len(curve.y)
    if not count:
        return curve
    window = min(window, count)
    # Sums within blocks of one window, so that an outlier's rounding error ends with its window.
    blocks = np.pad(curve.y.astype(float), (window, -count % window)).reshape(-1, window)
    tails = np.cumsum(blocks[:-1, ::-1], axis=1)[:, ::-1]
    sums = (np.cumsum(blocks[1:], axis=1) + np.pad(tails[:, 1:], ((0, 0), (0, 1)))).ravel()[:count]
    return Curve(curve.x, sums / np.minimum(np.arange(1, count + 1), window))


def thinned(curve: Curve, most: int) -> Curve:
    """At most `most` points: the means of equally many neighbours."""
    if len(curve.x) <= most:
        return curve
    edges = np.linspace(0, len(curve.x), most + 1).astype(int)
    x, y = (np.add.reduceat(values, edges[:-1]) / np.diff(edges) for values in curve)
    return Curve(x, y)


def over_seeds(curves: Sequence[Curve]) -> tuple[np.ndarray, Estimate] | None:
    """A grid and the interquartile mean on it, where every curve has data; `None` if nowhere."""
    start, end = max(curve.x[0] for curve in curves), min(curve.x[-1] for curve in curves)
    if start > end:
        return None
    grid = np.unique(np.concatenate([curve.x for curve in curves]))
    grid = grid[(grid >= start) & (grid <= end)]
    if len(grid) > _MAX_GRID_POINTS:
        grid = np.linspace(start, end, _MAX_GRID_POINTS)
    return grid, bootstrap_iqm([np.interp(grid, *curve) for curve in curves])


def _curve(run: StoredRun, table: Columns, y: np.ndarray | None, axis: str) -> Curve:
    if y is None:
        return Curve(np.empty(0), np.empty(0))
    x = _positions(run, table, axis)
    kept = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    kept = kept[np.argsort(x[kept], kind="stable")]
    return Curve(x[kept], y[kept])


def _positions(run: StoredRun, table: Columns, axis: str) -> np.ndarray:
    steps = table["step"]
    if axis in ("steps", "seconds"):
        return steps if axis == "steps" else table["seconds"]
    if axis == "episodes":
        if table is run.episodes:
            return np.arange(1.0, len(steps) + 1)
        finished = np.searchsorted(np.sort(run.episodes.get("step", [])), steps, side="right")
        return np.where(np.isnan(steps), np.nan, finished)
    if table is run.metrics:
        return table["updates"]
    # A run on a log takes no steps, and only its clock relates evaluations to updates.
    clock, column = ("steps", "step") if np.any(steps > 0) else ("seconds", "seconds")
    known = _curve(run, run.metrics, run.metrics.get("updates"), clock)
    return np.interp(table[column], np.append(0, known.x), np.append(0, known.y))
