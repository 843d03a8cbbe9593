"""What an agent needs to know about an environment."""

import copy
import functools
import math
from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np
from gymnasium import spaces as gym

from tfrl.configs.encode import WHOLE, read_encode
from tfrl.errors import UsageError, suggest
from tfrl.formats import FORMAT_VERSION
from tfrl.formats.spaces import upgrade_spaces
from tfrl.spaces.layout import Layout
from tfrl.spaces.leaf import Leaf, Path, key_of
from tfrl.spaces.plain_data import space_as_data, space_from_data
from tfrl.spaces.precision import precise_leaves

_MAX_COLOURS = 4


class Spaces:
    """An environment's observation and action spaces.

    Args:
        observation: The Gymnasium space of one observation.
        action: The Gymnasium space of one action.
        masked: Whether each step comes with an action mask. A Dict observation with an
            `action_mask` key implies it.
        frame_stack: How many consecutive frames an image observation holds along its first axis.
            Replay then stores each frame once.
        features: What a log's features and actions mean, and their fitted preprocessing, as JSON.
        encode: How each key of the observation reaches the network; see the setting `encode`.
        precise: The names of the leaves that stay in float64 until they are normalised, as Unix
            times must. By default, those whose space allows large numbers that float32 rounds.

    Examples:
        >>> spaces = tfrl.Spaces(gym.spaces.Box(0, 1, (3,)), gym.spaces.Discrete(4), masked=True)
        >>> agent = tfrl.DQN(spaces)
    """

    # Whether a wrapper scales observations by running statistics, which no policy holds.
    normalized_outside = False
    # The keys of the observation that only critics see; see `with_critic_only`.
    critic_only: tuple[str, ...] = ()

    def __init__(
        self,
        observation: gym.Space[Any],
        action: gym.Space[Any],
        *,
        masked: bool = False,
        frame_stack: int = 1,
        features: dict[str, Any] | None = None,
        encode: Any = None,
        precise: Collection[str] | None = None,
    ) -> None:
        self.observation = observation
        self.action = action
        self.precise = sorted(precise or ())
        self._read_observation(read_encode(encode))
        if precise is None and (wide := precise_leaves(self.observation_layout)):
            self.precise = sorted(wide)
            self._read_observation(self.encode)
        self.action_layout = Layout(action, "action")
        self.frame_stack = frame_stack
        self.features = features
        self._check_frame_stack()
        self.mask_counts = [
            int(count)
            for leaf in self.action_layout.leaves
            if not leaf.is_box
            for count in leaf.counts.ravel()
        ]
        self.mask_size = sum(self.mask_counts)
        self.mask_in_observation = self._find_mask_leaf()
        self.masked = self.mask_size > 0 and (masked or self.mask_in_observation)

    @property
    def is_discrete(self) -> bool:
        """Whether an action is one choice among n."""
        return isinstance(self.action, gym.Discrete)

    @property
    def is_continuous(self) -> bool:
        """Whether every part of an action is a Box."""
        return self.mask_size == 0

    @functools.cached_property
    def action_size(self) -> int:
        """The number of elements in an action."""
        return sum(leaf.size for leaf in self.action_layout.leaves)

    def image_axes(self, leaf: Leaf) -> str:
        """Such as "HWC" or "KCHW", where K counts stacked frames: by `encode`, or by its shape."""
        if leaf.encoding and leaf.encoding.axes:
            return leaf.encoding.axes
        if len(leaf.shape) == 2:
            return "HW"
        if len(leaf.shape) == 4:
            return "KCHW" if _has_channels_first(*leaf.shape[1:]) else "KHWC"
        is_stack = leaf.is_image and self.frame_stack > 1
        return "CHW" if is_stack or _has_channels_first(*leaf.shape) else "HWC"

    def encoded(self, encode: Any) -> Self:
        """The same spaces, with the choices of `encode` in place of any for the same keys."""
        merged = read_encode(self.encode | read_encode(encode))
        if merged == self.encode:
            return self
        other = copy.copy(self)
        other._read_observation(merged)
        return other

    def with_critic_only(self, keys: Collection[str]) -> Self:
        """The same spaces, with these keys of the observation hidden from the policy."""
        if not keys:
            return self
        layout = self.observation_layout
        known = {key_of(part.path[:n]) for part in layout.parts for n in range(len(part.path) + 1)}
        known -= {WHOLE}
        if unknown := set(keys) - known:
            key = min(unknown)
            listing = f"Its keys are {', '.join(sorted(known)[:20])}."
            raise UsageError(
                f"critic_only names {key!r}, which the observation lacks.{suggest(key, known)} "
                + (listing if known else "Make the observation a Dict with such a key.")
            )
        other = copy.copy(self)
        other.critic_only = tuple(sorted(set(keys)))
        pointed_at = [layout.pointer.path] if layout.pointer else []
        for path in [*(leaf.path for leaf in self.mask_leaves), *pointed_at]:
            if other.hides(path):
                raise UsageError(
                    f"critic_only cannot hide {key_of(path)}: actions are chosen from it."
                )
        if all(other.hides(part.path) for part in layout.parts):
            raise UsageError("critic_only names the whole observation. Leave the policy a key.")
        return other

    def hides(self, path: Path) -> bool:
        """Whether only critics see the part of the observation at `path`."""
        return any(key_of(path[:n]) in self.critic_only for n in range(1, len(path) + 1))

    def for_acting(self) -> Self:
        """The same spaces without what only critics see. The other leaves keep their names."""
        if not self.critic_only:
            return self
        other = copy.copy(self)
        other.critic_only = ()
        kept = {k: v for k, v in self.encode.items() if not self.hides(tuple(k.split(".")))}
        other._read_observation(read_encode(kept | dict.fromkeys(self.critic_only, "ignore")))
        return other

    def require_discrete(self, who: str) -> None:
        if not self.is_discrete:
            raise UsageError(
                f"{who} needs a Discrete action space, got {self.action}. Use ppo or sac, or iql "
                "for a log."
            )

    def require_no_sets(self, who: str) -> None:
        if sets := self.observation_layout.sets:
            raise UsageError(
                f"{who} takes a flat state, and encode makes a set of "
                f"{key_of(sets[0].path) or 'the observation'}. Use ppo or dqn, or iql or bc for "
                "a log."
            )

    def require_exportable(self) -> None:
        if self.normalized_outside:
            raise UsageError(
                "This policy learned behind Gymnasium's NormalizeObservation, whose running "
                "statistics an export would lack, so it would act wrongly on real observations. "
                "Train without that wrapper and with normalize_observations=True."
            )

    def require_same(self, other: "Spaces", mine: str, theirs: str) -> None:
        """Refuses spaces whose arrays a policy for `self` could not read or write."""
        for layout, other_layout in (
            (self.observation_layout, other.observation_layout),
            (self.action_layout, other.action_layout),
        ):
            if _signature(layout) != _signature(other_layout):
                if space_as_data(layout.space) == space_as_data(other_layout.space):
                    raise UsageError(
                        f"The observation reaches {mine} with encode={self.encode}, but {theirs} "
                        f"with encode={other.encode}. Give both the same; make_env takes it too."
                    )
                raise UsageError(
                    f"The {layout.role} space of {mine} is {_brief(layout.space)}, "
                    f"but that of {theirs} is {_brief(other_layout.space)}."
                )

    def to_dict(self) -> dict[str, Any]:
        return {
            "observation": space_as_data(self.observation),
            "action": space_as_data(self.action),
            "masked": self.masked,
            "frame_stack": self.frame_stack,
            "format_version": FORMAT_VERSION,
            **({"features": self.features} if self.features else {}),
            **({"encode": self.encode} if self.encode else {}),
            **({"critic_only": list(self.critic_only)} if self.critic_only else {}),
            **({"precise": self.precise} if self.precise else {}),
            **({"normalized_outside": True} if self.normalized_outside else {}),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        data = upgrade_spaces(data)
        spaces = cls(
            space_from_data(data["observation"]),
            space_from_data(data["action"]),
            masked=data["masked"],
            frame_stack=data["frame_stack"],
            features=data.get("features"),
            encode=data.get("encode"),
            precise=data.get("precise", ()),
        )
        spaces.normalized_outside = data.get("normalized_outside", False)
        return spaces.with_critic_only(data.get("critic_only", ()))

    def __repr__(self) -> str:
        return f"Spaces({self.observation}, {self.action}, masked={self.masked})"

    def _read_observation(self, encode: dict[str, str]) -> None:
        self.encode = encode
        choices = int(self.action.n) if isinstance(self.action, gym.Discrete) else None
        self.observation_layout = Layout(
            self.observation, "observation", encode, choices, self.precise
        )
        observed = self.observation_layout.leaves
        self.mask_leaves = [leaf for leaf in observed if leaf.path[:1] == ("action_mask",)]

    def _check_frame_stack(self) -> None:
        stack = self.frame_stack
        if not isinstance(stack, int | np.integer) or stack < 1:
            raise UsageError(f"frame_stack must be a whole number of at least 1, got {stack!r}.")
        for leaf in self.observation_layout.leaves:
            if leaf.is_image and stack not in (1, leaf.shape[0]):
                raise UsageError(
                    f"frame_stack={stack} needs images with {stack} frames along their first axis, "
                    f"but {leaf.name} has the shape {leaf.shape}."
                )

    def _find_mask_leaf(self) -> bool:
        size = sum(leaf.size for leaf in self.mask_leaves)
        if not (size and self.mask_size):
            return False
        if size != self.mask_size:
            raise UsageError(
                f"The observation's action_mask has {size} entries, "
                f"but the action space {self.action} needs {self.mask_size}."
            )
        return True


def _has_channels_first(first: int, middle: int, last: int) -> bool:
    if min(first, last) <= _MAX_COLOURS:
        return last > _MAX_COLOURS
    if middle == last:
        return first != middle
    # Height and width are the two neighbours that are more alike.
    is_squarer = abs(math.log(middle / last)) < abs(math.log(first / middle))
    return first < min(middle, last) and is_squarer


def _signature(layout: Layout) -> list[Any]:
    return [
        (leaf.path, leaf.shape, leaf.dtype.kind, isinstance(leaf.space, gym.MultiBinary))
        + (() if leaf.is_box else (leaf.start.tolist(), leaf.counts.tolist()))
        for leaf in layout.leaves
    ]


def _brief(space: Any) -> str:
    if isinstance(space, gym.Box):
        return f"Box(shape={space.shape}, {space.dtype})"
    return " ".join(str(space).split())
