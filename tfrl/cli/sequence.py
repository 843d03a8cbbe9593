"""Trains a text decoder on a file of `source<TAB>target` lines, by likelihood or on a reward.
With --model, it fine-tunes a pretrained language model on prompts.

Usage: tfrl sequence train --data=train.tsv --run_dir=runs/mle [--source_unit=character]
       tfrl sequence train --data=train.tsv --run_dir=runs/rl --init_from=runs/mle --algo=reinforce
       tfrl sequence train --algo=grpo --model=hf://distilbert/distilgpt2 --lora_rank=8
                           --data=prompts.txt --reward=module:function --run_dir=runs/grpo
       tfrl sequence train --run_dir=runs/rl --resume [--updates=N]
       tfrl sequence train --data=train.tsv --seeds=0,1,2 [--run_dir=runs/many]
       tfrl sequence tune --data=train.tsv [--trials=30] [--study_dir=studies/a]
       tfrl sequence evaluate RUN --data=test.tsv [--beam_width=4] [--json]
       tfrl sequence export RUN --out=export/a [--beam_width=4] [--format=preset]
"""

import sys
from collections.abc import Sequence
from typing import Any

from absl import flags

import tfrl
from tfrl.cli import binary, seeds, training, tune
from tfrl.cli.flags import define_settings, given_settings
from tfrl.configs.flag_text import parse_value
from tfrl.configs.llm import FinetuneConfig
from tfrl.configs.registry import FINETUNE_ALGORITHMS
from tfrl.configs.run import RunConfig
from tfrl.configs.sequence import (
    TRAINER_CONFIGS,
    AttentionConfig,
    TextConfig,
    TextFilesConfig,
    TextRunConfig,
)
from tfrl.configs.tuning import TuneConfig
from tfrl.errors import UsageError
from tfrl.runs.directory import RunDirectory, is_finetuning
from tfrl.runs.startup import load_tensorflow

_SHARED_CONFIGS = (TextFilesConfig, TextRunConfig, TextConfig, AttentionConfig)
_FINETUNE_CONFIGS = {name: algorithm.config for name, algorithm in FINETUNE_ALGORITHMS.items()}
_READING_FLAGS = {"which", "beam_width", "out", "format", "sample"}
_RUN_FLAGS = {"device", "stop_at_return", "patience", "time_budget", "ray_address", "trackers"}
_STUDY_FLAGS = {"study_dir", *TuneConfig.fields()} - {"parallel"}
_FREE_ON_RESUME = {"resume", "updates", "reward", "data", "validation_data", "seeds", "parallel"}
_FREE_ON_RESUME |= {"learning_rate", "critic_learning_rate", "max_grad_norm", "model", *_RUN_FLAGS}
_SCORES = ("mean_return", "error_rate", "sequence_error_rate", "mean_kl")


def define_flags() -> flags.FlagValues:
    values = flags.FlagValues()
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_enum("algo", "likelihood", [*TRAINER_CONFIGS, "grpo"], "How to train.", **own)
    flags.DEFINE_string("run_dir", None, "Where the run is kept.", **own)
    flags.DEFINE_string("init_from", None, "Start from this run's best weights.", **own)
    training.define_start(values, "the run in --run_dir")
    flags.DEFINE_enum("which", "best", ["best", "last"], "The checkpoint to read.", **own)
    flags.DEFINE_integer("beam_width", 1, "Beams to evaluate or export with.", lower_bound=1, **own)
    flags.DEFINE_string("out", None, "The folder that gets the export's next version.", **own)
    formats = ["saved_model", "preset"]
    flags.DEFINE_enum("format", formats[0], formats, "What a fine-tuned model exports as.", **own)
    flags.DEFINE_boolean("sample", False, "A fine-tuned model's export samples.", **own)
    flags.DEFINE_boolean("json", False, "Print the result as one JSON object.", **own)
    for config in _SHARED_CONFIGS:
        define_settings(values, {"": config})
    define_settings(values, TRAINER_CONFIGS)
    for name, field in FinetuneConfig.fields().items():
        if name in values:
            default = FinetuneConfig.default_text(name) or "none"
            values[name].help += f" With --model: {field.metadata['help']} Default: {default}."
    define_settings(values, {"": FinetuneConfig})
    define_settings(values, _FINETUNE_CONFIGS)
    define_settings(values, {"": RunConfig}, only=_RUN_FLAGS)
    tune.define_study(values)
    seeds.define_seeds(values)
    return values


