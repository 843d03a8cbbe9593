"""Whatever can choose an agent's actions: a network, a `Policy`, a function, or chance."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.agents.base import Agent
from tfrl.errors import UsageError
from tfrl.models.actor import Actor
from tfrl.models.base import Model
from tfrl.models.inputs import Arrays
from tfrl.spaces.actions import box_scale
from tfrl.spaces.description import Spaces
from tfrl.spaces.leaf import Leaf, key_of
from tfrl.training.named_rows import LogNames


class Player:
    """Acts for a batch of agents that have these `spaces`. By itself, it takes any allowed action.

    `role` is what errors call it, such as "The teacher".
    """

    state_size = 0

    def __init__(self, spaces: Spaces, role: str = "The policy") -> None:
        self.spaces, self.role = spaces, role

    def begin(self, rng: np.random.Generator) -> None:
        """Comes before each run of moves. All that is random in them comes from `rng`."""
        self.rng = rng

    def first_state(self, count: int) -> np.ndarray:
        """The memory `[count, state_size]` at an episode's start. Setting a row to 0 clears it."""
        return np.zeros((count, self.state_size), np.float32)

    def act(self, observation: list[np.ndarray], mask: np.ndarray, state: np.ndarray) -> Arrays:
        """From arrays `[B, ...]`: the action's leaves by name, as the environment takes them.

        `mask` may have no columns where nothing is masked. A player with memory adds the next
        `state`, and one that samples adds `log_prob`, in the policy's scale.
        """
        spaces, count = self.spaces, len(mask)
        mask = self._allowed(observation, mask)
        scores = self.rng.random(mask.shape) + mask
        choices = iter(np.split(scores, np.cumsum(spaces.mask_counts)[:-1].astype(int), axis=1))
        action = {}
        for leaf in spaces.action_layout.leaves:
            if leaf.is_box:
                scale, drawn = box_scale(leaf), self.rng.uniform(-1, 1, (count, *leaf.shape))
                action[leaf.name] = np.clip(
                    scale.centre + scale.radius * drawn, scale.low, scale.high
                )
            else:
                picked = np.stack([next(choices).argmax(1) for _ in range(leaf.size)], 1)
                action[leaf.name] = picked.reshape(count, *leaf.shape) + leaf.start
        # Each choice is uniform over its allowed values, and each number over [-1, 1].
        starts = np.cumsum([0, *spaces.mask_counts])[:-1]
        options = np.add.reduceat(mask, starts, axis=1, dtype=int) if mask.size else mask
        numbers = spaces.action_size - len(starts)
        return action | {"log_prob": -np.log(options, dtype=float).sum(1) - numbers * np.log(2)}

    def check(self, action: Arrays, mask: np.ndarray) -> None:
        """Refuses a batch of actions if one is outside the space or forbidden by the mask."""
        first = 0
        for leaf in self.spaces.action_layout.leaves:
            values = action[leaf.name]
            if (bad := _outside(leaf, values)).any():
                remedy = " Clip it." if leaf.is_box and np.isfinite(values).all() else ""
                self._refuse(leaf, values[bad][0], f"outside {leaf.space}.{remedy}")
            if leaf.is_box or not mask.size:
                continue
            counts = leaf.counts.ravel()
            chosen = (values - leaf.start).reshape(len(values), -1).astype(int)
            allowed = np.take_along_axis(mask, first + np.cumsum(counts) - counts + chosen, 1)
            if not allowed.all():
                self._refuse(leaf, values.ravel()[allowed.argmin()], "which the mask forbids.")
            first += counts.sum()

    def _refuse(self, leaf: Leaf, value: Any, fault: str) -> None:
        where = f" for {key_of(leaf.path)}" if leaf.path else ""
        shown = str(value) if isinstance(value, np.generic) else repr(value)
        raise UsageError(f"{self.role} gave {shown:.60}{where}, {fault}")

    def _allowed(self, observation: list[np.ndarray], mask: np.ndarray) -> np.ndarray:
        """`[B, mask_size]`, also where nothing is masked. A pointer's padding is not allowed."""
        layout = self.spaces.observation_layout
        allowed = mask.copy() if mask.size else np.ones((len(mask), self.spaces.mask_size), bool)
        if (pointer := layout.pointer) and pointer.mask:
            allowed[:, : pointer.limit] &= observation[layout.names.index(pointer.mask.name)] != 0
        return allowed


