"""Reads the folder of `tfrl serve --log` as one table: each decision beside its latest reward."""

import codecs
import dataclasses
import glob
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from gymnasium import spaces as gym

from tfrl.errors import UsageError
from tfrl.logs.columns import NATIVE_HEADER
from tfrl.logs.decision_files import (
    DECISIONS_SUFFIX,
    FORMAT_KEY,
    FORMAT_VERSION,
    REWARDS_SUFFIX,
    named_features,
)
from tfrl.logs.log import listed
from tfrl.logs.native import Header
from tfrl.logs.rows import request_reading
from tfrl.logs.schema import Feature
from tfrl.logs.streams import opened
from tfrl.logs.table import Table
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import CANDIDATES, candidates_leaf

_VECTOR = pa.list_(pa.float64())
_END_FLAGS = ("terminated", "truncated")
_SHARED_FIELDS = {"id": pa.string(), "time": pa.float64()}
_REWARD_FIELDS = _SHARED_FIELDS | {"reward": pa.float64()} | dict.fromkeys(_END_FLAGS, pa.bool_())
# Parsing in blocks needs each line to fit in one.
_BLOCK_BYTES = 1 << 25


@dataclasses.dataclass(frozen=True)
class _Part:
    """The decisions in one file, and the policy that took them."""

    rows: pa.Table
    spaces: Spaces
    action_names: list[Any] | None


def is_decision_log(source: Any) -> bool:
    return isinstance(source, str) and bool(_named(_files(Path(source)), DECISIONS_SUFFIX))


def read_decisions(source: str, missing_reward: str | None = None) -> Table:
    """Folders of decisions, or some of their files with the rewards that lie beside those."""
    path = Path(source)
    files = _files(path)
    decision_files = _named(files, DECISIONS_SUFFIX)
    beside = {file for folder in {x.parent for x in decision_files} for file in folder.iterdir()}
    reward_files = _named(sorted({*files, *beside}), REWARDS_SUFFIX)
    parts = [part for part in map(_read_part, decision_files) if part and len(part.rows)]
    if not parts:
        raise UsageError(f"{path} holds no decisions yet.")
    parts.sort(key=lambda part: part.rows["time"][-1].as_py())
    newest = parts[-1]
    try:
        rows = pa.concat_tables(_with_action_names(parts), promote_options="permissive")
    except pa.ArrowException as error:
        raise UsageError(
            f"The versions in {path} differ in their inputs or actions ({error}). Move their "
            "files into separate folders, with the rewards in each."
        ) from None
    # A copy of a file, such as a backup, holds the same decisions again.
    first = pc.index_in(pc.unique(rows["id"]), rows["id"].combine_chunks())
    rows, notes = _with_rewards(rows.take(first).sort_by("time"), reward_files)
    counts = zip(*np.unique(rows["version"], return_counts=True), strict=True)
    by_version = [f"{count:,} of version {version}" for version, count in counts]
    notes.insert(0, f"Decisions that tfrl serve took: {listed(by_version)}.")
    if others := sorted({*files} - {*decision_files, *reward_files}):
        notes.append(f"Skipped {listed([x.name for x in others])}, which it did not write.")
    if "log_prob" in rows.column_names and 0 < rows["log_prob"].null_count < len(rows):
        notes.append("Some actions were deterministic and have no density, so none is used.")
        rows = rows.drop_columns("log_prob")
    ids, header = rows["id"], json.dumps(dataclasses.asdict(_header(newest, rows)))
    rows = _with_episodes(rows).drop_columns(["id", "time", "version"])
    rows = rows.select([name for name in rows.column_names if rows[name].null_count < len(rows)])
    headers = pa.concat_arrays([pa.array([header]), pa.nulls(len(rows) - 1, pa.string())])
    features = [feature for group in named_features(newest.spaces) for feature in group]
    exact = [feature.name for feature in features if feature.exact]
    return Table(
        str(path),
        rows.append_column(NATIVE_HEADER, headers),
        lambda index: f"{path}, decision {ids[int(index)]}",
        tuple(notes),
        categorical=(*exact, *(["action"] if pa.types.is_string(rows["action"].type) else [])),
        textual=tuple(feature.name for feature in features if feature.categories is not None),
        served=request_reading(newest.spaces),
    )


