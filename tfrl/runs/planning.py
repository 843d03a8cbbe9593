"""From a request to a checked plan, for a new run or a stored one. No TensorFlow."""

import logging
import numbers
import os
import sys
from collections.abc import Mapping
from typing import Any

import gymnasium

from tfrl.configs.preset import preset_for
from tfrl.configs.registry import Algorithm, find_algorithm
from tfrl.configs.run import EnvConfig, RunConfig
from tfrl.configs.team import CUSTOM, TeamConfig, game_defaults
from tfrl.configs.untuned import for_scaled_values, untuned_defaults
from tfrl.envs.factory import env_factory, is_game
from tfrl.errors import UsageError, suggest
from tfrl.runs.datasets import DEMO_SETTINGS, SOURCES, Dataset, storable
from tfrl.runs.directory import RunDirectory
from tfrl.runs.inheritance import inherited_settings
from tfrl.runs.json_values import to_json
from tfrl.runs.plan import DATASETS, Plan, env_name
from tfrl.runs.replacing import refuse_both
from tfrl.runs.request import Request, split_settings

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


def new_plan(request: Request, *, is_stored: bool, as_first_release: bool = False) -> Plan:
    """Later ones win: defaults, the preset, what `init_from` hands down, the given settings.

    `as_first_release` leaves out the defaults for untuned tasks, which tfrl 0.1 did not have.
    """
    if request.algo is None:
        raise UsageError(
            "A new run needs an algorithm and an environment: --algo=ppo --env=CartPole-v1; or an "
            "algorithm and data: --algo=cql --data=log.csv."
        )
    algorithm = find_algorithm(request.algo, with_model="model" in request.code)
    is_pretrained = algorithm.config.is_pretrained
    request = request.with_model_as_setting() if is_pretrained else request
    kind = _learns_from(algorithm, request)
    steps, given = _length(kind, request)
    datasets, given = _datasets(algorithm, kind, given)
    known = algorithm.config.fields() | RunConfig.fields()
    for name in given:
        if name not in known:
            raise UsageError(f"{algorithm.name} has no setting {name!r}.{suggest(name, known)}")
    env, eval_env = request.env, request.eval_env
    if kind == "log":
        env, eval_env = eval_env if env is None else env, None
    # From a log, presets that were tuned online do not apply, nor does their length.
    is_tuned_online = kind == "log" and not algorithm.config.imitates
    wanted = "none" if is_tuned_online and request.preset == "auto" else request.preset
    env_id = env.rpartition(":")[2] if env_name(env) else None
    preset, tuned = preset_for(algorithm, env_id, wanted, given.get("env_kwargs"))
    if is_tuned_online:
        tuned |= _DEFAULTS[kind]
    if isinstance(env, gymnasium.Env) or hasattr(env, "num_envs"):
        tuned["num_envs"] = getattr(env, "num_envs", 1)
    values = _DEFAULTS["prompts" if is_pretrained else kind]
    if kind == "env" and not (preset or as_first_release) and _is_all_stock(algorithm, request):
        values = values | untuned_defaults(algorithm.config, given)
    values = values | game_defaults(algorithm.config, given) | tuned | _keras_settings()
    steps = whole_steps(values["steps"] if steps is None else steps)
    init_from = storable("init_from", request.init_from)
    if init_from is not None:
        values |= inherited_settings(RunDirectory(init_from), algorithm, given, request.code)
        if kind == "log":
            # The parent's statistics stay, and rows that are drawn again would soon outweigh them.
            values["normalize_observations"] = False
    model = request.code.get("model")
    is_trained = getattr(model, "has_learned", False)
    is_scaled = is_trained and model.value_scale.numpy() != 1  # type: ignore[union-attr]
    if is_scaled and not given.keys() & algorithm.config.in_units_of_reward:
        values = for_scaled_values(algorithm.config) | values
    if init_from is not None or is_trained:
        values |= algorithm.config.after_pretraining(values | given)
    values = {name: value for name, value in values.items() if name in known} | given
    values |= _game_settings(kind, env, values, steps, init_from)
    about_run, settings = split_settings(values, RunConfig.fields())
    return Plan(
        algorithm,
        checked_seed(0 if request.seed is None else request.seed),
        steps,
        algorithm.config.from_dict(settings),
        _run_config(kind, about_run, steps, is_stored),
        env=env,
        env_name=env_name(env),
        eval_env=eval_env,
        datasets=datasets,
        code=request.code,
        preset=preset,
        init_from=init_from,
    )


