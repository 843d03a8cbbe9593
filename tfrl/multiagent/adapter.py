"""Both of PettingZoo's interfaces as one Gymnasium environment of records. No TensorFlow."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from tfrl.envs.infos import Info, number_at, numbers_in
from tfrl.envs.state.parts import layers_of
from tfrl.envs.vector import copy_mask, copy_observation
from tfrl.errors import EnvError, UsageError, describe_error
from tfrl.multiagent.records import Actions, Observed, slots_of
from tfrl.multiagent.roster import Roster
from tfrl.spaces.description import Spaces

_CHECKING_WRAPPERS = ("OrderEnforcingWrapper", "AssertOutOfBoundsWrapper")
_SAFE_KINDS = {"f": "biuf", "b": "biu"}


class GameAdapter(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A step is one move, or one action of every agent. It ends when nobody is left to act.

    All of its state is in the game. With `central`, records hold what a central critic sees.
    """

    def __init__(self, game: Any, encode: Any, central: bool, step_info: Sequence[str]) -> None:
        # Not the wrapper's own constructor, which takes only Gymnasium's environments.
        self.env, self._metadata = game, None
        roster = Roster.of(game, encode)
        own_state = _state_space(game) if central else None
        if central:
            leaves = (roster.spaces(i).observation_layout.leaves for i in range(len(roster.agents)))
            everyone = gymnasium.spaces.Tuple([leaf.space for each in leaves for leaf in each])
            state = everyone if own_state is None else own_state
            roster = roster.replace(state=Spaces(state, gymnasium.spaces.Discrete(1)))
        rules = _TurnRules if roster.takes_turns else _ParallelRules
        self._rules = rules(game, roster, step_info, has_state=own_state is not None)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self._rules.words.shape)
        self.action_space = gymnasium.spaces.Box(
            0, 255, self._rules.actions.memory[0].shape, np.uint8
        )

    @property
    def roster_description(self) -> dict[str, Any]:
        """The roster as plain data, with the agents as the game names them, and its wrappers."""
        names = [type(layer).__name__ for layer in reversed(layers_of(self.env)[:-1])]
        wrappers = [name for name in names if name not in _CHECKING_WRAPPERS]
        roster = self._rules.roster
        return roster.to_dict() | {"agents": roster.agents, "wrappers": wrappers}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if not self._rules.advance(self._rules.reset, seed):
            raise EnvError("The game has no agent to act after its reset.")
        return self._rules.words, {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, Info]:
        rules = self._rules
        rules.actions.memory[0] = action
        if rules.advance(rules.step):
            return rules.words, 0.0, False, False, {}
        return rules.words, 0.0, True, False, _mean_info(rules.infos)


class _Rules:
    """Writes what a game shows into `observed`. `reset` and `step` return whether anyone acts."""

    def __init__(
        self, game: Any, roster: Roster, step_info: Sequence[str], has_state: bool
    ) -> None:
        self.game, self.roster, self._has_state = game, roster, has_state
        self.observed, self.actions = Observed(roster, len(step_info)), Actions(roster)
        self._step_info = step_info
        self.infos: list[Any] = []
        self._index = {agent: index for index, agent in enumerate(roster.agents)}
        self._slots = slots_of(roster).tolist()
        for kind, leaves, mask in zip(
            roster.kinds, self.observed.observation, self.observed.mask, strict=True
        ):
            mask[...] = True
            for leaf, zeros in zip(leaves, kind.observation_layout.zeros(), strict=True):
                leaf[...] = zeros
        self._targets = [
            (
                [leaf[0, slot, ...] for leaf in self.observed.observation[kind]],
                self.observed.mask[kind][0, slot],
            )
            for kind, slot in zip(roster.kind_of, self._slots, strict=True)
        ]
        # A vector of float32 is what the vector environments copy fastest, bit for bit.
        self.words = self.observed.memory[0].view(np.float32)
        self._blank = self.observed.memory.copy()

    def advance(self, move: Any, *arguments: Any) -> bool:
        self.observed.memory[...] = self._blank
        self.infos.clear()
        goes_on = move(*arguments)
        if self.roster.state and not self._has_state:
            parts = (leaf for leaves, _ in self._targets for leaf in leaves)
            for target, part in zip(self.observed.state, parts, strict=True):
                target[0] = part
        return bool(goes_on)

    def reset(self, seed: int | None) -> bool:
        raise NotImplementedError

    def step(self) -> bool:
        raise NotImplementedError

    def _index_of(self, agent: Any) -> int:
        if agent not in self._index:
            raise EnvError(f"The game's agent {agent!r} is not among its possible_agents.")
        return self._index[agent]

    def _action_of(self, index: int) -> Any:
        kind, slot = self.roster.kind_of[index], self._slots[index]
        spaces, leaves = self.roster.kinds[kind], self.actions.leaves[kind]
        if spaces.is_discrete:
            return leaves[0].item(0, slot)
        return spaces.action_layout.unflatten([leaf[0, slot].copy() for leaf in leaves])

    def _read_state(self, terminations: Mapping[Any, Any]) -> None:
        """Many games have a `state()` only while all their agents are there. Then it is zeros."""
        if not (self.roster.state and self._has_state):
            return
        try:
            copy_observation(self.roster.state, self.game.state(), self.observed.state, 0)
        except Exception as error:
            if len(self.game.agents) == len(self._index) and not any(terminations.values()):
                raise EnvError(
                    "central_critic reads the game's state(), which failed or does not fit its "
                    f"state_space. {describe_error(error)}"
                ) from error
            for leaf in self.observed.state:
                leaf[...] = 0

    def _pay(self, index: int, reward: Any) -> None:
        try:
            number = reward.item() if isinstance(reward, np.ndarray) else reward
            self.observed.reward[0, index] += number
        except (TypeError, ValueError):
            agent = self.roster.agents[index]
            raise EnvError(
                f"The reward of {agent} must be one number, got {reward!r:.80}."
            ) from None

    def _show(
        self, index: int, observation: Any, info: Any, terminated: Any, truncated: Any
    ) -> bool:
        """Returns whether the agent is still in the game."""
        observed = self.observed
        observed.seen[0, index] = True
        if self._step_info:
            observed.info[0, index] = [number_at(info, key) for key in self._step_info]
        # Nothing is read from an observation after termination, so a game may leave it out.
        if not (terminated and observation is None):
            self._observe(index, observation, info)
        if terminated or truncated:
            (observed.terminated if terminated else observed.truncated)[0, index] = True
            self.infos.append(info)
            return False
        observed.acts[0, index] = True
        return True

    def _observe(self, index: int, observation: Any, info: Any) -> None:
        kind, (leaves, allowed) = self.roster.kind_of[index], self._targets[index]
        spaces, mask = self.roster.kinds[kind], None
        try:
            parts = spaces.observation_layout.flatten(observation)
            for target, part in zip(leaves, parts, strict=True):
                if not _is_like(part, target):
                    copy_observation(spaces, observation, leaves, ...)
                    break
                target[...] = part
            if spaces.mask_in_observation:
                mask = observation["action_mask"]
            elif spaces.mask_size and info and (mask := info.get("action_mask")) is not None:
                self.observed.has_mask[0] = True
            if _is_like(mask, allowed):
                allowed[...] = mask
            elif mask is not None:
                copy_mask(spaces, mask, allowed, ...)
        except (EnvError, UsageError) as error:
            raise EnvError(f"For {self.roster.agents[index]}: {error}") from None


