"""An Optuna study in a folder, on which any number of processes can work."""

import contextlib
import dataclasses
import gc
import json
import logging
import math
import os
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from tfrl.configs.limits import cost_limits_of
from tfrl.configs.tuning import Range, Space, TuneConfig
from tfrl.errors import DivergedError, StorageError, TfrlError, UsageError, import_extra
from tfrl.runs.trackers.clients import sweep_member
from tfrl.training.callbacks import Callback
from tfrl.training.cost_report import CostReport
from tfrl.training.criterion import Criterion

STUDY_NAME, JOURNAL = "tfrl", "study.journal"
# XLA never unloads a compiled update. Each takes some 500 of the 65,530 memory maps that Linux
# allows a process, and without one left, the process aborts.
TRIALS_PER_PROCESS = 50
_SCORED_EVALUATIONS = 3
_RANDOM_TRIALS, _UNPRUNED_TRIALS, _FIRST_PRUNED_EVALUATION = 8, 5, 3
_MAX_FAILURES = 5
_log = logging.getLogger("tfrl")


class Pruning(Callback):
    """Reports each evaluation to a trial, and stops the run when the study gives it up."""

    changes_weights, pause_every = False, None

    def __init__(self, trial: Any) -> None:
        self._trial, self.has_pruned = trial, False

    def on_evaluation(self, trainer: Any, result: Any) -> None:
        # A score over the limits would have the trials that keep them pruned.
        if math.isnan(trainer.last_score) or not result.within_limits:
            return
        self._trial.report(trainer.last_score, len(trainer.evaluations))
        is_running = trainer.position < trainer.target and trainer.stop_reason is None
        if is_running and self._trial.should_prune():
            self.has_pruned = True
            trainer.stop("the trial was pruned")


