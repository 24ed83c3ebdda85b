"""The renderer applies the disclosure policy to whatever a study gives it."""

import json

import polars as pl
import pytest
from hospital import read

import cohora
from cohora.disclosure import DisclosurePolicy
from cohora.disclosure.text import SUPPRESSED, strip_quoted_values
from cohora.records import Problem, Records
from cohora.records.store import CODES, INFO
from cohora.report import (
    Bullets,
    Chart,
    Data,
    Figure,
    Figures,
    Node,
    Report,
    Section,
    Table,
    Text,
    Tree,
    render,
)
from cohora.report.charts import risk as charts
from cohora.report.publication import apply_policy
from cohora.studies.record_text import StoreText
from cohora.studies.sections.records import describe_problem

NOTE = "Spoke to Wilhelmina Quax on 555-0142 about the result and will call again next Thursday"


def make_events(patients, code, value=None, unit=None, description=None):
    return [(patient, "2020-01-01", code, value, unit, description) for patient in patients]


def make_table(*groups):
    columns = ["patient_id", "time", "code", "value", "unit", "description"]
    rows = [row for group in groups for row in group]
    return pl.DataFrame(rows, dict.fromkeys(columns, pl.String), orient="row")


@pytest.fixture(scope="module")
def records():
    labs = make_table(
        make_events(range(11), "Zorblat level", "1", "glorps"),
        make_events([*range(10)] * 3, "Vexillin level", "1", "snarfs"),
        make_events(range(6), "Mixedcase", "1"),
        make_events(range(6, 12), "MIXEDCASE", "1"),
        make_events([1], "Zorblat level", NOTE),
        make_events([1], "Zorblat", "high"),
        make_events([2], "culture", "0.5 to 0.7"),
        make_events([3], "culture", "Mumps orchitis"),
    )
    diagnoses = make_table(
        make_events(range(6), "E11.9"),
        make_events(range(6, 12), "E11.65"),
        make_events([0, 1], "E75.22"),
    )
    return read(
        {
            "labs": labs,
            "diagnoses": diagnoses.select("patient_id", "time", "code", system=pl.lit("icd10")),
        }
    )


def publish_text(records, text, **options):
    report = Report("Title", "", [Section("Section", [Text(text)])])
    policy = DisclosurePolicy(11, StoreText(records, **options))
    return apply_policy(report, policy).sections[0].blocks[0].text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Vexillin level (glorps)", "{} (glorps)"),
        ("vexillin LEVEL, in snarfs.", "{}, in {}."),
        (f"Zorblat level: {NOTE}", "Zorblat level: {}"),
        ("Zorblat alone", "{} alone"),
        ("ICD10CM/E75.22 and ICD10CM/E75", "{} and {}"),
        ("Gaucher disease [E75.22]", "{}"),
        ("Type 2 diabetes mellitus without complications [E11.9]", "{}"),
    ],
)
def test_text_of_fewer_than_min_count_patients_is_redacted(records, text, expected):
    assert publish_text(records, text) == expected.replace("{}", SUPPRESSED)


@pytest.mark.parametrize(
    "text",
    [
        "Zorblat level (glorps)",
        "mixedcase",
        "Type 2 diabetes mellitus [E11], or ICD10CM/E11",
        "Its risks run too high, from 0.5 to 0.7.",
        "Mumps orchitis",
    ],
)
def test_shared_text_official_names_and_coincidences_stay(records, text):
    assert publish_text(records, text) == text


def test_a_rare_value_does_not_redact_a_shared_name_that_contains_it():
    name = "Albumin 25% (12.5g / 50mL)"
    labs = make_table(
        make_events(range(30), name, "1"),
        make_events([1], "albumin 25", "1"),
        make_events([2], "note", "Chronic"),
    )
    records = read({"labs": labs})
    for text in (f"LAB/{name}", "Chronic pulmonary disease"):
        assert publish_text(records, text) == text


def test_a_code_that_the_user_typed_stays(records):
    text = "Finding ICD10CM/E75.22"
    assert publish_text(records, text, settings_text=["ICD10CM/E75.22"]) == text


