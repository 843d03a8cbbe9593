"""Joins decisions with their outcomes, by the rules of `tfrl.logs.outcomes`. No TensorFlow.

Time is that of the records, so reading a journal again gives the same steps in the same order.
"""

import collections
import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfrl.configs.online import OnlineConfig
from tfrl.logs.outcomes import Outcome, counts_as_zero
from tfrl.online.steps import Step

_QUIET = (
    "An episode was closed after %s seconds without a decision, and its last step has no result. "
    "End episodes with terminated or truncated, or raise episode_timeout."
)
_MISSING = (
    "A step had no reward%s after %s seconds, and is left out. Give missing_reward=zero if such "
    "steps earned 0, missing_reward=unknown if they did not, or a longer reward_timeout."
)


@dataclasses.dataclass(slots=True)
class Episode:
    """Decisions that follow each other.

    Attributes:
        name: The caller's id for it.
        time: Of its latest decision.
        last: That decision's id.
        memory: What the policy kept after that decision.
        decisions: How many it has had.
        total: The return of the steps that were handed on, and `length` their number.
        costs: Their sums of the `summed` keys of `info`.
        steps: The others, in order.
        advice: The memory of a teacher that labels its steps. No checkpoint holds it.
    """

    number: int
    name: str | None
    time: float = 0.0
    last: str = ""
    memory: Any = None
    decisions: int = 0
    total: float = 0.0
    length: int = 0
    costs: dict[str, float] = dataclasses.field(default_factory=dict)
    steps: collections.deque[Step] = dataclasses.field(default_factory=collections.deque)
    advice: Any = None


