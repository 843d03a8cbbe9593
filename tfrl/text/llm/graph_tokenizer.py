"""A `Tokenizer` as TensorFlow operations, for an export."""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tfrl.errors import import_extra
from tfrl.models.sublayers import sublayers
from tfrl.text.llm.tokenizer import GPT2_WORDS, Tokenizer, any_of

# From `[n]` strings to a ragged row of ids or of strings for each.
Splitter = Callable[[tf.Tensor], tf.RaggedTensor]
# Unicode's white space other than line breaks. TensorFlow's `\s` knows only ASCII.
_BLANKS = r"\t\v\f\x{85}\p{Z}"
_SPACES = _BLANKS + r"\r\n"
_CUT = b"\xff"  # UTF-8 never has this byte.


class GraphTokenizer(tf.Module):
    """It leaves out any step of a `tokenizer.json` that it does not know, so check its ids."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._size, self._hidden_ids = tokenizer.size, tuple(tokenizer.hidden_ids)
        self._reserved_pattern = any_of(tokenizer.reserved)
        self._reserved = _table(tokenizer.reserved, tf.string, -1)
        self._plain = (
            _BytePairs(json.loads(tokenizer.byte_pairs.to_str()), tokenizer.size)
            if tokenizer.byte_pairs
            else _Layer(tokenizer.layer)
        )

    def encode(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """`[batch, ids]` of `texts [batch]`."""
        if not self._reserved_pattern:
            return self._plain.encode(texts)
        parts = _isolate(texts, self._reserved_pattern)
        return _each(parts, _whole_or(self._reserved, self._plain.encode))

    def decode(self, ids: tf.Tensor, kept: tf.Tensor) -> tf.Tensor:
        """`[batch]` texts of those `ids [batch, time]` that are `kept`."""
        kept &= ids < self._size
        kept &= tf.reduce_all(ids[..., None] != tf.constant(self._hidden_ids, tf.int32), -1)
        texts = self._plain.decode(tf.ragged.boolean_mask(ids, kept))
        # A completion may end within a character.
        return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")


class _Layer(tf.Module):
    """A KerasHub tokeniser as it is."""

    def __init__(self, layer: Any) -> None:
        self.encode = lambda texts: tf.cast(layer(texts), tf.int32)
        self.decode = lambda ids: layer.detokenize(ids)
        # A SavedModel must hold the resources that its functions use.
        held = (x for own in (layer, *sublayers(layer)) for x in vars(own).values())
        kinds = tf.Module | tf.saved_model.experimental.TrackableResource
        self._resources = [x for x in held if isinstance(x, kinds)]


class _BytePairs(tf.Module):
    """Byte-level BPE (Radford et al. 2019), as `stored`, a `tokenizer.json`, describes it."""

    def __init__(self, stored: Mapping[str, Any], size: int) -> None:
        model, self._size = stored["model"], size
        ids, byte_of = model["vocab"], _byte_alphabet()
        spelled = {
            bytes(map(byte_of.__getitem__, token)): index
            for token, index in ids.items()
            if byte_of.keys() >= set(token)
        }
        texts = {index: text for text, index in spelled.items()}
        texts |= {added["id"]: added["content"].encode() for added in stored["added_tokens"]}
        self._texts = tf.constant([texts.get(index, b"") for index in range(size)])
        self._byte_ids = tf.constant([spelled.get(bytes([x]), -1) for x in range(256)])
        self._whole_words = _table(spelled if model["ignore_merges"] else {}, tf.string, -1)
        ranks = {ids[a] * size + ids[b]: rank for rank, (a, b) in enumerate(model["merges"])}
        self._no_merge = len(model["merges"])
        self._ranks = _table({-1: self._no_merge} | ranks, tf.int64, self._no_merge)
        self._merged_ids = tf.constant([*(ids[a + b] for a, b in model["merges"]), -1])
        self._steps = [
            splitter
            for stage in ("normalizer", "pre_tokenizer")
            for splitter in _splitters(stored[stage] or {"type": None})
        ]

    def encode(self, texts: tf.Tensor) -> tf.RaggedTensor:
        words = tf.RaggedTensor.from_row_lengths(texts, tf.ones_like(texts, tf.int64))
        for step in self._steps:
            words = _each(words, step)
        return _each(words, _whole_or(self._whole_words, self._merge))

    def decode(self, ids: tf.RaggedTensor) -> tf.Tensor:
        return tf.strings.reduce_join(tf.gather(self._texts, ids), 1)

    def _merge(self, words: tf.Tensor) -> tf.RaggedTensor:
        """Starts from bytes. Each round merges the first pair of lowest rank in every word."""
        count, letters = tf.size(words, tf.int64), tf.strings.bytes_split(words)
        values = tf.io.decode_raw(tf.strings.reduce_join(words), tf.uint8)
        ids, word = tf.gather(self._byte_ids, tf.cast(values, tf.int32)), letters.value_rowids()

        def merge_once(ids: tf.Tensor, word: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, ...]:
            left, places = tf.cast(ids, tf.int64), tf.range(tf.size(ids, tf.int64))
            rank = self._ranks.lookup(left * self._size + tf.roll(left, -1, 0))
            is_pair = (word == tf.concat([word, [-1]], 0)[1:]) & (rank < self._no_merge)
            order = tf.cast(rank, tf.int64) * tf.size(ids, tf.int64) + places
            order = tf.where(is_pair, order, tf.int64.max)
            first = tf.math.unsorted_segment_min(order, word, count)
            merges = is_pair & (order == tf.gather(first, word))
            ids = tf.where(merges, tf.gather(self._merged_ids, rank), ids)
            kept = ~tf.roll(merges, 1, 0)
            return ids[kept], word[kept], tf.reduce_any(merges)

        # A byte that the vocabulary lacks is dropped, as in Python.
        start = ids[ids >= 0], word[ids >= 0], tf.constant(True)
        ids, word, _ = tf.while_loop(lambda *state: state[2], merge_once, start)
        return tf.RaggedTensor.from_value_rowids(ids, word, count)


def _splitters(step: Mapping[str, Any]) -> list[Splitter]:
    """What a normaliser or a pre-tokeniser of a `tokenizer.json` does to a text."""

    def changing(change: Callable[[tf.Tensor], tf.Tensor]) -> Splitter:
        return lambda texts: tf.RaggedTensor.from_tensor(change(texts)[:, None])

    def words(pattern: str) -> Splitter:
        return functools.partial(_split_words, pattern=pattern)

    match step:
        case {"normalizers": steps} | {"pretokenizers": steps}:
            return [splitter for own in steps for splitter in _splitters(own)]
        case {"type": "NFC" | "NFD" | "NFKC" | "NFKD" as form}:
            return [changing(lambda texts: _text_ops().normalize_utf8(texts, form))]
        case {"type": "Prepend", "prepend": prefix}:
            return [changing(lambda texts: tf.where(texts == "", "", prefix + texts))]
        case {"type": "Digits", "individual_digits": one_by_one}:
            return [words(r"\p{N}" if one_by_one else r"\p{N}+")]
        case {"type": "Split", "pattern": {"Regex": pattern}}:
            return [words(pattern)]
        case {"type": "ByteLevel", "use_regex": True}:
            return [words(GPT2_WORDS)]
    return []


def _split_words(texts: tf.Tensor, pattern: str) -> tf.RaggedTensor:
    """TensorFlow has no lookahead, which a `pattern` uses to leave a word the space before it.

    Cutting the text in front of that space does the same.
    """
    plain = pattern.replace(r"|\s+(?!\S)", "")
    supported = plain.replace(r"[^\s", f"[^{_SPACES}").replace(r"\s", f"[{_SPACES}]")
    if plain != pattern:
        space = _BLANKS if r"\s*[\r\n]" in pattern else _SPACES
        texts = tf.strings.regex_replace(texts, f"[{space}][^{_SPACES}]", _CUT + rb"\0")
    return _each(tf.strings.split(texts, _CUT), lambda parts: _isolate(parts, supported))


def _isolate(texts: tf.Tensor, pattern: str) -> tf.RaggedTensor:
    """Each text as its matches of `pattern` and the parts between them."""
    return _text_ops().regex_split(texts, pattern, "(?s).*")


def _each(parts: tf.RaggedTensor, split: Splitter) -> tf.RaggedTensor:
    """Splits each of a row's `parts`, and joins the results into one row."""
    return parts.with_values(split(parts.values)).merge_dims(1, 2)


