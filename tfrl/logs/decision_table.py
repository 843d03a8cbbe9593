"""Reads the folder of `tfrl serve --log` as one table: each decision beside its outcome."""

import codecs
import dataclasses
import glob
import io
import itertools
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from gymnasium import spaces as gym

from tfrl.errors import UsageError
from tfrl.logs import limits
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
from tfrl.logs.outcomes import END_FLAGS, MISSING_REWARDS, UNKNOWN, Outcome, merged
from tfrl.logs.rows import log_schema, request_reading
from tfrl.logs.schema import Feature
from tfrl.logs.spaces import first_action
from tfrl.logs.streams import opened
from tfrl.logs.table import Table, to_mask
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import CANDIDATES, candidates_leaf

_VECTOR = pa.list_(pa.float64())
_SHARED_FIELDS = {"id": pa.string(), "time": pa.float64()}
_REWARD_FIELDS = _SHARED_FIELDS | {"reward": pa.float64()} | dict.fromkeys(END_FLAGS, pa.bool_())
# Arrow's parser refuses a line of a million bytes.
_LONG_LINE = 1 << 19
_NO_OUTCOME = Outcome()
# What a missing reward means where the server was not told, or could not be, as in format 1.
_UNTOLD, _NEVER_ASKED = "untold", "never asked"
# Of the decisions; the episodes that are under way as a log is read stay below it.
_NEGLIGIBLE_SHARE = 0.05
# Padded lists of candidates may take this many times their own slots, or `_FEW_SLOTS` in all.
_MAX_PADDING, _FEW_SLOTS = 32, 1 << 22


@dataclasses.dataclass(frozen=True)
class _Part:
    """The decisions in one file, and the policy that took them."""

    rows: pa.Table
    spaces: Spaces
    action_names: list[Any] | None


def is_decision_log(source: Any) -> bool:
    return isinstance(source, str) and bool(_named(_files(Path(source)), DECISIONS_SUFFIX))


def read_decisions(
    source: str, missing_reward: str | None = None, step_info: Sequence[str] = ()
) -> Table:
    """Folders of decisions, or some of their files with the rewards that lie beside those.

    Each key of the reports' `info` that `step_info` names becomes a column.
    """
    if missing_reward not in (None, *MISSING_REWARDS):
        raise UsageError(f"missing_reward must be zero or unknown, got {missing_reward!r}.")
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
    outcomes = _read_outcomes(reward_files, newest.rows["action"].type, step_info)
    rows = _joined(source, [_as_really_done(part, outcomes) for part in parts])
    # A copy of a file, such as a backup, holds the same decisions again.
    first = pc.index_in(pc.unique(rows["id"]), rows["id"].combine_chunks())
    rows, notes = _with_outcomes(rows.take(first).sort_by("time"), outcomes, step_info)
    rows, on_rewards, no_verdict = _settle_missing_rewards(source, rows, missing_reward)
    rows, on_unlisted = _without_unlisted_actions(source, rows)
    notes += on_unlisted
    if on_unlisted:
        no_verdict = no_verdict or "episodes with an overruled decision were left out"
    if overruled := int(to_mask(rows["overruled"]).sum()):
        notes.append(f"{overruled:,} decisions were overruled, and hold what was really done.")
        no_verdict = no_verdict or f"{overruled:,} overruled decisions have no known propensity"
    rows, on_lists = (rows, []) if rows[CANDIDATES].null_count else _without_outsize_lists(rows)
    notes += [*on_rewards, *on_lists]
    counts = zip(*np.unique(rows["version"], return_counts=True), strict=True)
    by_version = [f"{count:,} of version {version}" for version, count in counts]
    notes.insert(0, f"Decisions that tfrl serve took: {listed(by_version)}.")
    if others := sorted({*files} - {*decision_files, *reward_files}):
        notes.append(f"Skipped {listed([x.name for x in others])}, which it did not write.")
    if "log_prob" in rows.column_names and 0 < rows["log_prob"].null_count < len(rows):
        notes.append("Some actions were deterministic and have no density, so none is used.")
        rows = rows.drop_columns("log_prob")
    ids, header = rows["id"], json.dumps(dataclasses.asdict(_header(newest, rows)))
    rows = _with_episodes(rows).drop_columns(
        ["id", "time", "version", "missing_reward", "overruled"]
    )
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
        no_verdict=no_verdict,
    )


