"""Fill the templates: HTML pages that need no other file and no network, and styles for QGIS."""

import gzip
import json
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable
from hashlib import sha256
from importlib.resources import files
from itertools import groupby
from urllib.parse import urlsplit

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.colors import to_rgba_array

from ogfcloud.config.analyses import ANALYSES
from ogfcloud.report import styles
from ogfcloud.report.advice import caveats
from ogfcloud.report.blocks import Block, Explorer
from ogfcloud.report.headline import answer, doubt
from ogfcloud.report.sections import BRIEF, METHODS
from ogfcloud.report.words import words
from ogfcloud.result import MAP, Result

_TEMPLATES = Environment(
    loader=PackageLoader("ogfcloud.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "base64": lambda content: b64encode(content).decode(),
    "sha256": lambda text: sha256(text.encode()).digest(),
    "gzipped_json": lambda value: gzip.compress(
        json.dumps(value, separators=(",", ":"), allow_nan=False).encode(), 4, mtime=0
    ),
}
_SCRIPTS = ("ground.js", "places.js", "explorer.js")
_CLASS_OF_PARCEL = """if("old_growth" IS NULL, 2, if("old_growth", 1, 0))"""


def write_report(result: Result) -> None:
    """Write ``report.html`` and ``map.html``, and the CSVs of the figures into ``figures/``.

    Parameters
    ----------
    result
        A result in a local folder.
    """
    blocks: dict[str, list[Block]] = defaultdict(list)
    for title, section in BRIEF + METHODS:
        blocks[title] += section(result)
        for analysis in ANALYSES.used(result.summary["settings"].get("analyses", ())).values():
            if analysis.follows == title:
                blocks[analysis.title] += analysis.report(result)
    sections = {title: _runs(own) for title, own in blocks.items() if own}
    methods = list(blocks)[list(blocks).index(METHODS[0][0]) :]
    (explorer,) = (one for one in blocks["Map"] if isinstance(one, Explorer))
    tiles = urlsplit(explorer.base_map["url"])
    content = {
        "summary": result.summary,
        "kind": "Relative likelihood map"
        if result.presence_only
        else f"Map of {words(result).name}",
        "brief": {title: runs for title, runs in sections.items() if title not in methods},
        "methods": {title: runs for title, runs in sections.items() if title in methods},
        "answer": f"{answer(result)} {doubt(result)}",
        "caveats": caveats(result),
        "image_host": f"{tiles.scheme}://{tiles.netloc}",
        "scripts": [_asset("leaflet/leaflet.js"), "\n".join(map(_asset, _SCRIPTS))],
        "sheets": [_asset(name) for name in ("leaflet/leaflet.css", "report.css", "explorer.css")],
    }
    for name in ("report.html", MAP):
        (result.path / name).write_text(render_page(name, **content), encoding="utf-8")


def render_page(template: str, **content: object) -> str:
    """A page with the report's look, and unless it brings its own, with no scripts."""
    plain = {"scripts": [], "image_host": "", "sheets": [_asset("report.css")]}
    return _TEMPLATES.get_template(template).render(plain | content)


def _asset(name: str) -> str:
    return (files("ogfcloud.report") / "templates" / name).read_text(encoding="utf-8")


def _runs(blocks: Iterable[Block]) -> list[tuple[str, list[Block]]]:
    """Neighbouring blocks of one kind, under the name of the macro that draws them."""
    return [(kind.__name__.lower(), list(run)) for kind, run in groupby(blocks, type)]


def write_styles(result: Result) -> None:
    """Write a ``.qml`` beside each map, which gives it the report's colours in QGIS.

    Parameters
    ----------
    result
        A result in a local folder.
    """
    scales = styles.raster_scales(result)
    legends = {"old_growth": styles.pixel_classes(result), "applicable": styles.APPLICABILITY}
    draw = _TEMPLATES.get_template("qgis.xml").module.__dict__
    for file in result.path.glob("*.tif"):
        if scale := scales.get(file.stem):
            colours = scale.ramp.colours
            values = np.linspace(scale.low, scale.high, len(colours)).tolist()
            style = draw["continuous"](list(zip(values, colours, strict=True)))
        elif legend := legends.get(file.stem.removeprefix("region_")):
            style = draw["paletted"](legend)
        else:
            continue
        file.with_suffix(".qml").write_text(style, encoding="utf-8")
    if not result.has_parcels:
        return
    legend = styles.pixel_classes(result) | {"Unmapped": styles.UNKNOWN}
    rgba = np.rint(255 * to_rgba_array(list(legend.values()))).astype(int).tolist()
    style = draw["categories"](_CLASS_OF_PARCEL, dict(zip(legend, rgba, strict=True)))
    # Inside the GeoPackage it would be a second layer, about which other readers warn.
    (result.path / "parcels.qml").write_text(style, encoding="utf-8")