def test_no_kind_of_block_bypasses_the_policy(records):
    frame = pl.DataFrame({"name": [NOTE], "importance": [1.0], "direction": ["mixed"], NOTE: [0.5]})
    nodes = [Node(-1, "All", "", [None]), Node(0, NOTE, "LAB/Vexillin level", [NOTE])]
    blocks = [
        Bullets([NOTE]),
        Figures([Figure(NOTE, NOTE, NOTE)]),
        Table("shown", frame, NOTE, frame.cast({"name": pl.Categorical})),
        Data("unshown", frame),
        Chart("wrapped", charts.predictors(frame), NOTE),
        Tree("tree", NOTE, [NOTE], nodes, NOTE),
    ]
    report = Report(NOTE, NOTE, [Section(NOTE, blocks)], NOTE, NOTE)
    for min_count in (1, 11):
        page = render(report, DisclosurePolicy(min_count, StoreText(records)))
        files = [page.html, *page.figures.values(), *(t.write_csv() for t in page.tables.values())]
        for word in ("Wilhelmina", "Thursday"):
            assert (word in " ".join(files)) == (min_count == 1)
        assert ("Vexillin" in page.html) == (min_count == 1)


def test_a_small_count_that_a_study_forgot_is_suppressed():
    frame = pl.DataFrame({"depth": [1, 2, 3], "patients": [0, 7, 11]})
    table = Table(
        "groups", frame, display=frame.select(Patients=pl.format("{} people", "patients"))
    )
    page = render(Report("Title", "", [Section("Section", [table])]))
    assert page.tables["groups"].rows() == [(1, 0), (2, None), (3, 11)]
    assert "7 people" not in page.html


def test_an_auroc_is_rounded_only_where_its_counts_are_hidden():
    frame = pl.DataFrame(
        [
            ("shown", 40, 0.712345, 0.6, 0.8),
            ("small", None, 0.654321, 0.5123, 0.8),
            ("large", None, 0.76543, 0.75, 0.78),
        ],
        ["group", "with_outcome", "value", "low", "high"],
        orient="row",
    ).with_columns(metric=pl.lit("auroc"), name="group")
    display = pl.DataFrame({"AUROC": [f"{value:.3f}" for value in frame["value"]]})
    blocks = [
        Table("groups", frame, display=display),
        Chart("groups", charts.forest(frame, "AUROC"), ""),
    ]
    report = apply_policy(Report("", "", [Section("", blocks)]), DisclosurePolicy())
    table, chart = report.sections[0].blocks
    assert table.frame["value"].to_list() == [0.712345, 0.65, 0.765]
    assert table.display["AUROC"].to_list() == ["0.712", "0.65", "0.765"]
    assert [row["value"] for row in chart.spec["data"]["values"]] == [0.712345, 0.65, 0.765]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Tables without visits (labs, events)", "Tables without visits (labs, events)"),
        ("Unknown dispositions (to Mr Quax (brother), home)", "Unknown dispositions"),
        ("It needs stays. It has 3 of them. Add a map.", "It needs stays. Add a map."),
        ("It has 'home. Call the wife. Today' twice. Add a map.", "Add a map."),
    ],
)
def test_values_are_stripped_from_messages(message, expected):
    assert strip_quoted_values(message) == expected


def test_a_problem_lists_only_shared_values_and_is_judged_by_their_patients(records):
    problem = Problem(problem="Odd units", count=40, action="kept", values={"a": 11, "b": 2})
    assert describe_problem(problem, records.info, 11) == ("Odd units (a, others)", 40, "kept")
    problem = problem.model_copy(update={"values": {"b": 2}})
    assert describe_problem(problem, records.info, 11) == ("Odd units", None, "kept")


@pytest.mark.parametrize("format_version", [1, None])
def test_a_description_needs_min_count_patients_and_an_old_store_has_none(tmp_path, format_version):
    labs = make_table(
        make_events(range(30), "a1", "1", description="Shared description"),
        make_events(range(30), "b2", "1"),
        make_events([0], "b2", "2", description=NOTE),
    )
    store = read({"labs": labs}, out=tmp_path / "store")
    if format_version:
        info = json.loads((store.folder / INFO).read_bytes()) | {"format_version": format_version}
        info["problems"] = [{"problem": f"Odd values ({NOTE})", "count": 20, "action": "kept"}]
        (store.folder / INFO).write_text(json.dumps(info), encoding="utf-8")
        codes = pl.read_parquet((store.folder / CODES).read_bytes())
        codes.drop("description_patients", strict=False).write_parquet(store.folder / CODES)
    run = cohora.inspect(Records(store.folder))
    assert run.tables["labs"]["name"].sort().to_list() == [
        "a1" if format_version else "Shared description",
        "b2",
    ]
    assert "Quax" not in run.report