def _joined(source: str, parts: list[_Part]) -> pa.Table:
    try:
        rows = pa.concat_tables(_with_action_names(parts), promote_options="permissive")
        if rows[CANDIDATES].null_count in (0, len(rows)):
            return rows
        cause = "only some list candidates"
    except pa.ArrowException as error:
        cause = str(error)
    raise UsageError(
        f"The versions in {source} differ in their inputs or actions ({cause}). Move their files "
        "into separate folders, with the rewards in each."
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
    options = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    tables = [schema.empty_table()]
    try:
        for is_long, run in itertools.groupby(io.BytesIO(lines), lambda x: len(x) > _LONG_LINE):
            if is_long:
                tables += [pa.Table.from_pylist([json.loads(line)], schema) for line in run]
            elif text := b"".join(run).strip():
                tables.append(pyarrow.json.read_json(pa.BufferReader(text), parse_options=options))
    except (pa.ArrowException, ValueError) as error:
        raise UsageError(f"{file} is damaged: {error}. Remove that line.") from None
    return pa.concat_tables(tables)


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
        manifest, told = header["manifest"], header.get("missing_reward", _NEVER_ASKED) or _UNTOLD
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
        CANDIDATES: pa.list_(_type_of(action_features)),
    }
    if spaces.features and not log_schema(spaces).features:
        del fields["observation"]  # A constant that stands in for a log without features.
    rows = _parse(file, lines, fields)
    if rows[CANDIDATES].null_count == len(rows):
        rows = _changed(rows, **{CANDIDATES: pa.nulls(len(rows))})
    return _Part(_changed(rows, missing_reward=pa.repeat(told, len(rows))), spaces, action_names)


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
        part.action_names[action - first_action(part.spaces)]
        for part in parts
        if part.action_names
        for action in pc.unique(part.rows["action"]).to_pylist()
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
            positions = pc.subtract(part.rows["action"], first_action(part.spaces))
            rows = rows.append_column("action", own.take(positions))
            if is_listed:
                offsets = np.append(0, allowed.sum(axis=1).cumsum())
                possible = pa.LargeListArray.from_arrays(offsets, own.take(allowed.nonzero()[1]))
                rows = rows.append_column("possible_actions", possible)
        tables.append(rows)
    return tables


def _read_outcomes(
    files: list[Path], action: pa.DataType, step_info: Sequence[str]
) -> dict[str, Outcome]:
    """All that was reported of each decision, by its id."""
    fields = _REWARD_FIELDS | {"action": action}
    fields |= {"info": pa.struct(dict.fromkeys(step_info, pa.float64()))} if step_info else {}
    tables = [_parse(file, _complete_lines(file), fields) for file in files]
    reports = pa.concat_tables([pa.schema(fields).empty_table(), *tables]).sort_by("time")
    ends = (reports[name].fill_null(False).to_pylist() for name in END_FLAGS)
    said: Iterable[Outcome] = map(
        Outcome, reports["reward"].to_pylist(), *ends, reports["action"].to_pylist()
    )
    if step_info:
        said = (
            outcome._replace(info={key: x for key, x in (info or {}).items() if x is not None})
            for outcome, info in zip(said, reports["info"].to_pylist(), strict=True)
        )
    return merged(zip(reports["id"].to_pylist(), said, strict=True))


