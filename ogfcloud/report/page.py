"""Put the sections together in one HTML file that needs no other file and no network."""

from base64 import b64encode
from collections.abc import Iterable
from itertools import groupby

from jinja2 import Environment, PackageLoader, StrictUndefined

from ogfcloud.report.blocks import Block
from ogfcloud.report.sections import SECTIONS
from ogfcloud.result import Result


def write_report(result: Result) -> None:
    """Write ``report.html`` into a result's folder, and the CSVs of its figures into ``figures/``.

    Parameters
    ----------
    result
        A result in a local folder.
    """
    templates = Environment(
        loader=PackageLoader("ogfcloud.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["base64"] = lambda content: b64encode(content).decode()
    sections = {title: runs for title, section in SECTIONS if (runs := _runs(section(result)))}
    page = templates.get_template("report.html").render(summary=result.summary, sections=sections)
    (result.path / "report.html").write_text(page, encoding="utf-8")


def _runs(blocks: Iterable[Block]) -> list[tuple[str, list[Block]]]:
    """Neighbouring blocks of one kind, under the name of the macro that draws them."""
    return [(kind.__name__.lower(), list(run)) for kind, run in groupby(blocks, type)]
