"""A run's folder: its description, its lock and its stored policies. No TensorFlow."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import filelock

from tfrl.errors import StorageError, UsageError
from tfrl.files import PathLike, remove_unfinished
from tfrl.formats import FORMAT_VERSION
from tfrl.formats.descriptions import upgrade_description
from tfrl.formats.positions import name_weights
from tfrl.runs.archive import read_archive, write_archive
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.records import read_record, require_empty, write_record
from tfrl.state import State

POLICIES = ("best", "last")
_DESCRIPTION, _LOCK = "run.json", ".lock"


def is_finetuning(description: Mapping[str, Any]) -> bool:
    """Whether a stored run tunes a pretrained language model."""
    return description["kind"] == "sequence" and "lora_rank" in description["settings"]


class RunDirectory:
    """Reads need no lock. As a context manager, it is this process's alone to write.

    `path` is absolute, so an environment that changes the working folder does not move the run.
    """

    def __init__(self, path: PathLike) -> None:
        self._given = Path(path).expanduser()
        self.path = self._given.absolute()
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self._lock = filelock.FileLock(self.path / _LOCK, timeout=0)
        self._identity: os.stat_result | None = None

    def __str__(self) -> str:
        return str(self.as_given())

    def __enter__(self) -> Self:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except filelock.Timeout:
            raise UsageError(f"Another process is writing the run {self}.") from None
        except OSError as error:
            raise StorageError(f"Cannot write to {self}: {error.strerror}.") from None
        self._identity = self.path.stat()
        remove_unfinished(self.path)
        return self

    def __exit__(self, *error: object) -> None:
        self._identity = None
        self._lock.release()

    def as_given(self) -> Path:
        """The path as the user wrote it, as long as that still leads here."""
        return self._given if self._given.absolute() == self.path else self.path

    def holds_run(self) -> bool:
        return os.path.isfile(self.path / _DESCRIPTION)

    def require_unused(self) -> None:
        if self.holds_run():
            raise UsageError(
                f"{self} already holds a run. Resume it (--resume), move it aside "
                "(--overwrite), or choose another run_dir."
            )
        require_empty(self.as_given(), "run_dir")

    def require_in_place(self) -> None:
        """Refuses to go on once the folder has moved, since writing would split the run in two."""
        identity = self._identity
        if identity and not (self.path.is_dir() and os.path.samestat(identity, self.path.stat())):
            raise StorageError(
                f"{self} was moved or deleted during the run. If it was moved, resume it there."
            )

    def describe(self, description: Mapping[str, Any]) -> None:
        write_record(self.path / _DESCRIPTION, description)

    def description(self, *, kind: str | None = "agent") -> dict[str, Any]:
        """What `describe` stored. The run must be of `kind`, agent or sequence, unless `None`."""
        file = self.path / _DESCRIPTION
        if not self.holds_run():
            is_closed = os.path.isdir(self.path) and not os.access(self.path, os.R_OK | os.X_OK)
            reason = "you may not read it" if is_closed else f"it has no {_DESCRIPTION}"
            raise UsageError(f"{self} is not a run: {reason}.")
        description = read_record(file)
        if description["format_version"] < FORMAT_VERSION:
            try:
                description = upgrade_description(description)
            except (KeyError, TypeError, ValueError) as error:
                raise StorageError(f"{file} is damaged ({error!r}).") from None
        is_sequence = description.get("kind") == "sequence"
        if kind == "agent" and is_sequence:
            raise UsageError(
                f"{self} holds a text decoder, not an agent. Use `tfrl sequence` train, "
                "evaluate or export on it, or tfrl.sequence.load in Python."
            )
        if kind == "sequence" and not is_sequence:
            raise UsageError(
                f"{self} holds an agent, not a text decoder. Use `tfrl` train, evaluate or "
                "export on it, without `sequence`."
            )
        return description

    def save_policy(self, which: str, weights: State, step: int) -> None:
        policy = {"format_version": FORMAT_VERSION, "step": step, "weights": weights}
        write_archive(self.path / f"{which}.npz", policy)

    def stored_policy(self, which: str) -> State:
        """What `save_policy` was given. Nothing for a missing, damaged or format-1 file."""
        try:
            policy = read_archive(self.path / f"{which}.npz")
        except StorageError:
            return {}
        return dict(policy["weights"]) if "format_version" in policy else {}

    def load_policy(self, which: str, learner: Any) -> State:
        """The weights for `learner`. A run that never evaluated has its last policy as its best."""
        if which not in POLICIES:
            raise UsageError(f"which must be best or last, got {which!r}.")
        for name in POLICIES[POLICIES.index(which) :]:
            if (self.path / f"{name}.npz").exists():
                policy = read_archive(self.path / f"{name}.npz")
                if "format_version" in policy:
                    return dict(policy["weights"])
                return name_weights(policy["weights"], learner.policy_state())
        raise UsageError(f"{self} has saved no {which} policy yet. Resume the run.")
