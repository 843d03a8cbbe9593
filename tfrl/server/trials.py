"""Gives a new version a share of the episodes, and then promotes it or rolls it back."""

import dataclasses
import logging
import random
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.configs.online import OnlineConfig
from tfrl.errors import UsageError
from tfrl.logs.outcomes import Outcome, read_report
from tfrl.models.inputs import Arrays
from tfrl.server.instances import copied
from tfrl.server.servable import Draft, Servable
from tfrl.server.trial_episodes import TrialEpisodes
from tfrl.server.verdicts import (
    PROMOTED,
    ROLLED_BACK,
    Results,
    Verdict,
    cost_intervals,
    gain_interval,
    judge,
)

UNDECIDED = "undecided"
# The field that numbers an episode of a trial, in the line of its first decision.
_NUMBER = "trial_episode"
# The episodes that a version is sure to get. It doubles whenever that was not enough.
_FIRST_PATIENCE = 50
# So few episodes may be missing from a verdict.
_NEGLIGIBLE_SHARE = 0.05
_MAX_HISTORY, _DECISIONS_UNTIL_WARNING = 1000, 100_000
_logger = logging.getLogger("tfrl")


class Trials:
    """The current version, and a candidate that plays `share` of the new episodes.

    Only the event loop calls it.

    Attributes:
        history: How each version's trial ended, the oldest first.
    """

    def __init__(
        self, current: Servable, share: float, waiting: OnlineConfig, seed: int | None = None
    ) -> None:
        self.current, self._share, self._waiting = current, share, waiting
        self.candidate: Servable | None = None
        self.history: list[dict[str, Any]] = []
        self._episodes, self._patience = TrialEpisodes(waiting), _FIRST_PATIENCE
        self._rng, self._bystanders, self._has_asked = random.Random(seed), 0, False
        self._note(current, Verdict(PROMOTED, "it was the first"))

    @property
    def loaded(self) -> tuple[Servable, ...]:
        return (self.current, self.candidate) if self.candidate else (self.current,)

    def predict(self, signature_name: str, instances: list[Any], named: Servable | None) -> Arrays:
        """Each instance's answer from its episode's version, or from the one that was `named`."""
        servable, candidate = named or self.current, None if named else self.candidate
        copies = copied(instances) if candidate else []
        draft = servable.draft(signature_name, instances)
        if not (candidate and draft.records):
            return self._commit(servable, draft, ())
        tried, first = self._assign([record["episode"] for record in draft.records], candidate)
        if not tried:
            return self._commit(servable, draft, first)
        try:
            other = candidate.draft(signature_name, copies)
        except UsageError as error:
            self._finish(Verdict(ROLLED_BACK, f"it refused what the other answered: {error}"))
            return self._commit(servable, draft, ())
        if len(tried) == len(instances):
            return self._commit(candidate, other, first)
        parts = []
        rest = sorted({*range(len(instances))} - {*tried})
        for own, whole, rows in ((servable, draft, rest), (candidate, other, tried)):
            places = [place for place, row in enumerate(rows) if row in first]
            parts.append((rows, self._commit(own, whole.only(rows), places)))
        return _interleaved(parts, len(instances))

    def reported(self, reports: Iterable[tuple[str, Outcome]]) -> None:
        now = time.time()
        for decision, outcome in reports:
            self._episodes.reported(decision, outcome, now)

    def advance(self, newest: Servable) -> None:
        """Ends the trial if it can be judged, and begins one for `newest` if that has had none."""
        self._episodes.expire(time.time())
        if self.candidate and (verdict := self._verdict()):
            self._finish(verdict)
        if self.candidate and self.candidate.id == newest.id:
            return
        known = [past["outcome"] for past in self.history if past["id"] == newest.id]
        if known and self.candidate:
            self._finish(Verdict(UNDECIDED, "its export was taken back"))
        if known[-1:] == [PROMOTED] and newest.id != self.current.id:
            self.current = newest
            _logger.info("Version %d was put back, and takes over again.", newest.version)
        if known:
            return
        if self.candidate and self._results()[0].returns.count >= self._patience:
            self._patience *= 2
            self._finish(Verdict(UNDECIDED, f"version {newest.version} is waiting"))
        if self.candidate is None and newest.version == self.current.version:
            self._note(newest, Verdict(UNDECIDED, "it has the current version's number"))
        elif self.candidate is None:
            self._begin(newest, Results(), Results())
            _logger.info(
                "Version %d plays %g%% of new episodes.", newest.version, 100 * self._share
            )

    def summary(self) -> dict[str, Any]:
        """For the route /trial."""
        history = [{k: v for k, v in past.items() if k != "id"} for past in self.history]
        trial = None
        if self.candidate:
            (new, current), limits = self._results(), self.candidate.cost_limits
            gain = gain_interval(new.returns, current.returns)
            trial = {
                "version": self.candidate.version,
                "share": self._share,
                "episodes": [new.returns.count, current.returns.count],
                "unsettled": self._episodes.unsettled,
                "left_out": self._episodes.left_out,
                "gain": gain and list(gain),
                "costs": {
                    k: x and list(x) for k, x in cost_intervals(new, current, limits).items()
                },
            }
        return {"current": self.current.version, "trial": trial, "history": history}

    def state(self, folder: Path) -> dict[str, Any]:
        """Plain data for `restore`. The versions were loaded from copies in `folder`."""
        episodes = self._episodes
        return {
            "copies": [own.path.relative_to(folder).as_posix() for own in self.loaded],
            "current": self.current.id,
            "history": list(self.history),
            "patience": self._patience,
            "results": [*map(dataclasses.asdict, self._results())] if self.candidate else None,
            "counted": episodes.counted,
            "left_out": episodes.left_out,
            "are_gains": episodes.are_gains,
            "needed_since": episodes.needed_since,
        }

    def restore(
        self,
        state: Mapping[str, Any],
        loaded: list[Servable],
        lines_since: Callable[[float], Iterable[tuple[bool, Mapping[str, Any]]]],
    ) -> None:
        """Goes on from a `state` and its `loaded` copies. The log gives the episodes under way.

        `lines_since(time)` yields its lines in order, each after whether it is a report.
        """
        episodes, self.current = self._episodes, loaded[0]
        self.history, self._patience = state["history"], state["patience"]
        episodes.next_number, episodes.are_gains = state["counted"], state["are_gains"]
        if state["results"]:
            self._begin(loaded[1], *map(Results.from_dict, state["results"]))
            episodes.left_out = state["left_out"]
        for is_report, line in lines_since(state["needed_since"]):
            now = line["time"]
            if is_report:
                fields = {name: value for name, value in line.items() if name != "time"}
                episodes.reported(*read_report(fields), now)
            else:
                name, number = line.get("episode"), line.get(_NUMBER)
                episodes.decided(line["id"], name, line["version"], number, now)
            episodes.expire(now)

    def _assign(self, names: list[str | None], candidate: Servable) -> tuple[list[int], set[int]]:
        """The rows that the candidate plays, and those that begin an episode."""
        tried, first, drawn = [], set(), dict[str | None, bool]()
        for row, name in enumerate(names):
            if name is not None and self._episodes.is_open(name):
                drawn[name] = self._episodes.version_in_trial(name) == candidate.version
            elif name is None or name not in drawn:
                drawn[name] = self._rng.random() < self._share
                first.add(row)
            if drawn[name]:
                tried.append(row)
        before, self._bystanders = self._bystanders, 0 if first else self._bystanders + len(names)
        if before < _DECISIONS_UNTIL_WARNING <= self._bystanders:
            _logger.warning(
                "No episode has begun for %d decisions, so the trial cannot go on. Give each "
                "episode an id of its own, or report its end before its id is used again.",
                _DECISIONS_UNTIL_WARNING,
            )
        return tried, first

    def _commit(self, servable: Servable, draft: Draft, first: Iterable[int]) -> Arrays:
        """Logs the `draft`, whose rows `first` begin episodes of the trial."""
        episodes, records = self._episodes, draft.records
        for number, row in enumerate(sorted(first), episodes.next_number):
            records[row][_NUMBER] = number
        now, reply = time.time(), servable.commit(draft)
        ids = [*reply.get("id", ())]
        if self.current.teacher and servable is not self.current:
            # It was asked too, and must forget these episodes when they end.
            self.current.teacher.decided(ids, records)
        for decision, record in zip(ids, records, strict=True):
            episodes.decided(
                decision, record["episode"], servable.version, record.get(_NUMBER), now
            )
        return reply

    def _results(self, *, early: bool = False) -> tuple[Results, Results]:
        """The candidate's, and the current version's."""
        assert self.candidate
        results = self._episodes.early if early else self._episodes.results
        return results[self.candidate.version], results[self.current.version]

    def _verdict(self) -> Verdict | None:
        assert self.candidate
        episodes, limits = self._episodes, self.candidate.cost_limits
        results, early = self._results(), self._results(early=True)
        # One lost report must not keep a bad version in service until it times out.
        if episodes.unsettled <= _NEGLIGIBLE_SHARE * sum(own.returns.count for own in early):
            verdict = judge(*early, limits)
            if verdict and verdict.outcome == ROLLED_BACK:
                return verdict
        verdict = judge(*results, limits)
        is_doubtful = self._waiting.missing_reward is None and (
            episodes.left_out > _NEGLIGIBLE_SHARE * sum(own.returns.count for own in results)
        )
        if not (verdict and verdict.outcome == PROMOTED and is_doubtful):
            return verdict
        if not self._has_asked:
            _logger.warning(
                "Version %d is not promoted, since %d episodes lack a reward. Give "
                "--missing_reward=zero if such a decision earned 0, or --missing_reward=unknown "
                "if its reward was lost.",
                *(self.candidate.version, episodes.left_out),
            )
        self._has_asked = True
        return None

    def _begin(self, candidate: Servable, new: Results, current: Results) -> None:
        self.candidate, self._has_asked = candidate, False
        results = {candidate.version: new, self.current.version: current}
        self._episodes.restart(results, candidate.cost_limits)

    def _finish(self, verdict: Verdict) -> None:
        assert self.candidate
        self._note(self.candidate, verdict, self._results(early=True)[0].returns.count)
        if verdict.outcome == PROMOTED:
            self.current = self.candidate
        self.candidate = None
        self._episodes.restart({})

    def _note(self, servable: Servable, verdict: Verdict, episodes: int = 0) -> None:
        if self.history:
            _logger.info("Version %d is %s: %s.", servable.version, *verdict)
        past = {"version": servable.version, "id": servable.id, "episodes": episodes}
        self.history = [*self.history[-_MAX_HISTORY:], past | verdict._asdict()]


def _interleaved(parts: list[tuple[list[int], Arrays]], count: int) -> Arrays:
    """One reply from those for some rows each. It has the outputs that all of them have."""
    shared = [name for name in parts[0][1] if all(name in reply for _, reply in parts)]
    merged = {name: np.empty(count, object) for name in shared}
    for rows, reply in parts:
        for name in shared:
            for row, value in zip(rows, reply[name].tolist(), strict=True):
                merged[name][row] = value
    return merged