class NetworkPlayer(Player):
    """A model on the fast actor: one call for up to `batch` agents. `options` are `Actor`'s.

    While it explores, `epsilon` is its chance of a random action.
    """

    epsilon = 0.0

    def __init__(
        self, model: Model, spaces: Spaces, batch: int, *, sample: bool, **options: Any
    ) -> None:
        super().__init__(spaces)
        self.state_size, self._noise = model.state_size, model.noise if sample else None
        self.actor = Actor(model, batch, masked=spaces.masked, sample=sample, **options)
        self._inputs = list(
            model.example_inputs(batch, masked=spaces.masked, sample=sample).values()
        )
        self._epsilon = [np.zeros(batch, np.float32)] * ("epsilon" in self.actor.input_names)

    def begin(self, rng: np.random.Generator) -> None:
        super().begin(rng)
        self.actor.sync()
        for array in self._epsilon:
            array[...] = self.epsilon

    def act(self, observation: list[np.ndarray], mask: np.ndarray, state: np.ndarray) -> Arrays:
        count = len(mask)
        given = [*observation, *[mask] * self.spaces.masked, *[state] * bool(self.state_size)]
        given += self._noise.draw(self.rng, count).values() if self._noise else ()
        for target, values in zip(self._inputs, given, strict=True):
            target[:count] = values
        outputs = self.actor.act([*self._inputs, *self._epsilon])
        return {name: x[:count] for name, x in zip(self.actor.output_names, outputs, strict=True)}


class PolicyPlayer(Player):
    """A `tfrl.Policy`. With `sample`, it samples if it can."""

    def __init__(self, policy: Any, spaces: Spaces, sample: bool, role: str) -> None:
        super().__init__(spaces, role)
        self._policy, self.state_size = policy, policy.state_size
        self._deterministic = not (sample and policy.can_sample)

    def begin(self, rng: np.random.Generator) -> None:
        self._policy.seed(int(rng.integers(2**32)))

    def act(self, observation: list[np.ndarray], mask: np.ndarray, state: np.ndarray) -> Arrays:
        spaces = self.spaces
        step = self._policy.step(
            spaces.observation_layout.unflatten(observation),
            state=state if self.state_size else None,
            action_mask=mask if spaces.masked and not spaces.mask_in_observation else None,
            deterministic=self._deterministic,
        )
        outputs = spaces.action_layout.by_name(step.action)
        self.check(outputs, mask)
        outputs |= {} if self._deterministic else {"log_prob": step.log_prob}
        return outputs | ({"state": step.state} if self.state_size else {})


class FunctionPlayer(Player):
    """Calls `function(observation)` for each row, with the observation in its space's own types.

    A function that asks for it also gets the allowed actions as flat booleans, or `None` without
    discrete actions. On a log, it can use the log's names of features and actions.
    """

    def __init__(self, function: Callable[..., Any], spaces: Spaces, role: str) -> None:
        super().__init__(spaces, role)
        self._function, self._takes_mask = function, _takes_mask(function, spaces.masked)
        self._names = LogNames(spaces)

    def act(self, observation: list[np.ndarray], mask: np.ndarray, state: np.ndarray) -> Arrays:
        return self._ask([self._function] * len(mask), observation, mask)

    def _ask(self, functions: Any, observation: list[np.ndarray], mask: np.ndarray) -> Arrays:
        layout, answers = self.spaces.observation_layout, []
        typed = [
            x.astype(leaf.space.dtype) for leaf, x in zip(layout.leaves, observation, strict=True)
        ]
        mask = self._allowed(observation, mask)
        for row, allowed in enumerate(mask):
            more = [allowed.copy() if allowed.size else None] if self._takes_mask else []
            parts = list(map(self._names.shown, layout.names, [x[row] for x in typed]))
            answer = functions[row](layout.unflatten(parts), *more)
            answers.append(self._names.action(answer, self.role))
        leaves = map(np.array, zip(*map(self._leaves, answers), strict=True))
        action = dict(zip(self.spaces.action_layout.names, leaves, strict=True))
        self.check(action, mask)
        return {
            x.name: action[x.name].astype(x.space.dtype) for x in self.spaces.action_layout.leaves
        }

    def _leaves(self, action: Any) -> list[np.ndarray]:
        layout, arrays = self.spaces.action_layout, []
        try:
            parts = layout.flatten(action)
        except UsageError as error:
            raise UsageError(f"{self.role} gave {action!r:.60}. {error}") from None
        for leaf, part in zip(layout.leaves, parts, strict=True):
            try:
                array = np.asarray(part)
            except ValueError:  # Ragged, as a pair of an action and a value is.
                array = np.array(None)
            fits = array.shape == leaf.shape or array.size == leaf.size == 1
            if not fits or array.dtype.kind not in "biuf":
                wanted = f"numbers of the shape {leaf.shape}" if leaf.shape else "one number"
                self._refuse(leaf, part, f"outside {leaf.space}, which takes {wanted}.")
            arrays.append(array.reshape(leaf.shape))
        return arrays


