"""How a run names its teacher, and which runs can have one. No TensorFlow."""

import os
from pathlib import Path
from typing import Any

from tfrl.configs.registry import code_name
from tfrl.errors import UsageError


def sorted_teacher(teacher: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The setting that stands for `teacher`, and the user's code, if it is not a folder."""
    if teacher is None:
        return {}, {}
    if isinstance(teacher, str | os.PathLike):
        folder = Path(teacher).expanduser().absolute()
        if ":" not in str(teacher) or folder.exists():
            return {"teacher": str(folder)}, {}
    name = teacher if isinstance(teacher, str) else code_name(teacher)
    return {"teacher": name}, {"teacher": teacher}


def check_teacher(plan: Any) -> None:
    """Refuses a plan that lacks a teacher which it needs, or that cannot use its own."""
    teacher = getattr(plan.settings, "teacher", None)
    if teacher is None:
        if getattr(plan.settings, "needs_teacher", False):
            raise UsageError(
                f"{plan.algorithm.name} needs a teacher: --teacher=runs/large, or "
                "--teacher=module:function. To copy recorded episodes, use bc."
            )
        return
    if plan.learns_from != "env":
        raise UsageError(
            "A teacher acts in an environment, and this run learns from a log. To clone a teacher, "
            "use dagger."
        )
    if plan.is_game:
        raise UsageError("A run in a PettingZoo game takes no teacher. Give it as opponent.")
    if plan.run.num_workers or plan.run.env_backend == "graph":
        where = "on Ray workers" if plan.run.num_workers else "inside the graph"
        remedy = "Set num_workers=0" if plan.run.num_workers else "Use a Gymnasium environment"
        raise UsageError(
            f"A teacher acts in this process, and not {where}. {remedy}. For ppo, a2c or trpo, "
            "you can instead clone it with dagger, and give that run as init_from."
        )
    if "teacher" in plan.code:
        return
    if not os.path.isabs(teacher):
        raise UsageError(
            f"The run's teacher was {teacher}, and tfrl imports nothing that a stored file names. "
            "Hand it in with --teacher=module:function, or teacher= in Python."
        )
    if not os.path.exists(teacher):
        raise UsageError(f"teacher must be a run or module:function, and there is no {teacher}.")