def _files(path: Path) -> list[Path]:
    """The files at `path`, which may be a folder or a pattern."""
    found = [path] if os.path.exists(path) else map(Path, glob.glob(str(path)))
    below = (file for one in found for file in (one.rglob("*") if os.path.isdir(one) else [one]))
    return sorted(file for file in below if os.path.isfile(file) and file.name[0] != ".")


def _named(files: Iterable[Path], suffix: str) -> list[Path]:
    """The name of a file that was compressed goes on after the `suffix`."""
    return [file for file in files if suffix in file.name]


def _complete_lines(file: Path) -> bytes:
    """Leaves out a part of a line: it is being written, or was when the server was killed."""
    with opened(file) as stream:
        content: bytes = stream.read().removeprefix(codecs.BOM_UTF8)
    end = content.rfind(b"\n") + 1
    try:
        json.loads(content[end:])
    except ValueError:
        return content[:end]
    return content


def _parse(file: Path, lines: bytes, fields: dict[str, pa.DataType]) -> pa.Table:
    schema = pa.schema(fields)
    if not lines.strip():
        return schema.empty_table()
    options = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    blocks = pyarrow.json.ReadOptions(block_size=_BLOCK_BYTES)
    try:
        return pyarrow.json.read_json(pa.BufferReader(lines), blocks, options)
    except pa.ArrowException as error:
        raise UsageError(f"{file} is damaged: {error}. Remove that line.") from None


def _read_part(file: Path) -> _Part | None:
    first, _, lines = _complete_lines(file).partition(b"\n")
    if not first:
        return None
    try:
        header = json.loads(first)
        if header[FORMAT_KEY] > FORMAT_VERSION:
            raise UsageError(
                f"{file} has format version {header[FORMAT_KEY]}, and this tfrl reads up to "
                f"{FORMAT_VERSION}. Upgrade tfrl."
            )
        manifest = header["manifest"]
        spaces, action_names = Spaces.from_dict(manifest["spaces"]), manifest["action_names"]
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError):
        raise UsageError(f"The first line of {file}, which describes it, is damaged.") from None
    features, action_features = named_features(spaces)
    fields = _SHARED_FIELDS | {
        "version": pa.int64(),
        "episode": pa.string(),
        "observation": _type_of(features),
        "action": pa.int64() if spaces.is_discrete else _VECTOR,
        "propensity" if spaces.is_discrete else "log_prob": pa.float64(),
        "action_mask": pa.list_(pa.bool_()),
    }
    if candidates_leaf(spaces):
        fields[CANDIDATES] = pa.list_(_type_of(action_features))
    if spaces.features and not spaces.features["schema"]["features"]:
        del fields["observation"]  # A constant that stands in for a log without features.
    return _Part(_parse(file, lines, fields), spaces, action_names)


def _type_of(features: tuple[Feature, ...]) -> pa.DataType:
    if not features:
        return _VECTOR
    return pa.struct(
        {x.name: pa.float64() if x.categories is None else pa.string() for x in features}
    )


