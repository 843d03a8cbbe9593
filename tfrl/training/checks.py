"""Checks of what environments handed over, made once a rollout to keep the step loop lean."""

from collections.abc import Mapping, Sequence

import numpy as np

from tfrl.envs.infos import describe_fault
from tfrl.errors import EnvError, UsageError
from tfrl.spaces.actions import mask_leaves_no_action, require_item_to_choose
from tfrl.spaces.description import Spaces

_LARGEST = float(np.finfo(np.float32).max)


def check_steps(
    spaces: Spaces,
    observations: Sequence[Sequence[np.ndarray]],
    reward: np.ndarray,
    mask: np.ndarray | None,
    steps_before: int | None,
) -> None:
    """Raises at the first value in `[T, N, ...]` arrays that no network may see."""
    # A sum is finite only if all its terms are, and costs far less than the search below.
    if mask is None and not any(leaf.holds_codes for leaf in spaces.observation_layout.leaves):
        arrays = [reward, *(part for parts in observations for part in parts)]
        if sum(float(np.vdot(a, a)) for a in arrays if a.dtype != np.uint8) < _LARGEST:
            return

    for parts in observations:
        for leaf, part in zip(spaces.observation_layout.leaves, parts, strict=True):
            if (leaf.holds_codes or not leaf.is_image) and (bad := leaf.outside(part)).any():
                fault = f"outside {leaf.space}" if leaf.holds_codes else "not finite"
                what = f"an {leaf.name} that holds {_show(part[bad][0])}, which is {fault},"
                _refuse(bad, what, steps_before)
    if not (np.abs(reward) < _LARGEST).all():
        bad = ~(np.abs(reward) < _LARGEST)
        _refuse(bad, f"a reward of {_show(reward[bad][0])}, which is not finite,", steps_before)
    if mask is not None and (bad := mask_leaves_no_action(spaces, mask)).any():
        _refuse(bad, "an action mask that allows no action", steps_before)


def check_info(info: Mapping[str, np.ndarray], steps_before: int | None) -> None:
    """Raises where `[T, N]` numbers from `number_at` mark a missing key or a bad value."""
    for key, values in info.items():
        if (bad := ~np.isfinite(values)).any():
            _refuse(bad, describe_fault(key, values[bad][0]), steps_before)


def check_items(
    spaces: Spaces, observation: Sequence[np.ndarray], mask: np.ndarray | None, acted: np.ndarray
) -> None:
    """Raises if a pointer had only padding to choose from, in the rows that it `acted` on."""
    layout = spaces.observation_layout
    if layout.pointer:
        arrays = {name: part[acted] for name, part in zip(layout.names, observation, strict=True)}
        try:
            require_item_to_choose(spaces, arrays, None if mask is None else mask[acted])
        except UsageError as error:
            raise EnvError(str(error)) from None


def _refuse(bad: np.ndarray, what: str, steps_before: int | None) -> None:
    t, env = np.argwhere(bad)[0][:2]
    if steps_before is None:
        raise EnvError(f"Environment {env} gave {what} in evaluation.")
    step = steps_before + t * bad.shape[1] + env + 1
    raise EnvError(f"Environment {env} gave {what} at step {step:,}.")


def _show(value: float) -> str:
    return "NaN" if np.isnan(value) else str(value)
