"""A request as a policy's inputs, with whatever it says is on offer. No TensorFlow.

A policy with fixed actions can be sent a list of them. The list becomes its action mask. Where
its actions have no names, it answers with a position in that list.
"""

from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.logs.rows import Requests
from tfrl.models.inputs import Arrays
from tfrl.serving.candidates import MASKED
from tfrl.serving.interface import Interface, SpacesInterface
from tfrl.serving.names import BEST, MASK
from tfrl.spaces.actions import flatten_mask
from tfrl.spaces.features import CANDIDATES, candidates_leaf

# Beside the inputs, both `[B, K]`: the action in each slot of the lists, and the slots on offer.
LISTED, ON_OFFER = "listed", "on_offer"


def read_request(
    interface: Interface, obs: Any, state: Any, episode_start: Any, mask: Any, candidates: Any
) -> tuple[Arrays, bool]:
    """The arguments of `Policy.step` as complete inputs, and whether they were one observation."""
    if not (isinstance(interface, SpacesInterface) and interface.encoder):
        return interface.arrays(obs, state, episode_start, mask, candidates)
    if named := interface.named_rows(obs):
        rows, is_single = named
        requests = interface.encoder.split(rows)
        if candidates is not None:
            requests = requests._replace(candidates=[candidates] if is_single else candidates)
        if mask is not None:
            requests = requests._replace(masks=[mask] if is_single else mask)
        return read_rows(interface, requests, state, episode_start), is_single
    if candidates is None or not _has_fixed_actions(interface):
        return interface.arrays(obs, state, episode_start, mask, candidates)
    arrays, is_single = interface.arrays(obs, state, episode_start, None, None)
    if is_single:
        candidates, mask = [candidates], None if mask is None else [mask]
    return arrays | _offer(interface, arrays, candidates, mask), is_single


def read_rows(
    interface: SpacesInterface, requests: Requests, state: Any, episode_start: Any = None
) -> Arrays:
    """The complete inputs for rows of named features."""
    rows, candidates, masks = requests
    if candidates is not None and _has_fixed_actions(interface):
        arrays, _ = interface.arrays(rows, state, episode_start, None, None)
        return arrays | _offer(interface, arrays, candidates, masks)
    if masks is not None and MASK not in interface.specs and all(map(np.all, masks)):
        masks = None  # A log's masks may never have forbidden anything.
    return interface.arrays(rows, state, episode_start, masks, candidates)[0]


def as_listed(outputs: Arrays, arrays: Arrays, first_action: int) -> Arrays:
    """The `outputs` by position in the lists of candidates, if `arrays` hold any."""
    if LISTED not in arrays:
        return outputs
    listed, on_offer, outputs = arrays[LISTED], arrays[ON_OFFER], dict(outputs)
    for name in outputs.keys() & {"action", BEST + "action"}:
        is_chosen = on_offer & (listed == outputs[name][:, None] - first_action)
        outputs[name] = is_chosen.argmax(axis=1).astype(outputs[name].dtype)
    for name, absent in (("scores", MASKED), ("probabilities", np.float32(0))):
        if name in outputs:
            outputs[name] = np.where(on_offer, np.take_along_axis(outputs[name], listed, 1), absent)
    return outputs


def _has_fixed_actions(interface: SpacesInterface) -> bool:
    return interface.spaces.is_discrete and not candidates_leaf(interface.spaces)


def _offer(interface: SpacesInterface, arrays: Arrays, lists: Any, masks: Any) -> Arrays:
    """The inputs that say which fixed actions the `lists` hold. `masks` are about their slots."""
    encoder, count = interface.encoder, len(next(iter(arrays.values())))
    assert encoder is not None
    for name, given in ((CANDIDATES, lists), (MASK, lists if masks is None else masks)):
        if not isinstance(given, list | tuple | np.ndarray) or len(given) != count:
            raise UsageError(f"{name} must hold a list for each observation.")
    numbers = [encoder.action_numbers(own, f"Row {row + 1}") for row, own in enumerate(lists)]
    listed = np.zeros((count, max(map(len, numbers))), np.int64)
    on_offer = np.zeros(listed.shape, bool)
    allowed = np.zeros((count, interface.spaces.mask_size), bool)
    for row, own in enumerate(numbers):
        listed[row, : len(own)] = own
        in_use = np.ones(len(own), bool) if masks is None else flatten_mask(masks[row], len(own))
        # An action that is listed twice is on offer in its first slot.
        actions, first = np.unique(listed[row, : len(own)][in_use], return_index=True)
        allowed[row, actions] = on_offer[row, np.flatnonzero(in_use)[first]] = True
    inputs = {} if encoder.table is None else {LISTED: listed, ON_OFFER: on_offer}
    if MASK in arrays:
        inputs[MASK] = allowed & (arrays[MASK] != 0)
        if not inputs[MASK].any(axis=1).all():
            raise UsageError(f"{MASK} allows no action.")
    elif not allowed.all():
        raise UsageError(
            f"Every row of this policy's log offered the same {allowed.shape[1]:,} actions, so "
            f"{CANDIDATES} must list them all. They may come in any order."
        )
    return inputs
