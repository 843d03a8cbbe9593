"""The flags that describe a run, which `train` and `tune` share."""

import os
import re
import shlex
from typing import TYPE_CHECKING, Any

from absl import flags

import tfrl
from tfrl.cli import common
from tfrl.cli.flags import define_settings, given_settings
from tfrl.configs.flag_text import as_flags, parse_value
from tfrl.configs.offline import DataConfig
from tfrl.configs.registry import ALGORITHMS, find_algorithm
from tfrl.configs.run import RunConfig
from tfrl.console import without_tensorflow_noise
from tfrl.errors import UsageError
from tfrl.programs import cache
from tfrl.runs.startup import load_tensorflow, tensorflow_variables

if TYPE_CHECKING:
    from tfrl.runs.request import Request

# The flags that may name the user's code. No stored file does, so a later command repeats them.
POLICY_CODE = ("algo", "model", "torso")
ENVIRONMENT_CODE = ("wrappers", "env", "opponent")
_TRAINING_CODE = ("reward", "transforms", "teacher", "policies")


def define_training(values: flags.FlagValues) -> None:
    for name, text in {
        "algo": f"The algorithm: {', '.join(ALGORITHMS)}; or your own, as module:Class.",
        "env": "A Gymnasium id; your own module:Class, or module:Id if it is registered; or the "
        "module:function that makes a PettingZoo game.",
        "steps": "Environment steps in total. Default: the preset's, or 100000.",
        "transforms": "Your own transforms, as module:Class,module:Class.",
        "init_from": "A run whose best weights this one starts from.",
    }.items():
        flags.DEFINE_string(name, None, text, flag_values=values)
    flags.DEFINE_string("preset", "auto", "auto, none, or an environment's id.", flag_values=values)
    flags.DEFINE_integer(
        "threads",
        None,
        "TensorFlow's threads. Default: one for a small network, else one for each core.",
        lower_bound=1,
        flag_values=values,
    )
    flags.DEFINE_boolean(
        "compile_cache",
        True,
        f"Keep compiled programs for later commands, in {cache.FOLDER_VARIABLE} or else the "
        "user's cache folder.",
        flag_values=values,
    )
    common.define_user_code(values)
    flags.DEFINE_integer(
        "updates", None, "Gradient steps from a log. Default: 30000.", flag_values=values
    )
    define_settings(values, {"": DataConfig})
    define_settings(values, {"": RunConfig})
    define_settings(values, {name: algorithm.config for name, algorithm in ALGORITHMS.items()})


def define_start(values: flags.FlagValues, what: str) -> None:
    flags.DEFINE_boolean("resume", False, f"Go on with {what}.", flag_values=values)
    text = f"Move {what} into the folder .replaced beside it, and start anew."
    flags.DEFINE_boolean("overwrite", False, text, flag_values=values)


def start_options(values: flags.FlagValues) -> dict[str, Any]:
    return {"resume": values.resume, "overwrite": values.overwrite}


def refuse_arguments(arguments: list[str]) -> None:
    if arguments:
        raise UsageError(f"Unexpected argument {arguments[0]!r}. Flags are written --name=value.")


def define_own_algorithm(values: flags.FlagValues, arguments: list[str]) -> None:
    """Defines a flag for each setting of the algorithm in `--algo=module:Class`."""
    names = re.findall(r"(?:^|\n)--?algo[=\n](.*)", "\n".join(arguments))
    if names and ":" in names[-1]:
        with without_tensorflow_noise():
            define_settings(values, {"": find_algorithm(names[-1]).config})


def request_of(values: flags.FlagValues) -> "Request":
    """What the flags of `define_training` ask for."""
    from tfrl.runs.request import Request

    if not values.compile_cache:
        cache.turn_off()
    own = [find_algorithm(values.algo).config] if values.algo else []
    others = [algorithm.config for algorithm in ALGORITHMS.values()]
    settings = given_settings(values, *own, RunConfig, DataConfig, *others)
    settings |= {} if values.updates is None else {"updates": values.updates}
    names = ("algo", "env", "preset", "init_from", "model", "torso", "transforms")
    steps = values.steps and parse_value("steps", values.steps, int)
    return Request.of(**{name: values[name].value for name in names}, steps=steps, **settings)


def train_one(
    values: flags.FlagValues, request: "Request", run_dir: str | None, threads: int | None
) -> Any:
    """`tfrl.train`. Its plan is made first, to answer a mistake before TensorFlow loads."""
    from tfrl.runs.directory import RunDirectory
    from tfrl.runs.planning import plan_run

    start = start_options(values)
    with without_tensorflow_noise():
        plan = plan_run(request, None if run_dir is None else RunDirectory(run_dir), **start)
    os.environ.update(tensorflow_variables(plan, threads))
    load_tensorflow()
    return tfrl.train(**request.arguments(), run_dir=run_dir, **start)


def code_flags(request: "Request", *names: str) -> str:
    """Those of the given flags among `names` that name the user's code, to be repeated."""
    given = request.arguments()
    code = {name: given[name] for name in names if ":" in str(given.get(name))}
    return "".join(f" {shlex.quote(flag)}" for flag in as_flags(code))


def resume_command(command: str, folder_flag: str, request: "Request") -> str:
    """The line that goes on with `request`. `folder_flag` is such as `--run_dir=runs/a`."""
    code = code_flags(request, *POLICY_CODE, *_TRAINING_CODE, *ENVIRONMENT_CODE)
    return f"tfrl {command} {shlex.quote(folder_flag)} --resume{code}"