def _as_really_done(part: _Part, outcomes: dict[str, Outcome]) -> _Part:
    """Puts each reported action in its decision's place, and marks those that differ."""
    rows = part.rows
    done = [outcomes.get(decision, _NO_OUTCOME).action for decision in rows["id"].to_pylist()]
    is_overruled = np.array([action is not None for action in done])
    if is_overruled.any():
        decided, masks = rows["action"].to_pylist(), rows["action_mask"].to_pylist()
        first = first_action(part.spaces) if rows[CANDIDATES].null_count else 0
        for row in np.flatnonzero(is_overruled):
            is_overruled[row] = not np.allclose(done[row], decided[row], 1e-6, 0)
            decided[row] = done[row]
            if part.spaces.is_discrete and masks[row]:  # An operator is not bound by the mask.
                masks[row] = [x or place == done[row] - first for place, x in enumerate(masks[row])]
        rows = _changed(rows, action_mask=pa.array(masks, rows["action_mask"].type))
        chance, certain = ("propensity", 1.0) if part.spaces.is_discrete else ("log_prob", None)
        chances = pc.if_else(is_overruled, pa.scalar(certain, pa.float64()), rows[chance])
        rows = _changed(rows, action=pa.array(decided, rows["action"].type), **{chance: chances})
    return dataclasses.replace(part, rows=_changed(rows, overruled=is_overruled))


def _with_outcomes(
    rows: pa.Table, outcomes: dict[str, Outcome], step_info: Sequence[str]
) -> tuple[pa.Table, list[str]]:
    """Moves each decision's outcome into its row. A reward that has not come is null."""
    own = [outcomes.pop(decision, _NO_OUTCOME) for decision in rows["id"].to_pylist()]
    for index, name in enumerate(("reward", *END_FLAGS)):
        rows = rows.append_column(name, pa.array([x[index] for x in own], _REWARD_FIELDS[name]))
    for key in (key for key in step_info if key not in rows.column_names):
        rows = rows.append_column(
            key, pa.array([(x.info or {}).get(key) for x in own], pa.float64())
        )
    return rows, [f"{len(outcomes):,} rewards have no decision here."][: len(outcomes)]


def _settle_missing_rewards(
    source: str, rows: pa.Table, meaning: str | None
) -> tuple[pa.Table, list[str], str | None]:
    """Returns the rows that count, with a reward each; notes; and `Log.no_verdict`."""
    is_missing = to_mask(rows["reward"].is_null())
    told = pa.repeat(meaning, len(rows)) if meaning else rows["missing_reward"]
    untold, unasked, unknown = (
        is_missing & to_mask(pc.equal(told, each)) for each in (_UNTOLD, _NEVER_ASKED, UNKNOWN)
    )
    notes, no_verdict = [], None
    # A client that sends only gains, such as clicks, has no other way to say 0.
    if (untold | unasked).any() and pc.any(pc.less_equal(rows["reward"], 0)).as_py():
        doubt = f"{(untold | unasked).sum():,} decisions have no reward"
        if untold.any():
            raise UsageError(
                f"In {source}, {doubt}, and the rewards that came include zeros or costs. Give "
                "missing_reward=zero if those decisions earned 0, or missing_reward=unknown if "
                "their rewards have not come yet. tfrl serve takes the same flag, and stores it."
            )
        no_verdict = f"{doubt}, which may mean 0 or not yet known (missing_reward settles it)"
    if unknown.any():
        episode = _episode_numbers(rows)
        is_left_out = np.isin(episode, episode[unknown])
        if is_left_out.all():
            raise UsageError(
                f"No episode in {source} has all its rewards yet. If a decision without one "
                "earned 0, give missing_reward=zero."
            )
        notes.append(
            f"Left out {is_left_out.sum():,} decisions, since {unknown.sum():,} rewards in their "
            "episodes have not come."
        )
        if np.ptp(np.bincount(episode)) and is_left_out.mean() > _NEGLIGIBLE_SHARE:
            no_verdict = (
                f"episodes that lack a reward hold {is_left_out.mean():.0%} of the decisions, "
                "and leaving them out favours short ones"
            )
        rows = rows.filter(~is_left_out)
    if zeros := rows["reward"].null_count:
        notes.append(f"{zeros:,} decisions have no reward, and count as earning 0.")
    return _changed(rows, reward=rows["reward"].fill_null(0.0)), notes, no_verdict


