"""Exports trained policies."""

from pathlib import Path
from typing import Any

from tfrl.agents.base import Agent
from tfrl.errors import UsageError
from tfrl.files import PathLike
from tfrl.models.base import Model
from tfrl.multiagent.team import Team
from tfrl.serving import SUFFIXES
from tfrl.serving.describe import model_and_origin
from tfrl.serving.export import export_model
from tfrl.serving.language_model import export_language_model
from tfrl.text.llm.learner import FinetuneLearner
from tfrl.text.llm.model import LanguageModel


def export(
    agent: Agent[Any, Any] | Model | LanguageModel | Team,
    out: PathLike,
    *,
    format: str = "saved_model",
    sample: bool = False,
    epsilon: float | None = None,
) -> Path:
    """Writes the policy under `out`, checks it against the live model, and returns its path.

    Args:
        agent: An agent, or its model. A team of several policies goes to `out/<policy>`.
        out: A folder, or the name of a .tflite or .onnx file.
        format: "saved_model", which adds the next version, or "litert" or "onnx", one file each.
            A fine-tuned language model takes "saved_model" or "preset".
        sample: The export draws its action, and gives its propensity and each action's score.
        epsilon: As `sample`, but it takes the best action, or with this chance any allowed one.

    Returns:
        The new version's folder, or the file.

    Examples:
        >>> tfrl.export(tfrl.load("runs/a"), "export/a", format="litert").name
        'model.tflite'
    """
    if isinstance(agent, Team) and len(agent.agents) > 1:
        if Path(out).suffix in SUFFIXES.values():
            raise UsageError(f"{out} is one file. Name a folder, or export one of the policies.")
        for name, each in agent.agents.items():
            export(each, Path(out) / name, format=format, sample=sample, epsilon=epsilon)
        return Path(out).expanduser()
    if isinstance(agent, FinetuneLearner | LanguageModel):
        if epsilon is not None:
            raise UsageError("A language model explores with sample=True, and takes no epsilon.")
        tuned = agent if isinstance(agent, LanguageModel) else agent.model
        return export_language_model(tuned, out, format=format, sample=sample)
    model, origin = model_and_origin(agent)
    return export_model(model, out, format=format, sample=sample, epsilon=epsilon, origin=origin)
