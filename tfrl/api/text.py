"""Runs on text: `finetune` tunes a language model by reward, and `load` opens a stored run."""

import dataclasses
from pathlib import Path
from typing import Any

from tfrl.api.runs import train
from tfrl.configs.sequence import RunSettings
from tfrl.errors import UsageError
from tfrl.files import PathLike
from tfrl.runs.build import Run, load_learner
from tfrl.runs.directory import RunDirectory, is_finetuning
from tfrl.runs.plan import Plan
from tfrl.runs.request import Request
from tfrl.serving.language_model import export_language_model


@dataclasses.dataclass(frozen=True)
class FinetuneRun(Run):
    """A finished run. Its methods use the last weights, or after `use_best` the best."""

    @property
    def model(self) -> Any:
        """The KerasHub model."""
        return self.agent.model.causal_lm

    def generate(self, prompts: Any, *, sample: bool = False, seed: int | None = None) -> Any:
        """A completion for each prompt, of the likeliest tokens or sampled as in training."""
        return self.agent.model.generate(prompts, sample=sample, seed=seed)

    def save_preset(self, out: PathLike) -> Path:
        """Writes a folder that `keras_hub.models.CausalLM.from_preset` loads."""
        return export_language_model(self.agent.model, out, format="preset")

    def export(self, out: PathLike, *, sample: bool = False) -> Path:
        """Writes a SavedModel from `prompt` to `completion` as the next `out/<version>`."""
        return export_language_model(self.agent.model, out, sample=sample)


def finetune(
    model: Any = None,
    prompts: Any = None,
    reward: Any = None,
    *,
    algo: str | None = None,
    **settings: Any,
) -> FinetuneRun:
    """Tunes `model` so that its completions of `prompts` earn a higher `reward`.

    Args:
        model: A KerasHub `CausalLM`, which is trained in place; or a preset's name, an `hf://`
            name or a folder.
        prompts: Texts, lists of chat messages, or rows with a "prompt" and further columns; as a
            list, a table, a text file or JSON Lines.
        reward: `reward(prompts, completions, **columns)`, which returns a number for each
            completion; or a list of such functions, with `reward_weights`.
        algo: "grpo" by default, "reinforce" or "actor_critic".
        **settings: `updates`, `validation_data` in any form that `prompts` has, the fields of the
            algorithm's config, and the arguments of `tfrl.train`, such as `run_dir` and `resume`.

    Returns:
        The run, with `generate`, `save_preset` and `export`.

    Examples:
        >>> def shouts(prompts, completions):
        ...     return [float(text.isupper()) for text in completions]
        >>> name = "hf://distilbert/distilgpt2"
        >>> run = sequence.finetune(name, ["He said"], shouts, lora_rank=8)  # doctest: +SKIP
    """
    if not settings.get("resume"):
        algo = algo or "grpo"
        if model is None and algo != "grpo":
            raise UsageError("finetune needs a model, such as hf://distilbert/distilgpt2.")
    given = {name: x for name, x in {"data": prompts, "reward": reward}.items() if x is not None}
    return FinetuneRun(**vars(train(algo, model=model, **given, **settings)))


def load(run_dir: PathLike, *, which: str = "best", model: Any = None) -> tuple[Any, Any]:
    """Rebuilds the model of a run on text.

    Args:
        run_dir: The run's folder.
        which: Its "best" or its "last" weights.
        model: A fine-tuning run's pretrained model again, if that was an object or has moved.

    Returns:
        A `TextModel` and the run's settings; or, after fine-tuning, a `LanguageModel` and those.

    Examples:
        >>> model, settings = sequence.load("runs/tuned")  # doctest: +SKIP
    """
    directory = RunDirectory(run_dir)
    description = directory.description(kind="sequence")
    plan = Plan.from_description(description)
    if is_finetuning(description):
        if model is None and plan.settings.model is None:
            raise UsageError(
                f"{directory} tuned a model in memory. Hand that in with model=, or its preset."
            )
        given = Request.of(model=model).with_model_as_setting()
        plan = plan.replace(settings=plan.settings.replace(**given.settings), code=given.code)
        return load_learner(plan, directory, which).model, plan.settings
    if model is not None:
        raise UsageError(f"{directory} holds a whole decoder, and takes no model.")
    settings = plan.settings.to_dict() | {"updates": plan.steps, "seed": plan.seed}
    settings |= {"eval_every": plan.run.eval_every, "log_every": plan.run.log_every}
    # Decoding needs no reward, so the user's own is not asked for.
    learner = load_learner(plan.replace(code={}), directory, which)
    return learner.model, RunSettings.from_dict(plan.algorithm.name, settings)
