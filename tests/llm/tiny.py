"""Small random language models with real tokenisers. Importing this skips without KerasHub."""

import numpy as np
import pytest

keras_hub = pytest.importorskip("keras_hub")

LETTERS = [*"abcdefgh.?", "Ġ", "Ċ"]
MERGES = ["a b", "Ġ a"]
PROMPTS = ["a", "bad cafe", "he fed a deaf hedge.", "egg?"]
TEMPLATE = (
    "{% for m in messages %}{{ bos_token + m.role[-2] + '\n' + m.content + eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}{{ bos_token + 'a\n' }}{% endif %}"
)


def vocabulary(*special):
    return {token: index for index, token in enumerate([*LETTERS, "ab", "Ġa", *special])}


def gpt2(seed=0, **options):
    tokenizer = keras_hub.tokenizers.GPT2Tokenizer(vocabulary("<|endoftext|>"), MERGES)
    backbone = keras_hub.models.GPT2Backbone(15, 2, 2, 16, 32, max_sequence_length=40, **options)
    preprocessor = keras_hub.models.GPT2CausalLMPreprocessor(tokenizer)
    return randomized(keras_hub.models.GPT2CausalLM(backbone, preprocessor), seed)


def llama(seed=0, **options):
    """With its own special tokens, as SmolLM2 has."""
    tokenizer = keras_hub.tokenizers.Llama3Tokenizer(
        vocabulary("<|im_start|>", "<|im_end|>"), MERGES, "<|im_start|>", "<|im_end|>", set()
    )
    backbone = keras_hub.models.Llama3Backbone(16, 2, 4, 16, 32, 2, **options)
    preprocessor = keras_hub.models.Llama3CausalLMPreprocessor(tokenizer)
    return randomized(keras_hub.models.Llama3CausalLM(backbone, preprocessor), seed)


def gemma3():
    """Its cache has another layout, and its step function reads the prompts' mask."""
    backbone = keras_hub.models.Gemma3Backbone(15, None, 1, 2, 1, 16, 32, 8)
    return randomized(keras_hub.models.Gemma3CausalLM(gpt2().preprocessor, backbone), 0)


def randomized(model, seed):
    """With weights so large that each token depends on its context."""
    rng = np.random.default_rng(seed)
    for weight in model.weights:
        is_scale = weight.name in ("gamma", "scale")
        weight.assign(is_scale + rng.normal(0, 0.25, weight.shape))
    return model


def share_of_c(prompts, completions):
    return [text.count("c") / 6 for text in completions]


def with_tokenizer(family, tokenizer):
    """A Llama-shaped model that reads text through this family's preprocessor."""
    backbone = keras_hub.models.Llama3Backbone(tokenizer.vocabulary_size(), 1, 2, 8, 8, 1)
    preprocessor = getattr(keras_hub.models, f"{family}CausalLMPreprocessor")(tokenizer)
    return randomized(keras_hub.models.Llama3CausalLM(backbone, preprocessor), 0)
