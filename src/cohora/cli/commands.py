"""The commands. Nothing heavy is imported here, so that `--help` is instant.

A command's parameters have the names of its Python function's, which gets them as they are.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import cohora
from cohora.cli import federation
from cohora.models.catalogue import CATALOGUE, STACK

if TYPE_CHECKING:
    from cohora import Run

app = typer.Typer(
    help="From a hospital's records to a validated model and a report that a clinician can read.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.add_typer(federation.app, name="federation")

_MODELS = ", ".join([*CATALOGUE, STACK])

Data = Annotated[str, Argument(metavar="DATA", help="Records: a folder, a file or a store.")]
Saved = Annotated[Path, Argument(metavar="RUN", help="A folder that a study wrote.")]
Out = Annotated[Path, Option(metavar="RUN", help="The folder to write.")]
Map = Annotated[Path | None, Option(metavar="MAP.toml", help="Names and layout of your tables.")]
Task = Annotated[str | None, Option(help="readmission, mortality or onset:CODE,CODE.")]
Labels = Annotated[Path | None, Option(metavar="FILE", help="Your own patient_id, [time], label.")]
Models = Annotated[str | None, Option(metavar="A,B", help=f"Any of {_MODELS}.")]
Split = Annotated[Path | None, Option(metavar="FILE", help="patient_id, split: train or test.")]
Seed = Annotated[int | None, Option(help="The same seed gives the same result.")]
Set = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="Any key of study.toml; repeatable.")
]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Dask scheduler to send the work to.")
]
Shared = Annotated[
    str | None, Option(metavar="FOLDER|URL", help="Where its workers read; else beside --out.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace output that cohora wrote before.")]


def _version(asked: bool) -> None:
    if asked:
        print(f"cohora {cohora.__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    out: Out = Path("runs/demo"),
    patients: Annotated[int | None, Option(help="How many patients to simulate.")] = None,
    models: Models = None,
    split: Split = None,
    seed: Seed = None,
    set: Set = None,
    overwrite: Overwrite = False,
) -> None:
    """Simulate a cohort and run the main job on it."""
    _conclude(cohora.demo(**locals()))


@app.command()
def simulate(
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    patients: Annotated[int | None, Option(help="How many patients.")] = None,
    sites: Annotated[int | None, Option(help="How many hospitals.")] = None,
    scenario: Annotated[
        str | None,
        Option(
            help="What to plant: hospital, different-sites, hierarchy, order, pace, "
            "one-course or uric-acid."
        ),
    ] = None,
    seed: Seed = None,
    overwrite: Overwrite = False,
) -> None:
    """Write realistic records with known, planted structure."""
    asked = {"patients": patients, "sites": sites, "scenario": scenario, "seed": seed}
    given: dict[str, Any] = {name: value for name, value in asked.items() if value is not None}
    cohora.simulate(out=out, overwrite=overwrite, **given)
    print(f"Simulated records: {out}\nTheir planted truth: {out / 'truth'}")


@app.command()
def fetch(
    name: Annotated[
        str,
        Argument(
            metavar="NAME", help="uci-diabetes, mimic-iv-demo, mimic-iii-demo or physionet-2012."
        ),
    ],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder to write; else NAME.")
    ] = None,
    mirror: Annotated[
        str | None, Option(metavar="URL", help="In place of the publisher's address.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Download an open data set, show its licence, and check its contents."""
    print(f"Records: {cohora.fetch(**locals())}")


