"""Records a run's policy, an export or a function as a GIF or an MP4. It needs no display.

Usage: tfrl record RUN [--out=policy.mp4] [--episodes=1] [--seed=0] [--which=best|last] [--env=ID]
       tfrl record EXPORT|module:function|random --env=ID [--out=policy.mp4]
"""

import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from absl import flags

from tfrl.cli import binary, common
from tfrl.console import without_tensorflow_noise
from tfrl.errors import UsageError

FLAGS = flags.FlagValues()
_OWN: dict[str, Any] = {"flag_values": FLAGS}
common.define_policy(FLAGS)
common.define_team(FLAGS)
common.define_environment(FLAGS)
common.define_episodes(FLAGS, episodes=1, max_steps=1000)
flags.DEFINE_string("out", None, "The .gif or .mp4 to write. Default: [RUN/]policy.gif.", **_OWN)
flags.DEFINE_float("fps", None, "Steps shown a second. By default the environment's.", **_OWN)
flags.DEFINE_integer("width", None, "Scale to this many pixels across.", lower_bound=16, **_OWN)


def _record(arguments: list[str]) -> None:
    run_dir = binary.one_argument(arguments, "a run directory, an export or module:function")
    out = FLAGS.out or Path(run_dir if common.is_run(run_dir) else "", "policy.gif")
    _draw_offscreen()
    from tfrl.analysis.video import video_writer

    with contextlib.closing(_make_drawing_env(run_dir)) as env:
        fps = (env.metadata.get("render_fps") or 30) if FLAGS.fps is None else FLAGS.fps
        with video_writer(out, fps=fps, width=FLAGS.width) as add_frame:
            result = _play(run_dir, env, add_frame)
    for total, length in zip(result.returns, result.lengths, strict=True):
        limit = " (--max_steps)" if length == FLAGS.max_steps else ""
        print(f"Return {total:.2f} in {length} steps{limit}.")
    print(f"Wrote {out}")


def _play(run_dir: str, env: Any, add_frame: Any) -> Any:
    from gymnasium.wrappers import TimeLimit

    from tfrl.analysis.filming import Filming
    from tfrl.envs.factory import is_game

    filmed = None if is_game(env) else TimeLimit(Filming(env, add_frame), FLAGS.max_steps)
    is_run, play = common.is_run(run_dir), common.episode_options(FLAGS)
    agent = common.load_players(FLAGS, run_dir) if is_run else common.load_other(run_dir)
    from tfrl.api.policies import evaluate_in_arena
    from tfrl.review.arena import Arena

    opponent = common.opponent(FLAGS, agent)
    if filmed is not None:
        return evaluate_in_arena(agent, Arena(filmed, {}, opponent), **play)
    options = {"around": lambda adapter: Filming(adapter, add_frame)}
    return evaluate_in_arena(agent, Arena(env, options, opponent), **play)


def _make_drawing_env(run_dir: str) -> Any:
    from tfrl.envs.factory import env_factory, is_game
    from tfrl.envs.graph.base import STOCK
    from tfrl.multiagent.making import game_factory

    name, options = common.environment(FLAGS, run_dir)
    if options["env_backend"] == "graph" and name not in STOCK:
        raise UsageError(
            f"{name} runs in the graph, and cannot draw itself. Name a Gymnasium version of it: "
            "--env=ID --env_backend=sync."
        )
    kwargs = {**options["env_kwargs"], "render_mode": "rgb_array"}
    with without_tensorflow_noise():
        make = (game_factory if is_game(name) else env_factory)(name, kwargs, options["wrappers"])
    try:
        return make()
    except UsageError as error:
        if not isinstance(error.__cause__, TypeError):
            raise
        raise UsageError(f"{error} To record, tfrl adds render_mode to env_kwargs.") from error


def _draw_offscreen() -> None:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "egl")


def main(argv: Sequence[str] | None = None) -> NoReturn:
    binary.run(_record, FLAGS, __doc__, argv)


if __name__ == "__main__":
    main()
