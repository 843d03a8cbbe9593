"""Return and costs in other environments and with faulty sensors, beside a baseline's."""

import contextlib
import dataclasses
import functools
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tfrl.envs.make import is_built
from tfrl.errors import UsageError
from tfrl.estimators.result import Estimate
from tfrl.review.arena import Arena
from tfrl.review.explanation import Explanation
from tfrl.review.inputs import Input, Names, describe, find
from tfrl.review.progress import Show
from tfrl.review.sensors import Fault
from tfrl.review.stage import Stage
from tfrl.training.evaluation import EvaluationResult
from tfrl.training.players import may_hide_memory

EVERY_SENSOR = "every sensor"
CONFIDENCE = 0.95
EPISODES = 40
# Noise and bias in deviations of each sensor; delay in steps.
_DEFAULTS: dict[str, Sequence[float]] = {"noise": (0.1, 0.3), "bias": (-0.3, 0.3), "delay": (1, 3)}
_ROLES = ("The policy", "The baseline")
_MAX_BIASED = 6
_MAX_DELAY = 1000

Amounts = float | Sequence[float] | Mapping[str, float | Sequence[float]] | None


@dataclasses.dataclass(frozen=True)
class Score:
    """Means over episodes, each with its 95% interval: of the return, and of each cost's sum."""

    returns: Estimate
    costs: dict[str, Estimate]
    within_limits: bool

    @classmethod
    def of(cls, result: EvaluationResult) -> Self:
        costs = {key: mean_of(sums) for key, sums in result.costs.items()}
        return cls(mean_of(result.returns), costs, result.within_limits)


@dataclasses.dataclass(frozen=True)
class Trial:
    """The policy, and any baseline, under one condition.

    Attributes:
        kind: "nominal", "argument", "noise", "bias" or "delay".
        subject: The argument, the sensor, or "every sensor".
        amount: The argument's value, a delay in steps, or a noise or a bias in the sensor's own
            units. Noise on every sensor is in deviations of each.
        gain: The policy's return less the baseline's, paired by episode.
    """

    kind: str
    subject: str
    amount: Any
    policy: Score
    baseline: Score | None
    gain: Estimate | None

    @property
    def label(self) -> str:
        return condition_label(self.kind, self.subject, self.amount)


@dataclasses.dataclass(frozen=True, repr=False)
class Robustness:
    """What `robustness` found. It prints as a table.

    Attributes:
        trials: One for each condition, with the undisturbed one first.
        episodes: How many each player played in each.
    """

    trials: list[Trial]
    cost_limits: dict[str, float]
    episodes: int

    def __repr__(self) -> str:
        header = [
            "Condition",
            "Return",
            *(f"{k} (limit {x:g})" for k, x in self.cost_limits.items()),
        ]
        if self.trials[0].baseline:
            header += ["Baseline", *(f"Baseline's {key}" for key in self.cost_limits), "Gain"]
        table = [header]
        for trial in self.trials:
            scores = filter(None, [trial.policy, trial.baseline])
            cells = [x for score in scores for x in (score.returns, *score.costs.values())]
            texts = [
                f"{x.value:.4g} ({x.low:.4g} to {x.high:.4g})" for x in (*cells, trial.gain) if x
            ]
            table.append([trial.label + " !" * (not trial.policy.within_limits), *texts])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        note = " With !, the policy is over a limit." * bool(self.cost_limits)
        return "\n".join([*lines, f"Means of {self.episodes} episodes, with 95% intervals.{note}"])


def condition_label(kind: str, subject: str, amount: Any) -> str:
    if kind in ("nominal", "argument"):
        return f"{subject} = {amount}" if subject else "As it is"
    if kind == "delay":
        return f"{subject} {amount:g} step{'s' * (amount != 1)} late"
    if kind == "bias":
        return f"{subject} reads {abs(amount):g} too {'high' if amount > 0 else 'low'}"
    if subject == EVERY_SENSOR:
        return f"{subject} with {amount * 100:g}% noise"
    return f"{subject} with noise of {amount:g}"


def mean_of(values: np.ndarray) -> Estimate:
    """With a percentile bootstrap interval. One episode gives none."""
    rng, count = np.random.default_rng(0), len(values)
    blocks = [rng.choice(values, (100, count)).mean(axis=1) for _ in range(20 * (count > 1))]
    return Estimate.from_samples(np.concatenate([[values.mean()], *blocks]), CONFIDENCE)


