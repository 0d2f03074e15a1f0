"""The `survey` commands. They import the API when they run, which keeps `--help` instant."""

from pathlib import Path
from typing import Annotated

import typer

import ogfcloud

app = typer.Typer(help="Check the map in the field.", no_args_is_help=True)

_Study = Annotated[Path, typer.Argument(metavar="STUDY", help="The study whose map is checked.")]


@app.command()
def design(
    study: _Study,
    margin: Annotated[float, typer.Option(help="The precision to aim for: 0.15 is ±15%.")] = 0.15,
) -> None:
    """Draw random sites to visit, and apart from them rank parcels for new training labels."""
    typer.echo(ogfcloud.design_survey(ogfcloud.Study.from_file(study).latest(), margin=margin))


@app.command()
def estimate(
    study: _Study,
    path: Annotated[
        str | None,
        typer.Argument(metavar="[FILE]", help="The filled-in sheet. Default: the survey's own."),
    ] = None,
    sheet: Annotated[str | None, typer.Option(help="Which sheet of a workbook.")] = None,
) -> None:
    """Give error-adjusted hectares and the map's accuracy, from the filled-in sheet."""
    result = ogfcloud.Study.from_file(study).latest()
    typer.echo(ogfcloud.estimate_survey(result, path, sheet=sheet))
