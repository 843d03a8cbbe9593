"""Decides which columns of a table play which role."""

import fnmatch
import logging
import re
from collections.abc import Mapping, Sequence

from tfrl.errors import UsageError, suggest
from tfrl.logs.log import listed
from tfrl.logs.schema import plain_name

ColumnSpec = str | Mapping[str, str | Sequence[str]] | None
Roles = dict[str, tuple[str, ...]]
NATIVE_HEADER = "tfrl_format"
STAND_IN = "(no %s)"

# For each role, the column names that are recognised, most telling first.
KNOWN_NAMES = {
    "episode": "episode episode_id mdp_id trajectory_id trajectory eps_id session_id",
    "step": "step sequence_number transition_number timestep step_id t",
    "time": "timestamp time",
    "time_gap": "time_gap time_diff",
    "state": "observation observations obs state states state_features context",
    "next_state": "next_observation next_observations next_obs new_obs next_state next_states "
    "next_state_features",
    "action": "action actions item_id arm",
    "next_action": "next_action",
    "possible_actions": "possible_actions candidates available_actions",
    "possible_next_actions": "possible_next_actions next_candidates next_possible_actions",
    "action_mask": "action_mask possible_actions_mask",
    "next_action_mask": "next_action_mask possible_next_actions_mask",
    "reward": "reward rewards click",
    "propensity": "propensity propensity_score action_probability action_prob pscore",
    "log_prob": "log_prob action_logp",
    "action_probabilities": "all_action_probabilities action_probabilities",
    "terminated": "terminated terminations terminateds",
    "truncated": "truncated truncations timeout timeouts truncateds",
    "done": "done dones terminal terminals is_terminal",
    "not_done": "not_done not_terminal",
    "step_info": "",
    "categorical": "",
    "ignore": "",
}
_PLAIN_NAMES = {role: [*map(plain_name, names.split())] for role, names in KNOWN_NAMES.items()}
_ALL_PLAIN_NAMES = {name for names in _PLAIN_NAMES.values() for name in names}
MASKS = ("action_mask", "next_action_mask")
# key.speed=v says that the column v fills the key "speed" of a Dict space.
KEY_PREFIX = "key."
_SEVERAL_COLUMNS = ("state", "next_state", "action", *MASKS, "step_info", "categorical", "ignore")
_ADDED_UP = ("categorical", "ignore")
_STRUCTURE = ("episode", "step", "time", "state", "action", "reward", "terminated", "done")
_STATE_FAMILY = re.compile(r"(?i:observation|obs|state)([\s_.\-\[\d]|[A-Z][a-z])")
_ACTION_FAMILY = re.compile(r"actions?\W?\d+\W?")
_MASK_FAMILY = re.compile(r"(next|new)?(obs|observation|state)?\W?actionmask\W?\d*\W?")
_ROW_INDEX = re.compile(r"unnamed:\d+|index|indexlevel\d+|")


_log = logging.getLogger("tfrl")


class StoredRoles(Roles):
    """The roles in a policy's own log, with any `given` ones over them.

    Another log must have the given columns. Of the stored ones it uses those that it has.
    """

    def __init__(self, stored: Roles, given: Roles) -> None:
        added = {role: (*stored.get(role, ()), *given.get(role, ())) for role in _ADDED_UP}
        super().__init__({**stored, **given, **{k: names for k, names in added.items() if names}})
        self._stored, self.given = stored, given

    def for_table(self, source: str, names: Sequence[str]) -> Roles:
        """The roles that apply to a table with these column names."""
        claimed = [name for role, own in self.given.items() if not _is_shared(role) for name in own]
        free = [name for name in names if not matches(name, claimed)]
        roles = dict(self.given)
        for role, stored in self._stored.items():
            found = tuple(name for name in stored if _fitting(free, name))
            if role.startswith(KEY_PREFIX):
                roles.setdefault(role, stored)
            elif role in _ADDED_UP:
                roles[role] = (*(found if role == "ignore" else stored), *roles.get(role, ()))
            elif role not in roles and (found or not stored):
                roles[role] = found
            absent = [name for name in stored if not _fitting(names, name)]
            if absent and role in _STRUCTURE and role not in self.given:
                message = "%s lacks the column %s, which held the %s in the policy's own log."
                _log.warning(message, source, listed(absent), role)
        return roles


