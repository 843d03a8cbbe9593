"""Measures all that a report shows."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.analysis.runs import StoredRun
from tfrl.configs.limits import read_cost_limits
from tfrl.configs.run import MAX_EPISODE_STEPS
from tfrl.errors import UsageError
from tfrl.estimators.ope import ope
from tfrl.estimators.result import OpeResult
from tfrl.models.inputs import Arrays
from tfrl.origins import origin_of
from tfrl.review.arena import Arena, open_player, player_name
from tfrl.review.explanation import Explanation
from tfrl.review.inputs import Names
from tfrl.review.logged import LoggedStates
from tfrl.review.probe import Probe
from tfrl.review.progress import Show
from tfrl.review.stage import ONLY, SAMPLE_SIZE, Stage, Turn
from tfrl.review.stress import EPISODES, Amounts, Robustness, StressTest
from tfrl.review.tape import Trace
from tfrl.serving.manifest import MAX_READABLE_CATEGORIES
from tfrl.training.evaluation import EvaluationResult


@dataclasses.dataclass(frozen=True)
class Episode:
    """One that is shown step by step. `other` is the baseline's on its seed, or the log's own."""

    title: str
    number: int
    own: Trace
    other: Trace | None
    turns: list[Turn] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Findings:
    """What could not be measured is `None` or empty.

    Attributes:
        given: The arguments that the user gave, to repeat the report with.
        played: The results of the policy and of the baseline, on the same seeds.
        estimated: From a log: a newer one if `given` has `data`, or else the run's own verdict.
        explanations: By the name of each policy. `episodes` are of the first.
        logged_action: What the log did in the states of the explanation.
    """

    agent: Any
    run: StoredRun
    given: dict[str, Any]
    baseline_name: str = "random actions"
    opponent_name: str | None = None
    played: tuple[EvaluationResult, EvaluationResult] | None = None
    estimated: OpeResult | None = None
    explanations: dict[str, Explanation] = dataclasses.field(default_factory=dict)
    episodes: list[Episode] = dataclasses.field(default_factory=list)
    robustness: Robustness | None = None
    logged_action: Arrays | None = None


def examine(agent: Any, show: Show, **given: Any) -> Findings:
    """`agent` is from `tfrl.load`, and `given` are the other arguments of `tfrl.report`."""
    record = origin_of(agent)
    given = {name: value for name, value in given.items() if value is not None}
    findings = Findings(agent, StoredRun(record["directory"]), dict(given))
    teacher = record["settings"].get("teacher")
    if "baseline" not in given and teacher and os.path.isabs(teacher) and os.path.exists(teacher):
        findings.given["baseline"] = given["baseline"] = teacher
    data, fresh = given.pop("data", None), given.pop("fresh", False)
    baseline = open_player(given.pop("baseline", None), "baseline")
    if baseline is not None and findings.given["baseline"] != "random":
        findings.baseline_name = player_name(findings.given["baseline"])
    # Given a log, a run whose environment is not at hand, such as a live system, does without.
    can_play = "env" in given or (record["has_env"] and (data is None or record["env"]))
    if "online" in record and data is None and "env" not in given:
        raise UsageError("The run learned in a live system. Give its log as data, or an env.")
    if data is not None:
        show("Judging on the log", 0)
        other = "uniform" if baseline == "random" else baseline
        findings.estimated = ope(data, agent, baseline=None if can_play else other, fresh=fresh)
    elif record["policy"] == "best" and "judgement" in record:
        findings.estimated = OpeResult.from_dict(record["judgement"])
    if can_play:
        _play(findings, "random" if baseline is None else baseline, show, **given)
        return findings
    if unused := sorted(given.keys() - {"episodes", "seed", "names"}):
        raise UsageError(f"{unused[0]} needs an environment, and the run has none. Give env.")
    if baseline is not None and data is None:
        raise UsageError(
            "The run learned from a log. To compare it with a baseline, give a newer log as data, "
            "or an environment as env."
        )
    if data is None and os.path.exists(
        own := record["log"]["reading"][record["log"]["setting"]] or ""
    ):
        data = own
    if data is not None:
        _read(findings, LoggedStates(agent, data, {}), given.get("names"), given["seed"], show)
    return findings


def _play(
    findings: Findings,
    baseline: Any,
    show: Show,
    *,
    episodes: int,
    seed: int,
    names: Names = None,
    vary: Any = None,
    noise: Amounts = None,
    bias: Amounts = None,
    delay: Amounts = None,
    cost_limits: Any = None,
    max_steps: int = MAX_EPISODE_STEPS,
    **where: Any,
) -> None:
    agent = findings.agent
    arena = dataclasses.replace(Arena.of_run(origin_of(agent), **where), max_steps=max_steps)
    if cost_limits is not None:
        arena = dataclasses.replace(arena, cost_limits=read_cost_limits(cost_limits))
    findings.opponent_name = None if arena.opponent is None else player_name(arena.opponent)
    with contextlib.ExitStack() as cleanup:
        own = Stage(agent, arena, episodes, seed, cleanup)
        other = Stage(
            baseline, own.arena_for_baseline(), episodes, seed, cleanup, role="The baseline"
        )
        faults = {"noise": noise, "bias": bias, "delay": delay}
        asked: Any = {"vary": vary, "faults": faults, "names": names, "seed": seed}
        test = StressTest(
            agent, baseline, arena, cleanup, episodes=min(episodes, EPISODES), **asked
        )
        own.watch = functools.partial(show, "Playing the policy")
        other.watch = functools.partial(show, "Playing the baseline")
        findings.played = own.play(record=True), other.play(record=True)
        seats = [name for name, seat in own.seats.items() if seat.tape.has_moved]
        findings.explanations = {x: _explained(own.probe(x, names), seed, show) for x in seats}
        for title, index in _notable(findings.played[0].returns, findings.played[0].costs).items():
            if seats and (trace := own.seats[seats[0]].tape.trace(index)):
                # With several policies, the baseline's first seat may be another agent.
                tape = next(iter(other.seats.values())).tape
                beside = tape.trace(index) if len(seats) == len(other.seats) == 1 else None
                episode = Episode(title, index, trace, beside, own.turns[index])
                findings.episodes.append(episode)
        findings.robustness = test.run(show)


def _read(findings: Findings, logged: LoggedStates, names: Names, seed: int, show: Show) -> None:
    log, (rows, states) = logged.log, logged.sample(SAMPLE_SIZE, seed)
    probe = Probe(logged.player, states, names)
    findings.explanations = {ONLY: _explained(probe, seed, show)}
    findings.logged_action = logged.logged_action(rows)
    for title, index in _notable(log.returns, {}).items() if log.lengths.max() > 1 else ():
        rows = np.flatnonzero(log.episode == index)
        states, rewards = logged.at(rows), log.reward[rows, None]
        own = Trace(states, probe.answer(states), rewards)
        other = Trace(states, logged.logged_action(rows), rewards)
        findings.episodes.append(Episode(title, index, own, other))


def _explained(probe: Probe, seed: int, show: Show) -> Explanation:
    """Numbers stand for the categories that an export hides, which may be people's addresses."""
    for index, item in enumerate(probe.inputs):
        if item.labels and max(item.labels) >= MAX_READABLE_CATEGORIES:
            numbered = {
                code: text if code < 0 else f"#{code}" for code, text in item.labels.items()
            }
            probe.inputs[index] = dataclasses.replace(item, labels=numbered)
    return Explanation(probe, seed, show)


def _notable(returns: np.ndarray, costs: Mapping[str, np.ndarray]) -> dict[str, int]:
    """The episodes with the median and the lowest return, and with the most of each cost."""
    order = np.argsort(returns, kind="stable")
    chosen = {"A typical episode": int(order[len(order) // 2]), "The lowest return": int(order[0])}
    for key, sums in costs.items():
        if sums.max() > max(sums[index] for index in chosen.values()):
            chosen[f"The most {key}"] = int(sums.argmax())
    return chosen
