"""Exports a run's policy, after checking the export against the live model.

Usage: tfrl export RUN --out=export/a [--format=saved_model|litert|onnx|c] [--which=best|last]
       [--sample] [--epsilon=0.1] [--novalue] [--quantize=int8] [--prefix=policy]

RUN is a run directory, or a .keras file that holds a tfrl model. A quantised export is played in
the run's environment, or in the one that --env names.
"""

import contextlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from absl import flags

from tfrl.cli import binary, common
from tfrl.cli.flags import given_settings
from tfrl.configs.run import EnvConfig
from tfrl.errors import UsageError
from tfrl.origins import origin_of
from tfrl.runs.startup import load_tensorflow
from tfrl.serving import EXPORT_FORMATS

FLAGS = flags.FlagValues()
common.define_policy(FLAGS)
common.define_team(FLAGS)
common.define_environment(FLAGS)
flags.DEFINE_string(
    "out",
    None,
    "The folder that gets the next SavedModel version, model.tflite, model.onnx or the C files; "
    "or the name of a .tflite or .onnx file.",
    flag_values=FLAGS,
)
flags.DEFINE_enum("format", "saved_model", EXPORT_FORMATS, "What to write.", flag_values=FLAGS)
flags.DEFINE_boolean(
    "sample",
    False,
    "Draw the action, and give its propensity and each action's score.",
    flag_values=FLAGS,
)
flags.DEFINE_float(
    "epsilon",
    None,
    "As --sample, but take the best action, or with this chance any allowed one.",
    lower_bound=0,
    upper_bound=1,
    flag_values=FLAGS,
)
flags.DEFINE_boolean(
    "value", None, "With --novalue, leave out the critic. C never has it.", flag_values=FLAGS
)
flags.DEFINE_enum(
    "quantize", None, ["int8"], "For LiteRT: the type of its hidden layers.", flag_values=FLAGS
)
flags.DEFINE_integer(
    "episodes", 20, "Episodes that a quantised export plays.", lower_bound=1, flag_values=FLAGS
)
flags.DEFINE_string(
    "prefix", None, "For C: what its names start with. Default: policy.", flag_values=FLAGS
)
flags.DEFINE_boolean("json", False, "Print one JSON object.", flag_values=FLAGS)


def _export(arguments: list[str]) -> None:
    run_dir = binary.one_argument(arguments, "a run directory")
    if not FLAGS.out:
        raise UsageError("Say where the export goes, as --out=FOLDER.")
    is_model = run_dir.endswith(".keras") and not os.path.isdir(run_dir)
    with binary.json_output(FLAGS.json) as output:
        agent = _load_model(run_dir) if is_model else common.load_players(FLAGS, run_dir)
        from tfrl.api.exports import export

        names = ("format", "sample", "epsilon", "value", "quantize", "prefix")
        options: dict[str, Any] = {name: FLAGS[name].value for name in names}
        path = export(agent, FLAGS.out, **options, **_environment(run_dir, agent, is_model))
        findings = _findings(path)
        output.update(path=str(path), format=FLAGS.format, **findings)
    if not FLAGS.json:
        which = "" if is_model else f", the {FLAGS.which} policy"
        is_exact = findings.get("checked", not FLAGS.quantize)
        print(f"Wrote {path}{which}." + " It agrees with the live model." * is_exact)


def _environment(run_dir: str, agent: Any, is_model: bool) -> dict[str, Any]:
    """The arguments of `export` that say where it plays."""
    env, options = FLAGS["env"].value, given_settings(FLAGS, EnvConfig)
    is_one_policy = len(getattr(agent, "agents", ())) <= 1  # Only that can be played.
    if FLAGS.quantize and not is_model and is_one_policy:
        # A run may have no environment, or one of the user's, which only --env can hand in.
        with contextlib.nullcontext() if env or options else contextlib.suppress(UsageError):
            opponent = common.opponent(FLAGS, agent)
            # Against itself, a worse policy may score the same.
            if env or opponent or origin_of(agent)["run"].get("policies") is None:
                env, options = common.environment(FLAGS, run_dir)
                options["opponent"] = opponent
    return {"env": env, "evaluation": options | ({"episodes": FLAGS.episodes} if env else {})}


def _findings(path: Path) -> dict[str, Any]:
    """What the manifests say of a check that may not have run, or that is not exact."""
    if FLAGS.format == "c":
        prefix = FLAGS.prefix or "policy"
        own = [*path.glob(f"{prefix}_manifest.json")] or path.glob(f"*/{prefix}_*_manifest.json")
        return {"checked": all(json.loads(file.read_bytes())["checked"] for file in own)}
    if FLAGS.quantize and path.is_file():
        from tfrl.serving.loading import load_export

        return {"quantization": (load_export(path).manifest or {})["quantization"]}
    return {}


def _load_model(path: str) -> Any:
    load_tensorflow()
    from tfrl.models.saving import load_model

    return load_model(path)


def main(argv: Sequence[str] | None = None) -> NoReturn:
    binary.run(_export, FLAGS, __doc__, argv)


if __name__ == "__main__":
    main()
