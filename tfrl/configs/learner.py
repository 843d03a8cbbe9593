"""What every learner's settings declare about it, so that runs need know no algorithm by name."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from tfrl.configs.base import Config
from tfrl.configs.sizes import LARGE
from tfrl.errors import UsageError, suggest


@dataclasses.dataclass(frozen=True, kw_only=True)
class LearnerConfig(Config):
    """The settings of an agent or a decoder.

    Attributes:
        learns_from: The kinds of experience that it can use, of "env", "log" and "text".
        imitates: Whether it copies demonstrations, and needs no reward.
        scores_candidates: Whether its model takes the features of each action on offer.
        is_pretrained: Whether it tunes a given language model, so that its text is prompts.
        fixed_by_parent: Settings that decide what its weights compute, so `init_from` fixes them.
        inherited: Further settings that `init_from` hands down, unless they are given.
        return_spread: The deviation that `normalize_rewards` gives the discounted returns.
        optimizer_defaults: Arguments of an optimiser by its name, under `optimizer_kwargs`.
    """

    learns_from: ClassVar[tuple[str, ...]] = ("env",)
    imitates: ClassVar[bool] = False
    scores_candidates: ClassVar[bool] = False
    is_pretrained: ClassVar[bool] = False
    fixed_by_parent: ClassVar[tuple[str, ...]] = ()
    inherited: ClassVar[tuple[str, ...]] = ()
    return_spread: ClassVar[float] = 1.0
    optimizer_defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in getattr(self, "schedules", ()):
            if name not in (known := self.real_settings()):
                raise UsageError(
                    f"Only a setting that is a real number can follow a schedule, and {name} is "
                    f"none.{suggest(name, known)}"
                )

    @classmethod
    def merged(
        cls,
        given: Mapping[str, Any],
        *,
        preset: Mapping[str, Any] | None = None,
        handed_down: Mapping[str, Any] | None = None,
    ) -> Self:
        """The one place where settings merge. Later ones win:

        the defaults, the `preset`, what is `handed_down` with trained weights, what was `given`.
        `handed_down` is `None` for new weights. Trained ones act by their policy from the start.
        """
        fields, values = cls.fields(), {**(preset or {}), **(handed_down or {})}
        if handed_down is not None:
            values["random_warmup"] = False
            if "final_epsilon" in fields:
                final = {**values, **given}.get("final_epsilon", fields["final_epsilon"].default)
                values["epsilon"] = final
        config = cls.from_dict({k: v for k, v in values.items() if k in fields} | dict(given))
        # The high rates of small tasks would undo what trained weights know.
        return config if handed_down is None else config.sized(LARGE)

    def derived(self) -> dict[str, Any]:
        """Defaults that follow from other settings. They fill those that are `None`."""
        return {}
