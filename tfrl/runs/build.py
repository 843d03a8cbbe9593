"""From a plan to a `Trainer`, and from there to a finished run."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfrl.configs.run import RunConfig
from tfrl.configs.sizes import LARGE
from tfrl.configs.team import CUSTOM
from tfrl.errors import GameGivenError, UsageError, import_user_code
from tfrl.models.layer_state import LAYER_STATE, with_adapted_state
from tfrl.origins import origin_of, set_origin
from tfrl.programs.threads import choose_threads, keep_threads
from tfrl.runs.devices import on_device
from tfrl.runs.directory import RunDirectory
from tfrl.runs.learned_rows import inherit_rows
from tfrl.runs.plan import Plan
from tfrl.runs.recording import train_recorded
from tfrl.runs.request import GAME_CODE
from tfrl.runs.seen import inherit_ranges, load_seen
from tfrl.runs.startup import tensorflow_variables
from tfrl.runs.tasks import task_class
from tfrl.runs.teachers import check_teacher
from tfrl.runs.trackers.tracking import Tracking
from tfrl.training.callbacks import Callback, StopAtReturn, StopOnPlateau, TimeBudget
from tfrl.training.diagnosis import Diagnosis
from tfrl.training.episodes import Episodes
from tfrl.training.progress import ProgressBar
from tfrl.training.rescoring import Rescoring
from tfrl.training.seen import SeenWatch
from tfrl.training.trainer import Trainer

if TYPE_CHECKING:
    from tfrl.estimators.result import OpeResult

_TASK_CODE = ("wrappers", "validation_data", *GAME_CODE)


@dataclasses.dataclass(frozen=True)
class Run:
    """What `train` returns.

    Attributes:
        agent: With the last weights, until `use_best()`.
        episodes: The training episodes' `returns`, `lengths`, `steps`, `seconds` and `info`.
        trainer: It has the evaluations and the timings.
        run_dir: Its folder, if it has one.

    Examples:
        >>> run = tfrl.train("ppo", "CartPole-v1", steps=512)
        >>> recent = run.episodes.returns[-10:].mean()
    """

    agent: Any
    episodes: Episodes
    trainer: Trainer[Any]
    run_dir: Path | None

    @property
    def judgement(self) -> "OpeResult | None":
        """From a log: the best policy's gain and verdict, if anything evaluated it."""
        judges = (hook for hook in self.trainer.callbacks if hasattr(hook, "judgement"))
        return next((judge.judgement for judge in judges), None)

    @property
    def agents(self) -> dict[str, Any]:
        """In a game: the agent of each policy, by its name."""
        if not hasattr(self.agent, "agents"):
            raise UsageError("Only a run in a PettingZoo game has agents. Use run.agent.")
        return self.agent.agents  # type: ignore[no-any-return]

    def use_best(self) -> Any:
        """Gives `agent` the weights that evaluated best, if any did, and returns it."""
        if self.trainer.best_weights is not None:
            self.agent.load_policy_state(self.trainer.best_weights)
        return self.agent


def run_plan(
    plan: Plan,
    directory: RunDirectory | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    open_task: Any = None,
) -> Run:
    """Builds the run and trains it to its end. Without a `directory`, nothing is written."""
    if plan.preset and not resume:
        message = "Using the %s preset for %s (preset=none turns it off)."
        logging.getLogger("tfrl").warning(message, plan.algorithm.name, plan.preset)
    hooks = [*callbacks, *_stopping_rules(plan.run), *([ProgressBar()] if progress else [])]
    if plan.learns_from == "env":
        hooks += [Diagnosis()]
    hooks += [Tracking(name, directory) for name in plan.run.trackers]
    if plan.run.device == "cpu":  # That scope starts TensorFlow before an agent can choose.
        choose_threads(tensorflow_variables(plan, None))
    with on_device(plan.run.device), contextlib.ExitStack() as cleanup:
        trainer = build(
            plan, cleanup, hooks, resumed=directory if resume else None, open_task=open_task
        )
        if directory is None:
            trainer.train(steps=plan.steps)
        else:
            train_recorded(trainer, plan, directory, resume, overwrite)
            origin_of(trainer.agent)["directory"] = str(directory.path)
    return Run(
        trainer.agent, trainer.episodes, trainer, directory.as_given() if directory else None
    )


