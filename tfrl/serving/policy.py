"""`tfrl.Policy`: a frozen policy, from an export or from an agent. No TensorFlow."""

from collections.abc import Collection
from typing import Any, NamedTuple, Self

import numpy as np

from tfrl.errors import UsageError
from tfrl.files import PathLike
from tfrl.logs.spaces import first_action
from tfrl.models.inputs import Arrays, NoiseSpec, PolicyStep
from tfrl.serving import names
from tfrl.serving.candidates import best_of_any_number, explored, explored_by_gaps
from tfrl.serving.interface import Interface, SpacesInterface
from tfrl.serving.loading import Export, find_exports, load_export
from tfrl.serving.manifest import Manifest
from tfrl.serving.requests import as_listed, read_request
from tfrl.serving.runtimes import Runner
from tfrl.spaces.description import Spaces
from tfrl.spaces.ranges import Ranges


class Runners(NamedTuple):
    """A policy's functions: the deterministic one, and one that takes noise if it can sample."""

    best: Runner
    draw: Runner | None


class Policy:
    """A policy that no longer learns. Make one with `load` or `from_agent`.

    Attributes:
        manifest: What the export says of itself, or `None` if it has no manifest.
        spaces: The observation and action spaces, or `None` without a manifest.
        action_names: The log's name for each action, where they are not simply numbered.
        state_size: The length of a recurrent policy's state, or 0.
        has_value: Whether it gives a value. Otherwise `step` and `action_value` give `None`.
        cost_limits: Those that it was trained to keep.
        ranges: Each feature's range in training, or `None` if the export does not know them.

    Examples:
        >>> policy = tfrl.Policy.from_agent(tfrl.load("runs/a"))
        >>> action, value = policy.action_value(np.zeros(4), deterministic=True)
    """

    def __init__(
        self, interface: Interface, manifest: Manifest | None, quick: Runners, full: Runners
    ) -> None:
        """`quick` gives what `step` returns; `full` gives whatever else the policy can."""
        self.interface, self.manifest = interface, manifest
        self.spaces: Spaces | None = getattr(interface, "spaces", None)
        self.action_names = names.action_names(self.spaces) if self.spaces else None
        self.state_size = interface.state_size
        self.has_value: bool = (manifest or {}).get("has_value", True)
        self.cost_limits: dict[str, float] = (manifest or {}).get("cost_limits", {})
        self._quick, self._full = quick, full
        self._noise = NoiseSpec(**manifest["noise"]) if manifest else NoiseSpec()
        self._offered = getattr(interface, "offered", None)
        self._first_action = first_action(self.spaces) if self.spaces else 0
        self._bounds = _kept_bounds(self.spaces, (manifest or {}).get("kept_bounds", ()))
        ranges = (manifest or {}).get("ranges")
        self.ranges = Ranges.from_dict(self.spaces, ranges) if self.spaces and ranges else None
        self._rng = np.random.default_rng()

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Loads an export of any format; from a folder of versions, the newest.

        LiteRT and ONNX files run without TensorFlow.
        """
        return cls.from_export(load_export(find_exports(path)[0]))

    @classmethod
    def from_export(cls, export: Export) -> Self:
        program, manifest = export.program, export.manifest
        if manifest is None:
            sampler = export.signatures.get(names.SAMPLE)
            # Where `sample` takes categories as text, plain arrays cannot reach it.
            draw = sampler.run if sampler and sampler.inputs == program.inputs else None
            runners = Runners(program.run, draw)
            return cls(Interface.of_program(program), None, runners, runners)
        runners = Runners(program.run, None)
        if "log_prob" in program.outputs:
            runners = _from_explore(program.run, manifest)
        interface = _interface(manifest, masked=names.MASK in program.inputs)
        return cls(interface, manifest, runners, runners)

    @classmethod
    def from_agent(cls, agent: Any, *, epsilon: float | None = None) -> Self:
        """The policy of an agent or a model as it is now. Later training does not change it.

        It runs in LiteRT, as the trainer's actor does, and converts on the first call. With
        `epsilon`, sampling takes the best action, or with that chance any allowed one.
        """
        from tfrl.serving.frozen import FrozenModel

        frozen = FrozenModel(agent, epsilon)
        interface = _interface(frozen.manifest, masked=frozen.takes_mask)
        full = _from_explore(frozen.explore, frozen.manifest)
        return cls(interface, frozen.manifest, Runners(frozen.best, frozen.draw), full)

    @property
    def can_sample(self) -> bool:
        return self._quick.draw is not None

    def seed(self, seed: int | None) -> None:
        """Seeds the draws. Those of a SavedModel without a manifest cannot be seeded."""
        self._rng = np.random.default_rng(seed)

    def action_value(
        self, obs: Any, *, deterministic: bool | None = None, action_mask: Any = None
    ) -> tuple[Any, Any]:
        """The action as the environment takes it, and the value, as `step` gives them."""
        if self.state_size:
            raise UsageError(
                "This policy has a memory. Call policy.step(obs, state=...), and pass the state "
                "that it returns to the next call."
            )
        arrays, is_single = read_request(self.interface, obs, None, None, action_mask, None)
        outputs, row = self._run(self._quick, arrays, deterministic), 0 if is_single else ...
        value = outputs["value"][row] if self.has_value else None
        return self.interface.action(outputs, row), value

    def step(
        self,
        obs: Any,
        *,
        state: Any = None,
        episode_start: Any = None,
        action_mask: Any = None,
        candidates: Any = None,
        deterministic: bool | None = None,
    ) -> PolicyStep:
        """`(action, value, log_prob, state)` for one observation or a batch, as a model's `step`.

        Args:
            obs: As the environment gives it. A policy that learned from a log also takes
                `{feature: value}`, a list of those, a mapping of columns or a data frame.
            state: The one that the last step returned; `None` at an episode's start.
            episode_start: Clears the state of these rows of a batch.
            action_mask: True for each allowed action.
            candidates: What is on offer, as the policy's log listed it: names, feature vectors or
                `{feature: value}`. For candidates with features, the action is a position here.
            deterministic: By default, a policy samples if it can. An export's `log_prob` is 0 for
                a deterministic action, which is certain.
        """
        arrays, is_single = read_request(
            self.interface, obs, state, episode_start, action_mask, candidates
        )
        outputs, row = self._run(self._quick, arrays, deterministic), 0 if is_single else ...
        if (log_prob := outputs.get("log_prob")) is None:
            log_prob = np.zeros(len(next(iter(arrays.values()))), np.float32)
        return PolicyStep(
            self.interface.action(outputs, row),
            outputs["value"][row] if self.has_value else None,
            log_prob[row],
            outputs["next_state"][row] if self.state_size else None,
        )

    def predict(
        self,
        obs: Any,
        *,
        state: Any = None,
        action_mask: Any = None,
        candidates: Any = None,
        deterministic: bool | None = None,
    ) -> dict[str, Any]:
        """Every output by its name, such as `action_name`, `scores` and `propensity`."""
        arrays, is_single = read_request(self.interface, obs, state, None, action_mask, candidates)
        outputs = self.run(arrays, deterministic)
        return {name: array[0] if is_single else array for name, array in outputs.items()}

    def unseen(self, obs: Any, *, candidates: Any = None) -> Any:
        """The features of `obs` that lie outside their range in training, where the policy guesses.

        Returns `{feature: (low, high)}`, which is empty if there are none; for a batch, a list of
        those. The arguments are as for `step`.
        """
        if self.ranges is None:
            raise UsageError(
                "This policy knows no ranges. It needs Box observations, and a run of tfrl.train "
                "by a release after 0.2, with any env_backend but graph."
            )
        arrays, is_single = read_request(self.interface, obs, None, None, None, candidates)
        features = list(self.ranges.by_feature().items())
        rows = [
            dict(features[column] for column in np.flatnonzero(row))
            for row in self.ranges.outside(arrays)
        ]
        return rows[0] if is_single else rows

    def run(self, arrays: Arrays, deterministic: bool | None) -> Arrays:
        """`predict` on a batch of inputs that the `interface` has checked."""
        outputs = self._run(self._full, arrays, deterministic)
        if self.action_names:
            positions = outputs["action"] - self._first_action
            outputs["action_name"] = np.array(self.action_names, object)[positions]
        return outputs

    def _run(self, runners: Runners, arrays: Arrays, deterministic: bool | None) -> Arrays:
        draw = None if deterministic else runners.draw
        if draw is None and not deterministic and deterministic is not None:
            raise UsageError(
                "This export cannot sample. Pass deterministic=True, or export again with --sample."
            )
        for name, low, high in self._bounds:
            if (outside := (arrays[name] < low) | (arrays[name] > high)).any():
                place = tuple(np.argwhere(outside)[0])
                raise UsageError(
                    f"{name} holds {arrays[name][place]}, outside its bounds of {low[place[1:]]} "
                    f"to {high[place[1:]]}, which held throughout training. If it is a true "
                    "reading, clip it."
                )
        first = self._first_action
        if self._offered:
            assert self.manifest
            mask = arrays[names.MASK]
            if draw and (greed := self.manifest.get("greed")) is not None:
                best = best_of_any_number(self._full.best, arrays, self._offered, first)
                return explored_by_gaps(best, mask, greed, first, self._rng)
            best = best_of_any_number(runners.best, arrays, self._offered, first)
            return (
                explored(best, mask, self.manifest["epsilon"], first, self._rng) if draw else best
            )
        if draw is None:
            return as_listed(runners.best(arrays), arrays, first)
        noise = self._noise.draw(self._rng, len(next(iter(arrays.values()))))
        return as_listed(draw(arrays | noise), arrays, first)


def _kept_bounds(spaces: Spaces | None, kept: Collection[str]) -> list[tuple[str, Any, Any]]:
    """The name, lowest values and highest values of each leaf among `kept`."""
    return [
        (leaf.name, leaf.space.low, leaf.space.high)
        for leaf in (spaces.observation_layout.leaves if spaces else ())
        if leaf.name in kept
    ]


def _interface(manifest: Manifest, *, masked: bool) -> SpacesInterface:
    spaces, ranks = Spaces.from_dict(manifest["spaces"]), manifest["ranks_candidates"]
    return SpacesInterface(spaces, state_size=manifest["state_size"], masked=masked, ranks=ranks)


def _from_explore(explore: Runner, manifest: Manifest) -> Runners:
    """Both functions from `Signature.explore`, whose `best_` outputs ignore the noise."""

    def best(arrays: Arrays) -> Arrays:
        rows = len(next(iter(arrays.values())))
        noise = {name: np.full((rows, n), 0.5, np.float32) for name, n in manifest["noise"].items()}
        outputs = explore(arrays | noise)
        kept: list[str] = [name for name in ("value", "next_state", "scores") if name in outputs]
        kept += [name for name in outputs if name.startswith(names.BEST)]
        return {name.removeprefix(names.BEST): outputs[name] for name in kept}

    return Runners(best, explore)
