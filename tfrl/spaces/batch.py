"""What a collector hands to `train_on_batch`."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from tfrl.errors import UsageError
from tfrl.spaces.description import Spaces
from tfrl.spaces.layout import leaves_of, map_structure


@dataclasses.dataclass(frozen=True, kw_only=True)
class Batch:
    """T steps of N environments. Every array starts `[T, N]`.

    Observations and actions are nested like their spaces. A collector gives NumPy arrays; inside
    an agent's compiled update the same class holds tensors.

    Attributes:
        observation: As the environment gave it; models normalise for themselves.
        action: In the policy's scale: choices count from zero, and a bounded Box spans [-1, 1].
            A collector's Gaussian actions are not clipped. `tfrl.to_policy_scale` converts.
        reward: As the environment gave it.
        next_observation: The step's own result, never the reset that follows it.
        terminated: The episode reached a state that is worth nothing.
        truncated: The episode was cut off in a state that still has a value.
        valid: False for the filler step with which a next-step `VectorEnv` resets.
        log_prob: Of the action, under the policy that chose it.
        action_mask: `[T, N, mask_size]` booleans, or `None`.
        next_action_mask: The mask that belongs to `next_observation`, or `None`.
        state: `[T, N, state_size]`, a recurrent policy's memory before the step, or `None`.
        interrupted: Where a step is `truncated` only because its episode goes on elsewhere, as in
            the batches of `Online`; or `None`.
        info: For each key in the setting `step_info`, that number of the step's `info`.
        extras: Whatever else the algorithm asked its model to record.

    Examples:
        >>> env = tfrl.make_env("CartPole-v1", num_envs=4)
        >>> batch = tfrl.Trainer(tfrl.A2C(env.spaces, rollout_length=5), env).collect()
        >>> batch.replace(reward=batch.reward - 0.5).reward.shape
        (5, 4)
    """

    observation: Any
    action: Any
    reward: Any
    next_observation: Any
    terminated: Any
    truncated: Any
    valid: Any
    log_prob: Any
    action_mask: Any = None
    next_action_mask: Any = None
    state: Any = None
    interrupted: Any = None
    info: dict[str, Any] = dataclasses.field(default_factory=dict)
    extras: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def done(self) -> Any:
        """Where an episode ended, for either reason."""
        return self.terminated | self.truncated

    @property
    def continues(self) -> Any:
        """Where the following step belongs to the same episode."""
        return self.valid & ~self.done

    def fields(self) -> dict[str, Any]:
        return dict(vars(self))

    def leaves(self) -> list[Any]:
        """Every array, in the order in which `map` visits them."""
        found = []
        for _, value in sorted(vars(self).items()):
            if type(value) is np.ndarray:
                found.append(value)
            elif value is not None and (type(value) is not dict or value):
                found += leaves_of(value)
        return found

    def map(self, function: Callable[..., Any], *others: "Batch") -> Self:
        """Applies `function` to every array, with the matching arrays of `others`."""
        return type(self)(**map_structure(function, *(vars(batch) for batch in (self, *others))))

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def precise_arrays(self, spaces: Spaces) -> list[Any]:
        """The observed leaves that must stay float64, with any copies of them in `extras`."""
        layout = spaces.observation_layout
        names = {leaf.name for leaf in layout.leaves if leaf.dtype == np.float64}
        groups = [layout.by_name(self.observation), layout.by_name(self.next_observation)]
        groups += [columns for columns in self.extras.values() if isinstance(columns, dict)]
        found = [x for group in groups for key, x in group.items() if key.split("/")[-1] in names]
        # A tuple holds the leaves of another space, such as a game's state.
        others = leaves_of([part for part in self.extras.values() if isinstance(part, tuple)])
        return found + [leaf for leaf in others if leaf.dtype == np.float64]

    def check(self, spaces: Spaces, num_envs: int | None) -> None:
        """Refuses arrays whose shapes or types do not fit `num_envs` environments of `spaces`."""
        lead = self.reward.shape
        if len(lead) != 2 or lead[1] != (num_envs or lead[1]):
            width = num_envs or "num_envs"
            raise UsageError(f"The batch's reward must have shape (steps, {width}), got {lead}.")
        expected: list[tuple[str, Any, tuple[int, ...]]] = [
            (name, getattr(self, name), ())
            for name in ("terminated", "truncated", "valid", "log_prob")
        ]
        for layout, value in (
            (spaces.observation_layout, self.observation),
            (spaces.observation_layout, self.next_observation),
            (spaces.action_layout, self.action),
        ):
            parts = zip(layout.leaves, layout.flatten(value), strict=True)
            expected += [(leaf.name, part, leaf.shape) for leaf, part in parts]
        for name, part, shape in expected:
            if part.shape != (*lead, *shape):
                raise UsageError(
                    f"The batch's {name} must have shape {(*lead, *shape)}, got {part.shape}."
                )
        if any(part.dtype != bool for _, part, _ in expected[:3]):
            raise UsageError("The batch's terminated, truncated and valid must be booleans.")
