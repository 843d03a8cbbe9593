"""Flags that name a stored policy, the user's own code, and an environment to run it in."""

import os
from typing import Any

from absl import flags

from tfrl.cli.flags import define_settings, given_settings
from tfrl.configs.run import EnvConfig
from tfrl.console import without_tensorflow_noise
from tfrl.errors import UsageError
from tfrl.origins import origin_of
from tfrl.runs.startup import load_tensorflow

KEEP_EXPLORING = "With --epsilon=0.1 the export explores, so its log can judge the next policy."


def define_user_code(values: flags.FlagValues) -> None:
    flags.DEFINE_string("model", None, "Your own model, as module:Class.", flag_values=values)
    flags.DEFINE_string("torso", None, "Your own torso, as module:function.", flag_values=values)


def define_policy(values: flags.FlagValues) -> None:
    flags.DEFINE_enum("which", "best", ["best", "last"], "The policy to use.", flag_values=values)
    flags.DEFINE_string("algo", None, "Your own algorithm, as module:Class.", flag_values=values)
    define_user_code(values)


def define_team(values: flags.FlagValues) -> None:
    text = "In a game: the one policy to take. Default: all."
    flags.DEFINE_string("policy", None, text, flag_values=values)


def define_environment(values: flags.FlagValues) -> None:
    flags.DEFINE_string("env", None, "An environment other than the run's.", flag_values=values)
    text = "In a game: random, none, a run, an export or module:function. Default: the run's."
    flags.DEFINE_string("opponent", None, text, flag_values=values)
    define_settings(values, {"": EnvConfig})


def define_cost_limits(values: flags.FlagValues) -> None:
    text = "Sum these keys of info over each episode, as key=limit,key=limit. Default: the run's."
    flags.DEFINE_string("cost_limits", None, text, flag_values=values)


def define_baselines(values: flags.FlagValues) -> None:
    text = "Also play this in the runs' environment: module:function, an export, a run or random."
    flags.DEFINE_multi_string("baseline", None, f"{text} Repeatable.", flag_values=values)
    define_environment(values)


def baseline_options(values: flags.FlagValues) -> dict[str, Any]:
    """The arguments of `plot` and `compare` from `define_baselines`."""
    if values.baseline:
        load_tensorflow()
    names = ("baseline", "env", "opponent")
    return {name: values[name].value for name in names} | given_settings(values, EnvConfig)


def define_episodes(values: flags.FlagValues, *, episodes: int, max_steps: int) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_integer("episodes", episodes, "Episodes to play.", lower_bound=1, **own)
    flags.DEFINE_integer("seed", 0, "Episode i resets with seed + i.", lower_bound=0, **own)
    flags.DEFINE_boolean("deterministic", True, "Take the likeliest action.", **own)
    flags.DEFINE_integer("max_steps", max_steps, "Where an episode is cut.", lower_bound=1, **own)


def episode_options(values: flags.FlagValues) -> dict[str, Any]:
    """The arguments of `tfrl.evaluate` from `define_episodes`."""
    return {name: values[name].value for name in ("episodes", "seed", "deterministic", "max_steps")}


def load_policy(values: flags.FlagValues, run_dir: str) -> Any:
    """The agent that the flags of `define_policy` name."""
    from tfrl.runs.directory import RunDirectory

    RunDirectory(run_dir).description()
    load_tensorflow()
    from tfrl.api.policies import load

    code = {name: values[name].value for name in ("model", "torso", "algo")}
    return load(run_dir, which=values.which, **code)


def is_run(name: str) -> bool:
    """Whether `name` is meant as a run, and not as an export, `module:function` or `random`."""
    from tfrl.serving.loading import find_exports

    if not os.path.exists(os.path.expanduser(name)):
        return ":" not in name and name != "random"
    try:
        return find_exports(name)[0].name == "run.json"
    except UsageError:
        return os.path.isfile(os.path.join(os.path.expanduser(name), "run.json"))


def load_other(name: str) -> Any:
    """The `Policy` of an export, or the user's function."""
    load_tensorflow()
    from tfrl.review.arena import open_player

    return open_player(name)


def load_players(values: flags.FlagValues, run_dir: str) -> Any:
    """As `load_policy`, narrowed to the policy that `define_team` names, if it does."""
    agent = load_policy(values, run_dir)
    if values.policy is None:
        return agent
    policies = getattr(agent, "agents", {})
    if values.policy not in policies:
        known = ", ".join(policies) or "one only, without a name"
        raise UsageError(f"The run has no policy {values.policy!r}. Its policies: {known}.")
    return policies[values.policy]


def opponent(values: flags.FlagValues, agent: Any) -> str | None:
    """That of `define_environment`, or else the one that the agent's run had."""
    given = values.opponent or origin_of(agent).get("run", {}).get("opponent")
    return None if given == "none" else given


def environment(values: flags.FlagValues, run_dir: str) -> tuple[str, dict[str, Any]]:
    """The id, and the options of `make_env`, from `define_environment` or else the run."""
    from tfrl.runs.directory import RunDirectory
    from tfrl.runs.plan import Plan

    if not is_run(run_dir):
        if values["env"].value is None:
            raise UsageError(f"{run_dir} is no run, so name its environment with --env=ID.")
        options = EnvConfig.from_dict(given_settings(values, EnvConfig)).env_options()
        return values["env"].value, options
    with without_tensorflow_noise():
        plan = Plan.from_description(RunDirectory(run_dir).description(), values.algo)
    plan = plan.with_env(values["env"].value, given_settings(values, EnvConfig))
    return plan.env, plan.env_options()
