"""Draws learning curves. Seeds of one experiment become one curve with an interval.

Usage: tfrl plot RUN_OR_FOLDER... [--out=curves.png] [--metrics=return,entropy] [--x=seconds]
       [--baseline=module:function]
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from absl import flags

from tfrl.analysis import AXES
from tfrl.cli import binary, common

FLAGS = flags.FlagValues()
_OWN: dict[str, Any] = {"flag_values": FLAGS}
flags.DEFINE_string("out", "curves.png", "The .png or .svg file to write.", **_OWN)
flags.DEFINE_list(
    "metrics",
    [],
    "A panel for each: return (the default), length, success_rate, keys of info, or "
    "columns of metrics.csv.",
    **_OWN,
)
flags.DEFINE_enum("x", None, list(AXES), "The horizontal axis. By default, steps.", **_OWN)
flags.DEFINE_integer(
    "smooth",
    None,
    "Points in the trailing mean of training curves. By default 20 episodes, and 1 otherwise.",
    lower_bound=1,
    **_OWN,
)
flags.DEFINE_boolean("group", True, "Join runs that differ only in their seed.", **_OWN)
flags.DEFINE_string("title", None, "A heading.", **_OWN)
common.define_baselines(FLAGS)


def _plot(arguments: list[str]) -> None:
    from tfrl.api.plots import plot

    names = ("metrics", "x", "smooth", "group", "title")
    options: dict[str, Any] = {name: FLAGS[name].value for name in names}
    plot(arguments, FLAGS.out, **options, **common.baseline_options(FLAGS))
    print(f"Wrote {Path(FLAGS.out).expanduser()}")


def main(argv: Sequence[str] | None = None) -> NoReturn:
    binary.run(_plot, FLAGS, __doc__, argv)


if __name__ == "__main__":
    main()
