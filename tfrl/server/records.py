"""What the log keeps of each decision: the inputs as the policy saw them, and its choice."""

from pathlib import Path
from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.logs.decision_files import named_features
from tfrl.logs.limits import MAX_FEATURES, check_size
from tfrl.logs.schema import Feature
from tfrl.models.inputs import Arrays
from tfrl.server.instances import MAX_CANDIDATE_SLOTS, Instances, Texts
from tfrl.serving.interface import SpacesInterface
from tfrl.serving.manifest import Manifest
from tfrl.serving.names import MASK
from tfrl.serving.requests import LISTED, ON_OFFER
from tfrl.spaces.actions import box_scale
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import CANDIDATES, MISSING, candidates_leaf, state_leaves

# Stands for a category that came as the code -1, without its text.
_OTHER = "(other)"


def require_loggable(manifest: Manifest | None, path: Path) -> None:
    if manifest is None:
        raise UsageError(f"{path} has no manifest, which --log needs. Export its run again.")
    leaves = state_leaves(Spaces.from_dict(manifest["spaces"]))
    check_size(f"For --log, the observation of {path}", features=sum(x.size for x in leaves))


def decision_records(
    interface: SpacesInterface, given: Instances, outputs: Arrays
) -> list[dict[str, Any]]:
    """A row of plain values for each instance, in the layout of `tfrl.logs.decision_files`."""
    spaces, arrays = interface.spaces, given.arrays
    features, action_features = named_features(spaces)
    leaves = state_leaves(spaces)
    state = np.hstack([arrays[leaf.name].reshape(len(given.episodes), -1) for leaf in leaves])
    columns = {"observation": _rows(state, features, leaves[0].name, given.texts)}
    columns |= _choice(spaces, outputs)
    mask = interface.flat_mask(arrays) if spaces.is_discrete else None
    table = interface.encoder.table if interface.encoder else None
    first = 0 if LISTED in arrays else int(spaces.action_layout.leaves[0].start.min())
    if offered := candidates_leaf(spaces):
        columns |= _offer(arrays[offered.name], mask, action_features, offered.name, given.texts)
    elif LISTED in arrays and table is not None:
        listed = table[arrays[LISTED]]
        columns |= _offer(listed, arrays[ON_OFFER], action_features, LISTED, given.texts)
    elif table is not None:
        whole = np.broadcast_to(table, (len(state), *table.shape))
        columns |= _offer(whole, mask, action_features, LISTED, {})
    elif mask is not None:
        columns[MASK] = mask.tolist()
    if CANDIDATES in columns and spaces.is_discrete:
        columns["action"] = [action - first for action in columns["action"]]
    columns["episode"] = given.episodes
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _offer(
    candidates: np.ndarray,
    mask: np.ndarray | None,
    features: tuple[Feature, ...],
    name: str,
    texts: Texts,
) -> dict[str, list[Any]]:
    """The lists of `candidates [B, K, G]` and their masks, without the padding at their ends."""
    count, slots, _ = candidates.shape
    if slots > MAX_FEATURES or count * slots > MAX_CANDIDATE_SLOTS:
        raise UsageError(
            f"The log takes up to {MAX_FEATURES:,} {CANDIDATES} in an instance and "
            f"{MAX_CANDIDATE_SLOTS:,} in a request, got {count:,} times {slots:,}."
        )
    if features and (candidates <= MISSING / 2).all(axis=-1).any():
        raise UsageError("A candidate has none of its features, so the log cannot hold it.")
    if mask is None:
        return {CANDIDATES: _rows(candidates, features, name, texts)}
    ends = slots - mask[:, ::-1].argmax(axis=1)
    is_padding = np.arange(slots) >= ends[:, None]
    lists = _rows(np.where(is_padding[..., None], MISSING, candidates), features, name, texts)
    return {
        key: [row[:end] for row, end in zip(column, ends.tolist(), strict=True)]
        for key, column in ((CANDIDATES, lists), (MASK, mask.tolist()))
    }


def _choice(spaces: Spaces, outputs: Arrays) -> dict[str, list[Any]]:
    rows, leaves = len(outputs["value"]), spaces.action_layout.leaves
    if spaces.is_discrete:
        named = {
            name: outputs[name].tolist() for name in ("action", "action_name") if name in outputs
        }
        return named | {"propensity": outputs.get("propensity", np.ones(rows)).tolist()}
    action = np.hstack([outputs[leaf.name].reshape(rows, -1) for leaf in leaves], dtype=float)
    if "log_prob" not in outputs:
        return {"action": action.tolist()}
    # The policy's density is over [-1, 1]; the log's is over the environment's actions.
    stretch = sum(np.log(box_scale(leaf).radius).sum() for leaf in leaves if leaf.is_box)
    return {"action": action.tolist(), "log_prob": (outputs["log_prob"] - stretch).tolist()}


def _rows(matrix: np.ndarray, features: tuple[Feature, ...], name: str, texts: Texts) -> list[Any]:
    """`[..., F]` as lists of vectors, or of `{feature: value}`. `None` is a missing value."""
    numbers = matrix.astype(float)
    values = np.where(numbers > MISSING / 2, numbers, None)  # type: ignore[call-overload]
    if not features:
        return list(values.tolist())
    for index, feature in enumerate(features):
        if feature.categories is not None:
            for place, code in np.ndenumerate(values[..., index]):
                if code is not None:
                    text = texts.get((name, (*place, index)))
                    values[(*place, index)] = text or _category(feature, int(code))
    keys = [feature.name for feature in features]
    rows = [dict(zip(keys, row, strict=True)) for row in values.reshape(-1, len(keys)).tolist()]
    return list(np.array(rows, object).reshape(matrix.shape[:-1]).tolist())


def _category(feature: Feature, code: int) -> str:
    """The text for a code. A digest will not do: each export has others, and no client sends it."""
    categories = feature.categories or ()
    if not 0 <= code < len(categories):
        return _OTHER
    if feature.salt:
        raise UsageError(
            f"The log needs the text of {feature.name!r}, and this export holds only digests of "
            f"it. Send it as text by its name, in {CANDIDATES} if it describes an action."
        )
    return categories[code]
