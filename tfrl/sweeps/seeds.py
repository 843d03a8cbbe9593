"""One plan on several seeds: a run for each, and their interquartile mean."""

import contextlib
import dataclasses
import json
import logging
import numbers
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfrl.analysis.curves import limits_of
from tfrl.analysis.plot import draw_own_curve, plot_runs
from tfrl.analysis.runs import StoredRun
from tfrl.analysis.statistics import FEW_SEEDS, bootstrap_iqm
from tfrl.errors import TfrlError, UsageError
from tfrl.files import PathLike, write_text
from tfrl.runs.directory import RunDirectory
from tfrl.runs.exit_status import USER_ERROR
from tfrl.runs.plan import Plan
from tfrl.runs.planning import resumed_plan
from tfrl.runs.request import Request
from tfrl.runs.startup import tensorflow_variables
from tfrl.runs.trackers.clients import sweep_member
from tfrl.sweeps.folders import SweepFolder, new_folder
from tfrl.sweeps.jobs import Job, run_jobs
from tfrl.sweeps.sending import pickled_call
from tfrl.training.cost_report import CostReport

RECORD = "seeds.json"
_log = logging.getLogger("tfrl")


@dataclasses.dataclass(frozen=True)
class SeedsResult:
    """What `train_seeds` returns. It prints as a report.

    Attributes:
        run_dir: Holds the run `seed-N` and its `seed-N.log` for each of `seeds`.
        scores: By seed: the last evaluation's mean return, or else the last 100 episodes'.
        errors: By seed: why it failed.
        iqm: The interquartile mean of the scores, or `None` without any.
        interval: Its 95% bootstrap interval.
        costs: By seed: how its last evaluation stood to any `cost_limits`.
    """

    run_dir: Path
    seeds: list[int]
    scores: dict[int, float]
    errors: dict[int, str]
    iqm: float | None
    interval: tuple[float, float] | None
    costs: dict[int, CostReport] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        lines = [f"Seed {seed}: {self._outcome(seed)}" for seed in self.seeds]
        if self.interval:
            low, high = self.interval
            lines.append(
                f"Final return over {len(self.scores)} of {len(self.seeds)} seeds: interquartile "
                f"mean {self.iqm:.6g}, 95% interval {low:.6g} to {high:.6g}."
            )
            if len(self.scores) < FEW_SEEDS:
                lines.append(f"With fewer than {FEW_SEEDS} seeds, that interval is too narrow.")
        if (curves := self.run_dir / "curves.png").exists():
            lines.append(f"Wrote {curves}")
        return "\n".join(lines)

    def _outcome(self, seed: int) -> str:
        if seed in self.errors:
            return f"failed. {self.errors[seed]} See {_log_file(self.run_dir, seed)}."
        if costs := self.costs.get(seed):
            return f"{self.scores[seed]:.6g}, {costs}{'' if costs.is_within else ': over a limit'}"
        has_score = seed in self.scores
        return f"{self.scores[seed]:.6g}" if has_score else "no evaluation and no finished episode."


