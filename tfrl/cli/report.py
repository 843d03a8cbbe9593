"""Writes one HTML file on a run's policy, for the person who signs it off. It opens offline.

Usage: tfrl report RUN [--out=report.html] [--baseline=module:function] [--vary='{"g": [8, 12]}']
       tfrl report RUN_FROM_A_LOG [--data=NEWER_LOG]
"""

from collections.abc import Sequence
from typing import Any, NoReturn

from absl import flags

import tfrl
from tfrl.cli import binary, common
from tfrl.cli.flags import given_settings
from tfrl.configs.flag_text import parse_value
from tfrl.configs.run import EnvConfig
from tfrl.runs.startup import load_tensorflow

_SIZES = "as numbers with commas, or as JSON by sensor in its own units. Empty for none."
_TEXTS = {
    "out": "The file to write. By default RUN/report.html.",
    "baseline": "What to beat: module:function, an export or a run. Default: random actions.",
    "data": "A newer log to judge the policy on.",
}
# Each is JSON, or else a list of this type.
_LISTS = {
    "names": (str, "Names for the observation's numbers, with commas; or JSON, old to new."),
    "vary": (None, "Values to try for the environment's arguments, as JSON."),
    "noise": (float, f"Sensor noise in deviations, {_SIZES} Default: 0.1,0.3."),
    "bias": (float, f"Sensor bias in deviations, {_SIZES} Default: -0.3,0.3."),
    "delay": (int, f"Sensor delay in steps, {_SIZES} Default: 1,3."),
}

FLAGS = flags.FlagValues()
_OWN: dict[str, Any] = {"flag_values": FLAGS}
for _name, _text in (_TEXTS | {name: text for name, (_, text) in _LISTS.items()}).items():
    flags.DEFINE_string(_name, None, _text, **_OWN)
flags.DEFINE_boolean("fresh", None, "That log was recorded after training.", **_OWN)
flags.DEFINE_integer("episodes", 100, "Episodes for the result.", lower_bound=1, **_OWN)
flags.DEFINE_integer("seed", 0, "Episode i resets with seed + i.", lower_bound=0, **_OWN)
flags.DEFINE_integer("max_steps", None, "Where an episode is cut.", lower_bound=1, **_OWN)
common.define_policy(FLAGS)
common.define_environment(FLAGS)
common.define_cost_limits(FLAGS)


def _report(arguments: list[str]) -> None:
    from tfrl.runs.directory import RunDirectory

    run_dir = binary.one_argument(arguments, "a run directory")
    RunDirectory(run_dir).description()
    given: dict[str, Any] = {name: FLAGS[name].value for name in FLAGS}
    given |= given_settings(FLAGS, EnvConfig)
    for name, (item, _) in _LISTS.items():
        if (text := given[name]) is not None:
            is_json = item is None or text.lstrip().startswith("{")
            given[name] = parse_value(name, text, dict[str, Any] if is_json else tuple[item, ...])  # type: ignore[valid-type]
    load_tensorflow()
    print(f"Wrote {tfrl.report(run_dir, **given)}")


def main(argv: Sequence[str] | None = None) -> NoReturn:
    binary.run(_report, FLAGS, __doc__, argv)


if __name__ == "__main__":
    main()
