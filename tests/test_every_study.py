"""What holds for the output of every study: nobody can be picked out, and text stays text."""

import csv
import re
from html import unescape
from xml.etree import ElementTree

import polars as pl
import pytest
from browsing import browser, visit  # noqa: F401
from count_solver import find_recovered_counts
from hospital import read

import cohora
from cohora.cli.commands import app

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::cohora.CohoraWarning")]

SCRIPT, FORMULA, QUERY = "<script>alert(1)</script>", "=cmd()", "'; drop table x --"
# What only three patients have, and what must therefore be in no aggregate file.
SECRETS = re.compile(
    r"(?i)QID\d|QVISIT\d|zebracillin|martian|zebra hospital|987,?65|E845|spacecraft|qplanted"
)
# With min_patients at 1, what only those patients have becomes a feature.
QUICK = {"evaluation.resamples": 50, "evaluation.folds": 1, "features.min_patients": 1}
RISK = {"task": "readmission", "models": "logistic", "set": QUICK}
STUDIES = {
    "inspect": {},
    "cohort": {"task": "readmission"},
    "train": RISK,
    "train by site": RISK | {"hold_out": "site"},
    "train by time": RISK | {"hold_out": "time"},
    "validate": {"recalibrate": True, "set": QUICK},
    "phenotypes": {
        "by": "sex",
        "task": "readmission",
        "set": {"phenotypes.include": "diagnoses,drugs,labs,demographics"},
    },
    "subtypes": {"k": 3},
    "trajectories": {"lab": f"LAB/{SCRIPT}", "task": "readmission", "set": QUICK},
    "rare": {"condition": "ICD10CM/N18"},
    "rare find": {"condition": "ICD10CM/N18", "find": True},
    "multisite": {"task": "readmission"},
}
# Columns of whole numbers that count no patients or records.
NO_COUNTS = {"label", "epoch", "depth", "fold", "subtype", "rank", "unit", "layer", "step", "k"}
NO_COUNTS |= {"graph_rank", "base_rank", "first_group", "second_group"}
COUNTED = re.compile(
    r"(?<![\w.,-])(?<![Ff]ewer than )(?:[1-9]|10) (?:of |more |test |other )?"
    r"(?:patients?|discharges?|stays?|records?|rows?|cases?|deaths?|visits?|outcomes?)\b"
)


def hostile_hospital(seed):
    tables = dict(cohora.simulate(900, seed=seed))
    code = pl.col("code")
    visits = tables["visits"].filter(pl.col("type") == "emergency")
    few = pl.col("patient_id").is_in(visits["patient_id"].unique().sort().head(3).implode())

    def theirs(value, otherwise):
        return pl.when(few).then(pl.lit(value)).otherwise(otherwise)

    changes = {
        "patients": {"ethnicity": theirs("Martian", pl.col("ethnicity").replace("White", FORMULA))},
        "visits": {
            "disposition": theirs("Home with Qplanted Smith, 555-0100", pl.col("disposition")),
            "site": theirs(
                "Zebra Hospital",
                pl.col("site").replace({"Site 1": QUERY, "Site 2": SCRIPT, "Site 3": FORMULA}),
            ),
        },
        "labs": {
            "code": code.replace("LOINC/718-7", SCRIPT),
            "value": theirs(987654.0, pl.col("value")),
            # These patients' rows are the only ones that describe their common codes.
            "description": theirs("A note on Qplanted, MRN 4410023", None),
        },
        "medications": {
            "code": theirs("zebracillin", code.replace("furosemide", FORMULA)),
            "description": theirs("Qplanted's own tablets", None),
        },
        "diagnoses": {"code": theirs("E845.0", code), "system": theirs("icd9", pl.col("system"))},
        "procedures": {"description": theirs("As Dr Qplanted asked", None)},
    }
    for name, table in tables.items():
        ids = {"patient_id": pl.format("=QID{}<b>", "patient_id")}
        if "visit_id" in table:
            ids["visit_id"] = pl.format("@QVISIT{}", "visit_id")
        tables[name] = table.with_columns(**changes.get(name, {}), **ids)
    tables["labs"] = add_planted_results(tables["labs"])
    return read(tables)