class Seeds:
    """Checks a request for many seeds, and plans each. On resuming, `seeds` are further ones."""

    def __init__(
        self,
        request: Request,
        seeds: Iterable[int] | None,
        run_dir: PathLike | None,
        *,
        resume: bool,
        overwrite: bool = False,
        threads: int | None = None,
    ) -> None:
        if resume and run_dir is None:
            raise UsageError("Resuming needs the run_dir of the seeds.")
        path = new_folder("runs", request) if run_dir is None else Path(run_dir).expanduser()
        if request.seed is not None:
            raise UsageError(
                f"Give --seed or --seeds. To resume one seed alone, give --run_dir={path}/seed-N."
            )
        if resume and not (path / RECORD).exists():
            raise UsageError(f"{path} has no {RECORD}: it was not started with --seeds.")
        given = [] if seeds is None else _checked(seeds)
        self._folder = folder = SweepFolder(
            path / RECORD,
            "run_dir",
            request,
            resume=resume,
            overwrite=overwrite,
            threads=threads,
            needs={"seeds": list},
        )
        if seeds is None and not resume:
            raise UsageError("Name the seeds to train, as in --seeds=0,1,2 or seeds=[0, 1, 2].")
        seeds = _checked(dict.fromkeys([*folder.record.get("seeds", ()), *given]))
        self._is_new = not resume
        self._plans = {seed: self._plan(seed) for seed in seeds}
        self._variables = tensorflow_variables(folder.plan, folder.record.get("threads"))

    def run(
        self, parallel: int | None = None, callbacks: Sequence[Any] = (), progress: bool = True
    ) -> SeedsResult:
        """Trains or resumes each seed in a process of its own. A failure stops no other."""
        if parallel is not None and not (isinstance(parallel, int) and parallel >= 1):
            raise UsageError(f"parallel must be a whole number of at least 1, got {parallel!r}.")
        path, seeds = self._folder.path, list(self._plans)
        jobs = [
            Job(
                pickled_call(
                    _train_seed, plan, _run_folder(path, seed).absolute(), callbacks, progress
                ),
                _log_file(path, seed).absolute(),
                self._variables,
            )
            for seed, plan in self._plans.items()
        ]
        self._folder.save(self._folder.plan, seeds=seeds)
        _log.info("Training %d seeds in %s, each with its log.", len(seeds), path)
        try:
            statuses = self._run_jobs(jobs, parallel)
            if set(statuses.values()) == {USER_ERROR} and not self._has_begun():
                raise UsageError(_last_words(_log_file(path, seeds[0]), USER_ERROR))
        except TfrlError:
            # As with one seed, a mistake leaves the folder free for the corrected call.
            if self._is_new and not self._has_begun():
                for file in (path / RECORD, *(_log_file(path, seed) for seed in seeds)):
                    file.unlink(missing_ok=True)
            raise
        failed = {seed: statuses[seed] for seed in seeds if statuses[seed]}
        errors = {seed: _last_words(_log_file(path, seed), failed[seed]) for seed in failed}
        return summarize(path, seeds, errors)

    def _plan(self, seed: int) -> Plan:
        own, shared = RunDirectory(_run_folder(self._folder.path, seed)), self._folder.plan
        if self._is_new:
            return shared.replace(seed=seed)
        if not own.holds_run():
            own.require_unused()
            return shared.replace(seed=seed)
        plan = resumed_plan(own.description(kind=None), self._folder.request)
        return plan.replace(steps=max(plan.steps, shared.steps))

    def _run_jobs(self, jobs: Sequence[Job], parallel: int | None) -> dict[int, int]:
        seeds, statuses = list(self._plans), {}
        address = self._folder.record.get("ray_address")
        with contextlib.closing(run_jobs(jobs, parallel, address)) as ends:
            for index, status in ends:
                statuses[seeds[index]] = status
                verb = "failed" if status else "finished"
                _log.info("Seed %d %s (%d of %d).", seeds[index], verb, len(statuses), len(seeds))
        return statuses

    def _has_begun(self) -> bool:
        return any(self._folder.path.glob("*/run.json"))


def summarize(folder: Path, seeds: Sequence[int], errors: Mapping[int, str]) -> SeedsResult:
    """Writes summary.json and curves.png of the seeds that finished."""
    scores, costs, errors = {}, {}, dict(errors)
    for seed in (seed for seed in seeds if seed not in errors):
        try:
            run = StoredRun(_run_folder(folder, seed))
            if (score := run.final_score) is not None:
                scores[seed] = score
            if (limits := limits_of(run)) and len(run.evaluations.get("step", ())):
                last = {name: column[-1] for name, column in run.evaluations.items()}
                costs[seed] = CostReport.of_columns(limits, last)
        except TfrlError as unreadable:
            errors[seed] = str(unreadable)
    summary: dict[str, Any] = {"returns": scores, "errors": errors}
    summary |= {"costs": {seed: own.columns() for seed, own in costs.items()}} if costs else {}
    iqm, interval = None, None
    if scores:
        iqm, low, high = map(float, bootstrap_iqm(list(scores.values())))
        interval = low, high
        summary |= {"interquartile_mean": iqm, "low": low, "high": high}
    write_text(folder / "summary.json", json.dumps(summary, indent=2) + "\n")
    # Runs too short to finish an episode have nothing to draw.
    with contextlib.suppress(UsageError):
        plot_runs([_run_folder(folder, s) for s in seeds if s not in errors], folder / "curves.png")
    return SeedsResult(folder, list(seeds), scores, errors, iqm, interval, costs)


def _train_seed(plan: Plan, folder: Path, callbacks: Sequence[Any], progress: bool) -> None:
    from tfrl.runs.build import run_plan

    # Decided here, because Ray starts the job again if it loses a node.
    directory = RunDirectory(folder)
    resume = directory.holds_run()
    with sweep_member(folder):
        run_plan(plan, directory, resume=resume, callbacks=callbacks, progress=progress)
    draw_own_curve(folder)


def _checked(seeds: Any) -> list[int]:
    found = list(seeds) if isinstance(seeds, Iterable) else []
    are_valid = all(isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**32 for seed in found)
    if not found or not are_valid or len(set(found)) < len(found):
        raise UsageError(f"seeds must be distinct whole numbers, such as 0,1,2; got {seeds!r}.")
    return list(map(int, found))


def _run_folder(folder: Path, seed: int) -> Path:
    return folder / f"seed-{seed}"


def _log_file(folder: Path, seed: int) -> Path:
    return folder / f"seed-{seed}.log"


def _last_words(log: Path, status: int) -> str:
    if status < 0:
        return f"Signal {-status} ended it."
    lines = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
    return lines[-1].removeprefix("error: ") if lines else f"It exited with status {status}."