def _train(values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    from tfrl.sweeps.folders import new_folder

    training.refuse_arguments(arguments)
    if values.resume:
        _check_flags(values, "train --resume", {"run_dir"}, _FREE_ON_RESUME)
    else:
        needed = {"data"} if values.seeds else {"run_dir", "data"}
        _check_flags(values, "train", needed, set(values) - _READING_FLAGS - _STUDY_FLAGS)
    request = _request(values)
    run_dir = values.run_dir or str(new_folder("runs", request))
    if seeds.are_wanted(values, run_dir):
        sys.exit(seeds.train_seeds(values, request, run_dir, None, "sequence train"))
    if values.resume:
        RunDirectory(run_dir).description(kind="sequence")
    run = training.train_one(values, request, run_dir, None)
    from tfrl.analysis.runs import StoredRun

    scores = StoredRun(run_dir).evaluations
    last = {name: float(scores[name][-1]) for name in _SCORES if len(scores.get(name, ()))}
    return {"updates": run.agent.updates, **last, "counts": run.trainer.collector.counts}


def _tune(values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    training.refuse_arguments(arguments)
    allowed = set(values) - _READING_FLAGS - {"run_dir", "seeds"}
    _check_flags(values, "tune", set() if values.resume else {"data"}, allowed)
    sys.exit(tune.run_study(values, _request(values), None, "sequence "))


def _request(values: flags.FlagValues) -> Any:
    from tfrl.runs.request import Request

    configs = *_SHARED_CONFIGS, *TRAINER_CONFIGS.values(), *_FINETUNE_CONFIGS.values()
    settings = given_settings(values, *configs, RunConfig)
    default = None if values.resume else "grpo" if values.model else values.algo
    algo = values.algo if values["algo"].present else default
    return Request.of(algo=algo, init_from=values.init_from, **settings)


def _evaluate(values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    if _is_finetuning(arguments):
        return _evaluate_finetuned(values, arguments)
    _check_flags(values, "evaluate", {"data"}, {"reward", "encoding", "which", "beam_width"})
    model, settings = _load(values, arguments)
    config = settings.run.replace(**given_settings(values, TextRunConfig))
    if ":" in config.reward and not values["reward"].present:
        raise UsageError(
            f"The run's reward is your own code, which is imported only on request. "
            f"Pass --reward={config.reward}, or name another reward."
        )
    data = model.read(values.data, encoding=values.encoding)
    return {**model.score(data, config, beam_width=values.beam_width), "counts": data.counts}


def _evaluate_finetuned(values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    optional = {"reward_weights", "encoding", "which", "model", "seed"}
    _check_flags(values, "evaluate", {"data", "reward"}, optional)
    from tfrl.runs.planning import checked_seed
    from tfrl.text.llm.prompts import read_prompts

    rows = read_prompts(values.data, values.encoding)
    model, config = _load(values, arguments)
    from tfrl.text.llm.evaluation import summarize
    from tfrl.text.llm.rewards import Rewards

    others = {} if values.reward == config.reward else {"reward_weights": ()}
    config = config.replace(**others | given_settings(values, FinetuneConfig))
    seed = checked_seed(parse_value("seed", values.seed or "0", int))
    return summarize(model, Rewards(config.reward, config.reward_weights), rows, seed)


def _export(values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    if _is_finetuning(arguments):
        _check_flags(values, "export", {"out"}, {"which", "format", "sample", "model"})
        model, _ = _load(values, arguments)
        path = tfrl.export(model, values.out, format=values.format, sample=values.sample)
        return {"path": str(path)}
    _check_flags(values, "export", {"out"}, {"which", "beam_width"})
    model, _ = _load(values, arguments)
    from tfrl.serving.text import export_text

    run = RunDirectory(arguments[0])
    origin = run.description(kind="sequence") | {"directory": str(run.path), "policy": values.which}
    path = export_text(model, values.out, beam_width=values.beam_width, origin=origin)
    return {"path": str(path)}


def _is_finetuning(arguments: list[str]) -> bool:
    run = RunDirectory(binary.one_argument(arguments, "one run directory"))
    return run.holds_run() and is_finetuning(run.description(kind="sequence"))


def _load(values: flags.FlagValues, arguments: list[str]) -> tuple[Any, Any]:
    run_dir = binary.one_argument(arguments, "one run directory")
    load_tensorflow()
    from tfrl.api.text import load

    return load(run_dir, which=values.which, model=values.model)


def _check_flags(
    values: flags.FlagValues, action: str, needed: set[str], optional: set[str]
) -> None:
    given = {name for name in values if values[name].present}
    if missing := needed - given:
        raise UsageError(f"{action} needs --{min(missing)}.")
    if unused := given - needed - optional - {"json"}:
        raise UsageError(f"{action} does not take --{min(unused)}.")


def main(argv: Sequence[str] | None = None) -> None:
    values = define_flags()
    actions = {"train": _train, "tune": _tune, "evaluate": _evaluate, "export": _export}

    def command(arguments: list[str]) -> None:
        if not arguments or arguments[0] not in actions:
            raise UsageError(f"Expected one of {', '.join(actions)} first. See --help.")
        with binary.json_output(values.json) as result:
            result.update(actions[arguments[0]](values, arguments[1:]))
            for name, value in result.items():
                if name != "counts" and not values.json:
                    print(f"{name}: {round(value, 4) if isinstance(value, float) else value}")

    binary.run(command, values, __doc__, argv)


if __name__ == "__main__":
    main()
