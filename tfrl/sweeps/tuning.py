"""Searches for good settings: trials of one plan, in this process, in others or on Ray."""

import collections
import contextlib
import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.configs.flag_text import as_flags
from tfrl.configs.limits import cost_limits_of
from tfrl.configs.tuning import TuneConfig, check_space, default_space, read_space
from tfrl.errors import UsageError, import_extra
from tfrl.files import PathLike
from tfrl.runs.exit_status import USER_ERROR
from tfrl.runs.json_values import from_json, settings_to_json
from tfrl.runs.plan import Plan
from tfrl.runs.planning import EVALUATIONS_PER_RUN
from tfrl.runs.request import Request, split_settings
from tfrl.runs.startup import tensorflow_variables
from tfrl.sweeps import study as studies
from tfrl.sweeps.folders import SweepFolder, new_folder, options_of
from tfrl.sweeps.jobs import Job, run_jobs
from tfrl.sweeps.sending import pickled_call
from tfrl.sweeps.trials import require_restorable, run_trials
from tfrl.training.cost_report import CostReport

RECORD = "study.json"
_FREE_ON_RESUME = ("trials", "prune", "parallel")
# The user's own code may have moved to another module, and its plan checks what it can.
_CODE = ("algo", "env", "model", "torso", "transforms")
_NOT_SETTINGS = (*_CODE, "eval_env", "steps", "updates", "seed")
_log = logging.getLogger("tfrl")


class Trial(NamedTuple):
    """`outcome` is complete, pruned, diverged or failed. Only a complete trial has a `score`.

    `costs` holds the means of any `cost_limits` over the same evaluations as the score.
    """

    number: int
    outcome: str
    score: float | None
    changes: dict[str, Any]
    costs: CostReport = CostReport()


@dataclasses.dataclass(frozen=True)
class StudyResult:
    """What `tune` returns. It prints as a report.

    Attributes:
        best_settings: The settings that were given, with the best trial's changes. Pass them to
            `train` or `train_seeds`, beside the algorithm, the environment, the length and any
            `model`, `torso` or `transforms`.
        best: That trial. Its score is the mean of its last three evaluations, by `best_by`.
            With `cost_limits` it is the best within them, or else the closest.
        trials: All that have ended, of the `wanted` number.
    """

    study_dir: Path
    best_settings: dict[str, Any]
    best: Trial
    trials: list[Trial]
    wanted: int

    def __str__(self) -> str:
        counts = collections.Counter(trial.outcome for trial in self.trials)
        shares = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
        changes = " ".join(as_flags(self.best.changes)) or "It changed no setting."
        costs = self.best.costs
        score = f"{self.best.score:.6g}" + (f" and {costs}" if costs.limits else "")
        title = "Best" if costs.is_within else "No trial was within cost_limits. Closest"
        return (
            f"{len(self.trials)} of {self.wanted} trials: {shares}.\n"
            f"{title}: trial {self.best.number}, with {score}. {changes}"
        )


