"""Prints the final scores of experiments, with their intervals and the settings that differ.

Usage: tfrl compare RUN_OR_FOLDER... [--baseline=module:function] [--json]
"""

import dataclasses
from collections.abc import Sequence
from typing import NoReturn

from absl import flags

from tfrl.cli import binary, common

FLAGS = flags.FlagValues()
flags.DEFINE_boolean("json", False, "Print one JSON object.", flag_values=FLAGS)
common.define_baselines(FLAGS)


def _compare(arguments: list[str]) -> None:
    from tfrl.api.plots import compare

    with binary.json_output(FLAGS.json) as output:
        comparison = compare(arguments, **common.baseline_options(FLAGS))
        output.update(dataclasses.asdict(comparison))
    if not FLAGS.json:
        print(comparison)


def main(argv: Sequence[str] | None = None) -> NoReturn:
    binary.run(_compare, FLAGS, __doc__, argv)


if __name__ == "__main__":
    main()
