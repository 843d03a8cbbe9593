"""An evaluator that also writes what it plays as a native log."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.envs.vector import Envs
from tfrl.files import PathLike
from tfrl.logs.limits import check_size
from tfrl.logs.native import Header, check_destination, write_log
from tfrl.spaces.actions import box_scale
from tfrl.spaces.features import candidates_leaf, state_leaves
from tfrl.training.evaluation import EvaluationResult, Evaluator
from tfrl.training.players import is_function


class LoggingEvaluator(Evaluator):
    """Writes every step to the new file `path`, with the propensity of its action."""

    def __init__(self, agent: Any, envs: Envs, *, path: PathLike, **options: Any) -> None:
        check_destination(path)
        check_size("The observation", features=sum(leaf.size for leaf in state_leaves(envs.spaces)))
        super().__init__(agent, envs, **options)
        # A function may draw its actions, and nothing says with what chances.
        self._path, self._knows_chances = path, not is_function(agent)

    def __call__(self) -> EvaluationResult:
        self._columns: dict[str, list[np.ndarray]] = defaultdict(list)
        result = super().__call__()
        steps = {name: np.concatenate(parts) for name, parts in self._columns.items()}
        order = np.lexsort((steps["step"], steps["episode"]))
        steps = {name: column[order] for name, column in steps.items()}
        steps["truncated"] |= np.append(np.diff(steps["episode"]) != 0, True) & ~steps["terminated"]
        spaces = self.envs.spaces
        header = Header(
            continuous=not spaces.is_discrete,
            action_start=int(spaces.action_layout.leaves[0].start) if spaces.is_discrete else 0,
            action_count=spaces.mask_size if spaces.is_discrete else 0,
            spaces=spaces.to_dict(),
        )
        write_log(self._path, steps, header)
        return result

    def _play(self, seed: int, count: int) -> tuple[np.ndarray, ...]:
        self._episode, self._time = seed - self._seed + np.arange(self.envs.num_envs), 0
        return super()._play(seed, count)

    def _step(self, output: Mapping[str, np.ndarray], active: np.ndarray) -> None:
        spaces, arrays = self.envs.spaces, self.envs.arrays
        leaves = spaces.action_layout.leaves
        row = {"episode": self._episode, "step": np.full(len(active), self._time)}
        row |= self._observed("", arrays.observation, arrays.mask)
        action = [output[leaf.name] for leaf in leaves]
        row["action"] = action[0] if spaces.is_discrete else _side_by_side(action)
        log_prob = output.get("log_prob", np.zeros(len(active))).astype(np.float64)
        if spaces.is_discrete and self._knows_chances:
            row["propensity"] = np.exp(log_prob)
        elif "log_prob" in output:
            # The policy's density is over [-1, 1]; the log's is over the environment's actions.
            row["log_prob"] = log_prob - sum(
                np.log(box_scale(x).radius).sum() for x in leaves if x.is_box
            )
        self._keep(row, active)
        super()._step(output, active)
        after = self._observed("next_", arrays.next_observation, arrays.next_mask)
        ends = {"terminated": arrays.terminated, "truncated": arrays.truncated}
        self._keep({"reward": arrays.reward, **after, **ends}, active)
        self._time += 1

    def _observed(
        self, prefix: str, parts: list[np.ndarray], mask: np.ndarray
    ) -> dict[str, np.ndarray]:
        spaces = self.envs.spaces
        named = dict(zip(spaces.observation_layout.names, parts, strict=True))
        columns = {
            "observation": _side_by_side([named[leaf.name] for leaf in state_leaves(spaces)])
        }
        if offered := candidates_leaf(spaces):
            columns["candidates"] = named[offered.name]
        if spaces.masked and spaces.is_discrete:
            columns["action_mask"] = mask
        return {prefix + name: column for name, column in columns.items()}

    def _keep(self, columns: dict[str, np.ndarray], active: np.ndarray) -> None:
        for name, column in columns.items():
            self._columns[name].append(column[active])


def _side_by_side(parts: list[np.ndarray]) -> np.ndarray:
    dtype = np.result_type(np.float32, *(part.dtype for part in parts if part.dtype.kind == "f"))
    return np.hstack([part.reshape(len(part), -1) for part in parts], dtype=dtype)