class Ledger:
    """Holds each step until it and the earlier ones of its episode are settled, then hands it on.

    Args:
        step_info: The keys of `info` that a step needs beside its reward.
        summed: Those of them that are summed over each episode.
        needs_reward: False for an algorithm that only imitates.
        settle: Takes each step, and whether it has all that a transition needs.
        finish: Takes an episode's return, its length and its last `info`.

    Attributes:
        open: The episodes that may have another decision, by name, the longest quiet first.
    """

    def __init__(
        self,
        config: OnlineConfig,
        step_info: Sequence[str],
        summed: Sequence[str],
        needs_reward: bool,
        settle: Callable[[Step, bool], None],
        finish: Callable[[float, int, Mapping[str, float]], None],
    ) -> None:
        self._config, self._step_info, self._needs_reward = config, set(step_info), needs_reward
        self._summed, self._settle, self._finish = summed, settle, finish
        self.open: collections.OrderedDict[str, Episode] = collections.OrderedDict()
        self._by_last: dict[str, Episode] = {}
        self._waiting: dict[str, tuple[Step, Episode]] = {}
        # When each waiting step had all but its reward, the earliest first.
        self._since: collections.OrderedDict[str, float] = collections.OrderedDict()
        # Where only gains are reported, decisions that stand alone go on in order. Otherwise the
        # newest that are learned from would all be gains.
        self._alone, self._episodes = Episode(0, None), 1
        self._now, self._has_only_gains = 0.0, True
        self._warned: set[str] = set()

    def __len__(self) -> int:
        return len(self._waiting)

    def decided(self, step: Step, name: str | None, time: float, memory: Any) -> None:
        """Takes a decision of the episode `name`, or one that stands alone."""
        self._now = max(self._now, time)
        self._expire()  # First, since this decision's own episode may be one that went quiet.
        if name is None:
            episode = self._alone if self._missing_is_zero else self._new_episode(None)
            step.outcome = Outcome(terminated=True)
        else:
            episode = self.open[name] = (
                self.open.pop(name) if name in self.open else self._new_episode(name)
            )
            self._by_last.pop(episode.last, None)
            self._by_last[step.id] = episode
            if episode.steps:
                episode.steps[-1].following = step.observation
                self._start_clock(episode.steps[-1])
        step.episode, step.number = episode.number, episode.decisions
        episode.time, episode.last, episode.memory = self._now, step.id, memory
        episode.decisions += 1
        episode.steps.append(step)
        self._waiting[step.id] = step, episode
        self._start_clock(step)
        self._hand_on(episode)

    def waiting(self, decision: str) -> Step | None:
        return self._waiting.get(decision, (None,))[0]

    def reported(self, decision: str, report: Outcome, time: float) -> None:
        """Takes a report of any decision, also of one whose step was handed on."""
        self._now = max(self._now, time)
        self._has_only_gains &= report.reward is None or report.reward > 0
        if (report.terminated or report.truncated) and decision in self._by_last:
            self._close(self._by_last[decision])
        if decision in self._waiting:
            step, episode = self._waiting[decision]
            step.outcome = step.outcome.then(report)
            self._start_clock(step)
            self._hand_on(episode)
        self._expire()

    def state_dict(self) -> dict[str, Any]:
        episodes = [self._alone, *self.open.values(), *(x for _, x in self._waiting.values())]
        return {
            "episodes": [_as_data(episode) for episode in {x.number: x for x in episodes}.values()],
            "open": len(self.open),
            "since": list(self._since.items()),
            "own": [self._episodes, self._now, self._has_only_gains],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        episodes = [
            Episode(**{**data, "steps": collections.deque(map(Step.from_data, data["steps"]))})
            for data in state["episodes"]
        ]
        self._alone, still_open = episodes[0], episodes[1 : 1 + state["open"]]
        self.open = collections.OrderedDict((str(x.name), x) for x in still_open)
        self._by_last = {episode.last: episode for episode in still_open}
        self._waiting = {step.id: (step, x) for x in episodes for step in x.steps}
        self._since = collections.OrderedDict(state["since"])
        self._episodes, self._now, self._has_only_gains = state["own"]

    @property
    def _missing_is_zero(self) -> bool:
        return counts_as_zero(self._config.missing_reward, self._has_only_gains)

    def _new_episode(self, name: str | None) -> Episode:
        self._episodes += 1
        return Episode(self._episodes - 1, name)

    def _start_clock(self, step: Step) -> None:
        if step.has_ended or step.result is not None:
            self._since.setdefault(step.id, self._now)

    def _close(self, episode: Episode) -> None:
        del self.open[str(episode.name)], self._by_last[episode.last]
        if not episode.steps:  # Its last step came with its result, and has gone on.
            self._end(episode, {})

    def _end(self, episode: Episode, info: Mapping[str, float]) -> None:
        self._finish(episode.total, episode.length, {**info, **episode.costs})
        episode.total, episode.length, episode.costs = 0.0, 0, {}

    def _hand_on(self, episode: Episode) -> None:
        while episode.steps and episode.steps[0].id in self._since:
            step = episode.steps[0]
            outcome, info = step.outcome, step.outcome.info or {}
            has_reward = outcome.reward is not None or not self._needs_reward
            is_told = has_reward and self._step_info.issubset(info)
            if not (is_told or step.is_overdue):
                return
            episode.steps.popleft()
            del self._waiting[step.id], self._since[step.id]
            is_known = is_told or self._missing_is_zero
            if not is_known and self._config.missing_reward is None:
                self._warn(_MISSING, " or info" * has_reward, f"{self._config.reward_timeout:,g}")
            self._settle(step, is_known and step.result is not None)
            episode.total += outcome.reward or 0.0
            episode.length += 1
            for key in self._summed:
                episode.costs[key] = episode.costs.get(key, 0.0) + info.get(key, 0.0)
            # An id whose episode has ended begins another, however late that end is told.
            if step.has_ended:
                self._end(episode, info)

    def _expire(self) -> None:
        config = self._config
        while self.open:
            episode = next(iter(self.open.values()))
            if episode.time + config.episode_timeout > self._now:
                break
            self._close(episode)
            if episode.steps:
                last = episode.steps[-1]
                last.is_last = True
                if last.result is None:
                    self._warn(_QUIET, f"{config.episode_timeout:,g}")
                self._start_clock(last)
                self._hand_on(episode)
        while self._since:
            decision, since = next(iter(self._since.items()))
            if since + config.reward_timeout > self._now:
                break
            # Its episode's earlier steps began to wait before it, so they have gone on.
            step, episode = self._waiting[decision]
            step.is_overdue = True
            self._hand_on(episode)

    def _warn(self, message: str, *values: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            logging.getLogger("tfrl").warning(message, *values)


def _as_data(episode: Episode) -> dict[str, Any]:
    own = {field.name: getattr(episode, field.name) for field in dataclasses.fields(episode)}
    steps = [step.to_data() for step in episode.steps]
    return own | {"steps": steps, "costs": dict(episode.costs), "advice": None}