def add_planted_results(labs):
    """Give two patients many results with a code, a unit and a text value of their own."""
    labs = labs.with_columns(pl.col("value").cast(pl.String))
    rows = labs.filter(pl.col("patient_id").is_in(labs["patient_id"].unique().sort()[:2].implode()))
    planted = [
        rows.with_columns(pl.lit(text).alias(column))
        for column, text in (
            ("code", "Qplanted assay"),
            ("unit", "Qplanted/dL"),
            ("value", "Phoned Mrs Qplanted"),
        )
    ]
    return pl.concat([labs, *planted * 12])


@pytest.fixture(scope="module")
def records():
    return hostile_hospital(seed=1)


@pytest.fixture(scope="module", params=STUDIES)
def run(request, records, tmp_path_factory):
    command = request.param.split()[0]
    saved = [cohora.train(hostile_hospital(seed=2), **RISK)] if command == "validate" else []
    out = tmp_path_factory.mktemp(command) / "run"
    return getattr(cohora, command)(*saved, records, out, **STUDIES[request.param])


def aggregates(run):
    paths = [
        run.folder / "report.html",
        run.folder / "study.toml",
        *run.folder.glob("tables/*"),
        *run.folder.glob("figures/*"),
    ]
    return {path.name: path.read_text(encoding="utf-8") for path in paths}


def test_every_study_is_here():
    commands = {command.name or command.callback.__name__ for command in app.registered_commands}
    others = {"demo", "run", "simulate", "fetch", "import", "predict"}
    assert commands - others == {name.split()[0] for name in STUDIES}


def test_nothing_of_a_few_patients_is_in_an_aggregate_file(run):
    for name, text in aggregates(run).items():
        # A drawing's coordinates are digits too.
        words = re.sub(r"<(?:path|g|line|circle|rect)\b[^>]*>", " ", text)
        assert not SECRETS.search(words), name


def test_no_suppressed_count_can_be_solved(run):
    if "decision_curve" in run.tables:
        model = run.tables["decision_curve"]["model"][0]
        predictions = run.patients["predictions"].filter(model=model)
        assert find_recovered_counts(run.folder, predictions) == []


def test_no_count_is_small(run):
    for name, table in run.tables.items():
        for column in table.select(pl.selectors.integer()):
            assert column.name in NO_COUNTS or not column.is_between(1, 10).any(), (
                name,
                column.name,
            )
    words = unescape(re.sub(r"(?s)<(style|script)>.*?</\1>|<[^>]+>", "|", run.report))
    assert not COUNTED.findall(words)


def test_text_stays_text(run, records, tmp_path):
    assert SCRIPT not in run.report
    for svg in run.figures.values():
        assert not [node for node in ElementTree.fromstring(svg).iter() if "script" in node.tag]
    if (run.folder / "model").exists():
        found = cohora.predict(
            run.folder,
            records,
            tmp_path / "out.csv",
            explain=run.model.kind in ("risk", "multisite"),
        )
        assert found["patient_id"].str.contains(r"^=QID\d+<b>$").all()
    for path in [*run.folder.rglob("*.csv"), *tmp_path.glob("*.csv")]:
        with path.open(encoding="utf-8", newline="") as file:
            cells = {cell for row in csv.reader(file) for cell in row}
        assert not [cell for cell in cells if re.match(r"[=+@\t\r]|-(?![\d.]+(e-?\d+)?$)", cell)], (
            path
        )
    loaded = cohora.load(run.folder)
    for name, table in run.patients.items():
        assert (
            loaded.patients[name]
            .select(pl.selectors.string())
            .equals(table.select(pl.selectors.string()))
        )


@pytest.mark.browser
def test_the_report_fits_a_laptop_and_runs_nothing(run, browser):  # noqa: F811
    with visit(browser, run.folder / "report.html") as page:
        assert page.locator("h2").count() > 3
