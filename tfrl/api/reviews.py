"""`explain`, `robustness` and `report`: what a policy does, for whoever must trust it."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfrl.api.policies import load
from tfrl.configs.ope import LogConfig
from tfrl.errors import UsageError, suggest
from tfrl.files import PathLike
from tfrl.review.arena import Arena, open_player
from tfrl.review.explanation import Explanation
from tfrl.review.findings import examine
from tfrl.review.inputs import Names
from tfrl.review.logged import LoggedStates, is_log
from tfrl.review.page import report_path, write_page
from tfrl.review.probe import Probe
from tfrl.review.progress import showing
from tfrl.review.stage import SAMPLE_SIZE, Stage
from tfrl.review.stress import EPISODES, Amounts, Robustness, StressTest
from tfrl.runs.directory import RunDirectory


def explain(
    agent: Any,
    env: Any,
    *,
    names: Names = None,
    episodes: int = 20,
    seed: int = 0,
    policy: str | None = None,
    progress: bool = True,
    **options: Any,
) -> Explanation:
    """Finds which inputs drive the action, in the states that the policy meets.

    Args:
        agent: An agent or its model, a `Policy`, or a function from an observation to an action.
        env: An environment or a game, as for `evaluate`; or a log, as for `read_log`.
        names: A name for each number of the observation, or a mapping from default names, such as
            "observation[0]" and "action", to better ones. Keys and a log's columns need none.
        episodes: How many to play. At most 2,000 of their states, or of the log's, are used.
        seed: Episode i is reset with `seed + i`.
        policy: Which of a team's policies to explain, if several have learned.
        progress: Show the progress of long work.
        **options: `env_kwargs`, `wrappers`, `env_backend`, `opponent` and `max_steps`, as for
            `evaluate`. With a log, arguments of `read_log`.

    Returns:
        Each input's `importance`, and the groups that are `inseparable`. Its `response` and `plot`
            give the action as a function of one input or two.

    Examples:
        >>> found = tfrl.explain(lambda obs: int(obs[3] > 0), "CartPole-v1", episodes=2)
        >>> found.importance["observation[3]"]
        1.0
    """
    agent = open_player(agent)
    with showing(progress) as show, contextlib.ExitStack() as cleanup:
        if is_log(env):
            for name in options.keys() - LogConfig.fields():
                hint = suggest(name, LogConfig.fields())
                raise UsageError(f"{name} is no argument of read_log, and env is a log.{hint}")
            logged = LoggedStates(agent, env, options)
            probe = Probe(logged.player, logged.sample(SAMPLE_SIZE, seed)[1], names)
        else:
            stage = Stage(agent, Arena.around(agent, env, {}, **options), episodes, seed, cleanup)
            seat = stage.chosen_seat(policy, names)
            stage.watch = functools.partial(show, "Playing")
            stage.play(record=True)
            probe = stage.probe(seat, names)
        return Explanation(probe, seed, show)


def robustness(
    agent: Any,
    env: Any,
    *,
    vary: Mapping[str, Sequence[Any]] | None = None,
    noise: Amounts = None,
    bias: Amounts = None,
    delay: Amounts = None,
    baseline: Any = None,
    names: Names = None,
    episodes: int = EPISODES,
    seed: int = 0,
    progress: bool = True,
    **options: Any,
) -> Robustness:
    """Scores a policy in changed environments and with faulty sensors, one change at a time.

    A sensor is a real number of the observation. For `noise`, `bias` and `delay`, a mapping gives
    sizes for sensors by name, in their own units, and `()` leaves that fault out.

    Args:
        agent: An agent or its model, a `Policy`, or a function from an observation to an action.
        env: As for `evaluate`. For `vary`, an id or a function that takes those arguments.
        vary: Values to try for arguments of the environment.
        noise: Deviations of Gaussian noise. A list is for all sensors at once, as shares of each
            one's own deviation: by default 0.1 and 0.3.
        bias: Offsets. A list is for each of the six most important sensors in turn, as shares of
            its deviation: by default -0.3 and 0.3.
        delay: Steps by which readings are late. A list is for all sensors: by default 1 and 3.
        baseline: A second player, which meets the same conditions on the same seeds.
        names: As for `explain`.
        episodes: How many to play in each condition.
        seed: Episode i is reset with `seed + i`.
        progress: Show the progress of long work.
        **options: `cost_limits`, `env_kwargs`, `wrappers`, `env_backend`, `opponent` and
            `max_steps`, as for `evaluate`.

    Returns:
        A table to print. Each of its `trials` has the return and the costs of the `policy` and the
            `baseline`, and the `gain`, with 95% intervals.

    Examples:
        >>> def balance(obs):
        ...     return int(obs[2] + obs[3] > 0)
        >>> found = tfrl.robustness(balance, "CartPole-v1", bias=(), noise=(), episodes=2)
        >>> [trial.label for trial in found.trials]
        ['As it is', 'every sensor 1 step late', 'every sensor 3 steps late']
    """
    agent, baseline = open_player(agent), open_player(baseline, "baseline")
    asked: Any = {"vary": vary, "faults": {"noise": noise, "bias": bias, "delay": delay}}
    arena = Arena.around(agent, env, **options)
    with showing(progress) as show, contextlib.ExitStack() as cleanup:
        test = StressTest(
            agent, baseline, arena, cleanup, **asked, names=names, episodes=episodes, seed=seed
        )
        return test.run(show)


def report(
    run: Any,
    out: PathLike | None = None,
    *,
    baseline: Any = None,
    env: Any = None,
    data: Any = None,
    which: str = "best",
    episodes: int = 100,
    seed: int = 0,
    progress: bool = True,
    **options: Any,
) -> Path:
    """Writes one HTML file, which opens offline, for the person who signs a policy off.

    Args:
        run: A run's folder, or what `train` returned for one.
        out: The file to write or replace. By default `report.html` in the run.
        baseline: What the policy is to beat: a function, a `Policy`, an agent or a run's folder.
            By default a teacher that was a run or an export, or else random actions; for a run
            from a log, the policy that wrote it.
        env: The environment, if it is your own, or another than the run's.
        data: A newer log, on which the policy is judged as `ope` does.
        which: The run's "best" or its "last" policy.
        episodes: How many give the result. Each trial of robustness has at most 40.
        seed: Episode i is reset with `seed + i`.
        progress: Show the progress of long work.
        **options: `vary`, `noise`, `bias`, `delay`, `names`, `cost_limits`, `env_kwargs`,
            `wrappers`, `env_backend`, `opponent` and `max_steps`, as for `robustness`; `model`,
            `torso` and `algo`, as for `load`; and `fresh`, as for `ope`.

    Returns:
        The path of the file.

    Examples:
        >>> path = tfrl.report("runs/a", episodes=2, noise=(), bias=(), delay=())
    """
    if (folder := getattr(run, "run_dir", run)) is None:
        raise UsageError("A report needs a stored run. Train with run_dir.")
    RunDirectory(folder).description()  # Refuses a run of text.
    out = report_path(folder, out)
    code = {name: options.pop(name, None) for name in ("model", "torso", "algo")}
    agent = load(folder, which=which, **code)
    with showing(progress) as show:
        given = {"baseline": baseline, "env": env, "data": data, "episodes": episodes, "seed": seed}
        findings = examine(agent, show, **given, **options)
        write_page(findings, out, show)
    return out
