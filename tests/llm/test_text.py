"""A model reads and writes the tokens that its own files and chat template call for."""

import functools
import io
import json

import numpy as np
import pytest
import tensorflow as tf

from tests.llm import tiny
from tests.llm.tiny import keras_hub
from tfrl.configs.llm import GRPOConfig
from tfrl.errors import UsageError
from tfrl.serving.language_model import export_language_model
from tfrl.text.llm.chat import PromptFormat
from tfrl.text.llm.graph_tokenizer import GraphTokenizer
from tfrl.text.llm.model import LanguageModel
from tfrl.text.llm.tokenizer import LLAMA3_WORDS, Tokenizer

sentencepiece = pytest.importorskip("sentencepiece")
tokenizers = pytest.importorskip("tokenizers")
steps = tokenizers.pre_tokenizers

ATOMS = [*"abe 12.!(\n\n\t\r\u00a0é你🙂", "  ", "'s", "'LL", "e\u0301", "2024", ".\n", "<think>"]
SPECIAL = ["<|endoftext|>", "<|end_of_text|>", "<|begin_of_text|>", "<|im_start|>", "<|im_end|>"]
SPLITS = {
    "gpt2": [steps.ByteLevel(add_prefix_space=False)],
    "smollm2": [steps.Digits(individual_digits=True), steps.ByteLevel(add_prefix_space=False)],
    "llama3": [
        steps.Split(tokenizers.Regex(LLAMA3_WORDS), "isolated"),
        steps.ByteLevel(add_prefix_space=False, use_regex=False),
    ],
}


def texts(seed, count=300):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(ATOMS, rng.integers(0, 25))) for _ in range(count)]


@functools.cache
def trained(split):
    """A byte-pair tokeniser as Hugging Face stores it. As in SmolLM3, its tags are not special."""
    own = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=split == "llama3"))
    own.pre_tokenizer, own.decoder = steps.Sequence(SPLITS[split]), tokenizers.decoders.ByteLevel()
    options = {"initial_alphabet": steps.ByteLevel.alphabet(), "show_progress": False}
    corpus = [text.replace("<think>", "") for text in texts(0)]
    own.train_from_iterator(corpus, tokenizers.trainers.BpeTrainer(vocab_size=500, **options))
    own.add_special_tokens(SPECIAL)
    own.add_tokens(["<think>", "</think>"])
    return own


def byte_pair_layer(family, own):
    merges = [" ".join(pair) for pair in json.loads(own.to_str())["model"]["merges"]]
    return getattr(keras_hub.tokenizers, f"{family}Tokenizer")(own.get_vocab(), merges)


def sentence_piece_layer(family, start, end, *markers):
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["a bad user fed the model <s> assistant"]),
        model_writer=proto,
        model_type="char",
        user_defined_symbols=list(markers),
        **{"bos_piece": start, "eos_piece": end, "pad_id": 3, "minloglevel": 2},
    )
    return getattr(keras_hub.tokenizers, f"{family}Tokenizer")(proto.getvalue())


def chat_model(family, opening, closing, start="", folder=None, **settings):
    layer = {
        "Gemma": lambda: sentence_piece_layer(family, "<bos>", "<eos>", opening, closing),
        "Phi3": lambda: sentence_piece_layer(family, "<s>", "<|endoftext|>", opening, closing),
    }.get(family, lambda: byte_pair_layer(family, trained("llama3")))()
    template = (
        f"{start}{{% for m in messages %}}{opening}{{{{ m.role }}}} {{% generation %}}"
        f"{{{{ m.content | trim }}}}{closing} {{% endgeneration %}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{opening}assistant {{% endif %}}"
    )
    config = GRPOConfig(reward="m:f", max_new_tokens=8, model=folder, **settings)
    return LanguageModel(tiny.with_tokenizer(family, layer), config, PromptFormat(template))


