"""`plot` and `compare`: runs and their baselines, as curves and as a table."""

from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.figure import Figure

from tfrl.analysis.comparison import Comparison, compare_runs
from tfrl.analysis.figures import InlineFigure
from tfrl.analysis.plot import draw, save_figure
from tfrl.analysis.runs import RunInMemory, StoredRun, find_runs
from tfrl.console import quiet_until_tensorflow_is_loaded
from tfrl.errors import UsageError
from tfrl.files import PathLike


def plot(
    runs: Any,
    out: PathLike | None = None,
    *,
    metrics: str | Sequence[str] | None = None,
    x: str | None = None,
    smooth: int | None = None,
    group: bool = True,
    title: str | None = None,
    baseline: Any = None,
    **where: Any,
) -> Figure:
    """Learning curves, as a Matplotlib figure that a notebook shows inline.

    Args:
        runs: What `train` or `train_seeds` returned, a run directory or a folder of runs; or a
            list of any of these. A run without a directory has its episodes and evaluations.
        out: Also write the figure to this .png or .svg file.
        metrics: As for `tfrl.analysis.plot.plot_runs`, like the next four.
        x: What the horizontal axis counts.
        smooth: The points in a trailing mean.
        group: Whether seeds of one experiment become one curve.
        title: A heading.
        baseline: A function of an observation, a `Policy`, an agent or "random"; a list of them; or
            a mapping from names to them. Each plays the episodes that the runs were evaluated on,
            and is drawn as a level line.
        **where: `env`, `env_kwargs`, `wrappers`, `env_backend` or `opponent` for the baseline. By
            default the runs' own, but what is your own code must be handed in again.

    Returns:
        The figure, with a panel for each metric.

    Examples:
        >>> figure = tfrl.plot("runs/a", metrics=["return", "kl"])
    """
    found = _with_baselines(_find(runs), baseline, where)
    options: dict[str, Any] = {"metrics": metrics, "x": x, "smooth": smooth, "group": group}
    figure = draw(found, **options, title=title, figure_class=InlineFigure)
    if out is not None:
        save_figure(figure, out)
    return figure


def compare(run_dirs: Any, *, baseline: Any = None, **where: Any) -> Comparison:
    """The final scores of runs, with the seeds of each experiment joined as `tfrl plot` joins them.

    Args:
        run_dirs: Run directories, folders that hold some, or what `train` returned.
        baseline: As for `plot`. Each gets a row.
        **where: As for `plot`.

    Returns:
        A table to print. Its `rows` go from the highest score to the lowest.

    Examples:
        >>> table = tfrl.compare(["runs/a"], baseline=lambda obs: int(obs[2] + obs[3] > 0))
    """
    return compare_runs(_with_baselines(_find(run_dirs), baseline, where))


def _find(runs: Any) -> list[StoredRun]:
    given = list(runs) if isinstance(runs, Iterable) and not isinstance(runs, str) else [runs]
    if any(callable(run) or hasattr(run, "action_value") for run in given):
        raise UsageError("A function or a Policy has no history. Give it as baseline=.")
    folders = [getattr(run, "run_dir", run) for run in given]
    unstored = [RunInMemory(run) for run in given if getattr(run, "run_dir", run) is None]
    stored = [folder for folder in folders if folder is not None]
    return [*(find_runs(stored) if stored or not unstored else ()), *unstored]


def _with_baselines(runs: list[StoredRun], baseline: Any, where: dict[str, Any]) -> list[StoredRun]:
    if baseline is None:
        if given := [name for name, value in where.items() if value is not None]:
            raise UsageError(f"{given[0]} is unknown, or is for a baseline, and there is none.")
        return runs
    # Only playing needs TensorFlow.
    with quiet_until_tensorflow_is_loaded():
        from tfrl.review.baselines import play_baselines

    return [*runs, *play_baselines(runs, baseline, **where)]
