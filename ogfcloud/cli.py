"""The command line. Commands import the API when they run, which keeps `--help` instant."""

import json
import signal
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ogfcloud
from ogfcloud import cli_survey
from ogfcloud.errors import InputError

if TYPE_CHECKING:
    from ogfcloud.result import Result

app = typer.Typer(
    help=ogfcloud.__doc__,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they can print local variables, and so credentials
)
app.add_typer(cli_survey.app, name="survey")

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")]
Cluster = Annotated[
    str, typer.Option(help="local, gateway, kubernetes, or a Dask scheduler's address.")
]
Workers = Annotated[int | None, typer.Option(min=1, help="The size of a cluster that is started.")]
Preset = Annotated[str | None, typer.Option(help="The name of a ready-made study.")]


def main() -> None:
    """Run a command, and show a user's mistake as one message."""
    # Kubernetes stops a pod with this signal. Unwinding frees the lease and deletes the cluster.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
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
    preset: Preset = None,
) -> None:
    """Simulate a mountain landscape, write DIR/study.yaml, and run it."""
    from ogfcloud.demo import write_demo

    typer.echo(f"Simulating a landscape in {folder}", err=True)
    _show(ogfcloud.Study.from_file(write_demo(folder, size=size, preset=preset)).run())


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR")], preset: Preset = None) -> None:
    """Write a commented DIR/study.yaml to start from."""
    from ogfcloud.presets import write_preset

    path = write_preset(folder, preset)
    typer.echo(f"Edit {path}, then check it with: ogfcloud plan {path}")


@app.command()
def plan(
    study: StudyFile,
    worker_gb: Annotated[
        float | None, typer.Option(min=0.1, help="A cluster worker's memory, to check against.")
    ] = None,
) -> None:
    """Check the inputs and show the size of the work. Computes nothing."""
    typer.echo(ogfcloud.Study.from_file(study).plan(worker_gb=worker_gb))


@app.command()
def run(
    study: StudyFile,
    until: Annotated[str, typer.Option(metavar="STAGE", help="Stop after this stage.")] = "report",
    cluster: Cluster = "local",
    workers: Workers = None,
) -> None:
    """Validate, map and publish. Finished work is reused."""
    _show(ogfcloud.Study.from_file(study).run(cluster, until=until, workers=workers))


@app.command()
def update(study: StudyFile, cluster: Cluster = "local", workers: Workers = None) -> None:
    """Search for new imagery, and publish a new version if there is any."""
    result = ogfcloud.Study.from_file(study).update(cluster, workers=workers)
    if result is None:
        typer.echo("Nothing new.")
    _show(result)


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
    for address in ogfcloud.Study.from_file(study).prune(keep, cache=cache):
        typer.echo(f"Deleted {address}")


@app.command()
def status(
    study: StudyFile,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show how far the current or last run has come."""
    found = ogfcloud.Study.from_file(study).status()
    if as_json:
        typer.echo(json.dumps(found, indent=2))
        return
    typer.echo(f"{found['state']}: {found['error']}" if "error" in found else found["state"])
    for stage, counts in found["stages"].items():
        typer.echo(f"  {stage:<16}{counts['done']:>8,} of {counts['total']:,}")


def _show(result: "Result | None") -> None:
    if result is None:
        return
    (_show_ranking if result.presence_only else _show_area)(result.summary)
    for note in result.summary["notes"]:
        typer.echo(f"Note: {note}")
    typer.echo(f"Report: {result.report}")


def _show_ranking(summary: dict) -> None:
    simulated = ", in simulated data" if summary["simulated"] else ""
    typer.echo(f"Forest ranked by likelihood: {summary['mapped_forest_ha']:,.0f} ha{simulated}")
    _show_skill("ROC AUC", summary["roc_auc"], chance=0.5)


def _show_area(summary: dict) -> None:
    low, high = summary["old_growth_ha_low"], summary["old_growth_ha_high"]
    interval = "" if low is None else f" (95% interval {low:,.0f} to {high:,.0f})"
    simulated = ", in simulated data" if summary["simulated"] else ""
    typer.echo(f"Old-growth: {summary['old_growth_ha']:,.0f} ha{interval}{simulated}")
    _show_skill("PR-AUC", summary["pr_auc"], chance=summary["prevalence"])
    if "parcels_declined" in summary:
        typer.echo(f"Old-growth parcels whose score fell: {summary['parcels_declined']:,}")


def _show_skill(metric: str, by_buffer: list[dict], *, chance: float) -> None:
    for skill in by_buffer:
        if skill["value"] is not None:
            typer.echo(
                f"{metric} with a {skill['buffer_km']:g} km buffer: {skill['value']:.2f} "
                f"(chance is {chance:.2f})"
            )
