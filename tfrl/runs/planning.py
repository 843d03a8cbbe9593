"""From a request to a checked plan, for a new run or a stored one. No TensorFlow."""

import numbers
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

from tfrl.configs.preset import preset_for
from tfrl.configs.registry import Algorithm, find_algorithm
from tfrl.configs.run import EnvConfig, RunConfig
from tfrl.configs.team import TeamConfig, game_defaults
from tfrl.envs.factory import env_factory, is_game
from tfrl.errors import UsageError, suggest
from tfrl.runs.datasets import storable
from tfrl.runs.directory import RunDirectory
from tfrl.runs.experience import Experience, new_experience, resumed_experience
from tfrl.runs.inheritance import inherited_settings
from tfrl.runs.json_values import to_json
from tfrl.runs.plan import Plan, env_name, transform_names
from tfrl.runs.replacing import refuse_both
from tfrl.runs.request import Request, split_settings
from tfrl.runs.teachers import check_teacher
from tfrl.spaces.description import Spaces

EVALUATIONS_PER_RUN = 10
_DEFAULTS: dict[str, dict[str, Any]] = {
    "env": {"steps": 100_000},
    "log": {"steps": 30_000, "checkpoint_every": 10_000, "n_step": 1},
    "text": {"steps": 2_000, "eval_every": 500, "log_every": 50},
    "prompts": {"steps": 200, "eval_every": 50, "log_every": 1},
}
# A run that diverged can go on with smaller steps.
_STEP_SIZES = ("learning_rate", "max_grad_norm")


def plan_run(
    request: Request, directory: RunDirectory | None, resume: bool, overwrite: bool = False
) -> Plan:
    """The plan for `tfrl.train`. Nothing is written yet."""
    refuse_both(resume, overwrite)
    if resume:
        if directory is None:
            raise UsageError("Resuming needs the run_dir of the run.")
        return resumed_plan(directory.description(kind=None), request)
    plan = new_plan(request, is_stored=directory is not None)
    if directory is not None and not (overwrite and directory.holds_run()):
        directory.require_unused()
    check_env(plan)
    return plan


