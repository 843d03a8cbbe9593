"""Turns prompts into the text that a model reads. KerasHub has no chat templates of its own."""

import dataclasses
import datetime
import functools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from tfrl.decoding import decode
from tfrl.errors import UsageError, import_extra
from tfrl.text.llm.presets import TEMPLATE_FILE, model_file, read_tokenizer_files
from tfrl.text.llm.prompts import Prompt, shown

# Stands in for a message, to show what a template writes around it. No real text has it.
PLACEHOLDER = "\ue000"


@dataclasses.dataclass(frozen=True)
class PromptFormat:
    """A run's chat template, if it has one. With it, plain text stands for a user's message."""

    chat_template: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def render(self, prompt: Prompt, named_tokens: Mapping[str, str]) -> str:
        """The text up to the point where the model goes on. `named_tokens` has `bos_token`."""
        if self.chat_template is None:
            if not isinstance(prompt, str):
                raise UsageError("This model was tuned on plain text, and takes no chat messages.")
            return prompt
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return self._fill(messages, add_generation_prompt=True, **named_tokens)

    def after_answer(self, named_tokens: Mapping[str, str]) -> str:
        """What the template writes after the assistant's answer, to end the turn."""
        chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": PLACEHOLDER}]
        text = self._fill(chat, add_generation_prompt=False, **named_tokens)
        return text.partition(PLACEHOLDER)[2]

    def _fill(self, messages: list[dict[str, Any]], **variables: Any) -> str:
        try:
            return _compiled(self.chat_template).render(messages=messages, **variables)
        except import_extra("jinja2", "llm").TemplateError as error:
            raise UsageError(f"The chat template fails on {shown(messages)}: {error}") from None


def find_template(given: str | None, model: str | None) -> str:
    """The template that is `given` as text or as a file, or else the one stored with `model`."""
    if given and os.path.isfile(path := os.path.expanduser(given)):
        return _read(Path(path))
    if given:
        if "messages" not in given:
            raise UsageError(f"chat_template is no file, and no template of messages: {given!r}.")
        return given
    if file := model_file(model, TEMPLATE_FILE):
        return _read(file)
    stored = read_tokenizer_files(model).get("tokenizer_config.json", {}).get("chat_template")
    if isinstance(stored, list):
        stored = {entry["name"]: entry["template"] for entry in stored}.get("default")
    if not stored:
        raise UsageError(
            f"Chat messages need a chat template, and {model or 'a model in memory'} comes with "
            "none. Give chat_template, as Jinja text or a file, or use plain prompts."
        )
    return str(stored)


def _read(path: Path) -> str:
    return decode(path.read_bytes(), str(path))


@functools.cache
def _compiled(template: str) -> Any:
    """With the options and names that templates on the Hugging Face Hub are written for."""
    jinja = import_extra("jinja2.sandbox", "llm")

    def refuse(message: str) -> NoReturn:
        raise import_extra("jinja2", "llm").TemplateError(message)

    class Generation(import_extra("jinja2.ext", "llm").Extension):  # type: ignore[misc]
        """`{% generation %}` marks the assistant's text for supervised training. It is written."""

        tags = {"generation"}

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    # A template comes with a download, so it must not reach Python's objects.
    environment = jinja.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", Generation]
    )
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    names = {"raise_exception": refuse, "strftime_now": datetime.date.today().strftime}
    return environment.from_string(template, globals=names)
