"""Put the sections together in one HTML file that needs no other file and no network."""

import gzip
import json
from base64 import b64encode
from collections.abc import Iterable
from hashlib import sha256
from importlib.resources import files
from itertools import groupby

from jinja2 import Environment, PackageLoader, StrictUndefined

from ogfcloud.report.blocks import Block, Explorer
from ogfcloud.report.sections import SECTIONS
from ogfcloud.report.sections.presence import PRESENCE_SECTIONS
from ogfcloud.result import MAP, Result

TEMPLATES = Environment(
    loader=PackageLoader("ogfcloud.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {
    "base64": lambda content: b64encode(content).decode(),
    "sha256": lambda text: sha256(text.encode()).digest(),
    "gzipped_json": lambda value: gzip.compress(
        json.dumps(value, separators=(",", ":"), allow_nan=False).encode(), 4, mtime=0
    ),
}


def write_report(result: Result) -> None:
    """Write ``report.html`` and ``map.html``, and the CSVs of the figures into ``figures/``.

    Parameters
    ----------
    result
        A result in a local folder.
    """
    wanted = PRESENCE_SECTIONS if result.presence_only else SECTIONS
    sections = {title: runs for title, section in wanted if (runs := _runs(section(result)))}
    explorer = next(
        block
        for runs in sections.values()
        for _, blocks in runs
        for block in blocks
        if isinstance(block, Explorer)
    )
    content = {
        "summary": result.summary,
        "kind": "relative likelihood map" if result.presence_only else "old-growth forest map",
        "sections": sections,
        "map": explorer,
        "scripts": [_asset("leaflet/leaflet.js"), _asset("explorer.js")],
        "sheets": [_asset(name) for name in ("leaflet/leaflet.css", "report.css", "explorer.css")],
    }
    for name in ("report.html", MAP):
        page = TEMPLATES.get_template(name).render(content)
        (result.path / name).write_text(page, encoding="utf-8")


def _asset(name: str) -> str:
    return (files("ogfcloud.report") / "templates" / name).read_text(encoding="utf-8")


def _runs(blocks: Iterable[Block]) -> list[tuple[str, list[Block]]]:
    """Neighbouring blocks of one kind, under the name of the macro that draws them."""
    return [(kind.__name__.lower(), list(run)) for kind, run in groupby(blocks, type)]
