"""One array of a space."""

import dataclasses
import functools
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from tfrl.configs.encode import Encoding
from tfrl.errors import UsageError

Path = tuple[Any, ...]
ARRAY_SPACES = (gym.Box, gym.Discrete, gym.MultiDiscrete, gym.MultiBinary)
# Whole numbers cross into compiled code as float32, which is exact up to here.
_MAX_INDEX = 2**24
_MAX_FLOAT = np.finfo(np.float32).max
# Environments write "no bound" as the largest float about as often as they write infinity.
NO_BOUND = 1e18


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One array of a space. `name` is its input or output name in an export.

    Attributes:
        encoding: What `encode` chose for it. That never changes how it is stored.
        item_axes: How many of its first axes count the items of a set: 1, or 2 for edges.
        is_precise: Whether it is held in float64, provided that it `is_measured`.
    """

    name: str
    path: Path
    space: Any
    role: str = "observation"
    encoding: Encoding | None = None
    item_axes: int = 0
    is_precise: bool = False

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(size) for size in self.space.shape)

    @functools.cached_property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def kind(self) -> str | None:
        """The kind of its `encoding`, if it has one."""
        return self.encoding.kind if self.encoding else None

    @functools.cached_property
    def is_box(self) -> bool:
        return isinstance(self.space, gym.Box)

    @functools.cached_property
    def is_image(self) -> bool:
        """Observed bytes or booleans of two to four axes, which are stored as frames."""
        is_pixels = self.is_box and self.space.dtype in (np.uint8, np.bool_)
        return is_pixels and self.role == "observation" and 2 <= len(self.shape) <= 4

    @property
    def shows_image(self) -> bool:
        """Whether the network gets it as an image."""
        return self.kind == "image" or (self.is_image and not self.kind and not self.item_axes)

    @property
    def is_measured(self) -> bool:
        """Whether it holds quantities in some unit, which a model normalises."""
        return self.is_box and self.kind in (None, "flat") and not self.shows_image

    @functools.cached_property
    def holds_codes(self) -> bool:
        """Whether its values are whole numbers within `start` and `counts`."""
        return not self.is_box or self.kind in ("embed", "symbols")

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        """The type in which tfrl holds this leaf, whatever the environment uses."""
        if not self.is_box:
            return np.dtype(np.int32)
        if self.is_image:
            return np.dtype(np.uint8)
        return np.dtype(np.float64 if self.is_precise and self.is_measured else np.float32)

    @property
    def exported_dtype(self) -> np.dtype[Any]:
        """The space's own type, unless that would round what tfrl holds in float64."""
        is_widened = self.dtype == np.float64 and self.space.dtype.kind == "f"
        return self.dtype if is_widened else np.dtype(self.space.dtype)

    @property
    def counts(self) -> np.ndarray:
        """How many values each element of a leaf of codes can take, shaped like the leaf."""
        if isinstance(self.space, gym.MultiBinary):
            return np.full(self.shape, 2)
        if self.is_box:
            return np.asarray(self.space.high.astype(np.int64) - self.start + 1)
        is_single = isinstance(self.space, gym.Discrete)
        return np.asarray(self.space.n if is_single else self.space.nvec, np.int64)

    @property
    def start(self) -> np.ndarray:
        """The lowest value of each element of a leaf of codes; 0 for any other."""
        is_coded_box = self.is_box and self.holds_codes
        lowest = self.space.low if is_coded_box else getattr(self.space, "start", 0)
        return np.broadcast_to(lowest, self.shape).astype(np.int64)

    def outside(self, values: np.ndarray) -> np.ndarray:
        """Marks the elements that `dtype` cannot hold, or that are not among its codes."""
        if not (self.holds_codes or self.is_image):
            return ~(np.abs(values) <= _MAX_FLOAT)
        start, end = (self.start, self.start + self.counts) if self.holds_codes else (0, 256)
        fractional = values.dtype.kind == "f" and np.floor(values) != values
        return np.asarray((values < start) | (values >= end) | fractional)

    def check(self) -> None:
        """Refuses a space that tfrl cannot hold, or that does not fit its `encoding`."""
        if self.size == 0:
            raise UsageError(f"The space of {self.name}, {self.space}, has no elements.")
        if self.kind == "image":
            self._check_image()
        elif self.is_box and self.holds_codes:
            bounds = np.array([self.space.low, self.space.high], np.float64)
            if not (np.all(np.abs(bounds) < _MAX_INDEX) and np.all(bounds == np.floor(bounds))):
                raise UsageError(
                    f"encode has {self.kind} for {self.name}, which needs whole numbers between "
                    f"known bounds, within {_MAX_INDEX:,}. Its space is {self.space}."
                )
        elif not self.is_box and np.any(np.abs(self.start) + self.counts > _MAX_INDEX):
            raise UsageError(
                f"The space of {self.name}, {self.space}, has values beyond {_MAX_INDEX:,}. "
                "Describe it as a Box, or split it into a MultiDiscrete."
            )

    def _check_image(self) -> None:
        axes = self.encoding.axes if self.encoding else None
        if self.item_axes:
            raise UsageError(f"encode has image for {self.name}, but a set holds no images.")
        is_pixels = isinstance(self.space, gym.Box | gym.MultiBinary)
        if not is_pixels or len(self.shape) not in ([len(axes)] if axes else [2, 3, 4]):
            raise UsageError(
                f"encode has image for {self.name}, which needs a Box of "
                f"{len(axes) if axes else '2 to 4'} axes. Its space is {self.space}."
            )


def key_of(path: Path) -> str:
    """What `encode` calls the part of an observation at `path`."""
    return ".".join(map(str, path))
