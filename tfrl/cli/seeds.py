"""`--seeds`: the same flags for several runs."""

import os
from typing import TYPE_CHECKING

from absl import flags

from tfrl.cli import training
from tfrl.configs.flag_text import parse_value
from tfrl.console import without_tensorflow_noise
from tfrl.errors import UsageError

if TYPE_CHECKING:
    from tfrl.runs.request import Request


def define_seeds(values: flags.FlagValues) -> None:
    text = "A run for each of these, such as 0,1,2; with ray_address, on Ray."
    flags.DEFINE_string("seeds", None, text, flag_values=values)
    if "parallel" not in values:
        text = "Seeds that run at once. Default: one for each core."
        flags.DEFINE_string("parallel", None, text, flag_values=values)


def are_wanted(values: flags.FlagValues, run_dir: str | None) -> bool:
    """Whether the flags ask for several seeds, or name a folder that holds some."""
    if run_dir is None:
        return False
    if values.seeds is not None or os.path.exists(os.path.expanduser(f"{run_dir}/seeds.json")):
        return True
    if values.parallel:
        raise UsageError("--parallel needs --seeds: it says how many of them train at once.")
    return False


def train_seeds(
    values: flags.FlagValues,
    request: "Request",
    run_dir: str | None,
    threads: int | None,
    command: str,
) -> int:
    """Returns the exit status: 1 if any seed failed."""
    from tfrl.sweeps.seeds import Seeds

    seeds = None if values.seeds is None else parse_value("seeds", values.seeds, tuple[int, ...])
    parallel = values.parallel and parse_value("parallel", values.parallel, int)
    with without_tensorflow_noise():
        sweep = Seeds(request, seeds, run_dir, threads=threads, **training.start_options(values))
    result = sweep.run(parallel)
    print(result)
    if not result.errors:
        return 0
    again = training.resume_command(command, f"--run_dir={run_dir}", request)
    print(f"To try the failed seeds again: {again}")
    return 1
