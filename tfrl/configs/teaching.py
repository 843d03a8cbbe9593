"""The settings of a run that starts from a teacher or from trained weights."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from tfrl.configs.base import setting
from tfrl.configs.learner import LearnerConfig

# The deviations with which a taught policy starts to explore, where the bounds span -1 to 1: before
# a tanh, and for a plain Gaussian, whose gradient has no critic of actions to go by.
TAUGHT_DEVIATION, _FIRST_DEVIATION = 0.15, 0.25
# State-dependent noise sums over the features, which makes it about this many times as large.
_SDE_GAIN = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class TeachingConfig(LearnerConfig):
    """The part of every agent's settings that `Guidance` reads.

    Attributes:
        needs_teacher: Whether the algorithm has nothing else to learn from.
    """

    needs_teacher: ClassVar[bool] = False

    teacher: str | None = setting(
        None, "A policy to start from: a run, or a rule of yours as module:function."
    )
    hold_steps: int | None = setting(
        0,
        "Steps in which the policy copies its teacher or keeps its weights, and only the critic "
        "learns from rewards; none, the default with a teacher or trained weights, for a tenth of "
        "the run, at most 20,000, after any warm-up.",
        minimum=0,
    )
    release_steps: int | None = setting(
        0,
        "Further steps over which that hold fades; none, the default with a teacher or trained "
        "weights, for the algorithm's own.",
        minimum=0,
    )

    @classmethod
    def merged(
        cls,
        given: Mapping[str, Any],
        *,
        preset: Mapping[str, Any] | None = None,
        handed_down: Mapping[str, Any] | None = None,
    ) -> Self:
        """Trained weights and a teacher both get a hold, and no phase of random actions."""
        held = {"hold_steps": None, "release_steps": None}
        if handed_down is not None:
            handed_down = {**handed_down, **held}
        if given.get("teacher") is not None:
            taught = held | cls._taught({**(preset or {}), **(handed_down or {}), **given})
            if "dueling" in (handed_down or {}):  # It decides what the parent's weights compute.
                del taught["dueling"]
            given = {k: v for k, v in taught.items() if k in cls.fields()} | dict(given)
        return super().merged(given, preset=preset, handed_down=handed_down)

    @classmethod
    def _taught(cls, others: Mapping[str, Any]) -> dict[str, Any]:
        """The defaults of a run with a teacher, for whichever of these settings it has."""
        deviation = _FIRST_DEVIATION / (_SDE_GAIN if others.get("sde") else 1)
        return {
            "random_warmup": False,
            "epsilon": others.get("final_epsilon", getattr(cls, "final_epsilon", None)),
            "log_std_init": round(math.log(deviation), 2),
            # The values of actions that the teacher never takes then fall and rise with the rest.
            "dueling": not cls.scores_candidates,
        }
