"""Searches for good settings, and writes the best as a flag file for `tfrl train`.

Usage: tfrl tune --algo=ppo --env=Acrobot-v1 --steps=50000 [--trials=30] [--study_dir=studies/a]
       tfrl tune --study_dir=studies/a --resume [--trials=60]

Flags of `tfrl train` give the first trial's settings. Later trials change those that are searched.
"""

import os
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from absl import flags

from tfrl.cli import binary, training
from tfrl.cli.flags import define_settings, given_settings
from tfrl.configs.tuning import TuneConfig
from tfrl.console import without_tensorflow_noise
from tfrl.runs.startup import load_tensorflow

if TYPE_CHECKING:
    from tfrl.runs.request import Request


def define_study(values: flags.FlagValues) -> None:
    text = "A new folder for the study. Default: one under studies/."
    flags.DEFINE_string("study_dir", None, text, flag_values=values)
    define_settings(values, {"": TuneConfig})


FLAGS = flags.FlagValues()
_OWN: dict[str, Any] = {"flag_values": FLAGS}
define_study(FLAGS)
training.define_start(FLAGS, "the study in study_dir")
flags.DEFINE_integer(
    "seed", None, "Decides the search, and each trial's own seed. Default: 0.", **_OWN
)
training.define_training(FLAGS)


def run_study(
    values: flags.FlagValues, request: "Request", threads: int | None, prefix: str = ""
) -> int:
    """Returns the exit status: 1 if a process ended before its trials were done.

    `prefix` goes before `train` and `tune` in the commands that it prints.
    """
    from tfrl.sweeps.trials import BEST_FLAGS
    from tfrl.sweeps.tuning import Tuning

    search, start = given_settings(values, TuneConfig), training.start_options(values)
    with without_tensorflow_noise():
        tuning = Tuning(request, values.study_dir, search, threads=threads, **start)
    if tuning.works_here:
        os.environ.update(tuning.variables)
        load_tensorflow()
    result = tuning.run()
    flagfile = shlex.quote(f"--flagfile={result.study_dir / BEST_FLAGS}")
    print(f"{result}\nThe best of many scores flatters. Check it on new seeds:")
    print(f"  tfrl {prefix}train {flagfile} --seeds=0,1,2,3,4")
    if len(result.trials) < tuning.config.trials:
        again = training.resume_command(f"{prefix}tune", f"--study_dir={result.study_dir}", request)
        print(f"A process ended early. To run the missing trials: {again}")
        return 1
    return 0


def _tune(arguments: list[str]) -> int:
    training.refuse_arguments(arguments)
    request = training.request_of(FLAGS).replace(seed=FLAGS.seed)
    return run_study(FLAGS, request, FLAGS.threads)


def main(argv: Sequence[str] | None = None) -> None:
    binary.run(_tune, FLAGS, __doc__, argv, training.define_own_algorithm)


if __name__ == "__main__":
    main()