def _with_action_names(parts: list[_Part]) -> list[pa.Table]:
    """Each version may number its actions differently, so named ones go by their names.

    They are listed as possible where a mask says which were, or where some were never taken.
    """
    names = {name for part in parts for name in part.action_names or ()}
    taken = {
        part.action_names[index]
        for part in parts
        if part.action_names
        for index in pc.unique(part.rows["action"]).to_pylist()
    }
    is_listed = taken != names or any(
        part.rows["action_mask"].null_count < len(part.rows) or set(part.action_names) != names
        for part in parts
        if part.action_names
    )
    fit_int64 = all(isinstance(name, int) and abs(name) < 2**63 for name in names)
    tables = []
    for part in parts:
        rows = part.rows
        if part.action_names:
            own = pa.array([name if fit_int64 else str(name) for name in part.action_names])
            allowed = np.ones((len(rows) * is_listed, len(own)), bool)
            if rows["action_mask"].null_count < len(rows):
                allowed = np.asarray(pc.list_flatten(rows["action_mask"])).reshape(allowed.shape)
            rows = rows.drop_columns(["action", "action_mask"])
            rows = rows.append_column("action", own.take(part.rows["action"]))
            if is_listed:
                offsets = np.append(0, allowed.sum(axis=1).cumsum())
                possible = pa.LargeListArray.from_arrays(offsets, own.take(allowed.nonzero()[1]))
                rows = rows.append_column("possible_actions", possible)
        tables.append(rows)
    return tables


def _with_rewards(rows: pa.Table, files: list[Path]) -> tuple[pa.Table, list[str]]:
    tables = [_parse(file, _complete_lines(file), _REWARD_FIELDS) for file in files]
    rewards = pa.concat_tables([pa.schema(_REWARD_FIELDS).empty_table(), *tables])
    newest_first = rewards.take(np.asarray(pc.sort_indices(rewards["time"]))[::-1])
    found = pc.index_in(rows["id"], newest_first["id"].combine_chunks())
    for name, default in {"reward": 0.0, **dict.fromkeys(_END_FLAGS, False)}.items():
        rows = rows.append_column(name, newest_first[name].take(found).fill_null(default))
    notes = []
    if found.null_count:
        notes.append(f"{found.null_count:,} decisions have no reward, and count as earning 0.")
    if unused := len(rewards) - (len(rows) - found.null_count):
        notes.append(f"{unused:,} rewards were replaced by later ones, or have no decision here.")
    return rows, notes


def _with_episodes(rows: pa.Table) -> pa.Table:
    """Numbers the steps of each episode. A decision without an episode is one by itself."""
    alone = pc.is_null(rows["episode"])
    if pc.all(alone).as_py():
        return rows.drop_columns(["episode", *_END_FLAGS])
    codes = pc.dictionary_encode(rows["episode"].combine_chunks()).indices.fill_null(-1)
    episode = np.where(alone, len(rows) + np.arange(len(rows)), codes)
    order, step = np.argsort(episode, kind="stable"), np.empty(len(rows), np.int64)
    step[order] = np.arange(len(rows)) - np.searchsorted(episode[order], episode[order])
    columns = {"episode": episode, "step": step, "terminated": pc.or_(alone, rows["terminated"])}
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | columns)


def _header(part: _Part, rows: pa.Table) -> Header:
    """A policy on plain vectors hands its spaces on, so that the next one has the same inputs."""
    spaces = part.spaces
    is_plain = not any(named_features(spaces)) and "preprocessing" not in (spaces.features or {})
    if is_plain and candidates_leaf(spaces):
        spaces = _widened(spaces, pc.max(pc.list_value_length(rows[CANDIDATES])).as_py())
    described = {key: value for key, value in spaces.to_dict().items() if key != "features"}
    header = Header(continuous=not spaces.is_discrete, spaces=described if is_plain else None)
    if not spaces.is_discrete or part.action_names:
        return header
    start = int(spaces.action_layout.leaves[0].start)
    return dataclasses.replace(header, action_start=start, action_count=spaces.mask_size)


def _widened(spaces: Spaces, slots: int) -> Spaces:
    """The spaces with room for the longest list of candidates that was served."""
    offered = candidates_leaf(spaces)
    assert offered is not None and isinstance(spaces.observation, gym.Dict)
    if slots <= offered.shape[0]:
        return spaces
    parts = dict(spaces.observation.spaces)
    parts[CANDIDATES] = gym.Box(-np.inf, np.inf, (slots, offered.shape[1]), np.float32)
    if spaces.mask_in_observation:
        parts["action_mask"] = gym.MultiBinary(slots)
    return Spaces(gym.Dict(parts), gym.Discrete(slots), masked=True, encode=spaces.encode)