def describes_features(role: str) -> bool:
    """Whether a role names features, which may lie inside columns, and claims no column."""
    return role == "categorical" or role.startswith(KEY_PREFIX)


def _is_shared(role: str) -> bool:
    """Whether a column may have another role beside this one."""
    return role == "step_info" or describes_features(role)


def is_known_name(name: str) -> bool:
    return plain_name(name) in _ALL_PLAIN_NAMES


def suggests_role(name: str) -> bool:
    """Whether a column gets a role by its name alone, as `reward` and `state_0` do."""
    in_family = _STATE_FAMILY.match(name) or _ACTION_FAMILY.fullmatch(plain_name(name))
    return is_known_name(name) or bool(in_family)


def is_row_index(name: str) -> bool:
    """Whether a column is the index that a data frame writes beside its data."""
    return bool(_ROW_INDEX.fullmatch(plain_name(name)))


def parse_spec(spec: ColumnSpec) -> Roles:
    """Parses "action=item,state=age,user_*", or the same as a mapping, into patterns by role."""
    if isinstance(spec, StoredRoles):
        return spec
    roles: Roles = {}
    if isinstance(spec, str):
        role = ""
        for part in filter(None, map(str.strip, spec.split(","))):
            if "=" in part:
                role, part = map(str.strip, part.split("=", 1))
            elif not role:
                raise UsageError(f"columns must read like action=item,reward=click; got {spec!r}.")
            roles[role] = (*roles.get(role, ()), *filter(None, [part]))
    else:
        for role, names in (spec or {}).items():
            roles[role] = (names,) if isinstance(names, str) else tuple(names)
    # A role can go by any of its column names: observation=... is state=...
    synonyms = {name: role for role, names in KNOWN_NAMES.items() for name in names.split()}
    roles = {
        role if role in KNOWN_NAMES else synonyms.get(role, role): roles[role] for role in roles
    }
    for role in roles:
        if role not in KNOWN_NAMES and not role.startswith(KEY_PREFIX):
            hint = suggest(role, KNOWN_NAMES) or f" The roles are {', '.join(KNOWN_NAMES)}."
            raise UsageError(f"columns names the unknown role {role!r}.{hint}")
    return roles


def matches(name: str, patterns: Sequence[str]) -> bool:
    """Whether `name` fits one of `patterns`, in any spelling; `*` stands for any text."""
    plain = plain_name(name)
    escaped = (plain_name(pattern).replace("[", "[[]") for pattern in patterns)
    return any(fnmatch.fnmatchcase(plain, pattern) for pattern in escaped)


def has_role(name: str, role: str, spec: Roles) -> bool:
    """Whether `spec` gives a column this role, or else its name may."""
    return matches(name, spec.get(role, _PLAIN_NAMES[role]))


def is_label(name: str, spec: Roles) -> bool:
    """Whether a column holds identifiers, which must not be read as numbers."""
    return has_role(name, "episode", spec) or has_role(name, "categorical", spec)


