"""The files or objects that a run learns from, as its plan holds them. No TensorFlow."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from tfrl.configs.base import Config
from tfrl.configs.offline import DataConfig
from tfrl.configs.sequence import TextFilesConfig
from tfrl.configs.team import CUSTOM
from tfrl.errors import UsageError

# The kinds of dataset that a run can have, and the settings by which each is read.
DATASETS: dict[str, Any] = dict.fromkeys(("log", "demos", "prefill"), DataConfig)
DATASETS["text"] = TextFilesConfig
_FOR_READING = ("columns", "time_limit", "encoding", "action_scale", "missing_reward")
DEMO_SETTINGS = ("demos", "demo_episodes", *_FOR_READING, "accept_changed_data")
# The settings that name files. The files may have moved when a run resumes.
SOURCES = ("data", "demos", "prefill")
PLACES = (*SOURCES, "validation_data", "action_features")


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A log, demonstrations or text.

    Attributes:
        setting: The one that names it, `data`, `demos` or `prefill`.
        source: A path or an object, or `None` if a stored run's object must be handed in again.
        reading: How it is read.
        fingerprint: Identifies its content, so that a run is not resumed on other data unawares.
    """

    setting: str
    source: Any
    reading: Any
    fingerprint: str | None = None

    @classmethod
    def resolve(cls, setting: str, config: type[Config], given: Mapping[str, Any]) -> Self:
        """From the `given` fields of `config`."""
        values = {name: storable(name, value) for name, value in given.items()}
        source = values[setting]
        return cls(setting, source, config.from_dict(values | {setting: _path_only(source)}))

    @classmethod
    def from_description(cls, config: type[Config], stored: Mapping[str, Any]) -> Self:
        setting, reading = stored["setting"], config.from_dict(stored["reading"])
        return cls(setting, getattr(reading, setting), reading, stored["fingerprint"])

    @property
    def accepts_change(self) -> bool:
        return getattr(self.reading, "accept_changed_data", False)

    def describe(self) -> dict[str, Any]:
        reading = self.reading.to_dict()
        if self.accepts_change:
            reading["accept_changed_data"] = False  # It holds for this one change.
        return {"setting": self.setting, "reading": reading, "fingerprint": self.fingerprint}

    def identified(self, fingerprint: str) -> Self:
        """With the fingerprint of what was just read, which must equal a resumed run's."""
        if self.fingerprint not in (None, fingerprint) and not self.accepts_change:
            raise UsageError(
                f"{_path_only(self.source) or 'The data'} has changed since the run began, or this "
                f"release reads it differently. If it has changed, hand in the original. "
                f"{self._ways_on()}"
            )
        return dataclasses.replace(self, fingerprint=fingerprint)

    def resumed(self, given: Mapping[str, Any]) -> Self:
        """The dataset of a resumed run. Its files may move; other changes must be accepted."""
        values = {name: storable(name, value) for name, value in given.items()}
        handed = [values.pop(name, None) for name in SOURCES]
        source = next((one for one in (*handed, self.source) if one is not None), None)
        moved = {name: values.pop(name) for name in PLACES if values.get(name) is not None}
        reading = self.reading.replace(**values)
        if reading != self.reading and not getattr(reading, "accept_changed_data", False):
            raise UsageError(f"Resuming cannot change {', '.join(values)}. {self._ways_on()}")
        if source is None:
            raise UsageError(
                f"The run learned from an object in memory. Hand it in again with {self.setting}=."
            )
        moved |= {self.setting: path} if (path := _path_only(source)) else {}
        for name in PLACES:
            stored = getattr(self.reading, name, None)
            is_replaced = moved.get(name, stored) != stored or (name == self.setting and not path)
            if not is_replaced and _is_file_name(stored) and not Path(str(stored)).exists():
                raise UsageError(
                    f"The run read {stored}, which is gone. Give its new place with --{name}."
                )
        return dataclasses.replace(self, source=source, reading=reading.replace(**moved))

    def _ways_on(self) -> str:
        if hasattr(self.reading, "accept_changed_data"):
            return "To go on all the same, give accept_changed_data=True, or use init_from."
        return "Start a new run with init_from."


def storable(name: str, value: Any) -> Any:
    """A setting as a run stores it. Paths become absolute, to hold in another folder."""
    if name == "columns" and isinstance(value, Mapping):
        names = {role: [v] if isinstance(v, str) else v for role, v in value.items()}
        return ",".join(f"{role}={','.join(columns)}" for role, columns in names.items())
    if name == "opponent" and value in ("random", CUSTOM):
        return value
    if name in (*PLACES, "init_from", "opponent") and _is_file_name(value):
        return str(Path(value).expanduser().absolute())
    return value


def _is_file_name(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and not str(value).startswith("minari:")


def _path_only(source: Any) -> str | None:
    return source if isinstance(source, str) else None
