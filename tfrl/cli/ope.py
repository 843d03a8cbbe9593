"""Estimates a policy's return from a log that another policy wrote, and says if it is better.

Usage: tfrl ope --data=LOG --policy=RUN [--baseline=OTHER_RUN|EXPORT|module:function] [--json]
       tfrl ope --data=LOG --policy=uniform|column:NAME [--columns=action=item_id,reward=click]

The log is read as the run's own log was, unless flags say otherwise. Episodes that the run
learned from are left out.
"""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from absl import flags

import tfrl
from tfrl.cli import binary, common
from tfrl.cli.flags import define_settings, given_settings
from tfrl.configs.ope import LogConfig, OpeConfig
from tfrl.errors import UsageError
from tfrl.origins import origin_of

_POLICIES = (
    "a run, an export, module:function, uniform, or column:NAME for probabilities in the log"
)

FLAGS = flags.FlagValues()
flags.DEFINE_string("data", None, "The log: a file, a folder or minari:ID.", flag_values=FLAGS)
flags.DEFINE_string("policy", None, f"The policy to judge: {_POLICIES}.", flag_values=FLAGS)
flags.DEFINE_string(
    "baseline", None, "A policy to compare with, in place of the logging one.", flag_values=FLAGS
)
flags.DEFINE_multi_string(
    "learned_from",
    None,
    "A log that the run learned from, online or in an earlier release, to leave its rows out. "
    "Repeatable.",
    flag_values=FLAGS,
)
flags.DEFINE_boolean(
    "fresh", False, "The log was recorded after training, if tfrl cannot tell.", flag_values=FLAGS
)
flags.DEFINE_boolean("json", False, "Print one JSON object.", flag_values=FLAGS)
common.define_policy(FLAGS)
define_settings(FLAGS, {"": LogConfig})
define_settings(FLAGS, {"": OpeConfig})


def _ope(arguments: list[str]) -> None:
    if arguments or not FLAGS.data or not FLAGS.policy:
        raise UsageError(f"Give the log as --data=FILE, and as --policy {_POLICIES}.")
    reading = LogConfig.from_dict(given_settings(FLAGS, LogConfig))
    config = OpeConfig.from_dict(given_settings(FLAGS, OpeConfig))
    with binary.json_output(FLAGS.json) as output:
        policy, baseline = _policy("policy"), FLAGS.baseline and _policy("baseline")
        settings = reading.to_dict() | config.to_dict()
        settings |= {"learned_from": FLAGS.learned_from, "fresh": FLAGS.fresh}
        result = tfrl.ope(FLAGS.data, policy, baseline=baseline or None, **settings)
        if not FLAGS.json:
            print(result)
            # A policy may beat its baseline, and still earn less than the logging one.
            beats_log = result.estimates[result.gain_estimator].value > result.logged.value
            if result.verdict == "better" and beats_log and origin_of(policy):
                print(f"Next:\n  {_export_command()}\n{common.KEEP_EXPLORING}")
        output.update(result.to_dict())


def _policy(flag: str) -> Any:
    text = str(FLAGS[flag].value)
    if text == "uniform" or text.startswith("column:"):
        return text
    if not (Path(text).expanduser().exists() or ":" in text):
        raise UsageError(f"There is no folder {text}. --{flag} takes {_POLICIES}.")
    return common.load_policy(FLAGS, text) if common.is_run(text) else common.load_other(text)


def _export_command() -> str:
    """The command that exports the very policy that was judged."""
    words = ["tfrl", "export", FLAGS.policy, f"--out={Path('export', Path(FLAGS.policy).name)}"]
    given = [name for name in ("which", "algo", "model", "torso") if FLAGS[name].present]
    return shlex.join([*words, *(f"--{name}={FLAGS[name].value}" for name in given)])


def main(argv: Sequence[str] | None = None) -> NoReturn:
    binary.run(_ope, FLAGS, __doc__, argv)


if __name__ == "__main__":
    main()