def assign_roles(
    source: str,
    names: Sequence[str],
    spec: Roles,
    *,
    required: Sequence[str] = ("action", "reward"),
) -> Roles:
    """The columns for each role: those in `spec`, then those that are recognised by name."""
    plain = {name: plain_name(name) for name in names}
    named = [role for role in spec if not describes_features(role)]
    roles = {role: _find(source, names, role, spec[role]) for role in named}
    masks = [] if "action_mask" in spec else [n for n in names if _MASK_FAMILY.fullmatch(plain[n])]
    # A mask or a step's info is a feature only where the state has it by its exact name.
    apart = {*masks, *roles.get("step_info", ())}
    apart -= {*spec.get("state", ()), *spec.get("next_state", ())}
    for role in roles.keys() & {"state", "next_state"}:
        roles[role] = tuple(name for name in roles[role] if name not in apart)
    taken = {name for role in roles if not _is_shared(role) for name in roles[role]}
    taken.add(NATIVE_HEADER)
    free = [name for name in names if name not in taken]

    def claim(role: str, found: Sequence[str]) -> None:
        if found and role not in roles:
            roles[role] = tuple(found)
            taken.update(found)
            free[:] = [name for name in free if name not in taken]

    if not {"action", "actions"} & set(plain.values()):
        claim("action", in_order([name for name in free if _ACTION_FAMILY.fullmatch(plain[name])]))
    for role, known in _PLAIN_NAMES.items():
        for wanted in known:
            found = [name for name in free if plain[name] == wanted]
            if len(found) > 1 and role not in roles:
                raise UsageError(
                    f"{source} has the columns {found[0]!r} and {found[1]!r}. Choose one with "
                    f"columns {role}=NAME."
                )
            claim(role, found)
    for role in required:
        if not roles.get(role):
            raise UsageError(
                f"{source} has no {role} column among {listed(names, most=20)}. Name it with "
                f"columns {role}=NAME."
            )
    masks = [name for name in masks if name in free]
    claim("next_action_mask", in_order([n for n in masks if plain[n].startswith(("next", "new"))]))
    claim("action_mask", in_order([name for name in masks if name in free]))
    free[:] = [name for name in free if name not in apart]
    claim("state", in_order([name for name in free if _STATE_FAMILY.match(name)]))
    bare = {plain[name] for name in free}
    usable = [name for name in free if not is_row_index(name)]
    claim("state", [name for name in usable if not _is_next(plain[name], bare)])
    claim("next_state", _next_columns(source, roles.get("state", ()), free))
    if roles.get("next_state") and len(roles["next_state"]) != len(roles.get("state", ())):
        raise UsageError(
            f"{source}: the state has the columns {listed(roles.get('state', ()))}, but the next "
            f"state has {listed(roles['next_state'])}. Name both, as state= and next_state=."
        )
    if roles.get("next_state"):
        # Given columns that say which state they follow may come in any order.
        following = _by_state(roles["next_state"])
        paired = [following.get(plain_name(name), "") for name in roles["state"]]
        roles["next_state"] = tuple(paired) if all(paired) else roles["next_state"]
    return {role: roles[role] for role in KNOWN_NAMES if roles.get(role)}


def natural_key(name: str) -> list[tuple[int, str]]:
    """Sorts "x2" before "x10"."""
    return [(len(part) * part.isdecimal(), part) for part in re.split(r"(\d+)", name)]


def in_order(names: Sequence[str]) -> list[str]:
    """Sorts names that differ only in a number, and leaves any others as they are."""
    if len({re.sub(r"\d+", "", plain_name(name)) for name in names}) == 1:
        return sorted(names, key=lambda name: natural_key(plain_name(name)))
    return list(names)


def _find(source: str, names: Sequence[str], role: str, patterns: Sequence[str]) -> tuple[str, ...]:
    found: list[str] = []
    for pattern in patterns:
        fitting = _fitting(names, pattern)
        if not fitting:
            hint = suggest(pattern, names) or f" It has {listed(names, most=20)}."
            raise UsageError(f"{source} has no column {pattern!r} for the {role}.{hint}")
        found += in_order(fitting)
    if len(found) > 1 and role not in _SEVERAL_COLUMNS:
        raise UsageError(f"The {role} is one column, but columns names {listed(found)}.")
    return tuple(dict.fromkeys(found))


def _fitting(names: Sequence[str], pattern: str) -> list[str]:
    return [pattern] if pattern in names else [name for name in names if matches(name, [pattern])]


def _is_next(name: str, names: set[str]) -> bool:
    return any(bare != name and bare in names for bare in _without_next(name))


def _without_next(name: str) -> tuple[str, str]:
    return name.removeprefix("next"), name.removesuffix("next")


def _by_state(names: Sequence[str]) -> dict[str, str]:
    """Those that are named as next values, by the plain name of the column that they follow."""
    return {
        bare: name
        for name in names
        for bare in _without_next(plain_name(name))
        if bare != plain_name(name)
    }


def _next_columns(source: str, state: Sequence[str], free: Sequence[str]) -> list[str]:
    by_state = _by_state(free)
    found = [by_state.get(plain_name(name)) for name in state]
    if any(found) and not all(found):
        raise UsageError(
            f"{source} has next-state columns, but none for {state[found.index(None)]!r}. Add "
            "it, or name the state's columns with columns state=..."
        )
    return [name for name in found if name]
