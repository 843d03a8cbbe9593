"""Saves and restores one environment, and finds out whether the saved state was all of it."""

import contextlib
import copy
import logging
import pickle
import random
import zlib
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from tfrl.envs.state import edits, pickles
from tfrl.envs.state.contents import pack, read_contents, unpack_into
from tfrl.envs.state.parts import (
    Kind,
    find_parts,
    generator_state,
    kind_of,
    set_generator_state,
)
from tfrl.spaces.layout import leaves_of

_GLOBAL_GENERATORS = {"python": random, "numpy": np.random}
_SPACES = ("observation_space", "action_space")
# Steps 3 and 4 are recorded, then 48 and 49, and so on. Of two in a row one is mid-episode.
FIRST_RECORDED_STEP, _RECORDING_GROWTH = 3, 16
_MAX_RECORDED_BYTES = 16 << 20
_NOT_REPEATED = (
    "a recorded step did not repeat from its stored state. Either its code has changed, or some of "
    "its state lies outside it: then give it state_dict and load_state_dict methods that cover that"
)


class StateKeeper:
    """Made before the environment's first reset. Saving never steps the environment.

    State that lies outside it, as in a global variable or a simulator's process, cannot be seen.
    So now and then a step is recorded with the state before it, and a resume repeats that step.

    Args:
        draws: Says which of the settings its constructor draws at random.
        leads: Whether this is the first environment of its process. Only that one records steps,
            keeps the process's global generators and logs.
    """

    def __init__(self, env: Any, draws: edits.Draws, *, leads: bool = True) -> None:
        self._env, self._draws, self._leads = env, draws, leads
        self._parts = find_parts(env)
        self._settings = edits.settings_of(self._parts)
        self._has_own_state = kind_of(self._parts["env"]) is Kind.OWN_STATE
        self._recorded: list[dict[str, Any]] = []
        self._records = leads and not self._has_own_state
        self._next_recording = FIRST_RECORDED_STEP

    def note_first_reset(self) -> None:
        """What a reset changes is no setting."""
        self._settings = self._unchanged_settings()

    def recorded_step(self, action: Any) -> tuple[Any, int]:
        """Steps the environment. Returns the outcome, and the number of steps to the next one."""
        before = None
        if self._records:
            with contextlib.suppress(Exception):
                before = self._capture(max_bytes=_MAX_RECORDED_BYTES)
        # No step is repeated in an environment that is too large, or whose episodes restart.
        self._records = before is not None and not before["unsaved"]
        given = copy.deepcopy(action)
        outcome = self._env.step(action)
        if self._records:
            action_bytes = np.frombuffer(pickle.dumps(given), np.uint8)
            step = {"before": before, "action": action_bytes, **_checksums(outcome)}
            self._recorded = [*self._recorded[-1:], step]
        was_first_of_two = self._next_recording % FIRST_RECORDED_STEP == 0
        wait = 1 if was_first_of_two else (self._next_recording - 1) * (_RECORDING_GROWTH - 1) - 1
        self._next_recording += wait
        return outcome, wait

    def state_dict(self, *, failed: bool = False) -> dict[str, Any]:
        """After the environment has `failed`, numbers that are not finite are left out."""
        return {
            **self._capture(finite_only=failed),
            "settings": self._unchanged_settings(),
            "recorded_steps": [] if failed else self._recorded,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> str | None:
        """Returns why the episode cannot go on, if so. What was stored is restored anyway."""
        edited, recorded = self._edited_settings(state), list(state["recorded_steps"])
        handed_in = self._capture() if edited and recorded else None
        reason = None if all(map(self._repeats, recorded)) else _NOT_REPEATED
        if handed_in:  # The repeated steps ran with the stored settings.
            self._restore(handed_in, [])
        self._restore(state, edited)
        self._recorded = recorded
        return reason or unsaved_reason(state)

    def _capture(self, *, finite_only: bool = False, max_bytes: float = np.inf) -> dict[str, Any]:
        parts, env = dict(self._parts), self._parts["env"]
        if getattr(env, "continuous", False) and kind_of(parts.get("env.ale")) is Kind.ATARI:
            # The strength of a sticky continuous action cannot be found out.
            del parts["env.ale"]
        contents = read_contents(parts, finite_only=finite_only)
        stored, unsaved = pack(contents, parts, max_bytes)
        generators = {name: generator_state(rng) for name, rng in self._generators().items()}
        return {**stored, "generators": generators, "unsaved": unsaved}

    def _restore(self, state: Mapping[str, Any], keep: list[str]) -> None:
        unpack_into(self._parts, state, keep)
        for name, stored in state["generators"].items():
            is_global = name in _GLOBAL_GENERATORS
            owner = _GLOBAL_GENERATORS[name] if is_global else getattr(self._parts["env"], name)
            set_generator_state(owner if is_global else owner.np_random, stored)

    def _generators(self) -> dict[str, Any]:
        """Those that an environment may draw from without holding them."""
        found: dict[str, Any] = dict(_GLOBAL_GENERATORS) if self._leads else {}
        for name in _SPACES:
            space = getattr(self._parts["env"], name, None)
            if isinstance(space, gymnasium.Space) and vars(space).get("_np_random") is not None:
                found[name] = space.np_random
        return found

    def _repeats(self, step: Mapping[str, Any]) -> bool:
        try:
            # One repeated step must not bring an outside simulator to where the next begins.
            self._env.reset(seed=0)
            self._restore(step["before"], [])
            outcome = self._env.step(pickles.loads(step["action"], {}))
        except Exception:
            return False
        return all(step.get(name, found) == found for name, found in _checksums(outcome).items())

    def _unchanged_settings(self) -> dict[str, str]:
        # The items of a dict that the environment has replaced never change, yet are no settings.
        held = set(map(id, find_parts(self._env).values()))
        parts = {k: v for k, v in self._parts.items() if id(v) in held or not isinstance(v, dict)}
        now = edits.settings_of(parts)
        return {name: value for name, value in self._settings.items() if now.get(name) == value}

    def _edited_settings(self, state: Mapping[str, Any]) -> list[str]:
        """The settings in which the environment that was handed in differs on purpose."""
        stored = state.get("settings", {})
        names = [name for name, value in stored.items() if self._settings.get(name, value) != value]
        drawn = self._draws.among(names)
        # They stay settings, so that a later edit of them is seen.
        self._settings |= {name: stored[name] for name in drawn}
        edited = [name for name in names if name not in drawn]
        if edited and self._leads:
            logging.getLogger("tfrl").warning(
                "The environment differs from the stored one in %s. The run goes on with the "
                "values handed in.",
                _listed(edited),
            )
        if drawn and self._leads and not self._draws.sees_all_changes:
            logging.getLogger("tfrl").warning(
                "The environment's constructor draws %s, so the run goes on with the stored "
                "values. To keep one that you set by hand, set it in a function given as env.",
                _listed(drawn),
            )
        return edited


def unsaved_reason(state: Mapping[str, Any]) -> str | None:
    if not state["unsaved"]:
        return None
    return (
        f"{', '.join(state['unsaved'][:3])} cannot be saved. Give the environment state_dict and "
        "load_state_dict methods"
    )


def _listed(names: list[str]) -> str:
    """The first few, without the items of a dict that is named itself."""
    inside = tuple(f"{name}[" for name in names)
    return ", ".join([name for name in names if not name.startswith(inside)][:5])


def _checksums(outcome: Any) -> dict[str, int | None]:
    """Of a step's observation and ends, and of its reward."""
    if not isinstance(outcome, tuple) or len(outcome) != 5:
        return {"outcome": None}
    observation, reward, terminated, truncated, _ = outcome
    return {"outcome": _checksum(observation, terminated, truncated), "reward": _checksum(reward)}


def _checksum(*values: Any) -> int:
    arrays = map(np.asarray, leaves_of(values))
    return zlib.crc32(b"".join(a.tobytes() for a in arrays if not a.dtype.hasobject))
