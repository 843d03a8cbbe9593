"""A KerasHub model as a policy over text."""

import functools
import hashlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.configs.llm import FinetuneConfig
from tfrl.errors import UsageError
from tfrl.files import PathLike
from tfrl.text.llm import presets
from tfrl.text.llm.chat import PromptFormat
from tfrl.text.llm.prompts import Prompt, checked_prompt, shown
from tfrl.text.llm.sampling import GREEDY, Continued, Sampling, continue_prompts
from tfrl.text.llm.tokenizer import Tokenizer

_MIN_WIDTH = 8
_HASHED_VALUES = 4096


class Completions(NamedTuple):
    """Sampled texts: the ids of each one's prompt, and the fields of `Continued` as arrays."""

    prompts: list[np.ndarray]
    tokens: np.ndarray
    log_probs: np.ndarray
    entropies: np.ndarray
    lengths: np.ndarray

    @property
    def mask(self) -> np.ndarray:
        return np.arange(self.tokens.shape[1]) < self.lengths[:, None]

    def take(self, rows: np.ndarray) -> "Completions":
        return Completions([self.prompts[row] for row in rows], *(x[rows] for x in self[1:]))


class LanguageModel:
    """Samples from `causal_lm` as a run's settings say.

    Attributes:
        causal_lm: The KerasHub model. If the user handed one in, it is that object.
        stop_ids: The tokens that end a completion.
        start_ids: What precedes every prompt.
        max_prompt_tokens: What the model's context leaves for a prompt, if it has a limit.
    """

    def __init__(self, causal_lm: Any, config: FinetuneConfig, format: PromptFormat) -> None:
        self.causal_lm, self.config, self.format = causal_lm, config, format
        self.tokenizer = Tokenizer(causal_lm.preprocessor.tokenizer, config.model)
        self.sampling = Sampling(config.temperature, config.top_k, config.top_p)
        stops = {*self.tokenizer.end_ids, *map(self.tokenizer.id_of, config.stop_tokens)}
        self.stop_ids = sorted(stops | self._end_of_turn())
        self.tokenizer.hidden_ids.update(self.stop_ids)
        # A chat template writes its own start token.
        self.start_ids = [] if format.chat_template else self._start_ids()
        context = getattr(causal_lm.backbone, "max_sequence_length", None)
        self.max_prompt_tokens = context and context - config.max_new_tokens

    def generate(self, prompts: Any, *, sample: bool = False, seed: int | None = None) -> Any:
        """The completion of each of `prompts`, or of one text, as text without its prompt.

        It takes the likeliest tokens, or with `sample` draws them as training did.
        """
        if isinstance(prompts, str):
            return self.generate([prompts], sample=sample, seed=seed)[0]
        checked = [checked_prompt(x, f"Prompt {index}") for index, x in enumerate(prompts)]
        if not checked:
            return []
        shape = (len(checked), 1, self.config.max_new_tokens)
        noise = np.random.default_rng(seed).random(shape) if sample else np.full(shape, GREEDY)
        return self.decode(self.sample(self.encode(checked), noise))

    def save_preset(self, out: PathLike) -> Path:
        """Writes the folder `out`, which `keras_hub.models.CausalLM.from_preset` loads."""
        template, files = self.format.chat_template, self.tokenizer.files
        return presets.save_preset(self.causal_lm, template, out, files)

    def render(self, prompt: Prompt) -> str:
        return self.format.render(prompt, self.tokenizer.named_tokens)

    def prompt_ids(self, prompt: Prompt) -> list[int]:
        return self.start_ids + self.tokenizer.encode(self.render(prompt))

    def encode(self, prompts: Sequence[Prompt]) -> list[np.ndarray]:
        """The ids of each prompt, which must leave room for its completion."""
        encoded = [np.array(self.prompt_ids(prompt), np.int32) for prompt in prompts]
        for prompt, ids in zip(prompts, encoded, strict=True):
            if self.max_prompt_tokens is not None and len(ids) > self.max_prompt_tokens:
                raise UsageError(
                    f"The prompt {shown(prompt)} has {len(ids)} tokens, and the model's context "
                    f"leaves {max(self.max_prompt_tokens, 0)} beside max_new_tokens="
                    f"{self.config.max_new_tokens}. Shorten the prompt, or lower max_new_tokens."
                )
        return encoded

    def decode(self, completions: Completions) -> list[str]:
        rows = zip(completions.tokens, completions.lengths, strict=True)
        return [self.tokenizer.decode(tokens[:length]) for tokens, length in rows]

    def sample(self, prompts: Sequence[np.ndarray], noise: np.ndarray) -> Completions:
        """`k` completions of each prompt, one prompt after another, by `noise [prompts, k, time]`.

        Prompts of like length are sampled together. XLA compiles for each shape, so few occur.
        """
        count, k, _ = noise.shape
        size = max(self.config.sampling_batch_size // k, 1)
        usual = min(size, self.config.batch_size)
        size = usual if k > 1 or count <= usual else min(size, _power_of_two(count))
        order = np.argsort([len(ids) for ids in prompts], kind="stable")
        noise = np.minimum(noise.astype(np.float32), np.nextafter(np.float32(1), np.float32(0)))
        parts = []
        for first in range(0, count, size):
            chosen = order[np.minimum(np.arange(first, first + size), count - 1)]
            lengths = np.array([len(prompts[index]) for index in chosen], np.int32)
            width = min(_padded_width(lengths.max()), self.max_prompt_tokens or sys.maxsize)
            padded = np.stack([np.pad(prompts[i], (0, width - len(prompts[i]))) for i in chosen])
            parts.append(self.continue_prompts(padded, lengths, noise[chosen]))
        rows = (np.argsort(order)[:, None] * k + np.arange(k)).ravel()
        arrays = (np.concatenate(field)[rows] for field in zip(*parts, strict=True))
        return Completions([ids for ids in prompts for _ in range(k)], *arrays)

    @functools.cached_property
    def continue_prompts(self) -> Any:
        """The function of that name, compiled for this model."""

        def run(prompts: tf.Tensor, lengths: tf.Tensor, noise: tf.Tensor) -> Continued:
            options = self.sampling, self.stop_ids
            return continue_prompts(self.causal_lm, prompts, lengths, noise, *options)

        kinds = ((2, tf.int32), (1, tf.int32), (3, tf.float32))
        specs = [tf.TensorSpec([None] * rank, dtype) for rank, dtype in kinds]
        return tf.function(run, input_signature=specs, jit_compile=True, autograph=False)

    def features(self, texts: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
        """The last layer's output `[n, hidden]` at `places [n, 2]` of `texts [batch, time]`.

        Padding lies on the right, where no earlier token attends to it, so it needs no mask.
        """
        backbone, ones = self.causal_lm.backbone, tf.ones_like(texts)
        positions = tf.cumsum(ones, 1, exclusive=True)
        inputs = {"token_ids": tf.identity(texts), "padding_mask": ones, "position_ids": positions}
        hidden = backbone({name: inputs[name] for name in backbone.input}, training=False)
        return tf.gather_nd(hidden, places)

    def log_probs(self, texts: tf.Tensor, places: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
        """log p `[n]` of the `tokens` that follow `places`. No other logits are computed."""
        logits = self.causal_lm.backbone.token_embedding(self.features(texts, places), reverse=True)
        logits = tf.cast(logits, tf.float32)
        if self.config.temperature != 1:
            logits /= self.config.temperature
        return _pick_log_softmax(logits, tokens)

    def frozen_digest(self) -> str:
        """Identifies the weights that are not trained, by a sample of each."""
        digest = hashlib.sha256()
        for weight in self.causal_lm.non_trainable_weights:
            flat = tf.reshape(weight, [-1])
            digest.update(flat[:: max(len(flat) // _HASHED_VALUES, 1)].numpy().tobytes())
        return digest.hexdigest()

    def _start_ids(self) -> list[int]:
        packed = self.causal_lm.preprocessor.generate_preprocess(["a"], sequence_length=_MIN_WIDTH)
        ids = np.asarray(packed["token_ids"])[np.asarray(packed["padding_mask"], bool)]
        return ids[: -len(self.tokenizer.layer(["a"])[0])].tolist()

    def _end_of_turn(self) -> set[int]:
        """The token that the chat template closes an answer with, if it uses one."""
        if not self.format.chat_template:
            return set()
        try:
            closing = self.format.after_answer(self.tokenizer.named_tokens)
        except UsageError as error:
            if self.config.stop_tokens:
                return set()
            raise UsageError(
                f"{error}. That was a trial chat of two messages, to find the token that ends a "
                "turn. If the template is right, name that token in stop_tokens."
            ) from None
        token = self.tokenizer.leading_marker(closing)
        return set() if token is None else {token}


def _pick_log_softmax(logits: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
    """`log_softmax(logits)[i, tokens[i]]`. TensorFlow's cross-entropy takes far longer on a CPU."""
    places = tf.stack([tf.range(tf.size(tokens)), tokens], 1)

    @tf.custom_gradient
    def pick(logits: tf.Tensor) -> tuple[tf.Tensor, Any]:
        probs = tf.nn.softmax(logits)

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            return tf.tensor_scatter_nd_add(probs * -upstream[:, None], places, upstream)

        # The highest probability cannot underflow, and gives the normaliser.
        log_total = tf.reduce_max(logits, 1) - tf.math.log(tf.reduce_max(probs, 1))
        return tf.gather_nd(logits, places) - log_total, gradient

    return pick(logits)


def _power_of_two(at_least: int) -> int:
    return 1 << (int(at_least) - 1).bit_length()


def _padded_width(length: int) -> int:
    """The next of 8, 16, 24, 32, 48, 64, 96 and so on."""
    unit = max(_power_of_two(length) // 4, _MIN_WIDTH)
    return -(-int(length) // unit) * unit
