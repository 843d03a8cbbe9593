"""Several copies of a game that step together. No TensorFlow."""

import functools
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tfrl.envs.factory import Factory
from tfrl.envs.in_process import InProcessEnvs
from tfrl.envs.infos import Info
from tfrl.envs.state.parts import Game
from tfrl.envs.subprocesses import SubprocessEnvs
from tfrl.envs.vector import Envs
from tfrl.errors import EnvError, UsageError
from tfrl.multiagent.adapter import GameAdapter
from tfrl.multiagent.making import game_factory
from tfrl.multiagent.records import Actions, Observed, slots_of
from tfrl.multiagent.roster import Roster
from tfrl.spaces.actions import mask_leaves_no_action
from tfrl.spaces.description import Spaces
from tfrl.state import State


class Ended(NamedTuple):
    """An episode of one game. `returns [agents]` is NaN for an agent that never appeared."""

    game: int
    returns: np.ndarray
    length: int
    info: Info


class Games:
    """`count` copies of a game, which reset themselves. An instance is stepped itself.

    Args:
        game, seed, env_backend, env_kwargs, wrappers, encode: As `make_env` takes them.
        central: Also read what a central critic sees.
        step_info: The keys of each agent's `info` whose numbers are read at every step.
        around: A Gymnasium wrapper for each adapter, in this process.

    Attributes:
        now: What to act on next. After an episode's end, that is the reset.
        result: The last step's own result.
        actions: What the next `step` does.
        seconds: The running total of the time in the games and their adapters.
    """

    def __init__(
        self,
        game: Any,
        count: int,
        seed: int,
        *,
        env_backend: str = "sync",
        env_kwargs: Mapping[str, Any] | None = None,
        wrappers: Sequence[Any] = (),
        encode: Any = None,
        central: bool = False,
        step_info: Sequence[str] = (),
        around: Callable[[Any], Any] = lambda adapter: adapter,
    ) -> None:
        make = game_factory(game, env_kwargs, wrappers)
        self._lent = isinstance(game, Game) and env_backend == "sync"
        self.step_info = tuple(step_info)
        adapt = functools.partial(GameAdapter, encode=encode, central=central, step_info=step_info)
        adapted = Factory(functools.partial(_adapted, make, adapt), make.copies)
        self.envs: Envs
        if env_backend == "async":
            self.envs = SubprocessEnvs(adapted, count, seed)
        elif env_backend == "sync":
            # The copies first: a wrapper may change the game that it is put around.
            made = [make() for _ in range(count - self._lent)]
            made[:0] = [game_factory(lambda: game, {}, wrappers)()] if self._lent else []
            self.envs = InProcessEnvs(
                [around(adapt(each)) for each in made], seed, constructor=adapted.constructor
            )
        else:
            raise UsageError(f"A game needs env_backend=sync or async, got {env_backend}.")
        description = self.envs.get_attr("roster_description")[0]
        roster, self.wrapper_names = Roster.from_dict(description), description["wrappers"]
        self.now, self.result = (
            Observed(roster, len(step_info), leaves[0].view(np.uint8))
            for leaves in (self.envs.arrays.observation, self.envs.arrays.next_observation)
        )
        self._has_info_masks = bool(self.now.has_mask.any())
        kinds = [kind.to_dict() for kind in roster.kinds]
        kinds = [kind | {"masked": True} for kind in kinds] if self._has_info_masks else kinds
        self.roster = roster.replace(kinds=list(map(Spaces.from_dict, kinds)))
        self.actions, self.slots = Actions(roster, count), slots_of(roster)
        self.count, self.seconds, self._by_kind = count, 0.0, roster.by_kind()
        self._returns = np.zeros(self.now.acts.shape)
        self._appeared = np.zeros(self.now.acts.shape, bool)
        self._lengths = np.zeros(count, np.int64)

    def reset(self, seed: int) -> None:
        """Starts new episodes; game i gets `seed + i`."""
        self.envs.reset(seed)
        for array in self._tallies().values():
            array[...] = 0
        self._check(self.now)

    def step(self, active: np.ndarray | None = None) -> list[Ended]:
        """Plays `actions` in the `active` games, or in all. Returns the episodes that end."""
        self.actions.acts[...] = self.now.acts
        started = time.perf_counter()
        self.envs.step([self.actions.memory], active)
        self.seconds += time.perf_counter() - started
        self._appeared |= self.actions.acts | self.result.seen
        self._returns += self.result.reward
        self._lengths += 1
        self._check(self.result)
        ended = [self._end(game, info) for game, info in self.envs.take_infos()]
        if ended:
            self._check(self.now)
        return ended

    def cut(self, game: int) -> Ended:
        """The episode of `game` as far as it has come."""
        returns = np.where(self._appeared[game], self._returns[game], np.nan)
        return Ended(game, returns, int(self._lengths[game]), {})

    def state_dict(self, failure: str | None) -> State:
        tallies = {name: array.copy() for name, array in self._tallies().items()}
        return tallies | {"environments": self.envs.state_dict(failure)}

    def load_state_dict(self, state: Mapping[str, Any]) -> str | None:
        """Returns the reason if the episodes need a `reset`."""
        for name, array in self._tallies().items():
            array[...] = state[name]
        return self.envs.load_state_dict(state["environments"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """Closes all but the user's own instance."""
        copies = self.envs.envs[1:] if self._lent else [self.envs]  # type: ignore[attr-defined]
        for each in copies:
            each.close()

    def _tallies(self) -> dict[str, np.ndarray]:
        return {"returns": self._returns, "appeared": self._appeared, "lengths": self._lengths}

    def _end(self, game: int, info: Info) -> Ended:
        ended = self.cut(game)._replace(info=info)
        self._returns[game] = self._appeared[game] = self._lengths[game] = 0
        return ended

    def _check(self, observed: Observed) -> None:
        """Raises at a value that no network may see."""
        if not np.isfinite(observed.reward).all():
            self._refuse(~np.isfinite(observed.reward), "a reward that is not finite")
        for spaces, agents, leaves, mask in zip(
            self.roster.kinds, self._by_kind, observed.observation, observed.mask, strict=True
        ):
            for leaf, part in zip(spaces.observation_layout.leaves, leaves, strict=True):
                if (leaf.holds_codes or not leaf.is_image) and (bad := leaf.outside(part)).any():
                    bad = bad.reshape(*part.shape[:2], -1).any(-1) & observed.seen[:, agents]
                    fault = f"outside {leaf.space}" if leaf.holds_codes else "not finite"
                    self._refuse(bad, f"an {leaf.name} that is {fault}", agents)
            if spaces.masked:
                bad = mask_leaves_no_action(spaces, mask) & observed.acts[:, agents]
                self._refuse(bad, "an action mask that allows no action", agents)
        if not all(np.isfinite(part).all() for part in observed.state):
            raise EnvError("The game's state() is not finite.")
        if not self._has_info_masks and observed.has_mask.any():
            raise EnvError(
                "The game's info holds an action_mask, but held none after its first reset. Give "
                "it from the start."
            )

    def _refuse(self, bad: np.ndarray, what: str, agents: Sequence[int] | None = None) -> None:
        for game, place in itertools.islice(zip(*bad.nonzero(), strict=True), 1):
            agent = self.roster.agents[agents[place] if agents else place]
            raise EnvError(f"Game {game} gave {agent} {what}.")


def _adapted(make: Callable[[], Any], adapt: Callable[[Any], GameAdapter]) -> GameAdapter:
    return adapt(make())
