"""Learning curves as PNG or SVG. No pyplot, so no display and no global state."""

import contextlib
import logging
import math
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FixedLocator

from tfrl.analysis import AXES, curves
from tfrl.analysis.curves import Curve
from tfrl.analysis.figures import use_fonts_for_names
from tfrl.analysis.runs import Experiment, StoredRun, find_runs, group_seeds, separately
from tfrl.errors import UsageError, suggest
from tfrl.files import PathLike, atomic_path
from tfrl.training.criterion import Criterion

_SUFFIXES = (".png", ".svg")
_EPISODE_WINDOW = 20
_MAX_POINTS, _MAX_MARKERS = 2000, 40
_TRAINING: dict[str, Any] = {"linewidth": 1.5}
_EVALUATION: dict[str, Any] = {"linewidth": 1.2, "linestyle": "--", "marker": "o", "markersize": 4}
_LIMIT: dict[str, Any] = {"linewidth": 1.5, "linestyle": ":"}
_LIMIT_TICKS = (-1, 0, 1, 2, 5, 20, 100, 1000, 10_000)


def plot_runs(
    run_dirs: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    metrics: str | Sequence[str] | None = None,
    x: str | None = None,
    smooth: int | None = None,
    group: bool = True,
    title: str | None = None,
) -> Path:
    """Draws one panel for each metric into `out`, a .png or .svg file, and returns its path.

    Args:
        run_dirs: Run directories, or folders that hold some.
        out: The file to write or replace.
        metrics: `return`, `length`, `success_rate`, keys of `info` or columns of metrics.csv. By
            default the return, what `best_by` names and each limited cost, or the losses if no
            episode was played.
        x: `steps`, `episodes`, `seconds` or `updates`. By default steps, if any were taken.
        smooth: The points in a trailing mean of the training curves. By default 20 episodes,
            and 1 for other metrics.
        group: Whether seeds of one experiment become one curve with an interval.
        title: A heading.

    Returns:
        The path of `out`.

    Examples:
        >>> path = plot_runs("runs/a", "curves.png", x="seconds")
    """
    runs = find_runs(run_dirs)
    return save_figure(
        draw(runs, metrics=metrics, x=x, smooth=smooth, group=group, title=title), out
    )


def save_figure(figure: Figure, out: PathLike) -> Path:
    out = Path(out).expanduser()
    if out.suffix.lower() not in _SUFFIXES:
        raise UsageError(f"A plot's file name must end in {' or '.join(_SUFFIXES)}, got {out}.")
    with atomic_path(out) as scratch:
        figure.savefig(scratch, format=out.suffix[1:].lower(), dpi=120)
    return out


def draw_own_curve(run_dir: Path) -> None:
    """Writes a run's `curve.png`, unless the run is too short to have anything to draw."""
    with contextlib.suppress(UsageError):
        plot_runs([run_dir], run_dir / "curve.png")


def draw(
    runs: Sequence[StoredRun],
    *,
    metrics: str | Sequence[str] | None = None,
    x: str | None = None,
    smooth: int | None = None,
    group: bool = True,
    title: str | None = None,
    figure_class: type[Figure] = Figure,
) -> Figure:
    """The figure that `plot_runs` saves."""
    if smooth is not None and (not isinstance(smooth, int | np.integer) or smooth < 1):
        raise UsageError(f"smooth must be a whole number of points, at least 1, got {smooth!r}.")
    names, axis = _choose_metrics(runs, metrics), _choose_axis(runs, x)
    experiments = group_seeds(runs) if group else separately(runs)
    units = dict.fromkeys(run.step_unit for run in runs) if axis == "steps" else [AXES[axis]]
    colours = _colours(len(experiments))
    columns = 1 if len(names) == 1 else 2
    rows = math.ceil(len(names) / columns)
    size = (4 + 3 * columns, 0.9 + 2.9 * rows + 0.22 * len(experiments))
    figure = figure_class(figsize=size, layout="constrained")
    for index, metric in enumerate(names):
        panel = figure.add_subplot(rows, columns, index + 1)
        is_episodic = any(metric in curves.episode_metrics(run) for run in runs)
        window = smooth or (_EPISODE_WINDOW if is_episodic else 1)
        for experiment, colour in zip(experiments, colours, strict=True):
            _draw_experiment(panel, experiment, metric, axis, window, colour)
        _label_panel(panel, metric, " or ".join(units), window, is_episodic)
    labels = [textwrap.fill(_describe(experiment), 40 + 40 * columns) for experiment in experiments]
    handles = [Line2D([], [], color=colour, linewidth=3) for colour in colours]
    legend = figure.legend(handles, labels, loc="outside lower center", frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)
    if title:
        figure.suptitle(title, parse_math=False)
    use_fonts_for_names(figure)
    return figure


