"""A decision on its way to becoming a transition, and batches of those. No TensorFlow."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from tfrl.logs.outcomes import Outcome
from tfrl.online.records import ALLOWED, Records
from tfrl.spaces.batch import Batch
from tfrl.spaces.features import CANDIDATES


@dataclasses.dataclass(slots=True, eq=False)
class Step:
    """Its arrays may be nested lists, as they are after a checkpoint.

    Attributes:
        episode: A number that the steps of one episode share.
        number: Its place in that episode.
        observation: Arrays by leaf, and the mask.
        action: What was decided, as a vector in the policy's scale.
        log_prob: Of that action, if it is known.
        state: The policy's memory before the step.
        extras: What else the algorithm records as it acts.
        listed: The decision's candidates and its choice, which give a reported action its meaning.
        outcome: All that was reported, with its action and observation in the forms above.
        following: The observation of the episode's next decision.
        is_last: Whether its episode went quiet after it.
        is_overdue: Whether the time for its reward has run out.
        applied: If `action` is a raw draw, what the caller got after clipping and rounding.
    """

    id: str
    observation: dict[str, Any]
    action: list[float]
    log_prob: float | None
    state: Any
    extras: dict[str, Any]
    listed: dict[str, Any]
    episode: int = 0
    number: int = 0
    outcome: Outcome = Outcome()
    following: dict[str, Any] | None = None
    is_last: bool = False
    is_overdue: bool = False
    applied: list[float] | None = None

    @classmethod
    def of(cls, record: Mapping[str, Any], records: Records, state_size: int) -> Self:
        """From a decision's line in a journal."""
        is_choice, log_prob, applied = records.is_choice, None, None
        action = records.read_action(record["action"], record)
        if "draw" in record:
            applied, action, log_prob = action, record["draw"]["action"], record["draw"]["log_prob"]
        elif record.get("propensity"):
            log_prob = math.log(record["propensity"])
        elif record.get("log_prob") is not None:
            log_prob = record["log_prob"] + records.log_stretch
        observation = records.read_observation(record, record["action"] if is_choice else None)
        given = record.get("state") or [0] * state_size
        state = np.array(given, np.float32).reshape(state_size) if state_size else None
        extras = {"probs": record["probabilities"]} if "probabilities" in record else {}
        extras |= record.get("extras", {})
        listed = {key: record[key] for key in (CANDIDATES, "action") if CANDIDATES in record}
        return cls(
            record["id"], observation, action, log_prob, state, extras, listed, applied=applied
        )

    @property
    def has_ended(self) -> bool:
        return self.outcome.terminated or self.outcome.truncated or self.is_last

    @property
    def result(self) -> dict[str, Any] | None:
        """Its next observation. That of a decision after an end belongs to another episode."""
        outcome = self.outcome
        if outcome.next is not None:
            return outcome.next  # type: ignore[return-value]
        if outcome.terminated:
            return self.observation  # Nothing is bootstrapped from it.
        return None if outcome.truncated else self.following

    def follows(self, earlier: "Step") -> bool:
        return self.episode == earlier.episode and self.number == earlier.number + 1

    def to_data(self) -> dict[str, Any]:
        """As lists, since a checkpoint makes a file of each array."""
        own = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return _as_lists(own | {"outcome": self.outcome._asdict()})  # type: ignore[no-any-return]

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        return cls(**{**data, "outcome": Outcome(**data["outcome"])})


def batch_of_steps(
    columns: Sequence[Sequence[Step]],
    length: int,
    records: Records,
    step_info: Sequence[str],
    extras: Sequence[str],
) -> Batch:
    """`[length, N]` from N lists of steps. Rows below a shorter one are not `valid`."""
    # Filler repeats a real step, so that all its values are ones that the network knows.
    filler = columns[0][0]
    steps = [own[t] if t < len(own) else filler for t in range(length) for own in columns]
    lead, layout = (length, len(columns)), records.spaces.observation_layout
    valid = np.arange(length)[:, None] < [len(own) for own in columns]
    outcomes = [step.outcome for step in steps]

    def array(values: list[Any], dtype: Any = np.float32) -> np.ndarray:
        flat = np.array(values, dtype)
        return flat.reshape(*lead, *flat.shape[1:])

    def observed(rows: list[Any]) -> tuple[Any, np.ndarray | None]:
        leaves = [array([row[x.name] for row in rows], x.dtype) for x in layout.leaves]
        mask = array([row[ALLOWED] for row in rows], bool) if records.spaces.masked else None
        return layout.unflatten(leaves), mask

    observation, mask = observed([step.observation for step in steps])
    next_observation, next_mask = observed([step.result for step in steps])
    actions = [step.outcome.action or step.action for step in steps]
    ended = array([step.has_ended for step in steps], bool) & valid
    terminated = array([outcome.terminated for outcome in outcomes], bool) & valid
    interrupted = np.zeros(lead, bool)
    for place, own in enumerate(columns):
        goes_on = [later.follows(step) for step, later in itertools.pairwise(own)]
        goes_on += [len(own) == length] * bool(own)
        interrupted[: len(own), place] = np.logical_not(goes_on)
    interrupted &= ~ended
    return Batch(
        observation=observation,
        action=records.spaces.action_layout.unflatten(records.action_leaves(array(actions))),
        reward=array([outcome.reward or 0.0 for outcome in outcomes]) * valid,
        next_observation=next_observation,
        terminated=terminated,
        truncated=ended & ~terminated | interrupted,
        interrupted=interrupted,
        valid=valid,
        log_prob=array([step.log_prob or 0.0 for step in steps]),
        action_mask=mask,
        next_action_mask=next_mask,
        state=None if filler.state is None else array([step.state for step in steps]),
        info={
            key: array([(outcome.info or {}).get(key, 0.0) for outcome in outcomes]) * valid
            for key in step_info
        },
        extras={name: array([step.extras[name] for step in steps]) for name in extras},
    )


def _as_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_lists(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) else value
