"""Turns text into a model's ids and back, as the model was trained to read it.

KerasHub's layers alone do not. They split every byte-pair model's text in one way, take a
SentencePiece control token such as `<s>` for plain text, and drop tags such as `<think>`.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from tfrl.errors import UsageError, import_extra
from tfrl.text.llm.presets import read_tokenizer_files

# How the two families of byte-pair models split text into words. No merge crosses a word's end.
GPT2_WORDS = r"'(?:s|t|re|ve|m|ll|d)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3_WORDS = (
    r"'(?i:s|t|re|ve|m|ll|d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class Tokenizer:
    """Wraps a KerasHub tokeniser.

    Args:
        layer: The KerasHub tokeniser.
        model: The model's name or folder, whose Hugging Face files take precedence over `layer`.

    Attributes:
        files: The contents of those files, by their names.
        byte_pairs: For a byte-pair model, the `tokenizers.Tokenizer` that stands in for `layer`.
        named_tokens: `bos_token`, `eos_token` and the like, for a chat template.
        markers: The ids of tokens that were added to the vocabulary, such as `<|im_end|>`.
        reserved: Those markers that are cut out of a text before the rest is split.
        end_ids: The tokens that end a text.
        hidden_ids: The tokens that decoding leaves out.
    """

    def __init__(self, layer: Any, model: str | None) -> None:
        if layer.sequence_length:
            raise UsageError(
                "The tokeniser pads and cuts prompts. Set its sequence_length to None."
            )
        self.layer, self.files = layer, read_tokenizer_files(model)
        self.byte_pairs: Any = None
        self.markers: dict[str, int] = {}
        self.reserved: dict[str, int] = {}
        self.hidden_ids: set[int] = set()
        self.size = layer.vocabulary_size()
        kinds = import_extra("keras_hub", "llm").tokenizers
        if isinstance(layer, kinds.BytePairTokenizer):
            self._read_byte_pairs()
        elif isinstance(layer, kinds.SentencePieceTokenizer):
            self._read_sentence_pieces()

        start, end, second_end, pad, bos = (
            getattr(layer, name, None) or ""
            for name in ("start_token", "end_token", "end_token2", "pad_token", "bos_token")
        )
        self.named_tokens = {"bos_token": start or bos, "eos_token": end, "pad_token": pad}
        for name, token in self.files.get("tokenizer_config.json", {}).items():
            if name.endswith("_token") and isinstance(token, str | dict):
                self.named_tokens[name] = token if isinstance(token, str) else token["content"]
        ends = {end, second_end, self.named_tokens["eos_token"]}
        self.end_ids = {self.id_of(token) for token in ends if token}
        self.hidden_ids |= {self.markers[x] for x in (start, pad, bos) if x in self.markers}

    def encode(self, text: str) -> list[int]:
        """Adds no start token."""
        # Half of an emoji, which JSON can hold, is no text to a tokeniser.
        text = text.encode(errors="replace").decode()
        if self.byte_pairs:
            return self.byte_pairs.encode(text, add_special_tokens=False).ids
        ids: list[int] = []
        for part in re.split(f"({any_of(self.reserved)})", text) if self.reserved else [text]:
            if part:
                ids += [self.reserved[part]] if part in self.reserved else self.layer([part])[0]
        return [int(token) for token in ids]

    def decode(self, ids: Sequence[int]) -> str:
        # A model may have more logits than its tokeniser has tokens.
        shown = [int(x) for x in ids if x < self.size and x not in self.hidden_ids]
        if self.byte_pairs:
            return self.byte_pairs.decode(shown, skip_special_tokens=False)
        return str(self.layer.detokenize([shown])[0]) if shown else ""

    def id_of(self, token: str) -> int:
        ids = [self.markers[token]] if token in self.markers else self.encode(token)
        if len(ids) != 1:
            raise UsageError(f"Each of stop_tokens must be one token; {token!r} is {len(ids)}.")
        return ids[0]

    def leading_marker(self, text: str) -> int | None:
        """The id of the marker that `text` begins with, after any white space."""
        found = [marker for marker in self.markers if text.lstrip().startswith(marker)]
        return self.markers[max(found, key=len)] if found else None

    def _read_byte_pairs(self) -> None:
        if stored := self.files.get("tokenizer.json"):
            whole_text = stored | {"truncation": None, "padding": None}
            library = import_extra("tokenizers", "llm")
            self.byte_pairs = library.Tokenizer.from_str(json.dumps(whole_text))
        else:
            self.byte_pairs = _from_vocabulary(self.layer)
        added = self.byte_pairs.get_added_tokens_decoder()
        self.markers = self.reserved = {token.content: index for index, token in added.items()}
        self.hidden_ids = {index for index, token in added.items() if token.special}
        self.size = max(self.byte_pairs.get_vocab().values()) + 1

    def _read_sentence_pieces(self) -> None:
        schema = import_extra("sentencepiece.sentencepiece_model_pb2", "llm").ModelProto
        for index, piece in enumerate(schema.FromString(self.layer.proto).pieces):
            if piece.type in (piece.CONTROL, piece.USER_DEFINED):
                self.markers[piece.piece] = index
            if piece.type == piece.CONTROL:  # SentencePiece itself finds only the other kind.
                self.reserved[piece.piece] = index


def any_of(tokens: Any) -> str:
    """A regular expression for the longest of `tokens` that matches."""
    return "|".join(map(re.escape, sorted(tokens, key=len, reverse=True)))


def _from_vocabulary(layer: Any) -> Any:
    """The `tokenizers.Tokenizer` of a byte-pair model that has no `tokenizer.json`."""
    library, vocabulary = import_extra("tokenizers", "llm"), dict(layer.vocabulary)
    merges = [tuple(x.split(" ")) for x in layer.merges if not x.startswith("#version:")]
    tokenizer = library.Tokenizer(library.models.BPE(vocabulary, merges))
    # A token that no merge makes can only have been added.
    merged = {"".join(pair) for pair in merges}
    unmade = [token for token in vocabulary if len(token) > 1 and token not in merged]
    added = [token for token in [*layer.unsplittable_tokens, *unmade] if token in vocabulary]
    tokenizer.add_tokens([library.AddedToken(token, normalized=False) for token in added])
    # GPT-2's words never join a full stop to a line break, which is spelled Ċ here.
    family = LLAMA3_WORDS if ".Ċ" in vocabulary else GPT2_WORDS
    words = library.Regex(getattr(layer, "split_pattern", None) or family)
    steps = library.pre_tokenizers
    tokenizer.normalizer = library.normalizers.Prepend(" ") if layer.add_prefix_space else None
    tokenizer.pre_tokenizer = steps.Sequence(
        [steps.Split(words, "isolated"), steps.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    tokenizer.decoder = library.decoders.ByteLevel()
    return tokenizer