class RulePlayer(FunctionPlayer):
    """A callable with memory, such as a PID controller, which is known by its `reset()`.

    Each episode gets a copy of its own. The state holds that object, and `act` changes it.
    """

    state_size = 1

    def first_state(self, count: int) -> np.ndarray:
        return np.zeros((count, 1), object)

    def act(self, observation: list[np.ndarray], mask: np.ndarray, state: np.ndarray) -> Arrays:
        state = state.astype(object)
        for row in state:
            if not callable(row[0]):
                row[0] = copy.deepcopy(self._function)
                row[0].reset()
        return self._ask(state[:, 0], observation, mask) | {"state": state}


def player_of(
    who: Any, spaces: Spaces, batch: int, *, sample: bool = False, role: str = "The policy"
) -> Player:
    """What acts for `who` on up to `batch` rows of an environment with these `spaces`.

    `who` is an agent, a model, a `Policy`, a function of an observation, or "random".
    """
    if isinstance(who, Player):
        return who
    if own := spaces_known_to(who):
        own.require_same(spaces, role.lower(), "the environment")
    if isinstance(who, Agent | Model):
        model = who.model if isinstance(who, Agent) else who
        eager = isinstance(who, Agent) and who.config.run_eagerly
        player = NetworkPlayer(model, spaces, batch, sample=sample, explore=False, eager=eager)
        player.role = role
        return player
    if hasattr(who, "can_sample"):
        return PolicyPlayer(who, spaces, sample, role)
    if is_function(who):
        return (FunctionPlayer if may_hide_memory(who) else RulePlayer)(who, spaces, role)
    if isinstance(who, str) and who == "random":
        return Player(spaces, role)
    advice = f" Give an instance: {who.__name__}()." if isinstance(who, type) else ""
    raise UsageError(
        f"{role} must be an agent, such as tfrl.load(run_dir), its model, a tfrl.Policy, a "
        f'function of an observation or "random"; got {who!r:.60}.{advice}'
    )


def is_function(who: Any) -> bool:
    """Whether `who` is the user's own rule: callable, and neither a model nor a class."""
    return callable(who) and not isinstance(who, Model | type)


def may_hide_memory(who: Any) -> bool:
    """Whether `who` is a function without `reset()`, whose episodes might disturb each other."""
    return is_function(who) and not callable(getattr(who, "reset", None))


def spaces_known_to(who: Any) -> Spaces | None:
    """Those of an agent, a model or a `Policy`. A function takes whatever it is given."""
    spaces = getattr(who, "spaces", None)
    return spaces if isinstance(spaces, Spaces) else None


def _takes_mask(function: Callable[..., Any], is_masked: bool) -> bool:
    """A second parameter with a default is an option, unless it is plainly meant for the mask."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-in functions have no signature.
        return False
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return any(p.kind is p.VAR_POSITIONAL for p in parameters) or any(
        p.default is p.empty or "mask" in p.name or (is_masked and p.default is None)
        for p in positional[1:2]
    )


def _outside(leaf: Leaf, values: np.ndarray) -> np.ndarray:
    bad = leaf.outside(values)
    if not leaf.is_box or bad.any():
        return bad
    # In the space's own type, so that 0.7 is within a float32 bound of 0.7.
    is_float = leaf.space.dtype.kind == "f"
    typed = values.astype(leaf.space.dtype) if is_float else values
    bad = (typed < leaf.space.low) | (typed > leaf.space.high)
    return np.asarray(bad if is_float else bad | (values % 1 != 0))
