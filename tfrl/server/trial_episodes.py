"""Follows episodes from their decisions and reports, and sums those that belong to a trial."""

import collections
import copy
import dataclasses
import time
from collections.abc import Collection

from tfrl.configs.online import OnlineConfig
from tfrl.logs.outcomes import Outcome, counts_as_zero
from tfrl.server.verdicts import Results

# Decisions and episodes in memory. Beyond it, the oldest episode is closed as if it were quiet.
MAX_HELD = 1_000_000
_NOTHING = Outcome()


@dataclasses.dataclass(slots=True, eq=False)
class _Episode:
    """One with a `number` belongs to the trial. Of any other, only the last decision is kept.

    Attributes:
        touched: The time of its last decision, and then that of its end.
        lacking: How many of its decisions have no reward.
        sums: Its return and its costs, once it is settled, unless it is left out.
    """

    name: str | None
    version: int
    number: int | None
    started: float
    touched: float = 0.0
    outcomes: dict[str, Outcome] = dataclasses.field(default_factory=dict)
    lacking: int = 0
    is_settled: bool = False
    sums: tuple[float, dict[str, float]] | None = None


class TrialEpisodes:
    """An episode is settled once it has ended and has all its rewards, or has waited long enough.

    Attributes:
        results: By version, of the episodes that began before any that is still unsettled.
            Taking the first to finish would favour short ones.
        early: By version, of all settled episodes.
        counted: The number of the first episode that is not in `results`.
        next_number: That of the next episode to join the trial.
        unsettled: How many of the trial's episodes are not in `early`.
        left_out: How many were passed over for a missing reward.
        are_gains: Whether every reward so far was above 0.
    """

    def __init__(self, waiting: OnlineConfig) -> None:
        self._waiting = waiting
        self._costs: Collection[str] = ()
        self.results: dict[int, Results] = {}
        self.early: dict[int, Results] = {}
        self.counted = self.next_number = self.unsettled = self.left_out = 0
        self.are_gains, self._latest = True, time.time()
        self._by_decision: dict[str, _Episode] = {}
        # Each has its oldest first: by the last decision, by the end, and by the start.
        self._open: collections.OrderedDict[str, _Episode] = collections.OrderedDict()
        self._ended: collections.OrderedDict[_Episode, None] = collections.OrderedDict()
        self._queue: collections.deque[_Episode] = collections.deque()

    def restart(self, results: dict[int, Results], costs: Collection[str] = ()) -> None:
        """Begins a trial of the versions in `results`, or none. Open episodes stay out of it."""
        for episode in self._queue:
            if self._open.get(episode.name or "") is episode:
                self._forget(episode, [*episode.outcomes][:-1])
            else:
                self._forget(episode, [*episode.outcomes])
            episode.number = None
        self._queue.clear()
        self._ended.clear()
        self.results, self.early, self._costs = results, copy.deepcopy(results), costs
        self.counted, self.unsettled, self.left_out = self.next_number, 0, 0

    @property
    def needed_since(self) -> float:
        """The decisions and reports from this time on, with `results`, give all that is here."""
        starts = [self._queue[0].started] if self._queue else []
        return min([self._latest, *starts, *([_first(self._open).touched] if self._open else [])])

    def is_open(self, name: str | None) -> bool:
        return name in self._open

    def version_in_trial(self, name: str) -> int | None:
        """The version that plays this open episode, if it belongs to the trial."""
        episode = self._open[name]
        return None if episode.number is None else episode.version

    def decided(
        self, decision: str, name: str | None, version: int, number: int | None, now: float
    ) -> None:
        """Takes in a decision. The first one of an episode that joins the trial has a `number`."""
        episode, self._latest = self._open.get(name or ""), now
        if number is not None:
            self.next_number = max(self.next_number, number + 1)
        if number is not None and number >= self.counted and version in self.results:
            if episode:
                self._close(episode, now)
            episode = _Episode(name, version, number, now)
            self._queue.append(episode)
            self.unsettled += 1
        elif name is None:
            return
        elif episode is None:
            episode = _Episode(name, version, None, now)
        elif episode.number is None:
            self._forget(episode, [*episode.outcomes])
        episode.outcomes[decision], self._by_decision[decision] = _NOTHING, episode
        episode.touched = now
        episode.lacking += 1
        if name is None:
            self._ended[episode] = None
        else:
            self._open[name] = episode
            self._open.move_to_end(name)

    def reported(self, decision: str, report: Outcome, now: float) -> None:
        self.are_gains &= report.reward is None or report.reward > 0
        if (episode := self._by_decision.get(decision)) is None:
            return
        before = episode.outcomes[decision]
        episode.outcomes[decision] = before.then(report._replace(action=None, next=None))
        episode.lacking -= before.reward is None and report.reward is not None
        if report.terminated or report.truncated:
            self._end_at(decision, episode, now)
        if episode in self._ended and not episode.lacking:
            self._settle(episode)

    def expire(self, now: float) -> None:
        """Closes the episodes that have gone quiet, and settles those whose rewards are overdue."""
        waiting = self._waiting
        while self._open and _first(self._open).touched < now - waiting.episode_timeout:
            quiet = _first(self._open)
            self._close(quiet, quiet.touched)
        while self._ended and next(iter(self._ended)).touched < now - waiting.reward_timeout:
            self._settle(next(iter(self._ended)))
        while len(self._by_decision) + len(self._queue) > MAX_HELD:
            oldest = self._queue[0] if len(self._open) < MAX_HELD / 2 and self._queue else None
            oldest = oldest or _first(self._open)
            self._close(oldest, now)
            if oldest in self._ended:
                self._settle(oldest)

    def _end_at(self, last: str, episode: _Episode, now: float) -> None:
        """Decisions after the `last` belong to the next episode, whose version was not drawn."""
        later = []
        for decision in reversed(episode.outcomes):
            if decision == last:
                break
            later.append(decision)
        goes_on = later and self._open.get(episode.name or "") is episode
        self._forget(episode, later)
        self._close(episode, now)
        if goes_on:
            self.decided(later[0], episode.name, episode.version, None, now)

    def _close(self, episode: _Episode, now: float) -> None:
        if self._open.get(episode.name or "") is not episode:
            return
        del self._open[episode.name or ""]
        if episode.number is None:
            return self._forget(episode, [*episode.outcomes])
        episode.touched, self._ended[episode] = now, None
        if not episode.lacking:
            self._settle(episode)

    def _settle(self, episode: _Episode) -> None:
        outcomes = episode.outcomes.values()
        if not episode.lacking or counts_as_zero(self._waiting.missing_reward, self.are_gains):
            infos = [outcome.info for outcome in outcomes if outcome.info]
            costs = {name: sum(info.get(name, 0.0) for info in infos) for name in self._costs}
            episode.sums = sum(outcome.reward or 0.0 for outcome in outcomes), costs
            self.early[episode.version].add(*episode.sums)
        self._forget(episode, [*episode.outcomes])
        del self._ended[episode]
        episode.is_settled = True
        self.unsettled -= 1
        while self._queue and self._queue[0].is_settled:
            done = self._queue.popleft()
            self.counted = (done.number or 0) + 1
            if done.sums:
                self.results[done.version].add(*done.sums)
            else:
                self.left_out += 1

    def _forget(self, episode: _Episode, decisions: list[str]) -> None:
        for decision in decisions:
            episode.lacking -= episode.outcomes.pop(decision).reward is None
            del self._by_decision[decision]


def _first(episodes: collections.OrderedDict[str, _Episode]) -> _Episode:
    return next(iter(episodes.values()))