class Study:
    """The first trial changes no setting. The others draw from `space`, by TPE.

    A trial's user attributes are its `changes`, its `seed` and its `outcome`: complete, pruned,
    diverged or failed. One that was interrupted has no outcome, and does not count. With
    `cost_limits`, its `costs` are the fields of a `CostReport`.
    """

    def __init__(
        self, folder: Path, space: Space, config: TuneConfig, seed: int, best_by: str = "return"
    ) -> None:
        self._criterion = Criterion(best_by)
        self._optuna = optuna = import_extra("optuna", "tune")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        folder = folder.absolute()
        self._folder, self._space, self._config, self._seed = folder, space, config, seed
        self._lock = filelock.FileLock(folder / ".lock")
        journal = optuna.storages.journal
        pruner = optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, _FIRST_PRUNED_EVALUATION)
        try:
            with self._lock:
                # Optuna's own lock is a file that a killed process leaves behind.
                writing = filelock.FileLock(folder / ".journal.lock")
                with writing:
                    _drop_cut_line(folder / JOURNAL)
                backend = journal.JournalFileBackend(str(folder / JOURNAL), writing)
                self._study = optuna.create_study(
                    storage=journal.JournalStorage(backend),
                    study_name=STUDY_NAME,
                    direction="maximize" if self._criterion.sign > 0 else "minimize",
                    pruner=pruner if config.prune else optuna.pruners.NopPruner(),
                    load_if_exists=True,
                )
        except (OSError, ValueError, KeyError) as error:
            raise StorageError(f"{folder / JOURNAL} is damaged or unreadable ({error}).") from None

    def ended(self) -> list[Any]:
        """The trials that count, in order."""
        return [t for t in self._study.trials if t.state.is_finished() and _counts(t)]

    def best(self) -> Any:
        """The complete trial with the best score among those closest to the limits, or `None`."""
        complete = (trial for trial in self.ended() if trial.user_attrs["outcome"] == "complete")
        sign = self._criterion.sign
        return max(complete, key=lambda t: (-costs_of(t).excess, sign * t.value), default=None)

    def work(self, train: Callable[..., Any], on_best: Callable[[Any], None]) -> None:
        """Runs trials through `train(seed=, callbacks=, **changes)` until there are enough, or
        until it has run `TRIALS_PER_PROCESS`.

        After each, `on_best` gets the best so far, while no other process can get a newer one.
        """
        failures = 0
        for _ in range(TRIALS_PER_PROCESS):
            with self._next_trial() as trial:
                if trial is None:
                    return
                with sweep_member(self._folder / f"trial-{trial.number}"):
                    failure = self._run(trial, train)
            with self._lock:
                if (best := self.best()) is not None:
                    on_best(best)
            failures = failures + 1 if failure else 0
            if failures >= _MAX_FAILURES and best is None:
                raise UsageError(f"{failures} trials failed in a row. The last: {failure}")
            # A trial's compiled functions are held by reference cycles.
            gc.collect()

    @contextlib.contextmanager
    def _next_trial(self) -> Iterator[Any]:
        with contextlib.ExitStack() as running:
            trial = None
            with self._lock:
                self._end_abandoned_trials()
                trials = self._study.trials
                counted = list(filter(_counts, trials))
                if len(counted) < self._config.trials:
                    has_start = any(t.user_attrs.get("changes") == {} for t in counted)
                    trial = self._ask(len(trials), self._space if has_start else {})
                    running.enter_context(self._trial_lock(trial.number))
            yield trial

    def _trial_lock(self, number: int) -> filelock.BaseFileLock:
        """Held while a trial runs. The system frees it however its process ends."""
        return filelock.FileLock(self._folder / ".running" / str(number), timeout=0)

    def _end_abandoned_trials(self) -> None:
        states = self._optuna.trial.TrialState
        for trial in self._study.get_trials(states=[states.RUNNING]):
            with contextlib.suppress(filelock.Timeout), self._trial_lock(trial.number):
                # It may have ended since the list was made.
                self._study.tell(trial.number, state=states.FAIL, skip_if_finished=True)

    def _ask(self, number: int, space: Space) -> Any:
        # Seeded only once, a sampler would repeat its first draws in each process and on resuming.
        seeds = np.random.default_rng([self._seed, number]).integers(2**31, size=2).tolist()
        self._study.sampler = self._optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS, seed=seeds[0], multivariate=False
        )
        trial = self._study.ask()
        trial.set_user_attr("seed", seeds[1])
        trial.set_user_attr("changes", {k: _suggest(trial, k, v) for k, v in space.items()})
        return trial

    def _run(self, trial: Any, train: Callable[..., Any]) -> str | None:
        """Runs and records a trial; returns its error if it failed."""
        pruning, started = Pruning(trial), time.perf_counter()
        changes, score, message = trial.user_attrs["changes"], None, None
        try:
            run = train(seed=trial.user_attrs["seed"], callbacks=[pruning], **changes)
            rows = run.trainer.evaluation_means[-_SCORED_EVALUATIONS:]
            recent = [score for score in map(self._criterion.score, rows) if not math.isnan(score)]
            if not recent or not all(map(math.isfinite, recent)):
                name = self._criterion.name
                raise UsageError(f"The run has no finite evaluation {name} to be scored by.")
            score = statistics.fmean(recent)
            if limits := cost_limits_of(run.agent):
                report = CostReport.of_columns(limits, *rows)
                trial.set_user_attr("costs", dataclasses.asdict(report))
                trial.set_constraint("cost_limits", report.excess)
            outcome = "pruned" if pruning.has_pruned else "complete"
        except DivergedError as error:
            outcome, message = "diverged", str(error)
        except Exception as error:
            outcome = "failed"
            message = str(error) if isinstance(error, TfrlError) else repr(error)
        if message:
            trial.set_user_attr("error", message)
        self._tell(trial, outcome, score)
        result = f"{outcome}, {score:.6g}" if score is not None else outcome
        result += f", {costs}" if (costs := costs_of(trial)).limits else ""
        shown = " ".join(f"{k}={json.dumps(v, separators=(',', ':'))}" for k, v in changes.items())
        _log.info(
            "Trial %d: %s, in %.0f s. %s%s",
            *(trial.number, result, time.perf_counter() - started),
            shown or "The starting settings.",
            f"\n  {message}" if message else "",
        )
        return message if outcome == "failed" else None

    def _tell(self, trial: Any, outcome: str, score: float | None = None) -> None:
        states = self._optuna.trial.TrialState
        trial.set_user_attr("outcome", outcome)
        if outcome == "complete":
            self._study.tell(trial, score)
        else:
            # TPE steers away from pruned trials, but would not learn from a failed one.
            is_poor = outcome in ("pruned", "diverged")
            self._study.tell(trial, state=states.PRUNED if is_poor else states.FAIL)


def costs_of(trial: Any) -> CostReport:
    """Without `cost_limits` or a score, a report on no costs."""
    return CostReport(**trial.user_attrs.get("costs", {}))


def _drop_cut_line(journal: Path) -> None:
    """A process that died while writing leaves half a line, and the next would be joined to it."""
    content = journal.read_bytes() if journal.exists() else b""
    if (whole := content.rfind(b"\n") + 1) < len(content):
        _log.warning("The last entry of %s was cut short, and is dropped.", journal)
        os.truncate(journal, whole)


def _counts(trial: Any) -> bool:
    return trial.state.name != "FAIL" or trial.user_attrs.get("outcome") == "failed"


def _suggest(trial: Any, name: str, values: Range | list[Any]) -> Any:
    if not isinstance(values, Range):
        # Optuna stores only plain choices, and a list of widths is not one.
        choices = [json.dumps(value) for value in values]
        return json.loads(trial.suggest_categorical(name, choices))
    if isinstance(values.low, int):
        return trial.suggest_int(name, values.low, values.high, log=values.log)
    drawn = trial.suggest_float(name, values.low, values.high, log=values.log)
    return min(max(float(f"{drawn:.4g}"), values.low), values.high)