def _choose_metrics(runs: Sequence[StoredRun], asked: str | Sequence[str] | None) -> list[str]:
    names = [asked] if isinstance(asked, str) else list(asked or ())
    logged = list(dict.fromkeys(name for run in runs for name in curves.logged_metrics(run)))
    episodic = list(dict.fromkeys(name for run in runs for name in curves.episode_metrics(run)))
    if not names:
        tables = [table for run in runs for table in (run.episodes, run.evaluations)]
        has_played = any(len(table.get("step", ())) for table in tables)
        chosen = {
            Criterion((run.record.get("run") or {}).get("best_by", "return")).name for run in runs
        }
        chosen |= {name for run in runs for name in run.record.get("plotted", ())}
        chosen |= {x for x in episodic for run in runs if curves.limit_on(run, x) is not None}
        scores = [name for name in episodic if name == "return" or name in chosen]
        return ([] if has_played else [name for name in logged if "loss" in name]) or scores
    known = [*episodic, *logged]
    for name in names:
        if name not in known:
            hint = suggest(name, known)
            raise UsageError(f"No run logged {name!r}.{hint} Metrics: {', '.join(known)}.")
    return names


def _choose_axis(runs: Sequence[StoredRun], asked: str | None) -> str:
    if asked is None:
        steps = np.concatenate([run.metrics.get("step", []) for run in runs])
        return "updates" if len(steps) and not np.any(steps > 0) else "steps"
    if asked not in AXES:
        raise UsageError(f"x must be one of {', '.join(AXES)}, got {asked!r}.")
    return asked


def _colours(count: int) -> list[Any]:
    if count <= 10:
        return [colormaps["tab10"](index) for index in range(count)]
    return list(colormaps["turbo"](np.linspace(0, 1, count)))


def _draw_experiment(
    panel: Axes, experiment: Experiment, metric: str, axis: str, window: int, colour: Any
) -> None:
    raw = [curves.training_curve(run, metric, axis) for run in experiment.runs]
    if len(raw) == 1 and window > 1 and len(raw[0].x):
        panel.plot(*curves.thinned(raw[0], _MAX_POINTS), color=colour, alpha=0.18, linewidth=0.7)
    training = [curves.thinned(curves.smoothed(curve, window), _MAX_POINTS) for curve in raw]
    evaluation = [curves.evaluation_curve(run, metric, axis) for run in experiment.runs]
    for name, seeds, style in (
        ("training", training, _TRAINING),
        ("evaluation", evaluation, _EVALUATION),
    ):
        present = [curve for curve in seeds if len(curve.x)]
        if present and len(present) < len(seeds):
            logging.getLogger("tfrl").warning(
                "Only %d of the %d seeds of %s have a %s %s.",
                *(len(present), len(seeds), experiment.label, name, metric),
            )
        _draw_seeds(panel, present, {**style, "color": colour, "label": name})
    if (limit := curves.limit_on(experiment.runs[0], metric)) is not None:
        panel.axhline(limit, color=colour, label="limit", **_LIMIT)
        if limit > 0:  # Early costs are often so large that a linear axis would hide the limit.
            panel.set_yscale("symlog", linthresh=2 * limit, linscale=2)
            panel.yaxis.set_major_locator(FixedLocator([limit * x for x in _LIMIT_TICKS]))
            panel.yaxis.set_major_formatter("{x:g}")
            panel.autoscale(axis="y")


def _draw_seeds(panel: Axes, seeds: list[Curve], style: dict[str, Any]) -> None:
    if joined := len(seeds) > 1 and curves.over_seeds(seeds):
        grid, estimate = joined
        panel.fill_between(
            grid, estimate.low, estimate.high, color=style["color"], alpha=0.15, lw=0
        )
        seeds = [Curve(grid, estimate.value)]
    for curve in seeds:
        lone_point = {"marker": "o"} if len(curve.x) == 1 else {}
        every = math.ceil(len(curve.x) / _MAX_MARKERS)
        panel.plot(*curve, markevery=every, **{**style, **lone_point})


def _label_panel(panel: Axes, metric: str, unit: str, window: int, is_episodic: bool) -> None:
    mean = f", mean of {window} {'episodes' if is_episodic else 'rows'}" if window > 1 else ""
    panel.set_xlabel(unit)
    panel.set_ylabel(f"episode {metric}" if is_episodic else metric + mean, parse_math=False)
    panel.set_xlim(left=0)
    if panel.get_xlim()[1] >= 10_000:
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.grid(alpha=0.25)
    panel.spines[["top", "right"]].set_visible(False)
    drawn = {line.get_label() for line in panel.lines}
    if not drawn:
        panel.text(0.5, 0.5, "nothing logged yet", ha="center", transform=panel.transAxes)
    elif is_episodic:
        keys = {
            "training": (f"training{mean}", _TRAINING),
            "evaluation": ("evaluation", _EVALUATION),
            "limit": ("limit", _LIMIT),
        }
        handles = [
            Line2D([], [], color="0.3", label=label, **style)
            for name, (label, style) in keys.items()
            if name in drawn
        ]
        place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0}
        panel.legend(handles=handles, ncols=2, frameon=False, fontsize=9, **place)


def _describe(experiment: Experiment) -> str:
    if (seeds := len(experiment.runs)) == 1:
        return experiment.label
    return f"{experiment.label}: interquartile mean of {seeds} seeds, 95% interval"
