"""Text to token ids and back. No TensorFlow."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Sequence

from tfrl.errors import UsageError

# The first three are the defaults of SpecialTokens.
RESERVED = ("<pad>", "<s>", "</s>", "<unk>")
UNKNOWN = 3


def split(text: str, unit: str) -> list[str]:
    """The words of `text`, or its characters with one space between words."""
    words = text.split()
    return words if unit == "word" else list(" ".join(words))


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """Turns text into ids and back. Ids 0 to 3 are pad, start, stop and unknown.

    Attributes:
        tokens: The text of the ids from 4 on.
        unit: "word" or "character".

    Examples:
        >>> sequence.Vocabulary.from_texts(["to be or not to be to"]).encode("to sleep")
        [4, 3]
    """

    tokens: tuple[str, ...]
    unit: str = "word"

    def __post_init__(self) -> None:
        if self.unit not in ("word", "character"):
            raise UsageError(f"unit must be word or character, got {self.unit!r}.")
        object.__setattr__(self, "tokens", tuple(self.tokens))

    @classmethod
    def from_texts(
        cls, texts: Iterable[str], *, unit: str = "word", max_tokens: int | None = None
    ) -> "Vocabulary":
        """The most frequent tokens of `texts`."""
        counts = collections.Counter(token for text in texts for token in split(text, unit))
        return cls(tuple(sorted(counts, key=lambda x: (-counts[x], x))[:max_tokens]), unit)

    def __len__(self) -> int:
        return len(self.names)

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """The text of each id."""
        return RESERVED + self.tokens

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {token: id_ for id_, token in enumerate(self.tokens, len(RESERVED))}

    @property
    def separator(self) -> str:
        return " " if self.unit == "word" else ""

    def encode(self, text: str) -> list[int]:
        return [self._ids.get(token, UNKNOWN) for token in split(text, self.unit)]

    def decode(self, ids: Sequence[int]) -> str:
        return self.separator.join(self.names[id_] for id_ in ids)

    def spaced(self, ids: Sequence[int]) -> str:
        """One word for each token, whatever the unit: the text that ROUGE and BLEU should see."""
        return " ".join(self.names[id_].replace(" ", "<space>") for id_ in ids)

    def extended(self, texts: Iterable[str]) -> "Vocabulary":
        """A copy with new ids for the tokens of `texts` that this one lacks."""
        seen = Vocabulary.from_texts(texts, unit=self.unit).tokens
        return Vocabulary(self.tokens + tuple(x for x in seen if x not in self._ids), self.unit)
