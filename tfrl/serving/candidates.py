"""Lists of candidates of any length, for a program that has a fixed number of slots."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.models.inputs import Arrays
from tfrl.serving.names import BEST, MASK
from tfrl.serving.runtimes import Runner
from tfrl.serving.tensors import TEXT, Spec, as_batch, as_text
from tfrl.spaces.layout import Leaf

# The score of a forbidden action, as in `tfrl.ops.distributions`.
MASKED = np.float32(-1e30)


def padded(name: str, lists: Sequence[Any], spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    """Checks B lists that may differ in length. Returns `[B, K, ...]`, and the slots in use."""
    rows = []
    for items in lists:
        if spec.dtype == TEXT:
            rows.append(as_text(name, [items], spec)[0])
            continue
        row, is_one_list = as_batch(name, items, spec)
        if not is_one_list:
            raise UsageError(f"{name} must have shape {spec.describe()}, got {row.shape}.")
        rows.append(row[0])
    lengths = np.array([len(row) for row in rows])
    in_use = np.arange(lengths.max()) < lengths[:, None]
    array = np.full(
        (*in_use.shape, *rows[0].shape[1:]), "" if spec.dtype == TEXT else 0, spec.dtype
    )
    array[in_use] = np.concatenate(rows)
    return array, in_use


def best_of_any_number(run: Runner, arrays: Arrays, offered: Leaf, first_action: int) -> Arrays:
    """The deterministic outputs for K candidates, from `run` on groups that fill its slots.

    A candidate's Q does not depend on the others, so the best is in the group of highest value.
    """
    mask, slots = arrays[MASK].astype(bool), offered.shape[0]
    rows, count = mask.shape
    groups = -(-count // slots)
    in_use = np.pad(mask, ((0, 0), (0, groups * slots - count)))
    # An empty slot repeats an allowed candidate, which changes no maximum.
    source = np.where(in_use, np.arange(groups * slots), mask.argmax(axis=1)[:, None])
    row = np.arange(rows)
    grouped = {
        name: np.repeat(array, groups, axis=0)
        for name, array in arrays.items()
        if name not in (offered.name, MASK)
    }
    grouped[offered.name] = arrays[offered.name][row[:, None], source].reshape(-1, *offered.shape)
    grouped[MASK] = np.ones((rows * groups, slots), bool)
    outputs = run(grouped)
    if groups > 1 and "value" not in outputs:
        raise UsageError(
            f"An export without a value ranks up to {slots} candidates, got {count}. Export it "
            "again without value=False."
        )
    choices = outputs["action"].reshape(rows, groups)
    values = outputs.get("value", choices).reshape(rows, groups)
    group = values.argmax(axis=1)
    action = source[row, group * slots + choices[row, group] - first_action] + first_action
    best = {"action": action.astype(choices.dtype)}
    if "value" in outputs:
        best["value"] = values[row, group]
    if "scores" in outputs:
        best["scores"] = np.where(mask, outputs["scores"].reshape(rows, -1)[:, :count], MASKED)
    return best


def explored(
    best: Arrays, mask: np.ndarray, epsilon: float, first_action: int, rng: np.random.Generator
) -> Arrays:
    """The outputs of `Signature.explore`, from the deterministic ones and the mask `[B, K]`."""
    row, greedy = np.arange(len(mask)), best["action"] - first_action
    probabilities = epsilon * mask / mask.sum(axis=1, keepdims=True)
    probabilities[row, greedy] += 1 - epsilon
    anything = np.where(mask, rng.random(mask.shape), -1).argmax(axis=1)
    chosen = np.where(rng.random(len(mask)) < epsilon, anything, greedy)
    return _with_choice(best, probabilities, chosen, first_action)


def explored_by_gaps(
    best: Arrays, mask: np.ndarray, greed: float, first_action: int, rng: np.random.Generator
) -> Arrays:
    """The same for a bandit; see `tfrl.models.bandit.inverse_gap_weights`."""
    row, greedy = np.arange(len(mask)), best["action"] - first_action
    gaps = np.where(mask, best["scores"][row, greedy, None] - best["scores"], 0).astype(float)
    probabilities = mask / (mask.sum(axis=1, keepdims=True) + greed * gaps)
    probabilities[row, greedy] += 1 - probabilities.sum(axis=1)
    chosen = (probabilities / rng.exponential(size=mask.shape)).argmax(axis=1)
    return _with_choice(best, probabilities, chosen, first_action)


def _with_choice(
    best: Arrays, probabilities: np.ndarray, chosen: np.ndarray, first_action: int
) -> Arrays:
    propensity = probabilities[np.arange(len(chosen)), chosen].astype(np.float32)
    return best | {
        "action": (chosen + first_action).astype(best["action"].dtype),
        BEST + "action": best["action"],
        "probabilities": probabilities.astype(np.float32),
        "propensity": propensity,
        "log_prob": np.log(propensity),
    }