def resumed_plan(description: Mapping[str, Any], request: Request) -> Plan:
    """The plan for going on. Its length, step sizes, logging and files' places may change."""
    plan = Plan.from_description(description, request.algo)
    request = request.with_model_as_setting() if plan.settings.is_pretrained else request
    steps, given = _length(plan.learns_from, request)
    datasets = {}
    for kind, dataset in plan.datasets.items():
        names = DEMO_SETTINGS if kind == "demos" else DATASETS[kind].fields()
        about_dataset, given = split_settings(given, names)
        datasets[kind] = dataset.resumed(about_dataset)
    about_run, settings = split_settings(given, RunConfig.fields())
    env, eval_env = request.env, request.eval_env
    if plan.learns_from == "log":
        env, eval_env = eval_env if env is None else env, None
    _refuse_changes(plan, request.seed, env, settings, about_run)
    for name in {f"custom_{name}" for name in settings} & set(plan.settings.fields()):
        settings.setdefault(name, {})  # A number takes the place of a schedule.
    if plan.env_name is not None:
        plan = plan.with_env(env, about_run)
    elif env is not None:
        raise UsageError("The run has no environment, and resuming cannot add one.")
    if eval_env is None and plan.eval_env is None and description["eval_env"] is not None:
        message = "The run evaluated in your own eval_env. Without it, it now evaluates in env."
        logging.getLogger("tfrl").warning(message)
    return plan.with_code(request.code).replace(
        steps=plan.steps if steps is None else whole_steps(steps),
        settings=plan.settings.replace(**settings),
        run=_run_config(plan.learns_from, plan.run.to_dict() | about_run, plan.steps, True),
        eval_env=plan.eval_env if eval_env is None else eval_env,
        datasets=datasets,
    )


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


def _is_all_stock(algorithm: Algorithm, request: Request) -> bool:
    """Whether tfrl chose the whole learner. Self-play and imitation have defaults of their own."""
    has_own_network = {"model", "torso"} & set(request.code) or request.init_from is not None
    is_special = request.settings.get("self_play") or algorithm.config.imitates
    return algorithm.is_stock and not (has_own_network or is_special)


def _keras_settings() -> dict[str, Any]:
    """What the user has told Keras, and another process would not know."""
    keras = sys.modules.get("keras")
    policy = keras.config.dtype_policy().name if keras else "float32"
    return {} if policy == "float32" else {"dtype_policy": policy}


def _learns_from(algorithm: Algorithm, request: Request) -> str:
    """Which of the kinds of experience that the algorithm can use the request hands it."""
    name, kinds = algorithm.name, algorithm.config.learns_from
    about_log, _ = split_settings(request.settings, [*DATASETS["log"].fields(), "updates"])
    if algorithm.config.is_pretrained:
        given = request.arguments()
        if unused := [k for k in given if k in ("env", "eval_env", "torso")]:
            raise UsageError(f"{name} tunes a language model on prompts, and takes no {unused[0]}.")
        if not {"model", "init_from"} & set(given) or given.get("data") is None:
            raise UsageError(
                f"{name} needs a pretrained model and prompts: "
                "--model=hf://distilbert/distilgpt2 --data=prompts.txt."
            )
        return "text"
    if "text" in kinds:
        if not isinstance(about_log.get("data"), str | os.PathLike | None) or (
            "validation_data" in request.code
        ):
            raise UsageError(f"{name} reads its pairs from files. For prompts, give a model too.")
        if unused := [k for k in request.arguments() if k in ("env", "eval_env", "model", "torso")]:
            raise UsageError(f"{name} trains the stock decoder on text, and takes no {unused[0]}.")
        return "text"
    if request.settings.get("prefill") is not None:
        _check_prefill(algorithm, request)
        return "env"
    about_log.pop("prefill", None)
    if "prefill_share" in request.settings:
        raise UsageError("prefill_share has no effect without prefill.")
    has_demos = about_log.get("demos") is not None or about_log.get("demo_episodes")
    if has_demos and not algorithm.config.imitates:
        raise UsageError(
            f"{name} takes no demos or demo_episodes. Use gail or bc; ppo and trpo can start "
            "from a bc run with init_from."
        )
    if "log" in kinds and (about_log or "env" not in kinds):
        return "log"
    if about_log and not algorithm.config.imitates:
        raise UsageError(
            f"{name} needs an environment, and takes no {min(about_log)}. From a log, use cql, "
            "dqn, parametric_dqn, td3_bc or bc."
        )
    if request.env is None:
        raise UsageError(
            "A new run needs an algorithm and an environment: --algo=ppo --env=CartPole-v1."
        )
    return "env"


