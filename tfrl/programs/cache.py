"""Keeps compiled programs in a folder of the user's, for later processes. No TensorFlow.

XLA would run a damaged file's machine code. So entries are zip files, whose checksums verify them,
and each is unpacked into a private temporary folder, which is the only one that XLA reads.
"""

import atexit
import contextlib
import dataclasses
import hashlib
import os
import re
import shutil
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path

import platformdirs

from tfrl.errors import StorageError
from tfrl.files import atomic_path
from tfrl.machine import processor, usable_cores

FOLDER_VARIABLE = "TFRL_CACHE_DIR"
MAX_BYTES = 256 * 2**20
_XLA_FLAG = "--tf_xla_persistent_cache_directory"
_PRIVATE = "tfrl-compiling-"
# Matches entries, half-written ones too, and no other file that the user keeps in the folder.
_ENTRIES = f"*program-{'[0-9a-f]' * 32}.zip"
# Besides the processor and the versions, these decide what XLA emits.
_VARIABLES = ("XLA_FLAGS", "TF_NUM_INTRAOP_THREADS", "TF_ENABLE_ONEDNN_OPTS")
_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclasses.dataclass(frozen=True)
class _Folders:
    shared: Path
    private: Path
    setting: str


_folders: _Folders | None = None
_LOCK = threading.Lock()


def turn_off() -> None:
    """Keeps the cache off in child processes, and in this one unless it is already on."""
    os.environ[FOLDER_VARIABLE] = ""


def turn_on() -> None:
    """Call it before TensorFlow loads. It gives way to a cache in the user's `TF_XLA_FLAGS`."""
    global _folders
    shared = os.environ.get(FOLDER_VARIABLE, platformdirs.user_cache_dir("tfrl"))
    # Drop the flag inherited from a parent: each process needs its own private folder.
    flags = re.sub(rf' {_XLA_FLAG}="[^"]*{_PRIVATE}[^"]*"', "", os.environ.get("TF_XLA_FLAGS", ""))
    if _folders or not shared or _XLA_FLAG in flags:
        return
    private = Path(tempfile.mkdtemp(prefix=_PRIVATE))
    atexit.register(shutil.rmtree, private, ignore_errors=True)
    os.environ["TF_XLA_FLAGS"] = f'{flags} {_XLA_FLAG}="{private.as_posix()}"'
    setting = [_versions(), processor(), usable_cores(), flags, *map(os.environ.get, _VARIABLES)]
    _folders = _Folders(Path(shared).expanduser().absolute(), private, repr(setting))


def read(name: str) -> dict[str, bytes]:
    """The files of an entry; none if it is missing or damaged, or if the cache is off."""
    if _folders is None:
        return {}
    path = _path(_folders, name)
    try:
        with zipfile.ZipFile(path) as archive:
            files = {Path(member).name: archive.read(member) for member in archive.namelist()}
    except _DAMAGE:
        return {}
    with contextlib.suppress(OSError):
        os.utime(path)
    return files


def write(name: str, files: Mapping[str, bytes]) -> None:
    """Stores an entry in one step, and drops those that went unused longest. It never fails."""
    if _folders is None:
        return
    with contextlib.suppress(OSError, StorageError):
        _folders.shared.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_path(_path(_folders, name)) as new, zipfile.ZipFile(new, "w") as archive:
            for member, content in files.items():
                archive.writestr(member, content, zipfile.ZIP_DEFLATED, compresslevel=1)
        entries = {path: path.stat() for path in _folders.shared.glob(_ENTRIES)}
        size = 0
        for path in sorted(entries, key=lambda path: -entries[path].st_mtime):
            size += entries[path].st_size
            if size > MAX_BYTES:
                path.unlink(missing_ok=True)


@contextlib.contextmanager
def compiling(name: str) -> Iterator[None]:
    """A block in which XLA first runs the program `name`: it loads the entry, or makes one."""
    if _folders is None:
        yield
        return
    private = _folders.private
    with _LOCK:
        stored = read(name)
        private.mkdir(mode=0o700, exist_ok=True)  # Systems clear old temporary folders.
        try:
            for member, content in stored.items():
                (private / member).write_bytes(content)
            earlier = set(private.iterdir())
            yield
            if new := set(private.iterdir()) - earlier:
                write(name, {path.name: path.read_bytes() for path in new})
        finally:
            for path in private.iterdir():
                path.unlink(missing_ok=True)


def _path(folders: _Folders, name: str) -> Path:
    key = hashlib.sha256(f"{folders.setting} {name}".encode()).hexdigest()
    return folders.shared / f"program-{key[:32]}.zip"


def _versions() -> list[str]:
    """TensorFlow comes in distributions of several names."""
    versions = []
    for name in ("tensorflow", "tensorflow-cpu", "tf-nightly", "ai-edge-litert"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    return versions
