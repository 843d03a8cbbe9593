"""The names of an export's signatures and tensors, for those who write and those who read them."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tfrl.logs.rows import log_schema
from tfrl.logs.schema import Feature
from tfrl.logs.spaces import first_action
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import candidates_leaf, state_leaves, state_preprocessing

# Signatures. Only an export that samples by default has `deterministic`.
DEFAULT, SAMPLE, DETERMINISTIC, RANK = "serving_default", "sample", "deterministic", "rank"
# Takes categories as their codes, where `serving_default` takes text.
CODED = "coded"
# The attribute of a loaded SavedModel that holds `Signature.explore`.
EXPLORE = "explore"
# Marks the outputs of a sampling export that hold the deterministic action.
BEST = "best_"
MASK, STATE = "action_mask", "state"


def feature_matrices(spaces: Spaces) -> dict[str, tuple[Feature, ...]]:
    """The inputs whose last axis holds a log's features, with those features."""
    schema, matrices = log_schema(spaces), {}
    leaves = state_leaves(spaces)
    if [leaf.shape for leaf in leaves] == [(len(schema.features),)]:
        matrices[leaves[0].name] = schema.features
    if (offered := candidates_leaf(spaces)) and schema.action_features:
        matrices[offered.name] = schema.action_features
    return matrices


def fitted_inputs(spaces: Spaces) -> dict[str, dict[str, Any]]:
    """The statistics of the inputs that a log's preprocessing reads. These may hold NaN."""
    fitted, offered = dict(state_preprocessing(spaces)), candidates_leaf(spaces)
    if offered and (statistics := (spaces.features or {}).get("action_preprocessing")):
        fitted[offered.name] = statistics
    return fitted


def text_inputs(
    matrices: Mapping[str, Sequence[Feature]], taken: Collection[str]
) -> dict[str, dict[int, str]]:
    """For each matrix that has categorical columns, the name of each one's text input."""
    used = set(taken)
    names: dict[str, dict[int, str]] = {}
    for matrix, features in matrices.items():
        for index, feature in enumerate(features):
            if feature.categories is not None:
                name = re.sub(r"[^a-z0-9_]", "_", f"{matrix}_{feature.name}".lower())
                while name in used:
                    name += "_"
                used.add(name)
                names.setdefault(matrix, {})[index] = name
    return names


def action_names(spaces: Spaces) -> tuple[int, ...] | tuple[str, ...] | None:
    """The log's names of the actions, unless an action's number says the same."""
    names, count = log_schema(spaces).action_names or (), spaces.mask_size
    if not spaces.is_discrete or len(names) != count or candidates_leaf(spaces):
        return None
    start = first_action(spaces)
    return None if names == tuple(range(start, start + count)) else names
