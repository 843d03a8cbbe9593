"""One policy's transitions, in a column for each of its agents in each game.

A step begins with an agent's move, and ends when that agent is next seen: at its next turn, or
when it leaves. So columns differ in length, and steps that are not `valid` fill them up.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.agents.off_policy import OffPolicyAgent
from tfrl.agents.on_policy import OnPolicyAgent
from tfrl.envs.infos import describe_fault
from tfrl.errors import EnvError
from tfrl.models.inputs import POLICY_SCALE, Arrays
from tfrl.multiagent.games import Games
from tfrl.multiagent.seating import Moves
from tfrl.replay.buffer import Replay
from tfrl.replay.ring import narrowed, store
from tfrl.spaces.actions import mask_leaves_no_action
from tfrl.spaces.batch import Batch
from tfrl.state import State

_ENDS = ("terminated", "truncated")


class Streams:
    """Collects the steps of `agent`, which plays the `seats`, in rollouts of `length` steps."""

    def __init__(self, agent: Agent[Any, Any], games: Games, seats: list[int], length: int) -> None:
        self._agent, self._games, self._max_rows = agent, games, length
        self._seats = np.array(seats)
        self._kind, self.width = games.roster.kind_of[seats[0]], games.count * len(seats)
        self._place = np.zeros(len(games.roster.agents), int)
        self._place[seats] = range(len(seats))
        self._is_open = np.zeros(self.width, bool)
        # The first halves of steps, by column. They may wait from one rollout to the next.
        self._begun: Arrays = {}
        self._finished: list[Arrays] = []
        # Each new number of rows is compiled for, so it only grows.
        self._rows = 0 if isinstance(agent, OnPolicyAgent) else length
        self._counts = np.zeros(self.width, int)

    def begin(self, moves: Moves) -> None:
        spaces, column = (
            self._agent.spaces,
            moves.game * len(self._seats) + self._place[moves.agent],
        )
        recorded = [POLICY_SCALE + name for name in spaces.action_layout.names]
        values = {
            name: moves.outputs[name] for name in (*recorded, "log_prob", *self._agent.extras)
        }
        values |= _numbered("observation", moves.observation)
        values |= _numbered("game_state", [leaf[moves.game] for leaf in self._games.now.state])
        values |= {"mask": moves.mask, "memory": moves.state}
        if not self._begun:
            self._begun = {
                k: np.zeros((self.width, *v.shape[1:]), v.dtype) for k, v in values.items()
            }
        for name, array in values.items():
            self._begun[name][column] = array
        self._is_open[column] = True

    def discard(self, games: np.ndarray) -> None:
        """Drops the steps that were begun in the marked games."""
        self._is_open &= ~np.repeat(games, len(self._seats))

    def finish(self, steps_before: int) -> None:
        """Completes the steps of the agents that were just seen, after so many of the games'."""
        result = self._games.result
        (column,) = np.nonzero(self._is_open & result.seen[:, self._seats].ravel())
        if not len(column):
            return
        game, place = np.divmod(column, len(self._seats))
        agent = self._seats[place]
        rows = game, self._games.slots[agent]
        step = {name: array[column] for name, array in self._begun.items()}
        step |= _numbered("next_observation", [x[rows] for x in result.observation[self._kind]])
        step |= _numbered("next_game_state", [leaf[game] for leaf in result.state])
        step |= {name: getattr(result, name)[game, agent] for name in ("reward", "info", *_ENDS)}
        if self._games.step_info and not np.isfinite(step["info"]).all():
            row, key = np.argwhere(~np.isfinite(step["info"]))[0]
            fault = describe_fault(self._games.step_info[key], step["info"][row, key])
            raise EnvError(
                f"Game {game[row]} gave {self._games.roster.agents[agent[row]]} {fault} at step "
                f"{steps_before + game[row] + 1:,}."
            )
        step |= {"next_mask": result.mask[self._kind][rows], "row": self._counts[column]}
        self._finished.append(step | {"column": column})
        self._counts[column] += 1
        self._is_open[column] = False

    def require_finished(self, game: int) -> None:
        """For a game whose episode has ended."""
        if (is_open := self._is_open.reshape(self._games.count, -1)[game]).any():
            agent = self._games.roster.agents[self._seats[is_open.argmax()]]
            raise EnvError(
                f"The game ended without a last turn for {agent}. Set its terminations or "
                "truncations, and leave it in agents until its step(None)."
            )

    def take_batch(self) -> Batch | None:
        """The steps that were completed since the last call, if there are any."""
        if not self._finished:
            return None
        steps = {
            name: np.concatenate([s[name] for s in self._finished]) for name in self._finished[0]
        }
        if (longest := int(self._counts.max())) > self._rows:
            self._rows = min(longest + longest // 16, self._max_rows)
        # Filler repeats a real step, so that all its values are ones that the network knows.
        source = np.zeros((self._rows, self.width), int)
        source[steps["row"], steps["column"]] = range(len(steps["row"]))
        valid = np.arange(self._rows)[:, None] < self._counts
        self._finished, self._counts = [], np.zeros_like(self._counts)
        return self._batch({name: array[source] for name, array in steps.items()}, valid)

    def clear(self) -> None:
        """Forgets every step, because the episodes restart."""
        self._finished, self._is_open[...], self._counts[...] = [], False, 0

    def state_dict(self) -> State:
        begun = {name: array.copy() for name, array in self._begun.items()}
        return {"begun": begun, "is_open": self._is_open.copy(), "rows": self._rows}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.clear()
        self._begun = {name: np.array(array) for name, array in state["begun"].items()}
        self._is_open[...], self._rows = state["is_open"], state["rows"]

    def _batch(self, steps: Arrays, valid: np.ndarray) -> Batch:
        agent, spaces = self._agent, self._agent.spaces
        terminated, truncated = (steps[name] & valid for name in _ENDS)
        if not isinstance(agent, OffPolicyAgent):
            # A return must not run on into the filler: it bootstraps from the last real step.
            truncated[:-1] |= valid[:-1] & ~valid[1:] & ~terminated[:-1]
        if spaces.masked:  # Games allow nothing to an agent that has left.
            steps["next_mask"][mask_leaves_no_action(spaces, steps["next_mask"])] = True
        extras: dict[str, Any] = {name: steps[name] for name in agent.extras}
        if self._games.roster.state:
            extras |= {name: _leaves(name, steps) for name in ("game_state", "next_game_state")}
        actions = [steps[POLICY_SCALE + name] for name in spaces.action_layout.names]
        return Batch(
            observation=spaces.observation_layout.unflatten(_leaves("observation", steps)),
            action=spaces.action_layout.unflatten(actions),
            reward=(steps["reward"] * valid).astype(np.float32),
            next_observation=spaces.observation_layout.unflatten(
                _leaves("next_observation", steps)
            ),
            terminated=terminated,
            truncated=truncated,
            valid=valid,
            log_prob=steps["log_prob"],
            action_mask=steps["mask"] if spaces.masked else None,
            next_action_mask=steps["next_mask"] if spaces.masked else None,
            state=steps["memory"] if agent.model.state_size else None,
            info={
                key: steps["info"][..., i] * valid for i, key in enumerate(self._games.step_info)
            },
            extras=extras,
        )


class StreamReplay(Replay):
    """A replay for `Streams`, whose n-step returns reach across the filler between two batches."""

    def _find_starts(self, batch: Batch, now: list[tf.Tensor], after: list[tf.Tensor]) -> tf.Tensor:
        carried = [*self._last, self._open]
        earlier = [tf.identity(narrowed(variable)) for variable in carried]
        starts = super()._find_starts(batch, now, after)
        count = tf.reduce_sum(tf.cast(batch.valid, tf.int32), 0)
        last_real = tf.stack([count, tf.range(count.shape[0])], 1)
        for variable, old, new in zip(carried, earlier, [*after, batch.continues], strict=True):
            store(variable, tf.gather_nd(tf.concat([old[None], new], 0), last_real))
        return starts


def _numbered(name: str, leaves: list[np.ndarray]) -> Arrays:
    return {f"{name}/{index}": leaf for index, leaf in enumerate(leaves)}


def _leaves(name: str, steps: Arrays) -> tuple[np.ndarray, ...]:
    return tuple(array for key, array in steps.items() if key.startswith(f"{name}/"))
