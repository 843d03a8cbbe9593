"""Reads the contextual bandit events of Vowpal Wabbit's DSJSON, as Azure Personalizer writes."""

import collections
import re
from typing import Any

from tfrl.errors import UsageError
from tfrl.logs import dsjson, limits
from tfrl.logs.columns import Roles
from tfrl.logs.json_table import load_lines
from tfrl.logs.table import Locator, Table, to_table

_EVENT = re.compile(rb'(?i)"(_label_cost|_label_ca|_outcomes)"\s*:')
_NUMERIC_TEXT = re.compile(r"(?i)\W*\d|(true|false|yes|no|none)$")


def holds_events(start: bytes, spec: Roles) -> bool:
    """Whether JSON Lines that begin with `start` are DSJSON, and no raw field has a role."""
    named = [name for names in spec.values() for name in names]
    return bool(_EVENT.search(start)) and not any(name.startswith("_label") for name in named)


def read_events(source: str, text: bytes, locate: Locator) -> Table:
    """One row for each event: its context, candidates, choice, probability and negated cost."""
    limits.check_json(text, locate)
    rows: list[dict[str, Any]] = []
    kept, drop_rates = [], set()
    dropped: collections.Counter[str] = collections.Counter()
    for index, line in enumerate(load_lines(text, locate)):
        event = {key.lower(): value for key, value in line.items()}
        if "_outcomes" in event or "_label_ca" in event:
            raise UsageError(
                f"{locate(index)} is a slate, a conditional or a continuous decision. Only "
                "events with one choice among actions are read."
            )
        if event.get("_skiplearn") or "_label_cost" not in event:
            dropped["marked _skipLearn" if event.get("_skiplearn") else "without a cost"] += 1
            continue
        try:
            rows.append(_row(event, event.get("c", line)))
        except (TypeError, ValueError, AttributeError, LookupError):
            raise UsageError(
                f"{locate(index)} needs a numeric _label_cost, a context c, and the chosen action "
                "as _labelIndex or _label_Action."
            ) from None
        kept.append(index)
        drop_rates.add(str(event.get("pdrop") or 0))

    def locate_row(index: int) -> str:
        return locate(kept[index])

    notes = [f"Dropped {count:,} lines {why}." for why, count in dropped.items()]
    notes.append("Read Vowpal Wabbit's events: the reward is minus the cost.")
    no_verdict = None
    if len(drop_rates) > 1:
        no_verdict = "events were dropped at different rates (pdrop), which biases every estimate"
        notes.append(f"It gives no verdict: {no_verdict}.")
    described = (
        f for row in rows for f in (row["context"], *row["candidates"]) if isinstance(f, dict)
    )
    texts = {
        item for features in described for item in features.items() if isinstance(item[1], str)
    }
    categorical = sorted({name for name, value in texts if _NUMERIC_TEXT.match(value)})
    table = to_table(rows, locate_row)
    return Table(
        source,
        table,
        locate_row,
        tuple(notes),
        tuple(categorical),
        no_verdict=no_verdict,
        layout=dsjson.LAYOUT,
    )


def _row(event: dict[str, Any], context: dict[str, Any]) -> dict[str, Any]:
    """`a` ranks the actions' numbers, from 1, with the chosen one first; `p` follows `a`."""
    number = event["_label_action"] if "_label_action" in event else event.get("a", [None])[0]
    if "_multi" in context:
        action = event["_labelindex"] if "_labelindex" in event else number - 1
    else:
        action = int(number)
    return {
        "context": dsjson.features(context),
        "candidates": dsjson.candidates(event, context),
        "action": action,
        "propensity": event.get("_label_probability", event.get("p", [None])[0]),
        "reward": 0.0 - float(event["_label_cost"]),
    }
