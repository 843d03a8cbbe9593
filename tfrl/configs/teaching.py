"""The settings of a run that starts from a teacher or from trained weights."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from tfrl.configs.base import setting
from tfrl.configs.learner import LearnerConfig

# The deviation with which a taught policy starts to explore, where the bounds span -1 to 1.
TAUGHT_DEVIATION = 0.15
# State-dependent noise sums over the features, which makes it about this many times as large.
_SDE_GAIN = 4
_TAUGHT_EPSILON = 0.02


@dataclasses.dataclass(frozen=True, kw_only=True)
class TeachingConfig(LearnerConfig):
    """The part of every agent's settings that `Guidance` reads.

    Attributes:
        needs_teacher: Whether the algorithm has nothing else to learn from.
    """

    needs_teacher: ClassVar[bool] = False

    teacher: str | None = setting(
        None, "A policy to start from: a run, an export, or a rule of yours as module:function."
    )
    hold_steps: int | None = setting(
        0,
        "Steps in which the policy copies its teacher or keeps its weights, and only the critic "
        "learns from rewards; none, the default with a teacher or trained weights, for a tenth of "
        "the run.",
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
            has_sde = {**(preset or {}), **(handed_down or {}), **given}.get("sde")
            taught = held | {
                "random_warmup": False,
                "log_std_init": round(
                    math.log(TAUGHT_DEVIATION / (_SDE_GAIN if has_sde else 1)), 2
                ),
                "epsilon": given.get("final_epsilon", _TAUGHT_EPSILON),
                "final_epsilon": _TAUGHT_EPSILON,
            }
            given = {k: v for k, v in taught.items() if k in cls.fields()} | dict(given)
        return super().merged(given, preset=preset, handed_down=handed_down)
