"""A user's `VectorEnv`, in any of its autoreset modes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from tfrl.envs.access import Query, serve
from tfrl.envs.infos import numbers_in, row_of
from tfrl.envs.state.contents import global_generators_kept
from tfrl.envs.state.edits import Draws
from tfrl.envs.state.keeper import FIRST_RECORDED_STEP, StateKeeper, unsaved_reason
from tfrl.envs.state.parts import layers_of
from tfrl.envs.vector import Envs, StepArrays, copy_mask, copy_observation, spaces_of
from tfrl.envs.wrappers import wrapper_names
from tfrl.errors import EnvError, UsageError
from tfrl.spaces.description import Spaces
from tfrl.spaces.precision import precise_leaves

_ALL = slice(None)


class GymnasiumVectorEnvs(Envs):
    """In next-step mode, the step that only resets an environment is marked as not `valid`."""

    def __init__(
        self,
        env: VectorEnv,
        seed: int,
        encode: Any = None,
        constructor: Callable[[], Any] | None = None,
    ) -> None:
        self.env, self.num_envs = env, env.num_envs
        # The attribute first: vector environments can share one metadata dict between them.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        plain, self.wrapper_names = spaces_of(env, encode, "single_"), wrapper_names(env)
        if len(set(map(id, self.objects))) < len(self.objects):
            raise UsageError("The VectorEnv holds one environment twice. Make a new one each time.")
        self._claim_objects()
        self._keeper = StateKeeper(env, Draws(env, constructor))
        self._steps_to_recording = FIRST_RECORDED_STEP
        self._stand_ins: dict[int, Any] = {}
        observation, info = env.reset(seed=seed)
        self._keeper.note_first_reset()
        self._mask_method = self._find_mask_method() if plain.mask_size else None
        if plain.mask_in_observation:
            self.mask_source = "observation"
        elif plain.mask_size and "action_mask" in _row(info, 0):
            self.mask_source = "info"
        elif self._mask_method:
            self.mask_source = "method"
        masked = self.mask_source is not None
        precise = precise_leaves(plain.observation_layout, observation)
        self.spaces = Spaces(
            plain.observation, plain.action, masked=masked, encode=encode, precise=precise
        )
        self.arrays = StepArrays(self.spaces, self.num_envs)
        self._begin(observation, info)
        self.fresh_seed = seed

    @property
    def objects(self) -> Sequence[Any]:
        base = self.env.unwrapped
        return [env.unwrapped for env in base.envs] if isinstance(base, SyncVectorEnv) else [base]

    def step(self, action: Sequence[np.ndarray], active: np.ndarray | None = None) -> None:
        self.fresh_seed = None
        arrays, layout = self.arrays, self.spaces.action_layout
        typed = [a.astype(leaf.space.dtype) for a, leaf in zip(action, layout.leaves, strict=True)]
        self._steps_to_recording -= 1
        if self._steps_to_recording:
            results = self.env.step(layout.unflatten(typed))
        else:
            results, self._steps_to_recording = self._keeper.recorded_step(layout.unflatten(typed))
        observation, *outcome, info = results
        if self._mode == AutoresetMode.NEXT_STEP:
            arrays.valid[...] = ~(arrays.terminated | arrays.truncated)
        for name, values in zip(("reward", "terminated", "truncated"), outcome, strict=True):
            if np.size(values) != self.num_envs:
                raise EnvError(
                    f"The environment's {name} has shape {np.shape(values)}, "
                    f"but there are {self.num_envs} environments."
                )
            if np.asarray(values).dtype.kind not in "biuf":
                raise EnvError(f"The environment's {name} must be numbers, got {values!r:.80}.")
            getattr(arrays, name)[...] = np.where(arrays.valid, np.ravel(values), 0)
        done = arrays.terminated | arrays.truncated
        for index in np.flatnonzero(done):
            self._add_info(int(index), numbers_in(self._info_of_step(info, index, True)))
        if arrays.info:
            for column in arrays.info.values():
                column[~arrays.valid] = 0
            for index in np.flatnonzero(arrays.valid):
                arrays.write_info(int(index), self._info_of_step(info, index, done[index]))
        ended = None if self._mode == AutoresetMode.SAME_STEP else done
        self._observe(observation, info, np.ones(self.num_envs, bool), ended)
        for result, current in zip(arrays.next_observation, arrays.observation, strict=True):
            result[...] = current
        arrays.next_mask[...] = arrays.mask
        if self._mode == AutoresetMode.NEXT_STEP:
            arrays.mask[done] = True
        elif done.any() and self._mode == AutoresetMode.DISABLED:
            self._observe(*self.env.reset(options={"reset_mask": done}), done)
        elif done.any():
            self._read_final(info, done)

    def serve_each(self, queries: Sequence[Sequence[Query]]) -> list[list[Any]]:
        base = self.env.unwrapped
        if isinstance(base, SyncVectorEnv):
            return [serve(env, own) for env, own in zip(base.envs, queries, strict=True)]
        if any(query.verb == "probe" for own in queries for query in own):
            return [serve(self._to_probe(i), own) if own else [] for i, own in enumerate(queries)]
        if not isinstance(base, AsyncVectorEnv):
            # One object steps them all.
            return [serve(self.env, queries[0])] * self.num_envs
        columns = [_serve_in_its_workers(base, same) for same in zip(*queries, strict=True)]
        return [[column[index] for column in columns] for index in range(self.num_envs)]

    def close(self) -> None:
        for env in (self.env, *self._stand_ins.values()):
            env.close()

    def _to_probe(self, index: int) -> Any:
        """No change in an `AsyncVectorEnv`'s workers can be undone, so a new one stands in."""
        base = self.env.unwrapped
        if not isinstance(base, AsyncVectorEnv):
            return self.env
        if index not in self._stand_ins:
            with global_generators_kept():
                self._stand_ins[index] = base.env_fns[index]()
                self._stand_ins[index].reset(seed=0)
        serve(self._stand_ins[index], self.changes_of(index))
        return self._stand_ins[index]

    def _reset(self, seed: int) -> None:
        self._begin(*self.env.reset(seed=seed))

    def _begin(self, observation: Any, info: dict[str, Any]) -> None:
        self.arrays.terminated[...] = self.arrays.truncated[...] = False
        self._observe(observation, info, np.ones(self.num_envs, bool))

    def save_each(self, failed: bool) -> tuple[dict[str, Any], str | None]:
        state = self._keeper.state_dict(failed=failed)
        # Half of the state of a vector environment with workers would only confuse it.
        return {} if state["unsaved"] else {"vector": state}, unsaved_reason(state)

    def _load_each(self, states: Mapping[str, Any]) -> str | None:
        return self._keeper.load_state_dict(states["vector"])

    def _observe(
        self, observation: Any, info: Any, rows: np.ndarray, ended: np.ndarray | None = None
    ) -> None:
        arrays = self.arrays
        copy_observation(self.spaces, observation, arrays.observation, _ALL)
        if self.spaces.mask_in_observation:
            copy_mask(self.spaces, observation["action_mask"], arrays.mask, _ALL)
        elif self.mask_source == "info":
            for index in np.flatnonzero(rows):
                is_over = ended is not None and ended[index]
                self._mask_from_info(_row(info, index), arrays.mask, index, is_over)
        elif self._mask_method:
            copy_mask(self.spaces, self._mask_method(), arrays.mask, _ALL)

    def _info_of_step(self, info: Any, index: Any, has_ended: bool) -> Any:
        """In same-step mode, an episode's last `info` lies inside that of the reset."""
        row = _row(info, index)
        return row.get("final_info") if has_ended and self._mode == AutoresetMode.SAME_STEP else row

    def _mask_from_info(self, info: Any, into: np.ndarray, index: Any, is_over: bool) -> None:
        """Only the last step of an episode may lack a mask."""
        fallback = np.ones(self.spaces.mask_size) if is_over else None
        copy_mask(self.spaces, info.get("action_mask", fallback), into, index)

    def _read_final(self, info: Any, done: np.ndarray) -> None:
        arrays = self.arrays
        arrays.next_mask[done] = True
        for index in np.flatnonzero(done):
            row = _row(info, index)
            if "final_obs" not in row:
                raise EnvError("A VectorEnv in same-step mode must give info['final_obs'].")
            final = row["final_obs"]
            copy_observation(self.spaces, final, arrays.next_observation, index)
            if self.spaces.mask_in_observation:
                copy_mask(self.spaces, final["action_mask"], arrays.next_mask, index)
            elif self.mask_source == "info":
                self._mask_from_info(row.get("final_info", {}), arrays.next_mask, index, True)

    def _find_mask_method(self) -> Callable[[], Any] | None:
        for layer in layers_of(self.env):
            if hasattr(layer, "action_masks"):
                return layer.action_masks  # type: ignore[no-any-return]
        base: Any = self.env.unwrapped
        if hasattr(base, "call") and all(base.call("has_wrapper_attr", "action_masks")):
            return lambda: list(base.call("action_masks"))
        return None


def _row(info: Any, index: Any) -> dict[str, Any]:
    """One environment's `info`. `DictInfoToList` has split them already."""
    return info[index] if isinstance(info, list | tuple) else row_of(info, index)


def _serve_in_its_workers(env: AsyncVectorEnv, queries: Sequence[Query]) -> Sequence[Any]:
    """The same query for all of its environments, apart from a value to set."""
    verb, name, value = queries[0]
    if not all(env.call("has_wrapper_attr", name)):
        raise UsageError(f"The environment has no attribute {name!r}.")
    if verb == "set":
        env.set_attr(name, [query.value for query in queries])
        return [None] * len(queries)
    if verb == "get":
        return env.call("get_wrapper_attr", name)
    return [(result, []) for result in env.call(name, *value[0], **value[1])]
