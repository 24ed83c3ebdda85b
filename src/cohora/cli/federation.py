"""`cohora federation`. As in `commands`, each calls the Python function of the same name."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import cohora

app = typer.Typer(
    help="Learn across hospitals, with records staying where they are.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Kit = Annotated[Path, Argument(metavar="KIT", help="A folder that `provision` wrote.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace output that cohora wrote before.")]


@app.command()
def provision(
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    host: Annotated[str, Option(metavar="NAME", help="Where the sites reach the coordinator.")],
    sites: Annotated[str, Option(metavar="A,B", help="A name for each hospital.")],
    port: Annotated[int | None, Option(help="The coordinator's one port; 8002 by default.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Make a kit for the coordinator, the researcher and each site."""
    kits = cohora.federation.provision(**locals())
    print("Each kit holds a private key. Give it to its own party alone:", *kits.values(), sep="\n")


@app.command()
def start(
    kit: Kit,
    data: Annotated[str | None, Option(metavar="PATH", help="A site's records.")] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="For a site's models, reports and logs.")
    ] = None,
    map: Annotated[
        Path | None, Option(metavar="MAP.toml", help="Names and layout of a site's tables.")
    ] = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="A site's outcomes, for a study with no task.")
    ] = None,
    split: Annotated[
        Path | None, Option(metavar="FILE", help="A site's patient_id, split: train or test.")
    ] = None,
    min_count: Annotated[
        int | None, Option(help="A site withholds counts below this; 11 by default.")
    ] = None,
) -> None:
    """Run the coordinator or a site, until Ctrl-C."""
    cohora.federation.start(**locals())


@app.command()
def run(
    kit: Kit,
    out: Annotated[Path, Option(metavar="RUN", help="The folder to write.")],
    task: Annotated[
        str | None,
        Option(help="readmission, mortality or onset:CODE,CODE; else each site's own labels."),
    ] = None,
    sites: Annotated[str | None, Option(metavar="A,B", help="Only these sites.")] = None,
    seed: Annotated[int | None, Option(help="Sets each site's split of its patients.")] = None,
    set: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Any key of study.toml; repeatable.")
    ] = None,
    wait: Annotated[
        float | None, Option(metavar="SECONDS", help="For sites to connect; 60 by default.")
    ] = None,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="For each reply of a site; 600 by default.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the last checkpoint.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Run a study, with the researcher's kit."""
    found = cohora.federation.run(**locals())
    print(*found.headline, f"Report: {out / 'report.html'}", sep="\n")
