"""MkDocs hooks that bring the README and the other linked files outside docs/ into the site."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
TOP_PAGES = ("README.md", "BUILD_NOTES.md", "CHANGELOG.md")


def on_files(files: Files, config: Any) -> Files:
    text = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    text += (ROOT / "README.md").read_text(encoding="utf-8").replace("](examples", "](../examples")
    for path in sorted({*TOP_PAGES, *re.findall(r"\]\(\.\./([^)#]+)", text)}):
        files.append(File.generated(config, path, abs_src_path=str(ROOT / path)))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """On the site, docs/ and the folder above it are one."""
    return re.sub(r'(\]\(|src=")(\.\./|docs/)', r"\1", markdown)
