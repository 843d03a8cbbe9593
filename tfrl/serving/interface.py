"""A caller's observations, masks and states as a policy's checked input arrays. No TensorFlow."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfrl.errors import UsageError, suggest
from tfrl.logs.rows import RowEncoder, log_schema
from tfrl.models.inputs import Arrays
from tfrl.serving.candidates import padded
from tfrl.serving.names import MASK, STATE, fitted_inputs
from tfrl.serving.runtimes import Program
from tfrl.serving.tensors import Spec, as_batch, common_rows
from tfrl.spaces.actions import flatten_mask, mask_leaves_no_action, require_item_to_choose
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import CANDIDATES, candidates_leaf, state_leaves


class Interface:
    """The inputs and actions of an export without a manifest, known by its tensors alone."""

    def __init__(self, specs: dict[str, Spec], action_names: list[str]) -> None:
        self.specs, self._action_names = specs, action_names
        self.state_size = (specs[STATE].shape[0] or 0) if STATE in specs else 0

    @staticmethod
    def of_program(program: Program) -> "Interface":
        # Nothing says whether it learned from a log with missing values.
        specs = {
            name: dataclasses.replace(spec, allows_missing=name != STATE)
            for name, spec in program.inputs.items()
        }
        return Interface(specs, [name for name in program.outputs if name.startswith("action")])

    def arrays(
        self, obs: Any, state: Any, episode_start: Any, action_mask: Any, candidates: Any
    ) -> tuple[Arrays, bool]:
        """The arguments of `step` as complete inputs, and whether they were one observation."""
        arrays, is_single = self._observation(obs, candidates)
        if action_mask is not None:
            arrays[MASK] = self._mask(action_mask, arrays, is_single)
        if state is not None and STATE in self.specs:
            arrays[STATE] = _cleared(as_batch(STATE, state, self.specs[STATE])[0], episode_start)
        return (arrays if len(self.specs) == 1 else self.completed(arrays)), is_single

    def completed(self, arrays: Arrays) -> Arrays:
        """Checks that the inputs fit each other. No mask allows all, and no state is zeros."""
        rows = common_rows(arrays)
        if STATE in self.specs and STATE not in arrays:
            arrays[STATE] = np.zeros((rows, self.state_size), np.float32)
        if MASK in self.specs and MASK not in arrays:
            arrays[MASK] = np.ones((rows, *self._mask_shape(arrays)), bool)
        elif self._allows_nothing(arrays):
            raise UsageError(f"{MASK} allows no action.")
        return arrays

    def action(self, outputs: Arrays, row: Any) -> Any:
        """An array, or a dict by the names of the outputs where there are several."""
        if self._action_names == ["action"]:
            return outputs["action"][row]
        return {name.removeprefix("action_"): outputs[name][row] for name in self._action_names}

    def _observation(self, obs: Any, candidates: Any) -> tuple[Arrays, bool]:
        if candidates is not None:
            raise UsageError("This policy takes no candidates= argument.")
        parts = {"observation": obs} if "observation" in self.specs else dict(_by_name(obs))
        if isinstance(obs, Mapping) and obs.keys() <= self.specs.keys():
            parts = dict(obs)
        if absent := [name for name in self.specs if name not in (*parts, MASK, STATE)]:
            raise UsageError(f"The observation lacks {absent[0]}.{suggest(absent[0], parts)}")
        return self._checked({name: parts[name] for name in parts if name in self.specs})

    def _checked(self, parts: Mapping[str, Any]) -> tuple[Arrays, bool]:
        arrays, singles = {}, set()
        for name, part in parts.items():
            arrays[name], is_single = as_batch(name, part, self.specs[name])
            singles.add(is_single)
        if len(singles) > 1:
            raise UsageError(f"Only some of {', '.join(parts)} have a batch axis.")
        return arrays, singles == {True}

    def _mask(self, mask: Any, arrays: Arrays, is_single: bool) -> np.ndarray:
        if MASK not in self.specs:
            raise UsageError(f"This policy was trained without masks, and takes no {MASK}.")
        return as_batch(MASK, mask, self.specs[MASK])[0]

    def _mask_shape(self, arrays: Arrays) -> tuple[Any, ...]:
        return self.specs[MASK].shape

    def _allows_nothing(self, arrays: Arrays) -> bool:
        return MASK in arrays and not arrays[MASK].reshape(len(arrays[MASK]), -1).any(axis=1).all()


class SpacesInterface(Interface):
    """The inputs and actions of a policy whose spaces are known, and a log's features by name.

    Attributes:
        offered: The leaf of the candidates, if the policy takes any number of them.
        encoder: Reads `{feature: value}`, if the policy learned from a log.
    """

    def __init__(self, spaces: Spaces, *, state_size: int, masked: bool, ranks: bool) -> None:
        self.spaces, self._layout = spaces, spaces.observation_layout
        self.offered = candidates_leaf(spaces) if ranks else None
        self.encoder = RowEncoder(spaces) if spaces.features else None
        self._feature_names = {feature.name for feature in log_schema(spaces).features}
        with_gaps = fitted_inputs(spaces)
        specs = {
            leaf.name: Spec(leaf.exported_dtype, leaf.shape, leaf, leaf.name in with_gaps)
            for leaf in self._layout.leaves
        }
        if masked and not spaces.mask_in_observation:
            specs[MASK] = Spec(np.dtype(bool), (spaces.mask_size,))
        if state_size:
            specs[STATE] = Spec(np.dtype(np.float32), (state_size,))
        if self.offered:
            shape, has_gaps = (None, self.offered.shape[1]), self.offered.name in with_gaps
            specs[self.offered.name] = Spec(self.offered.dtype, shape, None, has_gaps)
            specs[MASK] = Spec(np.dtype(bool), (None,))
        super().__init__(specs, spaces.action_layout.names)
        self._action_types = [(x.name, x.space.dtype) for x in spaces.action_layout.leaves]

    def completed(self, arrays: Arrays) -> Arrays:
        arrays = super().completed(arrays)
        if self._layout.pointer:
            require_item_to_choose(self.spaces, arrays, self.flat_mask(arrays))
        return arrays

    def action(self, outputs: Arrays, row: Any) -> Any:
        """The action, nested and typed as its space is."""
        parts = [outputs[name].astype(dtype, copy=False)[row] for name, dtype in self._action_types]
        return self.spaces.action_layout.unflatten(parts)

    def _observation(self, obs: Any, candidates: Any) -> tuple[Arrays, bool]:
        if self.encoder and (named := self.named_rows(obs)):
            rows, is_single = named
            arrays, _ = self._checked(self.encoder(rows))
        elif candidates is None and not (self.offered and not isinstance(obs, Mapping)):
            if not self._layout.is_nested:
                array, is_single = as_batch("observation", obs, self.specs["observation"])
                return {"observation": array}, is_single
            parts = dict(zip(self._layout.names, self._layout.flatten(obs), strict=True))
            return self._checked(parts)
        else:
            arrays, is_single = self._checked(self._state_parts(obs))
        if (candidates is not None) != bool(candidates_leaf(self.spaces)):
            wanted = "needs candidates" if candidates is None else "takes no candidates"
            raise UsageError(f"This policy {wanted}.")
        if candidates is not None:
            arrays |= self._candidates([candidates] if is_single else candidates)
        return arrays, is_single

    def named_rows(self, obs: Any) -> tuple[list[Any], bool] | None:
        """The rows of named features in `obs`, and whether it is one; `None` if it is arrays."""
        if hasattr(obs, "columns"):
            return obs.to_dict("records"), False
        if isinstance(obs, list | tuple) and obs and isinstance(obs[0], Mapping):
            return list(obs), False
        if not isinstance(obs, Mapping):
            return None
        lists = {key for key, value in obs.items() if isinstance(value, list) or np.ndim(value)}
        if lists and lists == obs.keys() and lists & self._feature_names:
            common_rows(obs)
            return [
                dict(zip(obs, row, strict=True)) for row in zip(*obs.values(), strict=True)
            ], False
        keys = {leaf.path[0] for leaf in state_leaves(self.spaces) if leaf.path}
        is_arrays = keys and keys <= obs.keys() and not keys & self._feature_names
        return None if is_arrays else ([obs], True)

    def _state_parts(self, obs: Any) -> dict[str, Any]:
        """The observation without its candidates: its other keys, or the only one's array."""
        leaves = state_leaves(self.spaces)
        if not isinstance(obs, Mapping) and len(leaves) == 1:
            return {leaves[0].name: obs}
        parts = dict(_by_name(obs))
        if absent := [leaf.name for leaf in leaves if leaf.name not in parts]:
            raise UsageError(f"The observation lacks {absent[0]}.")
        return {leaf.name: parts[leaf.name] for leaf in leaves}

    def _candidates(self, lists: Any) -> Arrays:
        """The features and the mask of a list of candidates for each row."""
        if not self.offered:
            raise UsageError("This policy takes its candidates as a part of the observation.")
        if not isinstance(lists, list | tuple | np.ndarray) or not len(lists):
            raise UsageError(f"{CANDIDATES} must hold a list for each observation.")
        rows = [
            self.encoder.action_features(row, f"Row {index + 1}, candidate")
            if self.encoder
            and isinstance(row, list | tuple)
            and row
            and isinstance(row[0], Mapping)
            else row
            for index, row in enumerate(lists)
        ]
        offered, in_use = padded(CANDIDATES, rows, self.specs[self.offered.name])
        return {self.offered.name: offered, MASK: in_use}

    def _mask(self, mask: Any, arrays: Arrays, is_single: bool) -> np.ndarray:
        rows = common_rows(arrays)
        if self.offered:
            given, _ = padded(MASK, [mask] if is_single else mask, self.specs[MASK])
            if given.shape != (shape := arrays[self.offered.name].shape[:2]):
                raise UsageError(f"{MASK} must have shape {shape}, got {given.shape}.")
            return given & arrays.get(MASK, True)
        if MASK not in self.specs and not self.spaces.mask_in_observation:
            return super()._mask(mask, arrays, is_single)
        flat = flatten_mask(mask, self.spaces.mask_size, () if is_single else (rows,))
        flat = flat.reshape(rows, -1)
        if not self.spaces.mask_in_observation:
            return flat
        if (observed := self.flat_mask(arrays)) is None:
            return flat.reshape(rows, *self.specs[MASK].shape)
        if (flat != observed).any():
            raise UsageError(f"This policy reads the observation's {MASK}, and that one differs.")
        return arrays.get(MASK, flat)

    def flat_mask(self, arrays: Arrays) -> np.ndarray | None:
        """The allowed actions `[B, choices]`, wherever the inputs hold them."""
        in_parts = self.spaces.mask_in_observation and not self.offered
        names = [leaf.name for leaf in self.spaces.mask_leaves] if in_parts else [MASK]
        if not self.spaces.mask_size or names[0] not in arrays:
            return None
        return np.hstack([arrays[name].reshape(len(arrays[name]), -1) != 0 for name in names])

    def _mask_shape(self, arrays: Arrays) -> tuple[Any, ...]:
        return arrays[self.offered.name].shape[1:2] if self.offered else self.specs[MASK].shape

    def _allows_nothing(self, arrays: Arrays) -> bool:
        if (mask := self.flat_mask(arrays)) is None:
            return False
        if not self.offered:
            return bool(mask_leaves_no_action(self.spaces, mask).any())
        if mask.shape[1:] != self._mask_shape(arrays):
            raise UsageError(f"{MASK} must have an entry for each of the {CANDIDATES}.")
        return not mask.any(axis=1).all()


def _by_name(value: Any, name: str = "observation") -> Iterator[tuple[str, Any]]:
    """The leaves of nested dicts and tuples, named as an export's inputs are."""
    if not isinstance(value, Mapping | tuple):
        yield MASK if name == f"observation_{MASK}" else name, value
        return
    for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from _by_name(part, re.sub(r"[^a-z0-9_]", "_", f"{name}_{key}".lower()))


def _cleared(state: np.ndarray, episode_start: Any) -> np.ndarray:
    if np.shape(episode_start) not in ((), (len(state),)):
        raise UsageError(
            f"episode_start must have shape ({len(state)},), got {np.shape(episode_start)}."
        )
    return np.where(np.asarray(episode_start, bool).reshape(-1, 1), np.float32(0), state)