def _without_unlisted_actions(source: str, rows: pa.Table) -> tuple[pa.Table, list[str]]:
    """A server cannot check a reported position against a list that it no longer holds."""
    if rows[CANDIDATES].null_count or not pa.types.is_integer(rows["action"].type):
        return rows, []
    is_beyond = to_mask(pc.greater_equal(rows["action"], pc.list_value_length(rows[CANDIDATES])))
    if not (is_unlisted := is_beyond & to_mask(rows["overruled"])).any():
        return rows, []
    episode = _episode_numbers(rows)
    is_left_out = np.isin(episode, episode[is_unlisted])
    cause = f"{is_unlisted.sum():,} reported actions are not among their decisions' candidates"
    if is_left_out.all():
        raise UsageError(f"No episode in {source} can be read, since {cause}.")
    return rows.filter(~is_left_out), [
        f"Left out {is_left_out.sum():,} decisions, since in their episodes {cause}."
    ]


def _episode_numbers(rows: pa.Table) -> np.ndarray:
    """Each row's episode, from 0. A decision without an id is one by itself, and an id whose
    episode has ended begins another.
    """
    named = pc.dictionary_encode(rows["episode"].combine_chunks()).indices.fill_null(-1).to_numpy()
    named = np.where(named < 0, len(rows) + np.arange(len(rows)), named)
    order, episode = np.argsort(named, kind="stable"), np.empty(len(rows), np.int64)
    ends = to_mask(pc.or_(*(rows[name] for name in END_FLAGS)))[order]
    episode[order] = np.append(0, np.cumsum(ends[:-1] | (np.diff(named[order]) != 0)))
    return episode


def _with_episodes(rows: pa.Table) -> pa.Table:
    """Numbers the episodes and their steps."""
    alone = pc.is_null(rows["episode"])
    if pc.all(alone).as_py():
        return rows.drop_columns(["episode", *END_FLAGS])
    episode = _episode_numbers(rows)
    order, step = np.argsort(episode, kind="stable"), np.empty(len(rows), np.int64)
    step[order] = np.arange(len(rows)) - np.searchsorted(episode[order], episode[order])
    return _changed(rows, episode=episode, step=step, terminated=pc.or_(alone, rows["terminated"]))


def _without_outsize_lists(rows: pa.Table) -> tuple[pa.Table, list[str]]:
    """A `Log` pads every list of candidates to the longest, so a rare long one must not stay.

    Its decision is kept as one without a choice, which biases no estimate: every policy is then
    taken to have done there what the logging policy did.
    """
    lengths = pc.list_value_length(rows[CANDIDATES]).to_numpy().astype(np.int64)
    slots = min(max(_MAX_PADDING * lengths.sum(), _FEW_SLOTS), limits.MAX_CELLS)
    is_long = lengths > (longest := min(slots // len(rows), limits.MAX_FEATURES))
    if not is_long.any():
        return rows, []
    starts = lengths.cumsum() - lengths
    chosen = pc.list_flatten(rows[CANDIDATES]).take(starts + rows["action"].to_numpy())
    forced = {
        CANDIDATES: pa.ListArray.from_arrays(np.arange(len(rows) + 1), chosen.combine_chunks()),
        "action_mask": pa.repeat(pa.scalar([True]), len(rows)),
        "action": 0,
        "propensity": 1.0,
    }
    rows = _changed(rows, **{k: pc.if_else(is_long, forced[k], rows[k]) for k in forced})
    return rows, [
        f"{is_long.sum():,} decisions had over {longest:,} candidates, far more than the others. "
        "They count as if only the chosen one had been on offer."
    ]


def _changed(rows: pa.Table, **columns: Any) -> pa.Table:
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
    start, count = first_action(spaces), spaces.mask_size
    return dataclasses.replace(header, action_start=start, action_count=count)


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
    return Spaces(
        gym.Dict(parts),
        gym.Discrete(slots),
        masked=True,
        encode=spaces.encode,
        precise=spaces.precise,
    )