class StressTest:
    """Checks what is asked for, and opens the stages. `run` then plays.

    The arguments are those of `tfrl.robustness`.
    """

    def __init__(
        self,
        who: Any,
        baseline: Any,
        arena: Arena,
        cleanup: contextlib.ExitStack,
        *,
        vary: Mapping[str, Sequence[Any]] | None,
        faults: Mapping[str, Amounts],
        names: Names,
        episodes: int,
        seed: int,
    ) -> None:
        self._arena, self._cleanup, self._names = arena, cleanup, names
        self._episodes, self._seed = episodes, seed
        self._vary = _read_vary(vary)
        self._faults = {kind: _read_amounts(kind, given) for kind, given in faults.items()}
        self._delay = int(
            max((x for own in self._faults["delay"].values() for x in own), default=0)
        )
        self._players = [who] if baseline is None else [who, baseline]
        self._stages = self._open_all(arena, cleanup, [False] * len(self._players))
        # By default name, since a baseline may read fewer inputs than the policy.
        self._renaming = {
            old.name: new.name
            for spaces in (seat.tape.spaces for seat in self._stages[0].seats.values())
            for old, new in zip(
                *(describe(spaces, False, x)[0] for x in (None, names)), strict=True
            )
        }
        known = [x for own in self._sensors(self._stages[0]).values() for x in own]
        for name in {name for amounts in self._faults.values() for name in amounts} - {None}:
            find(known, str(name), "sensor")
        for name, values in self._vary.items():
            # A mistaken argument should fail before the long work.
            with contextlib.ExitStack() as trial:
                Stage("random", arena.with_arguments({name: values[0]}), 1, seed, trial)

    def run(self, show: Show) -> Robustness:
        first, results = self._stages[0], []
        for stage in self._stages:
            stage.watch = functools.partial(show, "Playing undisturbed")
            results.append(stage.play(record=stage is first))
        trials = [_trial("nominal", "", None, results)]
        conditions: list[tuple[str, str, Any, Any]] = [
            *(("argument", name, x, None) for name, values in self._vary.items() for x in values),
            *self._sensor_conditions(first, show),
        ]
        stages = list(map(self._quickest, self._stages, results))
        for index, (kind, subject, amount, sizes) in enumerate(conditions):
            label = (
                f"Trial {index + 1} of {len(conditions)}, {condition_label(kind, subject, amount)}"
            )
            with contextlib.ExitStack() as cleanup:
                results, playing = [], stages
                if sizes is None:
                    arena = self._arena.with_arguments({subject: amount})
                    playing = self._open_all(arena, cleanup, [x.side_by_side for x in stages])
                for stage in playing:
                    stage.watch = functools.partial(show, label)
                    results.append(stage.play(sizes and _faults(kind, sizes, self._sensors(stage))))
            trials.append(_trial(kind, subject, amount, results))
        return Robustness(trials, dict(self._arena.cost_limits), self._episodes)

    def _open_all(
        self, arena: Arena, cleanup: contextlib.ExitStack, side_by_side: Sequence[bool]
    ) -> list[Stage]:
        """The policy's stage, and then any baseline's."""
        stages: list[Stage] = []
        for who, role, is_wide in zip(self._players, _ROLES, side_by_side, strict=False):
            stages.append(self._open(who, role, arena, cleanup, is_wide))
            arena = stages[0].arena_for_baseline()
        return stages

    def _open(
        self, who: Any, role: str, arena: Arena, cleanup: contextlib.ExitStack, side_by_side: bool
    ) -> Stage:
        options: Any = {"role": role, "longest_delay": self._delay, "side_by_side": side_by_side}
        return Stage(who, arena, self._episodes, self._seed, cleanup, **options)

    def _quickest(self, stage: Stage, result: EvaluationResult) -> Stage:
        """Episodes are many times faster side by side. A function may, if it scores the same."""
        if not may_hide_memory(stage.who) or is_built(self._arena.env):
            return stage
        wide = self._open(stage.who, stage.role, stage.arena, self._cleanup, True)
        again = wide.play()
        pairs = (
            (again.returns, result.returns),
            *zip(again.costs.values(), result.costs.values(), strict=True),
        )
        # Equal returns prove nothing where all episodes have the same one.
        is_same = np.ptp(result.returns) and all(np.array_equal(*pair) for pair in pairs)
        return wide if is_same else stage

    def _sensors(self, stage: Stage) -> dict[str, list[Input]]:
        return {
            name: [
                dataclasses.replace(x, name=self._renaming.get(x.name, x.name))
                for x in seat.sensors.inputs
            ]
            for name, seat in stage.seats.items()
        }

    def _sensor_conditions(
        self, stage: Stage, show: Show
    ) -> Iterator[tuple[str, str, float, dict[str, float]]]:
        """Each one's kind, subject and amount, and its size for each sensor that it touches."""
        deviation: dict[str, float] = {}
        share: dict[str, float] = {}
        for seat, sensors in self._sensors(stage).items():
            if not (sensors and stage.seats[seat].tape.has_moved):
                continue
            states = stage.seats[seat].tape.states()
            deviation |= {x.name: own for x in sensors if (own := float(x.numbers(states).std()))}
            if self._faults["bias"].get(None):
                probe = stage.probe(seat, self._names)
                share |= Explanation(probe, 0, show).importance if probe.is_repeatable() else {}
        read = [name for name in deviation if share.get(name, 1)]
        weightiest = sorted(read, key=lambda name: -share.get(name, 1))[:_MAX_BIASED]
        for kind, by_sensor in self._faults.items():
            for name, amounts in by_sensor.items():
                if name is not None:
                    yield from ((kind, name, x, {name: x}) for x in amounts)
                elif kind == "bias":
                    for sensor in weightiest:
                        # Rounded to a size that a person would have chosen.
                        sizes = (float(f"{x * deviation[sensor]:.2g}") for x in amounts)
                        yield from ((kind, sensor, x, {sensor: x}) for x in sizes)
                elif deviation:
                    unit = deviation if kind == "noise" else dict.fromkeys(deviation, 1.0)
                    for x in amounts:
                        yield kind, EVERY_SENSOR, x, {k: x * size for k, size in unit.items()}