def _check_prefill(algorithm: Algorithm, request: Request) -> None:
    if "prefill_share" not in algorithm.config.fields():
        raise UsageError(
            f"{algorithm.name} has no replay for prefill to join. Use dqn, sac, crossq or td3; or "
            "start from a bc run with init_from."
        )
    if request.env is None:
        raise UsageError("prefill adds a log to a run in an environment. Give env, or use data.")
    for name in ("data", "demos", "updates", "held_out"):
        if request.settings.get(name) is not None:
            raise UsageError(f"A run with prefill learns in its environment, and takes no {name}.")


def _length(kind: str, request: Request) -> tuple[Any, dict[str, Any]]:
    """The length that was asked for, if any, and the other settings."""
    given = dict(request.settings)
    if kind == "env" or "updates" not in given:
        return request.steps, given
    if request.steps is not None:
        raise UsageError("Give either steps or updates: from a log or text they are the same.")
    return given.pop("updates"), given


def _datasets(
    algorithm: Algorithm, kind: str, given: Mapping[str, Any]
) -> tuple[dict[str, Dataset], dict[str, Any]]:
    """What the `given` settings say to read, and the other settings."""
    imitates = algorithm.config.imitates
    if kind == "env" and given.get("prefill") is not None:
        kind = "prefill"
    elif kind == "env" and imitates:
        kind = "demos"
    elif kind == "env":
        return {}, split_settings(given, ["prefill"])[1]
    names = DEMO_SETTINGS if kind == "demos" else DATASETS[kind].fields()
    about, others = split_settings(given, names)
    named = [name for name in SOURCES if about.get(name) is not None]
    if len(named) > 1:
        raise UsageError("Give either data or demos, not both.")
    if not named:
        example = "--algo=bc --demos=expert.npz" if imitates else "--algo=cql --data=log.csv"
        raise UsageError(
            {
                "demos": f"{algorithm.name} needs demonstrations: --demos=expert.npz.",
                "log": f"Training from a log needs an algorithm and data: {example}.",
                "text": f"{algorithm.name} needs a file of text pairs: --data=train.tsv.",
            }[kind]
        )
    return {kind: Dataset.resolve(named[0], DATASETS[kind], about)}, others


def _game_settings(
    kind: str, env: Any, values: Mapping[str, Any], steps: int, init_from: str | None
) -> dict[str, Any]:
    """The defaults of a run that is known to be in a game, where `values` leave them open."""
    parent = RunDirectory(init_from).description(kind=None)["run"] if init_from else {}
    team = TeamConfig.from_dict(split_settings(values, TeamConfig.fields())[0])
    is_known = is_game(env, values.get("env_backend", "sync")) or parent.get("policies")
    if team == TeamConfig() and not is_known:
        return {}
    if kind != "env":
        raise UsageError(f"A run from a {kind} has one policy, and cannot play a PettingZoo game.")
    found = {"policies": team.policies or parent.get("policies") or "auto"}
    if team.opponent not in (None, "random", CUSTOM):
        found["opponent"] = storable("opponent", team.opponent)
    if team.self_play:
        found["pool_every"] = team.pool_every or -(-steps // EVALUATIONS_PER_RUN)
        found["opponent"] = found.get("opponent") or team.opponent or "random"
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
    for name in settings:
        if name not in (known := plan.settings.fields()):
            hint = suggest(name, known | RunConfig.fields())
            raise UsageError(f"{plan.algorithm.name} has no setting {name!r}.{hint}")
    about_env, _ = split_settings(about_run, EnvConfig.fields())
    stored = plan.settings.to_dict() | plan.run.env_options() | {"seed": plan.seed, "env": plan.env}
    given = (
        plan.settings.replace(**settings).to_dict() | plan.run.replace(**about_env).env_options()
    )
    for name in ("policies", "frozen", "central_critic", "self_play"):
        stored[name] = getattr(plan.run, name)
        given[name] = RunConfig.coerce(name, about_run.get(name, stored[name]))
    given |= {} if seed is None else {"seed": seed}
    given |= {"env": env} if isinstance(env, str) and plan.env else {}
    for name, value in given.items():
        # A pretrained model may move. Its learner checks that the weights are the same.
        is_same = to_json(stored[name], tag_tuples=False) == to_json(value, tag_tuples=False)
        if not is_same and not name.endswith(_STEP_SIZES) and name != "model":
            raise UsageError(
                f"The run has {name}={stored[name]!r}, and resuming cannot change that to "
                f"{value!r}. Start a new run from its weights with init_from."
            )
