"""Turns prompts into the text that a model reads. KerasHub has no chat templates of its own."""

import dataclasses
import datetime
import functools
import json
import os
from pathlib import Path
from typing import Any, NoReturn

from tfrl.decoding import decode
from tfrl.errors import UsageError, import_extra
from tfrl.text.llm.prompts import Prompt, shown

TEMPLATE_FILE = "chat_template.jinja"


@dataclasses.dataclass(frozen=True)
class PromptFormat:
    """A run's chat template, if it has one. With it, plain text stands for a user's message."""

    chat_template: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def render(self, prompt: Prompt, start_token: str, end_token: str) -> str:
        """The text up to the point where the model goes on."""
        if self.chat_template is None:
            if not isinstance(prompt, str):
                raise UsageError("This model was tuned on plain text, and takes no chat messages.")
            return prompt
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        tokens = {"bos_token": start_token, "eos_token": end_token}
        try:
            template = _compiled(self.chat_template)
            return template.render(messages=messages, add_generation_prompt=True, **tokens)
        except import_extra("jinja2", "llm").TemplateError as error:
            raise UsageError(f"The chat template fails on {shown(prompt)}: {error}") from None


def find_template(given: str | None, model: str | None) -> str:
    """The template that is `given` as text or as a file, or else the one stored with `model`."""
    if given and os.path.isfile(path := os.path.expanduser(given)):
        return _read(Path(path))
    if given:
        if "messages" not in given:
            raise UsageError(f"chat_template is no file, and no template of messages: {given!r}.")
        return given
    if file := _model_file(model, TEMPLATE_FILE):
        return _read(file)
    file = _model_file(model, "tokenizer_config.json")
    stored = json.loads(_read(file)).get("chat_template") if file else None
    if isinstance(stored, list):
        stored = {entry["name"]: entry["template"] for entry in stored}.get("default")
    if not stored:
        raise UsageError(
            f"Chat messages need a chat template, and {model or 'a model in memory'} comes with "
            "none. Give chat_template, as Jinja text or a file, or use plain prompts."
        )
    return str(stored)


def _model_file(model: str | None, name: str) -> Path | None:
    if model and model.startswith("hf://"):
        hub = import_extra("huggingface_hub", "llm")
        try:
            return Path(hub.hf_hub_download(model.removeprefix("hf://"), name))
        except (hub.errors.EntryNotFoundError, OSError, ValueError):
            return None
    return Path(model, name) if model and Path(model, name).is_file() else None


def _read(path: Path) -> str:
    return decode(path.read_bytes(), str(path))


@functools.cache
def _compiled(template: str) -> Any:
    """With the options and names that templates on the Hugging Face Hub are written for."""
    jinja = import_extra("jinja2.sandbox", "llm")

    def refuse(message: str) -> NoReturn:
        raise import_extra("jinja2", "llm").TemplateError(message)

    # A template comes with a download, so it must not reach Python's objects.
    environment = jinja.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    names = {"raise_exception": refuse, "strftime_now": datetime.date.today().strftime}
    return environment.from_string(template, globals=names)
