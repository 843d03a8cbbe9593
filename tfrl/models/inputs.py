"""The named arrays that go into and come out of a policy. No TensorFlow."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrl.errors import UsageError
from tfrl.spaces.actions import flatten_mask, mask_leaves_no_action
from tfrl.spaces.description import Spaces
from tfrl.spaces.layout import Layout

Arrays = dict[str, np.ndarray]
# Marks the outputs that hold the action in the policy's scale.
POLICY_SCALE = "policy_"
# The output that holds the log-probability of the action as the environment gets it.
APPLIED_LOG_PROB = "applied_log_prob"


class PolicyStep(NamedTuple):
    """What `Model.step` returns. `state` is `None` for a policy without memory."""

    action: Any
    value: Any
    log_prob: Any
    state: Any


@dataclasses.dataclass(frozen=True)
class NoiseSpec:
    """The random numbers that one sampled action consumes.

    Attributes:
        uniform: How many uniform numbers.
        normal: How many standard normal numbers.
        hold: Steps for which a collector keeps the normal numbers.
        carry: Share of the previous step's normal numbers that it adds to the new ones, within
            an episode: an Ornstein-Uhlenbeck process.
    """

    uniform: int = 0
    normal: int = 0
    hold: int = 1
    carry: float = 0.0

    def draw(self, rng: np.random.Generator, *batch: int) -> Arrays:
        """Independent noise `[*batch, size]` by input name."""
        noise = {}
        if self.uniform:
            noise["uniform"] = np.maximum(rng.random((*batch, self.uniform), np.float32), 1e-10)
        if self.normal:
            noise["normal"] = rng.standard_normal((*batch, self.normal), np.float32)
        return noise


def observation_inputs(layout: Layout, observation: Any) -> tuple[Arrays, bool]:
    """Checks a caller's observation and batches it; also says whether it was a single one."""
    arrays, batches = {}, set()
    for leaf, part in zip(layout.leaves, layout.flatten(observation), strict=True):
        try:
            is_bytes = leaf.is_image and getattr(part, "dtype", None) in (np.uint8, np.bool_)
            array = np.asarray(part, np.uint8 if is_bytes else np.float64)
        except (TypeError, ValueError) as error:
            raise UsageError(f"{leaf.name} is not an array of numbers: {error}") from None
        is_single = array.shape == leaf.shape
        if not is_single and array.shape[1:] != leaf.shape:
            batched = ", ".join(map(str, ("batch", *leaf.shape))) + ("" if leaf.shape else ",")
            raise UsageError(
                f"{leaf.name} must have shape {leaf.shape} for one observation or ({batched}) "
                f"for several, got {array.shape}."
            )
        if (leaf.holds_codes or array.dtype != np.uint8) and (bad := leaf.outside(array)).any():
            raise UsageError(f"{leaf.name} holds {array[bad].flat[0]}, outside {leaf.space}.")
        batches.add(None if is_single else len(array))
        arrays[leaf.name] = (array[None] if is_single else array).astype(leaf.dtype, copy=False)
    if len(batches) > 1:
        shapes = {name: len(array) for name, array in arrays.items()}
        raise UsageError(f"The parts of the observation differ in their batch axes: {shapes}.")
    return arrays, batches == {None}


def mask_input(spaces: Spaces, mask: Any, batch: int, is_single: bool) -> np.ndarray:
    """Checks a caller's action mask; returns booleans `[batch, mask_size]`."""
    if not spaces.mask_size:
        raise UsageError(f"An action mask needs discrete actions, got {spaces.action}.")
    flat = flatten_mask(mask, spaces.mask_size, () if is_single else (batch,)).reshape(batch, -1)
    if mask_leaves_no_action(spaces, flat).any():
        raise UsageError("The action mask allows no action.")
    return flat


def require_probabilities(spaces: Spaces) -> None:
    """Refuses `predict_probabilities` for actions with a Box, which have a density instead."""
    if any(leaf.is_box for leaf in spaces.action_layout.leaves):
        raise UsageError(
            f"predict_probabilities needs discrete actions, got {spaces.action}. "
            "model.step(obs).log_prob is the log-density of a sampled action."
        )


def environment_action(layout: Layout, outputs: Mapping[str, Any], row: Any = slice(None)) -> Any:
    """The action in a policy's outputs, nested and typed as its space is."""
    return layout.unflatten(
        [np.asarray(outputs[leaf.name]).astype(leaf.space.dtype)[row] for leaf in layout.leaves]
    )
