"""Exports trained policies."""

import functools
import re
from pathlib import Path
from typing import Any

from tfrl.agents.base import Agent
from tfrl.api.policies import evaluate
from tfrl.errors import UsageError
from tfrl.files import PathLike
from tfrl.models.base import Model
from tfrl.multiagent.team import Team
from tfrl.serving import SUFFIXES
from tfrl.serving.c.files import DEFAULT_PREFIX
from tfrl.serving.export import export_model
from tfrl.serving.language_model import export_language_model
from tfrl.text.llm.learner import FinetuneLearner
from tfrl.text.llm.model import LanguageModel

_PLAYED_EPISODES = 20


def export(
    agent: Agent[Any, Any] | Model | LanguageModel | Team,
    out: PathLike,
    *,
    format: str = "saved_model",
    sample: bool = False,
    epsilon: float | None = None,
    value: bool | None = None,
    quantize: str | None = None,
    env: Any = None,
    evaluation: dict[str, Any] | None = None,
    prefix: str | None = None,
) -> Path:
    """Writes the policy under `out`, checks it against the live model, and returns its path.

    Args:
        agent: An agent, or its model. A team of several policies goes to `out/<policy>`.
        out: A folder, or the name of a .tflite or .onnx file.
        format: "saved_model", which adds the next version; "litert" or "onnx", one file each; or
            "c". A fine-tuned language model takes "saved_model" or "preset".
        sample: The export draws its action, and gives its propensity and each action's score.
        epsilon: As `sample`, but it takes the best action, or with this chance any allowed one.
        value: `False` leaves out the critic and its `value`. C never has them.
        quantize: "int8", for LiteRT. An export that then falls clearly short is refused.
        env: Where a quantised export plays 20 episodes, as does the original. As for `evaluate`.
        evaluation: Further arguments of `evaluate` for that, such as `episodes` or `env_kwargs`.
        prefix: For C: what the names of its files, types and functions start with; "policy".

    Returns:
        The new version's folder, the file, or for C the folder `out`.

    Examples:
        >>> tfrl.export(tfrl.load("runs/a"), "export/a", format="litert").name
        'model.tflite'
    """
    if evaluation and env is None:
        raise UsageError("evaluation says how to play in env. Give env too.")
    options: dict[str, Any] = {"epsilon": epsilon, "value": value, "quantize": quantize}
    if isinstance(agent, FinetuneLearner | LanguageModel):
        if epsilon is not None:
            raise UsageError("A language model explores with sample=True, and takes no epsilon.")
        others = options | {"env": env, "prefix": prefix}
        if given := [name for name, option in others.items() if option is not None]:
            raise UsageError(f"The export of a language model takes no {given[0]}.")
        tuned = agent if isinstance(agent, LanguageModel) else agent.model
        return export_language_model(tuned, out, format=format, sample=sample)
    options |= {"format": format, "sample": sample}
    if isinstance(agent, Team) and len(agent.agents) > 1:
        if Path(out).suffix in SUFFIXES.values():
            raise UsageError(f"{out} is one file. Name a folder, or export one of the policies.")
        if env is not None:
            raise UsageError("env plays one policy. Export one of the team's agents, or omit env.")
        for name, each in agent.agents.items():
            # The policies of one team may well live in one program.
            own = f"{prefix or DEFAULT_PREFIX}_{re.sub(r'[^A-Za-z0-9]', '_', name)}"
            export_model(each, Path(out) / name, prefix=own if format == "c" else prefix, **options)
        return Path(out).expanduser()
    if env is not None:
        arguments: dict[str, Any] = {"episodes": _PLAYED_EPISODES} | (evaluation or {})
        options["play"] = functools.partial(evaluate, env=env, **arguments)
    return export_model(agent, out, prefix=prefix, **options)
