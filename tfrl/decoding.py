"""Turns the bytes of a user's file into text. Every reader decodes here."""

import logging

from tfrl.errors import UsageError

_FALLBACKS = ("cp1252", "latin-1")
_log = logging.getLogger("tfrl")


def decode(data: bytes, name: str, encoding: str | None = None) -> str:
    """The text of a whole file, in one encoding and without a byte-order mark.

    Args:
        data: The file's bytes.
        name: What messages call the file.
        encoding: Its encoding. If none is given and the file is not Unicode, a warning names the
            encoding that was used.

    Raises:
        UsageError: If `encoding` is unknown, or the file is not in it.
    """
    if encoding is not None or not data:
        return _decode_as(data, name, encoding or "utf-8")
    from bs4.dammit import UnicodeDammit  # Slow to import, and many commands read no file.

    # Latin-1 takes any byte, so no optional detector is asked, and every machine reads the same.
    decoded = UnicodeDammit(data, user_encodings=["utf-8", *_FALLBACKS])
    if decoded.original_encoding in _FALLBACKS:
        message = (
            "%s is not valid UTF-8, so it was read as %s. If that is wrong, save it as UTF-8. For "
            "a log or other training data, you can give encoding= instead."
        )
        _log.warning(message, name, decoded.original_encoding)
    return decoded.unicode_markup or ""


def _decode_as(data: bytes, name: str, encoding: str) -> str:
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except (LookupError, TypeError):
        raise UsageError(f"Unknown encoding {encoding!r}. Give one such as cp1252.") from None
    except UnicodeError as error:
        line = data[: getattr(error, "start", 0)].decode(encoding, "ignore").count("\n") + 1
        raise UsageError(
            f"{name}, line {line}: not {encoding} text. Mend that line, or give another encoding=."
        ) from None
