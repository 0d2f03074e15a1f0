"""The command line. Commands import the API when they run, which keeps `--help` instant."""

import atexit
import gc
import io
import json
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ogfcloud
from ogfcloud.errors import InputError
from ogfcloud.presets import PRESETS, write_preset

if TYPE_CHECKING:
    from ogfcloud.result import Result

app = typer.Typer(
    help=ogfcloud.__doc__,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they can print local variables, and so credentials
)
survey = typer.Typer(help="Check the map in the field.", no_args_is_help=True)
app.add_typer(survey, name="survey")

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file, or its folder.")]
Cluster = Annotated[
    str, typer.Option(help="local, gateway, kubernetes, or a Dask scheduler's address.")
]
Workers = Annotated[int | None, typer.Option(min=1, help="The size of a cluster that is started.")]


def main() -> None:
    """Run a command, and show a user's mistake as one message."""
    # Kubernetes stops a pod with this signal. Unwinding frees the lease and deletes the cluster.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    atexit.register(gc.freeze)  # or Python searches all the libraries for garbage as it ends
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has no letters such as ș
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, before)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(ogfcloud.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("demo"),
    size: Annotated[float, typer.Option(min=0.1, max=50, help="Scales the number of pixels.")] = 1,
    preset: Annotated[str | None, typer.Option(help="Another demo: paper or sweden-hcvf.")] = None,
) -> None:
    """Simulate a mountain landscape, write DIR/study.yaml, and run it."""
    from ogfcloud.demo.folder import true_old_growth_ha, write_demo

    typer.echo(f"Simulating a landscape in {folder}", err=True)
    study = write_demo(folder, size=size, preset=preset)
    with _resumable():
        _show(ogfcloud.Study.from_file(study).run(), truth_ha=true_old_growth_ha(study))


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    preset: Annotated[str, typer.Option(help=f"One of {', '.join(PRESETS)}.")] = "template",
) -> None:
    """Write a commented DIR/study.yaml to start from."""
    path = write_preset(folder, preset)
    typer.echo(f"Edit {path}, then check it with: ogfcloud plan {path}")


@app.command()
def plan(
    study: StudyFile,
    worker_gb: Annotated[
        float | None, typer.Option(min=0.1, help="A cluster worker's memory, to check against.")
    ] = None,
) -> None:
    """Check the inputs, sample each layer, and show the size of the work. Writes nothing."""
    typer.echo(ogfcloud.Study.from_file(study).plan(worker_gb=worker_gb))


@app.command()
def run(
    study: StudyFile,
    until: Annotated[
        str, typer.Option(metavar="STAGE", help="Stop after this stage, such as cube or validate.")
    ] = "report",
    cluster: Cluster = "local",
    workers: Workers = None,
) -> None:
    """Validate, map and publish. Finished work is reused."""
    with _resumable():
        result = ogfcloud.Study.from_file(study).run(cluster, until=until, workers=workers)
    _show(result, otherwise=f"Stopped after `{until}`. Its work is kept, and nothing is published.")


@app.command()
def update(study: StudyFile, cluster: Cluster = "local", workers: Workers = None) -> None:
    """Search for new imagery, and publish a new map and new alerts if there is any."""
    followed = ogfcloud.Study.from_file(study)
    before = followed.alerts()
    try:
        with _resumable():
            result = followed.update(cluster, workers=workers)
    finally:  # new alerts are shown also when the map is refused
        alerts = followed.alerts()
        if news := alerts and (before is None or before.path != alerts.path):
            typer.echo(alerts)
    if result or not news:
        _show(result, otherwise="Nothing new.")


@app.command()
def watch(study: StudyFile, cluster: Cluster = "local", workers: Workers = None) -> None:
    """Look for forest loss in each new scene, and publish the alerts."""
    with _resumable():
        typer.echo(ogfcloud.Study.from_file(study).watch(cluster, workers=workers))


@app.command()
def submit(
    study: StudyFile,
    workers: Workers = None,
    wait: Annotated[bool, typer.Option("--follow", help="Show progress until it ends.")] = False,
) -> None:
    """Run as a job on Kubernetes, which goes on when this command has ended."""
    job = ogfcloud.Study.from_file(study).submit(workers=workers)
    typer.echo(f"Submitted {job.name}. `ogfcloud follow` and `ogfcloud cancel` take the study.")
    if wait:
        _show(job.follow())


@app.command()
def follow(study: StudyFile) -> None:
    """Show a submitted job's progress until it ends. Ctrl-C leaves it running."""
    _show(ogfcloud.Study.from_file(study).job().follow())


@app.command()
def cancel(study: StudyFile) -> None:
    """Stop a submitted job. Its finished work is kept."""
    job = ogfcloud.Study.from_file(study).job()
    job.cancel()
    typer.echo(f"Cancelled {job.name}.")


@app.command(hidden=True)
def run_submitted(output: str, path: str, cluster: Cluster = "local") -> None:
    """What the pod of a submitted job runs."""
    with tempfile.TemporaryDirectory(prefix="ogfcloud-") as folder:
        _show(ogfcloud.Study.from_submission(output, path, Path(folder)).run(cluster))


@app.command()
def prune(
    study: StudyFile,
    keep: Annotated[int, typer.Option(min=1, help="How many of the newest results stay.")],
    cache: Annotated[bool, typer.Option("--cache", help="Delete the cache too.")] = False,
) -> None:
    """Delete old results."""
    deleted = ogfcloud.Study.from_file(study).prune(keep, cache=cache)
    typer.echo("\n".join(f"Deleted {address}" for address in deleted) or "Nothing to delete.")


@app.command()
def status(
    study: StudyFile,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show how far the current or last run has come."""
    from ogfcloud.commands.status import status_of

    found = status_of(study)
    if as_json:
        typer.echo(json.dumps(found, indent=2))
        return
    typer.echo(f"{found['state']}: {found['error']}" if "error" in found else found["state"])
    if "started" in found:
        typer.echo(f"Started at {found['started']}, last heard from at {found['updated']}")
    for stage, counts in found["stages"].items():
        typer.echo(f"  {stage:<16}{counts['done']:>8,} of {counts['total']:,}")


@survey.command()
def design(
    study: StudyFile,
    margin: Annotated[
        float | None, typer.Option(help="The precision to aim for. Default: 0.15, which is ±15%.")
    ] = None,
    sites: Annotated[
        int | None, typer.Option(help="How many sites can be visited, in place of a margin.")
    ] = None,
) -> None:
    """Draw random sites to visit, and apart from them rank parcels for new training labels."""
    result = ogfcloud.Study.from_file(study).latest()
    typer.echo(ogfcloud.design_survey(result, margin=margin, sites=sites))


@survey.command()
def estimate(
    study: StudyFile,
    path: Annotated[
        str | None,
        typer.Argument(metavar="[FILE]", help="The filled-in sheet. Default: the survey's own."),
    ] = None,
    sheet: Annotated[str | None, typer.Option(help="Which sheet of a workbook.")] = None,
) -> None:
    """Give error-adjusted hectares and the map's accuracy, from the filled-in sheet."""
    result = ogfcloud.Study.from_file(study).latest()
    typer.echo(ogfcloud.estimate_survey(result, path, sheet=sheet))


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        typer.echo("Interrupted. Finished work is kept, and the same command resumes.", err=True)
        raise


def _show(result: "Result | None", *, otherwise: str = "", truth_ha: float | None = None) -> None:
    from ogfcloud.report.headline import as_text

    typer.echo(otherwise if result is None else as_text(result, truth_ha=truth_ha))
