"""Who plays a game, with which spaces and which policies. No TensorFlow."""

import dataclasses
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

import gymnasium

from tfrl.errors import UsageError
from tfrl.spaces.description import Spaces


@dataclasses.dataclass(frozen=True)
class Roster:
    """A game's agents, which the rest of the package knows by their places in `agents`.

    Attributes:
        agents: The game's `possible_agents`; in a stored roster, as text.
        kinds: The different spaces that agents have.
        kind_of: Each agent's place in `kinds`.
        takes_turns: Whether one agent acts at a time.
        state: Holds the space of what a central critic sees, if there is one.
    """

    agents: Sequence[Any]
    kinds: Sequence[Spaces]
    kind_of: Sequence[int]
    takes_turns: bool
    state: Spaces | None = None

    @classmethod
    def of(cls, game: Any, encode: Any = None) -> Self:
        agents = list(getattr(game, "possible_agents", ()))
        if not agents:
            raise UsageError(
                "The game must list every agent that can ever play in possible_agents. Set it in "
                "its constructor."
            )
        spaces = [_spaces_of(game, agent, encode) for agent in agents]
        described = [each.to_dict() for each in spaces]
        firsts = [described.index(each) for each in described]
        distinct = sorted(set(firsts))
        kind_of = [distinct.index(first) for first in firsts]
        return cls(agents, [spaces[i] for i in distinct], kind_of, hasattr(game, "agent_iter"))

    def spaces(self, agent: int) -> Spaces:
        return self.kinds[self.kind_of[agent]]

    def by_kind(self) -> list[list[int]]:
        """The agents of each kind."""
        return _groups(self.kind_of)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def require_same(self, other: "Roster", mine: str) -> None:
        """Refuses a game that the policies of `mine` were not made for."""
        ours, theirs = (list(map(str, roster.agents)) for roster in (self, other))
        if ours != theirs:
            raise UsageError(f"The agents of {mine} are {ours}, but this game's are {theirs}.")
        for index, name in enumerate(ours):
            self.spaces(index).require_same(other.spaces(index), f"{name} in {mine}", "this game")

    def to_dict(self) -> dict[str, Any]:
        return {
            "agents": list(map(str, self.agents)),
            "kinds": [kind.to_dict() for kind in self.kinds],
            "kind_of": list(self.kind_of),
            "takes_turns": self.takes_turns,
            "state": self.state and self.state.to_dict(),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        kinds = [Spaces.from_dict(kind) for kind in data["kinds"]]
        state = data["state"] and Spaces.from_dict(data["state"])
        return cls(data["agents"], kinds, data["kind_of"], data["takes_turns"], state)


@dataclasses.dataclass(frozen=True)
class Lineup:
    """A roster, and the agents that each policy plays. It is to a `Team` what spaces are."""

    roster: Roster
    policies: Mapping[str, list[int]]

    @classmethod
    def of(cls, roster: Roster, policies: str | Callable[[Any], Any] | Mapping[Any, Any]) -> Self:
        """By the setting `policies`."""
        given = _policy_names(roster, policies)
        # Names become columns and folders.
        names = {_safe_name(given[agents[0]]): agents for agents in _groups(given)}
        if len(names) < len(set(given)):
            raise UsageError(f"The policies' names must differ in letters or digits, got {given}.")
        for name, agents in names.items():
            for agent in agents:
                if roster.kind_of[agent] != roster.kind_of[agents[0]]:
                    one, other = (
                        f"{roster.agents[i]}, {roster.spaces(i)}" for i in (agents[0], agent)
                    )
                    raise UsageError(
                        f"The policy {name} cannot play both {one}, and {other}. Give agents whose "
                        "spaces differ different policies, as policies=auto does."
                    )
        return cls(roster, names)

    def spaces(self, policy: str) -> Spaces:
        return self.roster.spaces(self.policies[policy][0])

    def sides(self, learning: Collection[str]) -> list[list[int]]:
        """The groups of agents that the `learning` policies play, one group in each game.

        A single policy takes each agent in turn. Of several policies, each is a side; but if any
        are frozen, all that learn are one side.
        """
        if len(self.policies) == 1:
            return [[seat] for seat in range(len(self.roster.agents))]
        groups = [seats for name, seats in self.policies.items() if name in learning]
        has_frozen = len(groups) < len(self.policies)
        return [[seat for group in groups for seat in group]] if has_frozen else groups

    def to_dict(self) -> dict[str, Any]:
        return self.roster.to_dict() | {"policies": list(map(list, self.policies.items()))}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        return cls(Roster.from_dict(data), {_safe_name(k): v for k, v in data["policies"]})


def _spaces_of(game: Any, agent: Any, encode: Any) -> Spaces:
    found = []
    for name in ("observation_space", "action_space"):
        try:
            found.append(getattr(game, name)(agent))
        except (AttributeError, KeyError, TypeError) as error:
            found.append(error)
        if not isinstance(found[-1], gymnasium.Space):
            raise UsageError(
                f"The game's {name}({agent!r}) must return one of gymnasium.spaces, got "
                f"{found[-1]!r:.80}."
            )
    return Spaces(found[0], found[1], encode=encode)


def _policy_names(roster: Roster, policies: Any) -> list[str]:
    """The name of each agent's policy."""
    if policies == "shared" or (policies == "auto" and len(roster.kinds) == 1):
        return ["shared"] * len(roster.agents)
    if policies == "separate":
        return list(map(str, roster.agents))
    if policies == "auto":
        # The agents `enemy_0` and `enemy_1` give `enemy`, unless another kind has that name too.
        kinds = [[str(roster.agents[i]) for i in agents] for agents in roster.by_kind()]
        stems = [re.sub(r"_\d+$", "", kind[0]) if kind[1:] else kind[0] for kind in kinds]
        names = stems if len(set(stems)) == len(stems) else [kind[0] for kind in kinds]
        return [names[kind] for kind in roster.kind_of]
    chosen = [(policies if callable(policies) else policies.get)(agent) for agent in roster.agents]
    for agent, name in zip(roster.agents, chosen, strict=True):
        if not isinstance(name, str | int):
            raise UsageError(f"policies must give a policy's name for {agent!r}, got {name!r:.60}.")
    return list(map(str, chosen))


def _groups(values: Sequence[Any]) -> list[list[int]]:
    """The places of equal values."""
    groups: dict[Any, list[int]] = {}
    for place, value in enumerate(values):
        groups.setdefault(value, []).append(place)
    return list(groups.values())


def _safe_name(name: str) -> str:
    return re.sub(r"\W", "_", name) or "_"
