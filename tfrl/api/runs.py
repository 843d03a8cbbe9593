"""`train`: a whole run in one call."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tfrl.console import quiet_until_tensorflow_is_loaded
from tfrl.files import PathLike
from tfrl.runs.directory import RunDirectory
from tfrl.runs.planning import plan_run
from tfrl.runs.request import Request
from tfrl.runs.startup import choose_kernels
from tfrl.training.callbacks import Callback, callback_list

if TYPE_CHECKING:
    from tfrl.runs.build import Run


def train(
    algo: Any = None,
    env: Any = None,
    *,
    steps: int | None = None,
    seed: int | None = None,
    run_dir: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    preset: str = "auto",
    model: Any = None,
    torso: Any = None,
    transforms: Sequence[Any] = (),
    init_from: PathLike | None = None,
    teacher: Any = None,
    eval_env: Any = None,
    callbacks: Sequence[Callback] | Callback | None = (),
    progress: bool = True,
    **settings: Any,
) -> "Run":
    """Trains the algorithm `algo` on `env` for `steps` in total.

    Args:
        algo: A name such as "ppo", an `Agent` subclass, or one's `module:Class`.
        env: An id, a `gymnasium.Env`, a function or class that makes one, its `module:Class`, or
            a `VectorEnv`; or a PettingZoo game, a function that makes one, or its
            `module:function`.
        steps: By default the preset's, or 100,000.
        seed: 0 by default.
        run_dir: A new folder for logs, policies and checkpoints. Without it nothing is written.
        resume: Go on with the run in `run_dir`. Only your own code must be given again.
        overwrite: If `run_dir` holds a run, move that into the folder `.replaced` beside it.
        preset: "auto" for the environment's own, "none", or another environment's id.
        model: Your own network; see `Agent`.
        torso: Your own layers inside the stock network; see `Agent`.
        transforms: `Transform`s of what it learns from, in order.
        init_from: A run whose best weights and network settings this one starts from.
        teacher: A policy that the run copies first, and then improves on: a function of an
            observation or its `module:function`, a `Policy`, an agent, or a run or its folder.
        eval_env: Where to evaluate, if not in further copies of `env`.
        callbacks: `Callback`s, which are called in this order.
        progress: Show a progress bar, or lines where there is no terminal.
        **settings: Any field of the algorithm's config or of `RunConfig`. With `data`, a log or
            its path, it trains from that for `updates`, and only evaluates in `env`; see
            `DataConfig`. `gail` and `bc` take `demos`, a path or whatever else
            `read_demonstrations` takes or returns. An algorithm with a replay takes either as
            `prefill`, beside `env`. The decoders' algorithms take a file of text pairs as `data`.

    Returns:
        The finished run, with its `agent` and its `episodes`.

    Examples:
        >>> run = tfrl.train("ppo", "CartPole-v1", steps=512, learning_rate=3e-4)
        >>> run.agent.steps
        512
    """
    settings |= {"steps": steps, "seed": seed, "preset": preset, "init_from": init_from}
    settings |= {"transforms": transforms, "teacher": teacher}
    request = Request.of(
        algo=algo, env=env, eval_env=eval_env, model=model, torso=torso, **settings
    )
    directory = None if run_dir is None else RunDirectory(run_dir)
    with quiet_until_tensorflow_is_loaded():
        plan = plan_run(request, directory, resume, overwrite)
        choose_kernels(plan)
        from tfrl.runs.build import run_plan  # It imports TensorFlow.
    hooks = callback_list(callbacks)
    run = run_plan(
        plan, directory, resume=resume, overwrite=overwrite, callbacks=hooks, progress=progress
    )
    if directory is not None:
        from tfrl.analysis.plot import draw_own_curve  # Matplotlib is slow to load.

        draw_own_curve(directory.path)
    return run