def build(
    plan: Plan,
    cleanup: contextlib.ExitStack,
    callbacks: Sequence[Callback] = (),
    *,
    resumed: RunDirectory | None = None,
    open_task: Any = None,
) -> Trainer[Any]:
    """The trainer for `plan`, before any checkpoint is loaded. `cleanup` closes what it opens.

    `open_task` takes the place of the plan's own `Task` class.
    """
    needs_start = plan.init_from is not None and not (resumed and resumed.checkpoints.paths())
    parent = RunDirectory(str(plan.init_from)) if needs_start else None

    if plan.run.opponent is not None:
        opponent = load_player(plan.code.get("opponent", plan.run.opponent), "opponent")
        plan = plan.replace(code={**plan.code, "opponent": opponent})

    if getattr(plan.settings, "teacher", None) is not None:
        teacher = load_player(plan.code.get("teacher", plan.settings.teacher), "teacher")
        plan = plan.replace(code={**plan.code, "teacher": teacher})

    if plan.run.env_backend == "graph":  # It starts TensorFlow before an agent can choose.
        choose_threads(tensorflow_variables(plan, None))
    try:
        task = (open_task or task_class(plan))(plan, cleanup, earlier=resumed or parent)
    except GameGivenError:
        if plan.learns_from != "env" or resumed:
            raise
        # Only calling the user's function shows that it makes a game.
        plan = plan.replace(run=plan.run.replace(policies="auto"))
        check_teacher(plan)
        task = task_class(plan)(plan, cleanup, earlier=parent)
    learner = make_learner(plan, task.spaces, resumed or parent, **task.learner_options)
    if plan.learns_from == "env" and not plan.is_game:
        learner.plan_warmup(plan.steps)
    # The learner has filled in the defaults that follow from its model and its data.
    settled = {k: getattr(learner.config, k, v) for k, v in plan.settings.to_dict().items()}
    if guidance := getattr(learner, "guidance", None):
        settled |= guidance.lengths(plan.steps) | {"teacher": plan.settings.teacher}
    described = task.plan.replace(
        settings=plan.settings.replace(**settled), open_settings=()
    ).describe()
    set_origin(learner, described | task.findings | {"spaces": task.spaces.to_dict()})
    inherit_rows(learner, resumed, parent)
    if parent:
        _start_from(parent, learner, plan.algorithm.name)
        inherit_ranges(learner, parent)
    elif resumed and plan.run.num_workers and resumed.stored_policy("last"):
        # Workers get a traced policy, and some layers turn their weights into its constants.
        learner.load_policy_state(resumed.load_policy("last", learner))
    collector = task.collector(learner)
    judge = task.judge(learner)
    if plan.run.best_by != "return" and (plan.env is None or judge.evaluator is None):
        raise UsageError(
            "best_by needs evaluations in an environment. Leave it out, or give the run an "
            "environment to evaluate in and an eval_every above 0."
        )
    if plan.env is not None:
        earlier = resumed.description() if resumed else described
        callbacks = [Rescoring(_measure(described), scored_on=_measure(earlier)), *callbacks]
    return Trainer(
        learner,
        collector,
        callbacks=[SeenWatch(learner), *judge.callbacks, *callbacks],
        evaluator=judge.evaluator,
        eval_every=plan.run.eval_every,
        evaluate_first=judge.evaluate_first,
        best_by=plan.run.best_by,
        is_best=judge.is_best,
        log_every=plan.run.log_every,
    )


def make_learner(
    plan: Plan, spaces: Any, earlier: RunDirectory | None = None, **options: Any
) -> Any:
    """The plan's agent or decoder, with its first weights.

    The user's layers get the vocabularies of an `earlier` run, which may decide their shapes.
    """
    code = {name: item for name, item in plan.code.items() if name not in _TASK_CODE}
    for name in ("model", "torso"):
        if isinstance(code.get(name), str):
            code[name] = import_user_code(code[name], name)
        if name in code and earlier and not plan.settings.is_pretrained:
            stored = earlier.stored_policy("last") or earlier.stored_policy("best")
            code[name] = with_adapted_state(code[name], stored.get(LAYER_STATE, {}))
    # A game's policies share their settings, whatever their spaces.
    settings = plan.settings.sized(LARGE) if plan.is_game else plan.settings
    arguments = settings.to_dict() | code | options
    if "model" in code and not plan.settings.is_pretrained:
        arguments["preset"] = {
            name: arguments.pop(name) for name in plan.open_settings if name not in code
        }
    return task_class(plan).learner_class(plan, spaces)(spaces, seed=plan.seed, **arguments)


def load_learner(plan: Plan, directory: RunDirectory, which: str) -> Any:
    """The learner of a stored run, with its "best" or "last" weights. It can act, but not train."""
    description = directory.description(kind=None)
    keep_threads()
    learner = make_learner(plan, task_class(plan).stored_spaces(description), directory)
    inherit_rows(learner, directory)
    load_seen(learner, directory)
    learner.load_policy_state(directory.load_policy(which, learner))
    set_origin(learner, description | {"directory": str(directory.path), "policy": which})
    return learner


def load_player(who: Any, role: str) -> Any:
    """The agent of a run or its folder, or the function of a `module:name`; else `who`.

    `role` is the argument that named it, such as "teacher".
    """
    if isinstance(who, Run):
        return who.agent
    if not isinstance(who, str | os.PathLike) or who == "random":
        return who
    if role == "opponent" and who == CUSTOM:
        raise UsageError(
            "The run used your own opponent. Hand it in with --opponent=module:function, or "
            "opponent= in Python."
        )
    if not (directory := RunDirectory(who)).path.exists():
        if ":" not in str(who):
            raise UsageError(f"{role} must be random, a run or module:function, got {who!r}.")
        return import_user_code(str(who), role)
    try:
        plan = Plan.from_description(directory.description()).with_code({})
    except UsageError as error:
        raise UsageError(
            f"The {role} {who} cannot be opened by its name. In Python, give what tfrl.load or "
            f"tfrl.Policy.load returns for it. {error}"
        ) from None
    return load_learner(plan, directory, "best")


def _start_from(parent: RunDirectory, learner: Any, algorithm: str) -> None:
    policy = parent.load_policy("best", learner)
    try:
        learner.start_from(policy)
    except UsageError as error:
        theirs = parent.description(kind=None)["algorithm"]
        if theirs == algorithm:
            raise
        raise UsageError(
            f"init_from is a run of {theirs}, and {algorithm} has another network here. {error}"
        ) from None


def _measure(description: Mapping[str, Any]) -> str:
    """What a run's evaluations are made on."""
    run = description["run"]
    return str([description["eval_env"], run["eval_episodes"], run.get("opponent")])


def _stopping_rules(config: RunConfig) -> list[Callback]:
    rules: list[Callback] = []
    if config.stop_at_return is not None:
        rules.append(StopAtReturn(config.stop_at_return))
    if config.patience is not None:
        rules.append(StopOnPlateau(config.patience))
    if config.time_budget is not None:
        rules.append(TimeBudget(config.time_budget))
    return rules