@pytest.mark.parametrize(
    ("split", "has_file"),
    [("gpt2", True), ("gpt2", False), ("smollm2", True), ("llama3", True), ("llama3", False)],
)
def test_any_text_gets_the_ids_of_the_models_own_tokenizer(split, has_file, tmp_path):
    own = tokenizers.Tokenizer.from_str(trained(split).to_str())
    if has_file:
        own.normalizer = tokenizers.normalizers.NFC() if split == "llama3" else None
        own.save(str(tmp_path / "tokenizer.json"))
    tokenizer = Tokenizer(byte_pair_layer("GPT2", own), str(tmp_path))
    prompts = ["In 2024", "a\n\nb<|endoftext|>", *texts(1)]
    expected = [own.encode(text).ids for text in prompts]
    decoded = own.decode_batch(expected)
    tokenizer.hidden_ids |= tokenizer.end_ids
    assert [tokenizer.encode(text) for text in prompts] == expected
    assert [tokenizer.decode(ids) for ids in expected] == decoded

    in_graph = GraphTokenizer(tokenizer)
    ids = in_graph.encode(tf.constant(prompts))
    assert ids.to_list() == expected
    got = in_graph.decode(ids.to_tensor(), tf.sequence_mask(ids.row_lengths()))
    assert [text.decode() for text in got.numpy()] == decoded


@pytest.mark.parametrize(
    ("family", "opening", "closing"),
    [
        ("Qwen", "<|im_start|>", "<|im_end|>"),
        ("SmolLM3", "<|im_start|>", "<|im_end|>"),
        ("Gemma", "<start_of_turn>", "<end_of_turn>"),
        ("Phi3", "<|user|>", "<|end|>"),
    ],
)
def test_the_token_that_ends_a_turn_is_a_stop_and_is_not_shown(family, opening, closing):
    model = chat_model(family, opening, closing)
    layer = model.tokenizer.layer
    end = layer.get_vocabulary().index(closing) if family in ("Gemma", "Phi3") else None
    end = end or trained("llama3").token_to_id(closing)
    assert model.stop_ids == sorted([layer.end_token_id, end])
    assert model.tokenizer.decode([*model.tokenizer.encode("a bad"), end]) == "a bad"
    assert model.render("fed") == f"{opening}user fed{closing} {opening}assistant "


def test_a_sentence_piece_chat_starts_with_its_token_and_stops_at_the_end_of_the_turn(tmp_path):
    model = chat_model("Gemma", "<start_of_turn>", "<end_of_turn>", "{{ bos_token }}")
    layer = model.tokenizer.layer
    rest = list(layer([model.render("a bad").removeprefix("<bos>")])[0])
    assert model.prompt_ids("a bad") == [layer.start_token_id, *rest]

    noise = np.random.default_rng(0).random((1, 64, 8))
    completions = model.sample(model.encode(["a bad"]), noise)
    rows, places = np.nonzero(completions.tokens == layer.token_to_id("<end_of_turn>"))
    assert len(rows) > 3 and (completions.lengths[rows] == places + 1).all()

    served = tf.saved_model.load(export_language_model(model, tmp_path))
    assert served.encode(tf.constant([" a bad\n"])).to_list() == [model.prompt_ids(" a bad\n")]


def test_think_tags_reach_the_reward():
    tokenizer = chat_model("SmolLM3", "<|im_start|>", "<|im_end|>").tokenizer
    ids = trained("llama3").encode("<think>a</think>b<|im_end|>").ids
    assert tokenizer.decode(ids) == "<think>a</think>b"


def test_a_preset_keeps_the_models_own_files(tmp_path):
    trained("smollm2").save(str(tmp_path / "tokenizer.json"))
    named = {"bos_token": {"content": "<|begin_of_text|>"}, "eos_token": "<|end_of_text|>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(named | {"add_bos_token": True}))
    model = chat_model("Qwen", "<|im_start|>", "<|im_end|>", "{{ bos_token }}", str(tmp_path))
    assert model.render("a").startswith("<|begin_of_text|>") and len(model.stop_ids) == 3
    preset = model.save_preset(tmp_path / "preset")
    assert Tokenizer(model.tokenizer.layer, str(preset)).files == model.tokenizer.files


def test_an_export_that_would_read_other_tokens_is_refused(tmp_path):
    own = tokenizers.Tokenizer.from_str(trained("llama3").to_str())
    own.normalizer = tokenizers.normalizers.Lowercase()
    own.save(str(tmp_path / "tokenizer.json"))
    model = chat_model("Qwen", "<|im_start|>", "<|im_end|>", folder=str(tmp_path))
    with pytest.raises(UsageError, match="other tokens"):
        export_language_model(model, tmp_path / "export")
    assert not (tmp_path / "export").exists()