@app.command("import")
def import_(
    data: Data,
    out: Annotated[Path, Option(metavar="STORE", help="The folder to write.")],
    map: Map = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the records as a valid MEDS data set, which every command reads quickly."""
    info = cohora.read(data, out, map=map, overwrite=overwrite).info
    print(
        f"{info.source}: {info.patients:,} patients, {info.visits:,} visits, "
        f"{info.events:,} events. Kind of time: {info.time}."
    )
    for table in info.tables:
        print(f"  {table.table}: {table.stored:,} of {table.rows:,} rows stored")
    for problem in info.problems:
        print(f"  {problem.problem}: {problem.count:,}; {problem.action}")
    print(f"Store: {out}")


@app.command()
def inspect(
    data: Data,
    out: Out,
    map: Map = None,
    seed: Seed = None,
    set: Set = None,
    overwrite: Overwrite = False,
) -> None:
    """Report what the records hold and what is wrong with them."""
    _conclude(cohora.inspect(**locals()))


@app.command()
def cohort(
    data: Data,
    out: Out,
    task: Task = None,
    labels: Labels = None,
    map: Map = None,
    split: Split = None,
    seed: Seed = None,
    set: Set = None,
    cluster: Cluster = None,
    shared: Shared = None,
    overwrite: Overwrite = False,
) -> None:
    """Find index times, labels and attrition, and fit no model."""
    _conclude(cohora.cohort(**locals()))


@app.command()
def train(
    data: Data,
    out: Out,
    task: Task = None,
    labels: Labels = None,
    models: Models = None,
    learned: Annotated[
        str | None, Option(metavar="A,B", help="More features: phenotypes, trajectories.")
    ] = None,
    hold_out: Annotated[str | None, Option(help="Who is tested on: random, time or site.")] = None,
    map: Map = None,
    split: Split = None,
    seed: Seed = None,
    set: Set = None,
    cluster: Cluster = None,
    shared: Shared = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit, compare and validate risk models."""
    _conclude(cohora.train(**locals()))


@app.command()
def phenotypes(
    data: Data,
    out: Out,
    depth: Annotated[int | None, Option(help="How many levels the tree has.")] = None,
    within: Annotated[
        str | None, Option(metavar="CODE,CODE", help="Only patients who have all of these.")
    ] = None,
    by: Annotated[str | None, Option(help="sex, age or outcome: a tree for each group.")] = None,
    task: Task = None,
    labels: Labels = None,
    map: Map = None,
    split: Split = None,
    seed: Seed = None,
    set: Set = None,
    overwrite: Overwrite = False,
) -> None:
    """Grow the tree of conditions that organise a population."""
    _conclude(cohora.phenotypes(**locals()))


@app.command()
def subtypes(
    data: Data,
    out: Out,
    k: Annotated[int | None, Option(help="How many subtypes; else chosen from the data.")] = None,
    within: Annotated[
        str | None, Option(metavar="CODE", help="One disease, counted from its first diagnosis.")
    ] = None,
    map: Map = None,
    split: Split = None,
    seed: Seed = None,
    set: Set = None,
    overwrite: Overwrite = False,
) -> None:
    """Group patients by how their illness progresses."""
    _conclude(cohora.subtypes(**locals()))


@app.command()
def trajectories(
    data: Data,
    out: Out,
    lab: Annotated[
        list[str] | None, Option(metavar="CODE", help="A lab test; repeat it for several.")
    ] = None,
    labels: Labels = None,
    task: Task = None,
    map: Map = None,
    split: Split = None,
    seed: Seed = None,
    set: Set = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn phenotypes from the course of lab results."""
    _conclude(cohora.trajectories(**locals()))


@app.command()
def rare(
    data: Data,
    out: Out,
    condition: Annotated[str | None, Option(help="imv, vte or CODE,CODE.")] = None,
    find: Annotated[
        bool | None, Option("--find", help="List past records that look like uncoded cases.")
    ] = None,
    labels: Labels = None,
    map: Map = None,
    split: Split = None,
    seed: Seed = None,
    set: Set = None,
    overwrite: Overwrite = False,
) -> None:
    """Warn of a rare condition, or find its uncoded cases."""
    _conclude(cohora.rare(**locals()))


@app.command()
def multisite(
    data: Data,
    out: Out,
    task: Task = None,
    labels: Labels = None,
    map: Map = None,
    split: Split = None,
    seed: Seed = None,
    set: Set = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn a model for each site jointly, on one machine."""
    _conclude(cohora.multisite(**locals()))


@app.command()
def predict(
    run: Saved,
    data: Data,
    out: Annotated[Path, Option(metavar="FILE.csv", help="The file to write.")],
    at: Annotated[
        Path | None, Option(metavar="FILE", help="patient_id, time to predict at.")
    ] = None,
    explain: Annotated[bool, Option("--explain", help="Add each risk's top reasons.")] = False,
    map: Map = None,
    cluster: Cluster = None,
    shared: Shared = None,
    overwrite: Overwrite = False,
) -> None:
    """Apply a saved run to new records, which need no outcomes."""
    found = cohora.predict(**locals())
    rows = "risks" if "risk" in found else "rows"
    print(f"{found.height:,} {rows} for {found['patient_id'].n_unique():,} patients: {out}")


@app.command()
def validate(
    run: Saved,
    data: Data,
    out: Annotated[Path, Option(metavar="RUN2", help="The folder to write.")],
    labels: Labels = None,
    recalibrate: Annotated[
        bool | None, Option("--recalibrate", help="Also fit its risks to these records.")
    ] = None,
    map: Map = None,
    split: Split = None,
    seed: Seed = None,
    set: Set = None,
    cluster: Cluster = None,
    shared: Shared = None,
    overwrite: Overwrite = False,
) -> None:
    """Measure a saved risk model on another hospital's records."""
    _conclude(cohora.validate(**locals()))


@app.command()
def run(
    study: Annotated[Path, Argument(metavar="STUDY.toml", help="The settings of a saved run.")],
    out: Out,
    split: Split = None,
    seed: Seed = None,
    set: Set = None,
    cluster: Cluster = None,
    shared: Shared = None,
    overwrite: Overwrite = False,
) -> None:
    """Repeat a study from its saved settings."""
    _conclude(cohora.run(**locals()))


def _conclude(run: "Run") -> None:
    print(*run.headline, f"Report: {Path(str(run.folder), 'report.html')}", sep="\n")