def _faults(
    kind: str, sizes: Mapping[str, float], sensors: Mapping[str, list[Input]]
) -> dict[str, Fault]:
    """By seat, for those that have any of the sensors."""
    amounts = {
        seat: {index: sizes[x.name] for index, x in enumerate(own) if x.name in sizes}
        for seat, own in sensors.items()
    }
    return {seat: Fault(kind, own) for seat, own in amounts.items() if own}


def _trial(kind: str, subject: str, amount: Any, results: list[EvaluationResult]) -> Trial:
    own, *other = results
    baseline = Score.of(other[0]) if other else None
    gain = mean_of(own.returns - other[0].returns) if other else None
    return Trial(kind, subject, amount, Score.of(own), baseline, gain)


def _read_vary(vary: Any) -> dict[str, list[Any]]:
    vary = {} if vary is None else vary
    if not isinstance(vary, Mapping) or not all(
        isinstance(values, list | tuple | range | np.ndarray) and len(values)
        for values in vary.values()
    ):
        raise UsageError(
            "vary must map arguments of the environment to lists of values, as in "
            f"{{'g': [8, 12]}}; got {vary!r:.80}."
        )
    return {k: x.tolist() if isinstance(x, np.ndarray) else list(x) for k, x in vary.items()}


def _read_amounts(kind: str, given: Amounts) -> dict[str | None, list[float]]:
    """By sensor, or under `None` if none is named."""
    given = _DEFAULTS[kind] if given is None else given
    read: dict[str | None, list[float]] = {}
    for name, amounts in given.items() if isinstance(given, Mapping) else [(None, given)]:
        read[name] = list(amounts) if np.ndim(amounts) else [amounts]  # type: ignore[arg-type, list-item]
        for x in read[name]:
            is_number = isinstance(x, numbers.Real) and np.isfinite(x)
            if not is_number or (kind != "bias" and x < 0):
                least = "" if kind == "bias" else " of at least 0"
                raise UsageError(f"{kind} must hold finite numbers{least}, got {x!r}.")
            if kind == "delay" and (x % 1 or x > _MAX_DELAY):
                raise UsageError(f"delay must hold whole steps, at most {_MAX_DELAY:,}; got {x}.")
    return read
