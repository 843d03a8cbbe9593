"""Reads a Minari dataset that is on this machine. Nothing is downloaded."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from tfrl.errors import UsageError, import_extra
from tfrl.logs import limits
from tfrl.logs.columns import in_order
from tfrl.logs.native import Header, native_table
from tfrl.logs.table import Table
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import candidates_leaf, state_leaves
from tfrl.spaces.layout import Layout, Leaf

PREFIX = "minari:"


def is_minari(source: Any) -> bool:
    """Whether `source` is a `MinariDataset`, "minari:ID", or the folder of a dataset."""
    if isinstance(source, str | Path):
        return str(source).startswith(PREFIX) or _data_folder(Path(source)) is not None
    return hasattr(source, "iterate_episodes")


def read_minari(source: Any) -> Table:
    minari = import_extra("minari", "minari")
    name, dataset = str(source), source
    try:
        if name.startswith(PREFIX):
            dataset = minari.load_dataset(name.removeprefix(PREFIX), download=False)
        elif isinstance(source, str | Path):
            dataset = minari.MinariDataset(_data_folder(Path(source)))
        else:
            name = f"{PREFIX}{dataset.id}"
        spaces = _declared_spaces(dataset)
        episodes = [_steps(name, one, spaces) for one in dataset.iterate_episodes() if len(one)]
    except UsageError:
        raise
    except (OSError, ValueError, KeyError) as error:
        raise UsageError(f"Cannot read the Minari dataset {name}: {error}") from None
    if not episodes:
        raise UsageError(f"{name} has no episodes.")
    steps, space = _concatenate(episodes), dataset.action_space
    if spaces and not all(
        leaf.space.is_bounded() for leaf in spaces.action_layout.leaves if leaf.is_box
    ):
        spaces = None  # A policy needs bounds, so they are taken from the logged actions.
    declared = spaces.to_dict() if spaces else None
    if isinstance(space, gym.Discrete):
        header = Header(action_start=int(space.start), action_count=int(space.n), spaces=declared)
    else:
        header = Header(continuous=True, spaces=declared)
    return Table.numbered(name, native_table(steps, header))


def _declared_spaces(dataset: Any) -> Spaces | None:
    """The dataset's spaces, unless a model could not take them, as with text."""
    try:
        spaces = Spaces(dataset.observation_space, dataset.action_space)
    except UsageError:
        return None
    unusable = candidates_leaf(spaces) or (spaces.mask_leaves and not spaces.is_discrete)
    return None if unusable else spaces


def _data_folder(path: Path) -> Path | None:
    for folder in (path / "data", path):
        try:
            if "minari_version" in json.loads((folder / "metadata.json").read_bytes()):
                return folder
        except (OSError, ValueError, TypeError):
            continue
    return None


def _steps(name: str, episode: Any, spaces: Spaces | None) -> dict[str, Any]:
    def part(values: Any, rows: slice) -> Any:
        if isinstance(values, Mapping | tuple):
            items = values.items() if isinstance(values, Mapping) else enumerate(values)
            return {str(key): part(item, rows) for key, item in items}
        array = np.asarray(values)[rows]
        limits.check_size(name, features=1 if spaces else array[0].size)
        return array

    observations, actions, masks = episode.observations, episode.actions, {}
    if spaces:
        layout = spaces.observation_layout
        if spaces.mask_leaves:
            mask = np.hstack(_flat(layout, spaces.mask_leaves, observations))
            masks = {"action_mask": mask[:-1], "next_action_mask": mask[1:]}
        observations = _in_leaf_order(layout, state_leaves(spaces), observations)
        actions = _in_leaf_order(spaces.action_layout, spaces.action_layout.leaves, actions)
    return {
        "episode": np.full(len(episode), episode.id),
        "step": np.arange(len(episode)),
        "observation": part(observations, slice(None, -1)),
        "action": part(actions, slice(None)),
        "reward": episode.rewards,
        "next_observation": part(observations, slice(1, None)),
        "terminated": episode.terminations,
        "truncated": episode.truncations,
        **masks,
    }


def _in_leaf_order(layout: Layout, leaves: list[Leaf], values: Any) -> Any:
    """Arrays whose features will come in the order in which they fill `leaves`."""
    names = [".".join(map(str, leaf.path)) for leaf in leaves]
    if sum(leaf.size for leaf in leaves) > limits.MAX_FEATURES or in_order(names) != names:
        return np.hstack(_flat(layout, leaves, values))
    if not layout.is_nested:
        return values
    arrays = dict(zip(layout.names, layout.flatten(values), strict=True))
    return {name: arrays[leaf.name] for name, leaf in zip(names, leaves, strict=True)}


def _flat(layout: Layout, leaves: list[Leaf], values: Any) -> list[np.ndarray]:
    arrays = dict(zip(layout.names, layout.flatten(values), strict=True))
    return [np.reshape(arrays[leaf.name], (-1, leaf.size)) for leaf in leaves]


def _concatenate(parts: list[Any]) -> Any:
    if isinstance(parts[0], Mapping):
        return {key: _concatenate([part[key] for part in parts]) for key in parts[0]}
    return np.concatenate(parts)
