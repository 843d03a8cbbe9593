"""Reads a log as a policy's own log was read, and says where the two differ."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfrl.estimators.diagnostics import Doubt
from tfrl.logs import Log, Schema
from tfrl.logs.columns import Roles, is_known_name, matches, parse_spec
from tfrl.logs.log import listed
from tfrl.logs.read import arguments_like
from tfrl.logs.schema import plain_name
from tfrl.origins import origin_of
from tfrl.spaces.description import Spaces

# The roles from which a reader learns that rows follow one another.
_SEQUENCE_ROLES = ("episode", "step", "next_state", "terminated", "truncated", "done")


@dataclasses.dataclass(frozen=True)
class OwnLog:
    """What a policy knows of the log that it learned from.

    Attributes:
        spaces: The policy's.
        reading: As `Log.reading`; for a run that stored none, the arguments that it was given.
    """

    spaces: Spaces
    reading: Mapping[str, Any]

    @classmethod
    def of(cls, policy: Any) -> "OwnLog | None":
        """`None` unless `policy` is an agent or a model that learned from a log."""
        spaces = getattr(policy, "spaces", None)
        if not isinstance(spaces, Spaces) or not spaces.features:
            return None
        given = origin_of(policy).get("log", {}).get("reading", {})
        return cls(spaces, spaces.features.get("reading") or given)

    @property
    def roles(self) -> Roles:
        return parse_spec(self.reading.get("columns"))

    @property
    def features(self) -> list[str]:
        assert self.spaces.features
        return [f.name for f in Schema.from_dict(self.spaces.features["schema"]).features]


def arguments_for(
    own_logs: Sequence[OwnLog], given: Mapping[str, Any], policy_columns: Sequence[str]
) -> dict[str, Any]:
    """The arguments of `read_log`: those `given`, over those of the first policy's own log.

    The state gains what a second policy needs, and loses the columns that hold a policy.
    """
    roles = dict(own_logs[0].roles) if own_logs else {}
    for other in own_logs[1:]:
        state = other.roles.get("state", ())
        if "state" in roles:
            roles["state"] = tuple(dict.fromkeys((*roles["state"], *state)))
            roles["ignore"] = tuple(name for name in roles.get("ignore", ()) if name not in state)
    columns = parse_spec(given.get("columns"))
    named = [name for spec in (roles, columns) for names in spec.values() for name in names]
    if free := [n for n in policy_columns if not (is_known_name(n) or matches(n, named))]:
        columns["ignore"] = (*columns.get("ignore", ()), *free)
    arguments = {**given, "columns": columns}
    if not own_logs:
        return arguments
    return arguments_like({**own_logs[0].reading, "columns": roles}, **arguments)


def without_ignored(log: Log, own_logs: Sequence[OwnLog]) -> Log:
    """`log` less the features that the policies' own logs left out, which may leak the outcome."""
    used = {name for own in own_logs for name in own.features}
    left_out = [
        name
        for own in own_logs
        for name in (*own.roles.get("ignore", ()), *own.reading.get("unused", ()))
    ]
    left_out += [f"{name}.*" for name in left_out]
    kept = [f.name in used or not matches(f.name, left_out) for f in log.schema.features]
    if all(kept):
        return log
    features = tuple(f for f, keep in zip(log.schema.features, kept, strict=True) if keep)
    schema = dataclasses.replace(log.schema, features=features)
    return dataclasses.replace(log, schema=schema, states=log.states[:, kept])


def differences(log: Log, own: OwnLog) -> Iterator[Doubt]:
    """Where `log` has another structure than the policy's `own` log."""
    roles = own.roles
    had_steps = [role for role in _SEQUENCE_ROLES if roles.get(role)]
    has_steps = [role for role in _SEQUENCE_ROLES if role in log.columns]
    if had_steps and log.num_episodes == len(log) and not has_steps:
        role = had_steps[0]
        yield Doubt(
            f"The policy learned from episodes ({role}={listed(roles[role])}), but this log is "
            "read as one-step decisions, which hides what an action costs later. Name its "
            "episodes with episode=NAME in columns.",
            "the log is read as one-step decisions, and the policy's own log as episodes",
        )
    elif not had_steps and log.num_episodes < len(log) and "unused" in own.reading:
        yield Doubt("The policy learned from one-step decisions, but this log has episodes.")
    for role in ("episode", "reward"):
        ours, theirs = log.columns.get(role), roles.get(role)
        # A served policy's log names each column after its role.
        if ours and theirs and not matches(ours[0], (*theirs, role)):
            yield Doubt(f"The {role} is {ours[0]!r} here, but was {theirs[0]!r} in training.")
    limits = log.reading.get("time_limit"), own.reading.get("time_limit")
    if all(limits) and limits[0] != limits[1]:
        yield Doubt(f"The time limit is {limits[0]} here, but was {limits[1]} in training.")
    present = {plain_name(feature.name) for feature in log.schema.features}
    absent = [name for name in own.features if plain_name(name) not in present]
    # Features with no name in common are matched by position, and a sparse map may lack a key.
    if absent and len(absent) < len(own.features):
        whole_column = any(name in roles.get("state", ()) for name in absent)
        yield Doubt(
            f"The log lacks the policy's features {listed(absent)}, which count as missing.",
            "the log lacks features that the policy reads" if whole_column else None,
        )