class _TurnRules(_Rules):
    """An agent is seen at its next turn, or when it leaves, with all that it was paid since."""

    def reset(self, seed: int | None) -> bool:
        self.game.reset(seed=seed)
        return self._find_turn()

    def step(self) -> bool:
        self.game.step(self._action_of(int(self.actions.acts.argmax())))
        return self._find_turn()

    def _find_turn(self) -> bool:
        game, has_left = self.game, set()
        self._read_state(game.terminations)
        if self.roster.state and not self._has_state:
            for agent in game.agents:
                if (observation := game.observe(agent)) is not None:
                    self._observe(self._index_of(agent), observation, None)
        while game.agents:
            index = self._index_of(game.agent_selection)
            observation, reward, terminated, truncated, info = game.last()
            if index in has_left and (terminated or truncated):
                raise EnvError(
                    f"The game keeps {game.agent_selection} after its end. Its step must call "
                    "self._was_dead_step(action) for an agent that is terminated or truncated."
                )
            self._pay(index, reward)
            if self._show(index, observation, info, terminated, truncated):
                return True
            has_left.add(index)
            game.step(None)
        return False


class _ParallelRules(_Rules):
    def reset(self, seed: int | None) -> bool:
        outcome = self.game.reset(seed=seed)
        if not _is_mappings(outcome, 2):
            raise EnvError("The game's reset must return (observations, infos), each by agent.")
        return self._show_all([], outcome[0], {}, {}, {}, outcome[1])

    def step(self) -> bool:
        acting = itertools.compress(self._index.items(), self.actions.acts.tolist()[0])
        actions = {agent: self._action_of(index) for agent, index in acting}
        agents, outcome = list(actions), self.game.step(actions)
        if not _is_mappings(outcome, 5):
            raise EnvError(
                "The game's step must return (observations, rewards, terminations, truncations, "
                "infos), each by agent."
            )
        return self._show_all(agents, *outcome)

    def _show_all(self, acted: list[Any], *outcome: Mapping[Any, Any]) -> bool:
        observations, rewards, terminations, truncations, infos = outcome
        self._read_state(terminations)
        for agent, reward in rewards.items():
            if agent in self._index:
                self._pay(self._index[agent], reward)
        present, goes_on = dict.fromkeys(self.game.agents), False
        for agent in dict.fromkeys(acted) | present:
            ends = terminations.get(agent), truncations.get(agent)
            if agent not in present and not any(ends):
                raise EnvError(f"{agent} left the game without being terminated or truncated.")
            index = self._index_of(agent)
            goes_on |= self._show(index, observations.get(agent), infos.get(agent), *ends)
        return goes_on


def _state_space(game: Any) -> gymnasium.Space[Any] | None:
    """That of the game's `state()`, or `None` if it has none."""
    if isinstance(space := getattr(game, "state_space", None), gymnasium.Space):
        return space
    game.reset(seed=0)
    try:
        return gymnasium.spaces.Box(-np.inf, np.inf, np.shape(game.state()))
    except NotImplementedError:
        return None


def _is_like(value: Any, target: np.ndarray) -> bool:
    """Whether assigning it neither broadcasts nor overflows."""
    if type(value) is not np.ndarray or value.shape != target.shape:
        return False
    return value.dtype == target.dtype or value.dtype.kind in _SAFE_KINDS.get(target.dtype.kind, "")


def _is_mappings(outcome: Any, count: int) -> bool:
    has_length = isinstance(outcome, tuple) and len(outcome) == count
    return has_length and all(map(hasattr, outcome, itertools.repeat("keys")))


def _mean_info(infos: list[Any]) -> Info:
    """Each number of the last agents' infos, as the mean over those who have it."""
    values: dict[str, list[float]] = {}
    for info in filter(None, infos):
        for key, value in numbers_in(info).items():
            values.setdefault(key, []).append(value)
    return {key: sum(each) / len(each) for key, each in values.items()}
