"""Flags that name a stored policy, the user's own code, and an environment to run it in."""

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
    given = values.opponent or origin_of(agent)["run"].get("opponent")
    return None if given == "none" else given


def environment(values: flags.FlagValues, run_dir: str) -> tuple[str, dict[str, Any]]:
    """The id, and the options of `make_env`, from `define_environment` or else the run."""
    from tfrl.runs.directory import RunDirectory
    from tfrl.runs.plan import Plan

    with without_tensorflow_noise():
        plan = Plan.from_description(RunDirectory(run_dir).description(), values.algo)
    if values["env"].value is None and plan.env_name is None:
        raise UsageError(
            "The run learned from a log, without an environment. Name one with --env=ID, or "
            "estimate its return with tfrl ope."
        )
    plan = plan.with_env(values["env"].value, given_settings(values, EnvConfig))
    return plan.env, plan.env_options()
