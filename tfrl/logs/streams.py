"""Opens a file by its content, whatever its compression and encoding."""

import contextlib
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from tfrl.decoding import decode
from tfrl.errors import UsageError
from tfrl.logs.limits import MAX_LINE_BYTES

_CODECS = {b"BZh": "bz2", b"\x28\xb5\x2f": "zstd", b"\x04\x22\x4d": "lz4"}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """Yields the file's bytes, decompressed. A damaged file raises `UsageError`."""
    try:
        with path.open("rb") as file:
            start = file.read(4)
        opener: Any = _OPENERS.get(start) or _OPENERS.get(start[:2])
        with opener(path) if opener else pa.input_stream(path, _CODECS.get(start[:3])) as stream:
            yield stream
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or incomplete ({error})"
        raise UsageError(f"Cannot read {path}: {cause}.") from None


def read_text(path: Path, encoding: str | None, max_line: int = MAX_LINE_BYTES) -> bytes:
    """The file as UTF-8. Reading stops at the first line of more than `max_line` bytes."""
    text = decode(_read_bytes(path, max_line), str(path), encoding).encode()
    text = text if b"\n" in text else text.replace(b"\r", b"\n")
    if (zero := text.find(b"\0")) >= 0:
        if row := text.count(b"\n", 0, zero):
            raise UsageError(f"{path}, row {row + 1} holds a NUL character (byte 0). Remove it.")
        raise UsageError(f"{path} is not CSV, JSON Lines or Parquet. For text, give its encoding=.")
    return text


def _read_bytes(path: Path, max_line: int) -> bytes:
    data, room = io.BytesIO(), max_line + 1
    with opened(path) as stream:
        while room and data.write(chunk := stream.read(min(room, MAX_LINE_BYTES))):
            line_end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))
            room = (room if line_end < 0 else max_line + 2 + line_end) - len(chunk)
    text = data.getvalue()
    if not room:
        row = text.count(b"\n") + 1
        raise UsageError(f"{path}, row {row} is longer than the limit of {max_line:,} bytes.")
    return text


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if n[-1:] != "/" and not n.startswith("__MACOSX/")]
        if "[Content_Types].xml" in names or "mimetype" in names:
            raise UsageError(f"{path} is a spreadsheet. Save the sheet as CSV.")
        if len(names) != 1:
            raise UsageError(f"{path} holds {len(names)} files. Unpack it and give the folder.")
        return archive.open(names[0])


# pyarrow has no xz or zip, and refuses the zeros that pad some gzip files.
_OPENERS = {b"PK\x03\x04": _only_member, b"\xfd7zX": lzma.open, b"\x1f\x8b": gzip.open}
