"""Write docs/study-file.md from the settings classes: `python -m docs.reference`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from ogfcloud.config.analyses import ANALYSES, settings_of
from ogfcloud.config.base import Settings
from ogfcloud.config.files import VectorFile
from ogfcloud.config.study import Config
from ogfcloud.sources import SOURCES
from ogfcloud.sources.base import Source

PAGE = Path(__file__).with_name("study-file.md")
INTRODUCTION = """\
# The study file

<!-- Written by `python -m docs.reference` from the docstrings of the settings. -->

A study is one YAML file. The smallest names `output`, `grid`, `parcels` and `layers`. Relative
paths start at the file's folder, an unknown or repeated key is an error, and a lone value stands
for a list of one. A key with nothing after it at the top level has its default. Values are read as
typed: the label `no` or `010` is text, and numbers are decimal.
"""


def render() -> str:
    """The whole page."""
    parts = [INTRODUCTION, *_tables("", Config)]
    for name, source in SOURCES.used(()).items():
        parts += _tables(f"layers.NAME (source: {name})", source)
    parts += _tables("", VectorFile, title="A vector file")
    return "\n".join(parts)


def _tables(key: str, settings: type[Settings], title: str = "Top level") -> Iterator[str]:
    rows, blocks = ["| Key | Default | Meaning |", "|---|---|---|"], {}
    for name, field in settings.model_fields.items():
        if name == "source" or not field.repr:
            continue
        kind = settings_of(tuple(ANALYSES.used(()))) if name == "analyses" else field.annotation
        inner = [t for t in _types(kind) if _is_block(t)]
        meaning = field.description or (inner[0].__doc__ if inner else "") or ""
        if VectorFile in inner:
            inner, meaning = [], f"{meaning} It takes the keys of [a vector file](#a-vector-file)."
        rows.append(f"| `{name}` | {_default(field)} | {_one_line(meaning)}{_choices(field)} |")
        blocks |= {f"{key}.{name}".lstrip("."): block for block in inner}
    yield f"## {f'`{key}`' if key else title}\n\n" + "\n".join(rows) + "\n"
    for inner_key, block in blocks.items():
        yield from _tables(inner_key, block)


def _types(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _types(argument)


def _is_block(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Settings) and kind is not Source


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if isinstance(field.default, Settings) or field.default in (None, (), {}, ""):
        return ""
    return f"`{json.dumps(field.default, default=str).replace(chr(34), '')}`"


def _choices(field: FieldInfo) -> str:
    words = [w for t in _types(field.annotation) if get_origin(t) is Literal for w in get_args(t)]
    unnamed = any(f"`{word}`" not in (field.description or "") for word in words)
    return f" Choices: {', '.join(f'`{word}`' for word in words)}." if unnamed else ""


def _one_line(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|").replace("``", "`")


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
