"""Settles which actions were on offer in every state of a log."""

import numpy as np

from tfrl.logs.actions import Actions
from tfrl.logs.episodes import NO_ROW, Links
from tfrl.logs.log import NO_ACTION


def listed_order(actions: Actions, links: Links, num_states: int) -> np.ndarray | None:
    """The order `[num_states, M]` of a constant offer of candidates, unless it is the table's."""
    if actions.table is None or not _is_constant(actions):
        return None
    offers = [offer[~_is_empty(offer)] for offer in actions.offers.values()]
    if all((offer == np.arange(actions.count)).all() for offer in offers if len(offer)):
        return None
    return _by_state(actions, links, num_states)[0]


def settle_offers(
    actions: Actions, links: Links, num_states: int
) -> tuple[np.ndarray | None, np.ndarray, list[str]]:
    """Returns the offers `[num_states, K]` (`None` if constant), the actions' slots and notes.

    Lists that the log leaves empty are filled from the neighbouring row.
    """
    if actions.slot is None:
        return None, np.zeros(len(links.row), np.int64), []
    if _is_constant(actions):
        return None, actions.chosen[links.row], []
    return _by_state(actions, links, num_states)


def _is_constant(actions: Actions) -> bool:
    return all(_is_everything(offer, actions.count) for offer in actions.offers.values())


def _by_state(
    actions: Actions, links: Links, num_states: int
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    assert actions.slot is not None
    row, next_row = links.row, links.next_row
    chosen, slot = actions.chosen[row], actions.slot[row]
    width = max(offer.shape[1] for offer in actions.offers.values())
    own, following = (
        _widened(actions.offers.get(role), len(actions.acted), width)
        for role in ("possible_actions", "possible_next_actions")
    )
    unlisted = _is_empty(own[row])
    linked = np.flatnonzero(next_row != NO_ROW)
    inherits = linked[_is_empty(own[next_row[linked]])]
    own[next_row[inherits]] = following[row[inherits]]
    alone = unlisted & ~(own[row] == chosen[:, None]).any(axis=1)
    own[row[alone]] = NO_ACTION
    own[row[alone], 0] = chosen[alone]
    slot = np.where(unlisted, np.argmax(own[row] == chosen[:, None], axis=1), slot)

    upcoming = following[row]
    upcoming[linked] = own[next_row[linked]]
    guessed = _is_empty(upcoming)
    upcoming[guessed] = own[row[guessed]]
    upcoming = np.where(links.has_next[:, None], upcoming, own[row])
    possible = _widened(own, num_states, width)
    possible[links.next_state] = upcoming
    notes = []
    if alone.any():
        notes.append(f"{alone.sum():,} rows list no possible actions: only their own is assumed.")
    guessed &= ~links.terminated & links.has_next
    if guessed.any():
        notes.append(f"{guessed.sum():,} final states list no actions: they keep the last offer.")
    return possible, slot, notes


def _is_empty(offer: np.ndarray) -> np.ndarray:
    return (offer == NO_ACTION).all(axis=1)


def _is_everything(offer: np.ndarray, count: int) -> bool:
    if offer.shape[1] != count:
        return bool(_is_empty(offer).all())
    return bool((np.sort(offer[~_is_empty(offer)], axis=1) == np.arange(count)).all())


def _widened(offer: np.ndarray | None, rows: int, width: int) -> np.ndarray:
    result = np.full((rows, width), NO_ACTION, np.int32)
    if offer is not None:
        result[: len(offer), : offer.shape[1]] = offer
    return result