class Tuning:
    """Checks a request for a study. `search` holds the given fields of `TuneConfig`.

    Attributes:
        works_here: Whether the trials run in this process.
        variables: The environment variables under which they run fastest.
    """

    def __init__(
        self,
        request: Request,
        study_dir: PathLike | None,
        search: Mapping[str, Any],
        *,
        resume: bool,
        overwrite: bool = False,
        threads: int | None = None,
    ) -> None:
        if resume and study_dir is None:
            raise UsageError("Resuming needs the study_dir of the study.")
        path = new_folder("studies", request) if study_dir is None else Path(study_dir).expanduser()
        if resume and not (path / RECORD).exists():
            raise UsageError(f"{path} is not a study: it has no {RECORD}.")
        needs = {"space": dict, "search": dict}
        self._folder = folder = SweepFolder(
            path / RECORD,
            "study_dir",
            request,
            resume=resume,
            overwrite=overwrite,
            threads=threads,
            needs=needs,
        )
        search = dict(search)
        written = search.pop("space", None)
        if isinstance(written, str | os.PathLike):
            written = read_space(str(written))
        if resume:
            self._refuse_changes(search, written)
            written = folder.record["space"]
        self.config = TuneConfig.from_dict(folder.record.get("search", {}) | search)
        self._plan = folder.plan if resume else _scored(folder.plan, request)
        self._written = _searchable(self._plan, written)
        self._space = check_space(self._written, self._plan.settings, self.config.fix)
        import_extra("optuna", "tune")
        require_restorable(self._plan)
        self._address = folder.record.get("ray_address")
        is_small = self.config.parallel == 1 and self.config.trials <= studies.TRIALS_PER_PROCESS
        self.works_here = is_small and self._address is None
        self.variables = tensorflow_variables(self._plan, folder.record.get("threads"))

    def run(self, callbacks: Sequence[Any] = (), progress: bool = False) -> StudyResult:
        """Runs the trials that are missing."""
        folder, config, plan = self._folder, self.config, self._plan
        about_study = folder.path.absolute(), self._space, config, folder.record["options"]
        arguments = *about_study, callbacks, progress
        pickled = None if self.works_here else pickled_call(run_trials, plan, *arguments)
        search = settings_to_json(config.replace(parallel=1).to_dict())
        folder.save(plan, space=settings_to_json(self._written), search=search)
        study = studies.Study(folder.path, self._space, config, plan.seed, plan.run.best_by)
        _log.info("Searching %s in %s. --fix leaves some out.", ", ".join(self._space), folder.path)
        if pickled is None:
            run_trials(plan, *arguments)
        else:
            self._work_in_processes(pickled, config.trials - len(study.ended()))
        return self._result(study)

    def _work_in_processes(self, pickled: bytes, missing: int) -> None:
        parallel, refusals = self.config.parallel, 0
        count = max(-(-missing // studies.TRIALS_PER_PROCESS), parallel)
        jobs = [Job(pickled, variables=self.variables)] * count
        with contextlib.closing(run_jobs(jobs, parallel, self._address)) as ends:
            for _, status in ends:
                refusals += status == USER_ERROR
                if refusals == parallel:
                    break  # Further processes would meet the same mistake.

    def _result(self, study: studies.Study) -> StudyResult:
        ended, best = study.ended(), study.best()
        if best is None:
            errors = [trial.user_attrs["error"] for trial in ended if "error" in trial.user_attrs]
            reason = f" The last error: {errors[-1]}" if errors else ""
            raise UsageError(
                f"None of {len(ended)} trials in {self._folder.path} has completed.{reason}"
            )
        given = from_json(self._folder.record["options"]) | self._folder.request.arguments()
        _, settings = split_settings(given, _NOT_SETTINGS)
        for name, value in best.user_attrs["changes"].items():
            settings[name] = self._plan.settings.coerce(name, value)
        trials = list(map(_as_trial, ended))
        return StudyResult(self._folder.path, settings, _as_trial(best), trials, self.config.trials)

    def _refuse_changes(self, search: Mapping[str, Any], written: Any) -> None:
        record = self._folder.record
        stored = {"seed": 0, **record["search"], **record["options"], "space": record["space"]}
        # tfrl 0.2 stored "random" among the options as if it were a path. The plan has it right.
        stored["opponent"] = record["plan"]["run"].get("opponent")
        given = options_of(self._folder.request) | settings_to_json(search)
        given |= {} if written is None else {"space": settings_to_json(written)}
        for name, value in given.items():
            if name not in (*_FREE_ON_RESUME, *_CODE) and value != stored.get(name):
                raise UsageError(
                    f"Resuming cannot change --{name}: the trials would not compare. Start a new "
                    "study."
                )


def _scored(plan: Plan, request: Request) -> Plan:
    """The plan with the evaluations that its trials are scored and pruned by."""
    if (every := request.settings.get("eval_every")) == 0:
        raise UsageError("Trials are scored by their evaluations. Set eval_every above 0.")
    if cost_limits_of(plan.settings):
        return plan  # Evaluations steer its multipliers, so trials keep those of any other run.
    every = every or -(-plan.steps // EVALUATIONS_PER_RUN)
    return plan.replace(run=plan.run.replace(eval_every=every))


def _searchable(plan: Plan, written: Mapping[str, Any] | None) -> dict[str, Any]:
    """The `written` space or else the default one. `init_from` fixes the network."""
    config = type(plan.settings)
    fixed = [*config.fixed_by_parent, "normalize_observations"] if plan.init_from else []
    scheduled = list(getattr(plan.settings, "schedules", ()))
    if written is None:
        scaled = plan.learns_from == "log" and getattr(plan.settings, "penalty", 0) is None
        return split_settings(default_space(config, scaled_log=scaled), fixed + scheduled)[1]
    if conflicts := [name for name in written if name in fixed]:
        raise UsageError(f"Cannot search {conflicts[0]}: the run in init_from fixes it.")
    if conflicts := [name for name in written if name in scheduled]:
        raise UsageError(f"Cannot search {conflicts[0]}: it follows your schedule.")
    return dict(from_json(dict(written)))


def _as_trial(trial: Any) -> Trial:
    outcome = trial.user_attrs["outcome"]
    score = trial.value if outcome == "complete" else None
    return Trial(trial.number, outcome, score, trial.user_attrs["changes"], studies.costs_of(trial))
