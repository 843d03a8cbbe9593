"""Loads and scores trained policies."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from tfrl.agents.base import Agent
from tfrl.configs.run import MAX_EPISODE_STEPS
from tfrl.errors import UsageError, import_extra
from tfrl.files import PathLike
from tfrl.multiagent.evaluation import GameEvaluator
from tfrl.multiagent.games import Games
from tfrl.review.arena import Arena, open_player
from tfrl.runs.build import load_learner
from tfrl.runs.directory import RunDirectory
from tfrl.runs.plan import Plan
from tfrl.training.evaluation import EvaluationResult, Evaluator


def load(
    run_dir: PathLike,
    *,
    which: str = "best",
    model: Any = None,
    torso: Any = None,
    algo: Any = None,
) -> Agent[Any, Any]:
    """Rebuilds the agent of a run. No code in the files is run.

    Args:
        run_dir: The run's folder.
        which: Its "best" or its "last" weights.
        model: Your own model again, if the run had one.
        torso: Your own torso again, if the run had one.
        algo: Your own `Agent` subclass again, unless it is registered.

    Returns:
        The agent. A run in a game gives a team, whose `agents` are its policies.

    Examples:
        >>> agent = tfrl.load("runs/a", which="last")
        >>> action, value = agent.model.action_value(np.zeros(4))
    """
    directory = RunDirectory(run_dir)
    plan = Plan.from_description(directory.description(), algo)
    plan = plan.with_code({"model": model, "torso": torso})
    return load_learner(plan, directory, which)  # type: ignore[no-any-return]


def evaluate(
    agent: Any,
    env: Any,
    *,
    episodes: int = 10,
    seed: int = 0,
    deterministic: bool = True,
    env_backend: str = "sync",
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] = (),
    max_steps: int = MAX_EPISODE_STEPS,
    log: PathLike | None = None,
    opponent: Any = None,
    cost_limits: Mapping[str, float] | None = None,
) -> EvaluationResult:
    """Plays whole episodes. The agent is unchanged.

    Args:
        agent: An agent or its model, a `Policy`, a function from an observation to an action, or
            "random". In a PettingZoo game it plays every agent.
        env: As for `train`.
        episodes: How many to play.
        seed: Episode i is reset with `seed + i`.
        deterministic: Take the best action; otherwise sample one.
        env_backend: As for `make_env`.
        env_kwargs: As for `make_env`.
        wrappers: As for `make_env`.
        max_steps: Where an episode that does not end is cut off.
        log: A new .parquet, .jsonl or .csv file for every step, with its propensity.
        opponent: In a game: "random", a run, an agent, a `Policy` or `f(observation, mask)`.
            `agent` then takes each side in turn.
        cost_limits: Keys of `info` to sum over each episode, with their limits. By default, the
            agent's.

    Returns:
        Each episode's `returns`, `lengths` and `info`, with `mean`, `std` and `success_rate`.
            Against an opponent, also `wins`, `draws` and `losses`. With limits, also `costs` and
            `within_limits`.

    Examples:
        >>> result = tfrl.evaluate(tfrl.load("runs/a"), "CartPole-v1", episodes=3)
        >>> result.returns.shape
        (3,)
    """
    agent = open_player(agent)
    options = {"env_backend": env_backend, "env_kwargs": env_kwargs, "wrappers": wrappers}
    arena = Arena.around(agent, env, cost_limits, opponent=opponent, **options)
    play = {"episodes": episodes, "seed": seed, "deterministic": deterministic}
    return evaluate_in_arena(agent, arena, log, max_steps=max_steps, **play)


def evaluate_in_arena(
    who: Any, arena: Arena, log: PathLike | None = None, **play: Any
) -> EvaluationResult:
    """`play` holds `episodes`, `seed`, `deterministic` and `max_steps`, as for `evaluate`."""
    with contextlib.ExitStack() as cleanup:
        envs = arena.make_envs(who, play["episodes"], play["seed"], cleanup)
        if isinstance(envs, Games):
            if log is not None:
                raise UsageError(
                    "A log holds one agent's episodes, and this is a game. Leave out log."
                )
            opponent = open_player(arena.opponent, "opponent")
            return GameEvaluator(who, envs, opponent=opponent, **play)()
        if log is None:
            return Evaluator(who, envs, cost_limits=arena.cost_limits, **play)()
        import_extra("pyarrow", "logs")
        from tfrl.training.episode_log import LoggingEvaluator

        return LoggingEvaluator(who, envs, path=log, cost_limits=arena.cost_limits, **play)()