def _whole_or(table: Any, encode: Splitter) -> Splitter:
    """Gives a text its one id in `table`, if it has one, and otherwise what `encode` gives."""

    def lookup(texts: tf.Tensor) -> tf.RaggedTensor:
        ids = table.lookup(texts)
        whole = tf.ragged.boolean_mask(ids[:, None], ids[:, None] >= 0)
        return tf.concat([whole, encode(tf.where(ids >= 0, "", texts))], 1)

    return encode if table is None else lookup


def _table(values: Mapping[Any, int], key_dtype: tf.DType, default: int) -> Any:
    if not values:  # TensorFlow has no empty table.
        return None
    keys, numbers = tf.constant([*values], key_dtype), tf.constant([*values.values()], tf.int32)
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, numbers), default)


def _byte_alphabet() -> dict[str, int]:
    """The byte that each letter of a vocabulary stands for. Printable ones stand for themselves."""
    letters = sorted(import_extra("tokenizers", "llm").pre_tokenizers.ByteLevel.alphabet())
    printable = [ord(letter) for letter in letters if ord(letter) < 256]
    others = [byte for byte in range(256) if byte not in printable]
    return dict(zip(letters, printable + others, strict=True))


def _text_ops() -> Any:
    return import_extra("tensorflow_text", "llm")
