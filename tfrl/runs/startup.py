"""Starts TensorFlow for a command, a seed, a trial or a first run. All of this is global."""

import gc
import logging
import os
import sys
import tempfile
from typing import TYPE_CHECKING

from tfrl.configs.runtime import ONEDNN, THREADS, runtime_variables
from tfrl.configs.sizes import LARGE, task_size
from tfrl.console import STDERR, redirected, without_tensorflow_noise
from tfrl.programs import cache
from tfrl.runs.deferred_imports import deferring

if TYPE_CHECKING:
    from tfrl.runs.plan import Plan

# Keras imports these for audio, galleries and notebooks, which takes a quarter of its time.
_SELDOM_USED = ("scipy.signal", "matplotlib.pyplot", "matplotlib.patches", "cv2", "IPython")


def tensorflow_variables(plan: "Plan", threads: int | None) -> dict[str, str]:
    """The environment variables under which `plan` trains fastest. The user's own ones win."""
    is_stock = plan.learns_from == "env" and not {"model", "torso"} & set(plan.code)
    fastest = _fastest_variables(plan) if is_stock else {}
    chosen = {name: value for name, value in fastest.items() if name not in os.environ}
    return chosen | ({} if threads is None else {THREADS: str(threads)})


def choose_kernels(plan: "Plan") -> None:
    """Turns oneDNN on where a command would. TensorFlow reads that only while it is imported."""
    if "tensorflow" not in sys.modules and ONEDNN in tensorflow_variables(plan, None):
        os.environ[ONEDNN] = "1"


def load_tensorflow() -> None:
    """Imports TensorFlow and Keras without their start-up messages, unless the import fails."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if "tensorflow" not in sys.modules:
        cache.turn_on()
    # The collector would walk TensorFlow's objects again and again, for seconds, and free none.
    gc.disable()
    with tempfile.TemporaryFile() as noise:
        try:
            with redirected(STDERR, noise.fileno()), deferring(*_SELDOM_USED):
                import keras  # noqa: F401
                import tensorflow as tf

                tf.config.list_physical_devices()
        except Exception:
            noise.seek(0)
            sys.stderr.write(noise.read().decode(errors="replace"))
            raise
        finally:
            gc.freeze()
            gc.enable()
    tf.get_logger().setLevel(logging.ERROR)
    logging.getLogger("absl").setLevel(logging.ERROR)


def _fastest_variables(plan: "Plan") -> dict[str, str]:
    from tfrl.envs.factory import env_factory
    from tfrl.envs.vector import spaces_of

    if plan.run.env_backend == "graph":
        return runtime_variables(plan.settings.sized(_size_in_graph(plan)))
    if plan.is_game and isinstance(plan.env, str):
        return _for_game(plan)
    if plan.run.env_backend == "envpool" or not isinstance(plan.env, str):
        # EnvPool has ids and threads of its own, and the user's environment may be costly to make.
        return {}
    with without_tensorflow_noise():
        make = env_factory(plan.env, plan.run.env_kwargs, plan.env_options()["wrappers"])
    with make() as env:
        spaces = spaces_of(env, plan.settings.encode)
    leaves = spaces.observation_layout.leaves
    return runtime_variables(plan.settings.sized(task_size(spaces)), leaves)


def _size_in_graph(plan: "Plan") -> str:
    """Making such an environment starts TensorFlow, so only the stock ones' spaces are known."""
    from tfrl.envs.graph.base import STOCK

    return "small" if isinstance(plan.env, str) and plan.env in STOCK else LARGE


def _for_game(plan: "Plan") -> dict[str, str]:
    from tfrl.multiagent.making import game_factory
    from tfrl.multiagent.roster import Roster

    with without_tensorflow_noise():
        game = game_factory(plan.env, plan.run.env_kwargs, plan.env_options()["wrappers"])()
    kinds = Roster.of(game, plan.settings.encode).kinds
    game.close()
    leaves = [leaf for kind in kinds for leaf in kind.observation_layout.leaves]
    return runtime_variables(plan.settings.sized(LARGE), leaves)
