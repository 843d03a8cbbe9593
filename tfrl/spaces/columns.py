"""A batch's transitions as named arrays, which can be cut, joined and stored."""

from collections.abc import Mapping
from typing import Any

from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces

Columns = dict[str, Any]
_INFO = "info/"
_PLAIN = ("reward", "terminated", "truncated", "valid", "action_mask", "next_action_mask")


def columns_of(spaces: Spaces, batch: Batch) -> Columns:
    """All that a replay keeps of `batch`. A leaf is named as in `next_observation/<its name>`."""
    columns = {name: getattr(batch, name) for name in _PLAIN if getattr(batch, name) is not None}
    for field, layout in _layouts(spaces).items():
        leaves = zip(layout.names, layout.flatten(getattr(batch, field)), strict=True)
        columns |= {f"{field}/{name}": leaf for name, leaf in leaves}
    return columns | {_INFO + key: values for key, values in batch.info.items()}


def batch_of(spaces: Spaces, columns: Mapping[str, Any]) -> Batch:
    """The reverse of `columns_of`, without `log_prob`."""
    nested = {
        field: layout.unflatten([columns[f"{field}/{name}"] for name in layout.names])
        for field, layout in _layouts(spaces).items()
    }
    plain: Columns = {name: columns.get(name) for name in _PLAIN}
    info = {k.removeprefix(_INFO): part for k, part in columns.items() if k.startswith(_INFO)}
    return Batch(**nested, **plain, info=info, log_prob=None)


def _layouts(spaces: Spaces) -> dict[str, Any]:
    observed = spaces.observation_layout
    return {"observation": observed, "next_observation": observed, "action": spaces.action_layout}
