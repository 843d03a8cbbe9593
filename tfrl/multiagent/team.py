"""The learner of a game: one ordinary agent for each policy."""

import copy
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import keras

from tfrl.agents.base import Agent
from tfrl.configs.limits import cost_limits_of
from tfrl.errors import UsageError, suggest
from tfrl.multiagent.roster import Lineup
from tfrl.multiagent.streams import StreamReplay
from tfrl.replay.sources import ReplaySource
from tfrl.spaces.batch import Batch
from tfrl.state import State, load_parts

# Between the seeds of a team's policies, so that no two neighbouring runs share one.
_SEED_STRIDE = 1_000_003


class Team:
    """The policies of a game. `steps` counts the game's steps, and so do its agents' settings.

    Args:
        agent_class: The algorithm. It gets each policy's spaces and the `arguments`.
        frozen: The policies that do not learn.
        played_by_opponent: Whether those have no network of their own.

    Attributes:
        agents: The `Agent` of each policy, by name.
        learners: Those among them that learn.
    """

    def __init__(
        self,
        lineup: Lineup,
        *,
        agent_class: Any,
        seed: int = 0,
        frozen: Collection[str] = (),
        played_by_opponent: bool = False,
        **arguments: Any,
    ) -> None:
        for name in frozen:
            if name not in lineup.policies:
                raise UsageError(
                    f"frozen names {name!r}, but the policies are {', '.join(lineup.policies)}."
                    f"{suggest(name, lineup.policies)} With policies=separate each agent has one."
                )
        if not lineup.policies.keys() - set(frozen):
            raise UsageError("Every policy is frozen, so nothing would learn. Leave one out.")
        self.lineup, self.seed = lineup, seed
        self._agent_class, self._arguments = agent_class, arguments
        names = [name for name in lineup.policies if not (played_by_opponent and name in frozen)]
        has_replay = getattr(agent_class, "source_class", None) is ReplaySource
        transforms = arguments.get("transforms", ())
        if len(names) > 1:
            self._require_own_networks()
        self.agents: dict[str, Agent[Any, Any]] = {
            name: agent_class(
                lineup.spaces(name),
                seed=(seed + i * _SEED_STRIDE) % 2**32,
                source=ReplaySource(StreamReplay) if has_replay else None,
                **arguments | {"transforms": copy.deepcopy(transforms) if i else transforms},
            )
            for i, name in enumerate(names)
        }
        self.learners = {name: agent for name, agent in self.agents.items() if name not in frozen}
        self.config = next(iter(self.agents.values())).config
        if cost_limits_of(self):
            raise UsageError(
                "cost_limits is for one agent. In a game, put the cost in the rewards."
            )
        self.steps = self.updates = self.steps_per_batch = 0

    def members(self) -> Iterator[tuple[Agent[Any, Any], dict[str, Any]]]:
        """Each agent, with what its origin adds to the team's: whom it `plays`, among several."""
        for name, agent in self.agents.items():
            plays = [str(self.lineup.roster.agents[seat]) for seat in self.lineup.policies[name]]
            yield agent, {"plays": plays} if len(self.lineup.policies) > 1 else {}

    @property
    def model(self) -> Any:
        """That of its only policy that learns."""
        if len(self.learners) > 1:
            raise UsageError(
                f"This team has the policies {', '.join(self.agents)}. Take one with "
                f"agents[{next(iter(self.learners))!r}]."
            )
        return next(iter(self.learners.values())).model

    def twin(self) -> "Team":
        """A team with networks of the same shape, to hold other weights."""
        self._require_own_networks()
        return Team(self.lineup, agent_class=self._agent_class, seed=self.seed, **self._arguments)

    def train_on_batch(self, batch: Mapping[str, Batch | None]) -> dict[str, float]:
        """One update of each learner from its own batch. Several get metrics as `loss/name`."""
        metrics: dict[str, float] = {}
        for name, agent in self.learners.items():
            if (own := batch[name]) is not None:
                # Steps in which it had nothing to learn from count with its next batch.
                agent.source.steps_per_batch = self.steps + self.steps_per_batch - agent.steps
                suffix = f"/{name}" if len(self.learners) > 1 else ""
                metrics |= {key + suffix: x for key, x in agent.train_on_batch(own).items()}
        self.steps += self.steps_per_batch
        self.updates += 1
        return metrics

    def plan_schedules(self, total: int) -> None:
        first, *others = self.learners.values()
        first.plan_schedules(total)
        for agent in others:
            agent.schedule_steps = first.schedule_steps

    def has_diverged(self) -> bool:
        return any(agent.has_diverged() for agent in self.learners.values())

    def policy_state(self) -> State:
        states = {name: agent.policy_state() for name, agent in self.agents.items()}
        return {f"{name}/{key}": x for name, state in states.items() for key, x in state.items()}

    def load_policy_state(self, state: Mapping[str, Any]) -> None:
        states = _by_policy(state)
        for name, agent in self.agents.items():
            agent.load_policy_state(states.get(name, {}))

    def start_from(self, policy: Mapping[str, Any]) -> None:
        """Each policy takes the weights of its namesake in another team, or of the only one."""
        states = _by_policy(policy)
        for name, agent in self.agents.items():
            if name not in states and len(states) > 1:
                raise UsageError(
                    f"init_from has the policies {', '.join(states)}, and none for {name}. Give "
                    "the setting policies as that run had it."
                )
            agent.start_from(states.get(name) or next(iter(states.values())))

    def state_dict(self) -> State:
        agents = {name: agent.state_dict() for name, agent in self.agents.items()}
        return {"steps": self.steps, "updates": self.updates, "agents": agents}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        load_parts(self.agents, state["agents"])
        self.steps, self.updates = state["steps"], state["updates"]

    def _require_own_networks(self) -> None:
        for name in ("model", "torso"):
            if isinstance(self._arguments.get(name), keras.Layer):
                raise UsageError(
                    f"Several policies, and self-play, each need a {name} of their own. In place "
                    "of an instance, give a function or a class that makes one."
                )


def _by_policy(state: Mapping[str, Any]) -> dict[str, State]:
    states: dict[str, State] = {}
    for key, value in state.items():
        policy, _, name = key.partition("/")
        states.setdefault(policy, {})[name] = value
    return states