def new_plan(request: Request, *, is_stored: bool) -> Plan:
    """The plan of a new run. `LearnerConfig.merged` says which settings win."""
    if request.algo is None:
        raise UsageError(
            "A new run needs an algorithm and an environment: --algo=ppo --env=CartPole-v1; or an "
            "algorithm and data: --algo=cql --data=log.csv."
        )
    algorithm = find_algorithm(request.algo, with_model="model" in request.code)
    request = request.with_model_as_setting() if algorithm.config.is_pretrained else request
    experience = new_experience(algorithm, request)
    _require_known(algorithm, experience.settings)
    given_run, given = split_settings(experience.settings, RunConfig.fields())

    preset_name, preset = _preset(algorithm, experience, request.preset)
    init_from = storable("init_from", request.init_from)
    handed_down = None
    if init_from is not None:
        parent = RunDirectory(init_from)
        handed_down = inherited_settings(
            parent, algorithm, experience.kind, preset, given, request.code
        )
    settings = algorithm.config.merged(given, preset=preset, handed_down=handed_down)

    steps = whole_steps(preset["steps"] if experience.steps is None else experience.steps)
    about_run = split_settings(preset, RunConfig.fields())[0] | given_run
    if getattr(settings, "cost_limits", None):
        # Evaluations steer the multipliers, and show which policies are within the limits.
        about_run.setdefault("eval_every", -(-steps // (2 * EVALUATIONS_PER_RUN)))
    about_run |= _game_settings(experience, about_run, steps, init_from)
    plan = Plan(
        algorithm,
        checked_seed(0 if request.seed is None else request.seed),
        steps,
        settings,
        _run_config(experience.kind, about_run, steps, is_stored),
        env=experience.env,
        env_name=env_name(experience.env),
        eval_env=experience.eval_env,
        datasets=experience.datasets,
        code=request.code,
        preset=preset_name,
        init_from=init_from,
        open_settings=() if init_from else tuple(k for k in settings.fields() if k not in given),
    )
    check_teacher(plan)
    return plan


def resumed_plan(description: Mapping[str, Any], request: Request) -> Plan:
    """The plan of a resumed run. Its length, step sizes, logging and files' places may change."""
    if "online" in description and not isinstance(request.env, Spaces):
        raise UsageError(
            "The run learns from a system that calls it. Go on with tfrl.Online(run_dir=...) or "
            "tfrl serve --learn, or give it as init_from."
        )
    plan = Plan.from_description(description, request.algo)
    request = request.with_model_as_setting() if plan.settings.is_pretrained else request
    experience = resumed_experience(plan.learns_from, plan.datasets, request)
    _require_known(plan.algorithm, experience.settings)
    about_run, settings = split_settings(experience.settings, RunConfig.fields())
    if hasattr(plan.settings, "schedules"):
        # A number takes the place of a schedule.
        _, kept = split_settings(plan.settings.schedules, settings)
        settings["schedules"] = kept | settings.get("schedules", {})
    _refuse_changes(plan, request.seed, experience.env, settings, about_run)
    _refuse_other_transforms(description.get("transforms", []), request.code.get("transforms", ()))
    if plan.env_name is not None:
        plan = plan.with_env(experience.env, about_run)
    elif experience.env is not None:
        raise UsageError("The run has no environment, and resuming cannot add one.")
    eval_env = plan.eval_env if experience.eval_env is None else experience.eval_env
    if eval_env is None and description["eval_env"] is not None:
        raise UsageError(
            "The run picked its best policy in your own eval_env, and scores from elsewhere would "
            "not compare. Hand it in with eval_env= in Python."
        )
    plan = plan.with_code(request.code).replace(
        steps=plan.steps if experience.steps is None else whole_steps(experience.steps),
        settings=plan.settings.replace(**settings),
        run=_run_config(plan.learns_from, plan.run.to_dict() | about_run, plan.steps, True),
        eval_env=eval_env,
        datasets=experience.datasets,
    )
    check_teacher(plan)
    return plan


def check_env(plan: Plan) -> None:
    """Refuses an unknown id or wrapper early. The other backends have ids of their own."""
    is_id = isinstance(plan.env, str) and not plan.is_game
    if is_id and plan.run.env_backend not in ("envpool", "graph"):
        env_factory(plan.env, plan.run.env_kwargs, plan.env_options()["wrappers"])


def checked_seed(seed: Any) -> int:
    if not (isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**32):
        raise UsageError(f"seed must be a whole number from 0 to 2**32 - 1, got {seed!r}.")
    return int(seed)


def whole_steps(steps: Any) -> int:
    if isinstance(steps, bool) or not hasattr(steps, "real") or not steps >= 1 or steps % 1:
        raise UsageError(f"steps must be a whole number of at least 1, got {steps!r}.")
    return int(steps)


def _require_known(algorithm: Algorithm, given: Mapping[str, Any]) -> None:
    known = algorithm.config.fields() | RunConfig.fields()
    for name in given:
        if name not in known:
            raise UsageError(f"{algorithm.name} has no setting {name!r}.{suggest(name, known)}")


def _preset(
    algorithm: Algorithm, experience: Experience, wanted: Any
) -> tuple[str | None, dict[str, Any]]:
    """The preset's name, and all that lies under the given settings because of the task.

    `wanted` is a preset's name, or its settings.
    """
    config, (kind, env, *_), given = algorithm.config, experience, experience.settings
    # From a log, presets that were tuned online do not apply, nor does their length.
    is_tuned_online = kind == "log" and not config.imitates
    if isinstance(wanted, Mapping):
        name, tuned = None, dict(wanted)
    else:
        env_id = env.rpartition(":")[2] if env_name(env) and not is_tuned_online else None
        name, tuned = preset_for(algorithm, env_id, wanted)
    own = _DEFAULTS["prompts" if config.is_pretrained else kind]
    values = own | game_defaults(config, given) | tuned | (own if is_tuned_online else {})
    if isinstance(env, gymnasium.Env) or hasattr(env, "num_envs"):
        values["num_envs"] = getattr(env, "num_envs", 1)
    return name, values | _keras_settings()


def _keras_settings() -> dict[str, Any]:
    """What the user has told Keras, and another process would not know."""
    keras = sys.modules.get("keras")
    policy = keras.config.dtype_policy().name if keras else "float32"
    return {} if policy == "float32" else {"dtype_policy": policy}


def _game_settings(
    experience: Experience, values: Mapping[str, Any], steps: int, init_from: str | None
) -> dict[str, Any]:
    """The defaults of a run that is known to be in a game, where `values` leave them open."""
    parent = RunDirectory(init_from).description(kind=None)["run"] if init_from else {}
    team = TeamConfig.from_dict(split_settings(values, TeamConfig.fields())[0])
    is_known = is_game(experience.env, values.get("env_backend", "sync")) or parent.get("policies")
    if team == TeamConfig() and not is_known:
        return {}
    if experience.kind != "env":
        raise UsageError(
            f"A run from a {experience.kind} has one policy, and cannot play a PettingZoo game."
        )
    found = {"policies": team.policies or parent.get("policies") or "auto"}
    if team.opponent is not None:
        found["opponent"] = storable("opponent", team.opponent)
    if team.self_play:
        found["pool_every"] = team.pool_every or -(-steps // EVALUATIONS_PER_RUN)
        found["opponent"] = found.get("opponent") or "random"
        found["eval_episodes"] = values.get("eval_episodes", 100)
        if values.get("eval_every") != 0:
            found["best_by"] = values.get("best_by", "rating")
    return found


def _run_config(kind: str, values: Mapping[str, Any], steps: int, is_stored: bool) -> RunConfig:
    if kind == "text" and values.get("eval_every"):
        values = {"checkpoint_every": values["eval_every"], **values}
    run = RunConfig.from_dict(values)
    if run.num_workers and kind != "env":
        raise UsageError(f"Workers step environments, and a {kind} needs none. Set num_workers=0.")
    if run.eval_every is not None:
        return run
    evaluates = is_stored or kind != "env" or run.best_by != "return"
    return run.replace(eval_every=-(-steps // EVALUATIONS_PER_RUN) if evaluates else 0)


def _refuse_changes(
    plan: Plan, seed: Any, env: Any, settings: Mapping[str, Any], about_run: Mapping[str, Any]
) -> None:
    """Refuses what was given on resuming and differs from the stored `plan`, if it matters."""
    about_env, _ = split_settings(about_run, EnvConfig.fields())
    stored = plan.settings.to_dict() | plan.run.env_options() | {"seed": plan.seed, "env": plan.env}
    given = (
        plan.settings.replace(**settings).to_dict() | plan.run.replace(**about_env).env_options()
    )
    for name in ("policies", "frozen", "central_critic", "self_play"):
        stored[name] = getattr(plan.run, name)
        given[name] = RunConfig.coerce(name, about_run.get(name, stored[name]))
    for values in (stored, given):
        # The user's function may have moved, so only which settings follow one is compared.
        values["schedules"] = sorted(
            k for k in values.get("schedules", ()) if not k.endswith(_STEP_SIZES)
        )
    given |= {} if seed is None else {"seed": seed}
    given |= {"env": env} if isinstance(env, str) and plan.env else {}
    for name, value in given.items():
        is_same = to_json(stored[name], tag_tuples=False) == to_json(value, tag_tuples=False)
        # A pretrained model's learner checks that its weights are the same.
        may_move = name == "model" or (name == "teacher" and stored[name] is not None)
        if not is_same and not name.endswith(_STEP_SIZES) and not may_move:
            raise UsageError(
                f"The run has {name}={stored[name]!r}, and resuming cannot change that to "
                f"{value!r}. Start a new run. If the network stays the same, init_from gives it "
                "this run's weights."
            )


def _refuse_other_transforms(stored: list[str], given: Sequence[Any]) -> None:
    if stored != (names := transform_names(given)):
        raise UsageError(
            f"The run has the transforms {stored}, and resuming was given {names}. Hand your own "
            "transforms in again with --transforms=module:Class, or transforms= in Python."
        )
