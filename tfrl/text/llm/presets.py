"""Loads a KerasHub model and its Hugging Face files, and saves them as a preset."""

import inspect
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.errors import UsageError, import_extra
from tfrl.files import PathLike, atomic_path
from tfrl.models.sublayers import computes_in_float16

TEMPLATE_FILE = "chat_template.jinja"
# Where a preset keeps Hugging Face's files. At its top, KerasHub has a tokenizer.json of its own.
_TOKENIZER_FOLDER = "assets/tokenizer"
_TEXT_INPUTS = {"token_ids", "padding_mask"}
_LLAMA_TOKENS = ("<|start_header_id|>", "<|end_header_id|>")


def load_causal_lm(model: Any) -> Any:
    """`model` itself, or the one that it names. It must be one that tfrl can tune."""
    hub = import_extra("keras_hub", "llm")
    if isinstance(model, str):
        try:
            model = hub.models.CausalLM.from_preset(model)
        except (ValueError, KeyError, OSError) as error:
            raise UsageError(
                f"Cannot load {model} as a KerasHub CausalLM. Give a preset's name, "
                f"hf://owner/name, or a folder. KerasHub says: {str(error).strip():.300}"
            ) from error
    name = type(model).__name__
    if not isinstance(model, hub.models.CausalLM):
        raise UsageError(f"model must be a keras_hub.models.CausalLM or a preset, got {name}.")
    if model.preprocessor is None:
        raise UsageError(f"The {name} has no preprocessor, so no tokeniser. Attach one.")
    if others := set(model.backbone.input) - _TEXT_INPUTS - {"position_ids"}:
        raise UsageError(f"The {name} also needs {min(others)}. Use a model of text alone.")
    has_positions = "cache_update_index" in inspect.signature(model.call_with_cache).parameters
    layer_types = getattr(model.backbone, "layer_types", None) or ()
    if not has_positions or "linear_attention" in layer_types:
        raise UsageError(
            f"The {name} has recurrent layers, whose state cannot serve prompts of unequal length "
            "in one batch. Use a model with attention alone."
        )
    if computes_in_float16(model.backbone):
        raise UsageError(
            f"The {name} computes in float16, where small gradients vanish. Load it with "
            'dtype="float32" or "mixed_bfloat16".'
        )
    return model


def model_file(model: str | None, name: str) -> Path | None:
    """The file `name` of a model on the Hugging Face Hub or in a folder, if it has one."""
    if model and model.startswith("hf://"):
        hub = import_extra("huggingface_hub", "llm")
        try:
            return Path(hub.hf_hub_download(model.removeprefix("hf://"), name))
        except (hub.errors.EntryNotFoundError, OSError, ValueError):
            return None
    return Path(model, name) if model and Path(model, name).is_file() else None


def read_tokenizer_files(model: str | None) -> dict[str, Any]:
    """The contents of those of Hugging Face's two tokeniser files that `model` has, by name."""
    files = {}
    for name in ("tokenizer.json", "tokenizer_config.json"):
        for place in (name, f"{_TOKENIZER_FOLDER}/{name}"):
            file = model_file(model, place)
            if file and "class_name" not in (stored := json.loads(file.read_bytes())):
                files[name] = stored
                break
    return files


def save_preset(
    model: Any, chat_template: str | None, out: PathLike, tokenizer_files: Mapping[str, Any]
) -> Path:
    """Writes a new folder for `CausalLM.from_preset`. Keras adds adapters to their weights."""
    out = Path(out).expanduser()
    if os.path.lexists(out) and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} exists and is not empty. Choose another folder for the preset.")
    with atomic_path(out) as scratch:
        model.save_to_preset(str(scratch))
        _keep_end_tokens(model.preprocessor.tokenizer, scratch)
        for name, stored in tokenizer_files.items():
            (scratch / _TOKENIZER_FOLDER / name).write_text(json.dumps(stored))
        if chat_template:
            (scratch / TEMPLATE_FILE).write_bytes(chat_template.encode())
    return out


def _keep_end_tokens(tokenizer: Any, folder: Path) -> None:
    """Mends the preset of a model such as SmolLM2, which has Llama 3's tokeniser but other tokens.

    KerasHub stores no special tokens, and on loading demands Llama 3's. The start and end tokens
    go into the config. The others cannot, so they join the vocabulary, where no text leads to them.
    """
    if not isinstance(tokenizer, import_extra("keras_hub", "llm").tokenizers.Llama3Tokenizer):
        return

    def completed(entry: dict[str, Any]) -> dict[str, Any]:
        if entry.get("class_name") == type(tokenizer).__name__:
            entry["config"].update(bos_token=tokenizer.start_token, eos_token=tokenizer.end_token)
        return entry

    for file in folder.glob("*.json"):
        file.write_text(json.dumps(json.loads(file.read_bytes(), object_hook=completed), indent=4))
    vocabulary = dict(tokenizer.vocabulary)
    for token in _LLAMA_TOKENS:
        vocabulary.setdefault(token, max(vocabulary.values()) + 1)
    (folder / _TOKENIZER_FOLDER / "vocabulary.json").write_text(json.dumps(vocabulary))
