"""Turns rows of text into pairs of ids, and accounts for what does not fit. No TensorFlow."""

import collections
import logging
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfrl.configs.sequence import TextConfig
from tfrl.errors import UsageError
from tfrl.files import PathLike
from tfrl.text.pairs import Pairs
from tfrl.text.tsv import TextRows, read_tsv
from tfrl.text.vocabulary import UNKNOWN, Vocabulary, split

_LOG = logging.getLogger(__name__)
_ALWAYS_REPORTED = ("empty_lines", "overlong_rows")


class Vocabularies(NamedTuple):
    source: Vocabulary
    target: Vocabulary

    @classmethod
    def from_rows(cls, rows: TextRows, config: TextConfig) -> "Vocabularies":
        size = config.vocabulary_size
        return cls(
            Vocabulary.from_texts(rows.sources, unit=config.source_unit, max_tokens=size),
            Vocabulary.from_texts(rows.targets, unit=config.target_unit, max_tokens=size),
        )

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Vocabularies":
        return cls(*(Vocabulary(stored[s]["tokens"], stored[s]["unit"]) for s in cls._fields))

    def to_dict(self) -> dict[str, Any]:
        return {side: {"tokens": v.tokens, "unit": v.unit} for side, v in self._asdict().items()}


class Corpus(NamedTuple):
    """`pairs`, the vocabulary that reads their targets, and the counts that were reported."""

    pairs: Pairs
    target_vocabulary: Vocabulary
    counts: dict[str, int]


def read_rows(path: PathLike, config: TextConfig) -> TextRows:
    """The rows of a file whose source and target both have at most `max_length` tokens."""
    rows = read_tsv(path, encoding=config.encoding)
    fits = [
        max(len(split(source, config.source_unit)), len(split(target, config.target_unit)))
        <= config.max_length
        for source, target in zip(rows.sources, rows.targets, strict=True)
    ]
    if not any(fits):
        raise UsageError(
            f"Every row of {path} is over {config.max_length} tokens; raise max_length."
        )
    rows.counts["overlong_rows"] = fits.count(False)
    return _select(rows, fits, rows.counts)


def hold_out(rows: TextRows, fraction: float) -> tuple[TextRows, TextRows]:
    """Splits by a hash of the source, so every run holds out the same sources, and all of each."""
    held = [zlib.crc32(source.encode()) < fraction * 2**32 for source in rows.sources]
    if all(held) or not any(held):
        raise UsageError(
            f"Cannot hold out {fraction:.0%} of {len(held)} rows for validation. "
            "Change --held_out, or give --validation_data."
        )
    kept = [not is_held for is_held in held]
    return _select(rows, kept, rows.counts), _select(rows, held, collections.Counter())


def encode(rows: TextRows, vocabularies: Vocabularies, name: str, *, scoring: bool) -> Corpus:
    """Encodes `rows` and reports the counts under `name`.

    For `scoring`, unknown target tokens get ids of their own, which no output can match.
    """
    known = vocabularies.target
    vocabulary = known.extended(rows.targets) if scoring else known
    sources = [vocabularies.source.encode(text) for text in rows.sources]
    targets = [vocabulary.encode(text) for text in rows.targets]
    counts = {
        "pairs": len(sources),
        **dict.fromkeys(_ALWAYS_REPORTED, 0),
        **rows.counts,
        "unknown_source_tokens": sum(ids.count(UNKNOWN) for ids in sources),
        "unknown_target_tokens": sum(
            x == UNKNOWN or x >= len(known) for ids in targets for x in ids
        ),
    }
    _LOG.info(
        "%s: %s", name, ", ".join(f"{n} {key.replace('_', ' ')}" for key, n in counts.items())
    )
    return Corpus(Pairs(sources, targets), vocabulary, counts)


def _select(rows: TextRows, keep: list[bool], counts: collections.Counter[str]) -> TextRows:
    sources, targets = (
        [text for text, kept in zip(side, keep, strict=True) if kept] for side in rows[:2]
    )
    return TextRows(sources, targets, counts)
