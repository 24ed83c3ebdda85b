import subprocess
import sys
from datetime import date, timedelta

import hospital
import numpy as np
import polars as pl
import pytest
from browsing import LAPTOP, PHONE, browser, visit  # noqa: F401

import cohora
from cohora.records.store import INFO

N = 300
# Patient 0 is unlike all the others, and nothing of them may reach the report.
LONER = ["1931", "A98.4", "Ebola", "furlongs", "Martian", "secret-drug", "98765", "98,765"]


def tables(n=N, year=2010):
    """Patient i has one stay in year `year + i % 10`, of `1 + i % 3` nights."""
    visits, labs, diagnoses, patients = [], [], [], []
    for i in range(n):
        start = date(year + i % 10, 3, 1) if i else date(1931, 3, 1)
        end, who = start + timedelta(1 + i % 3), f"person-{i}"
        ending = "hospice" if i < 3 else "died" if i < 40 else "home"
        visits.append((who, f"v{i}", f"{start} 09:00", f"{end} 15:00", "emergency", ending))
        patients.append((who, "FM"[i % 2], "white" if i else "Martian"))
        diagnoses.append((who, f"v{i}", "A98.4" if i == 0 else "I50.9" if i < 200 else "I10"))
        value, unit = (1 + i / 100, "mg/dL") if i < 250 else (90, "umol/L")
        labs += [(who, f"{start} 1{hour}:00", "2160-0", value, unit) for hour in range(3)]
    labs.append(("person-0", "1931-03-01 18:00", "2160-0", 98765, "furlongs"))
    columns = {
        "visits": (visits, hospital.VISITS),
        "patients": (patients, "patient_id,sex,ethnicity"),
        "diagnoses": (diagnoses, "patient_id,visit_id,code"),
        "labs": (labs, "patient_id,time,code,value,unit"),
        "medications": ([("person-0", "1931-03-01 18:00", "secret-drug")], "patient_id,time,code"),
    }
    return {
        name: "\n".join([header, *(",".join(map(str, row)) for row in rows)])
        for name, (rows, header) in columns.items()
    }


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return hospital.write(tmp_path_factory.mktemp("records"), **tables())


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return cohora.inspect(data, tmp_path_factory.mktemp("inspection") / "run")


def test_counts_are_those_planted(run):
    assert run.headline[0].startswith("The records hold 300 patients, 300 visits")
    years = run.tables["over_time"]
    assert years["period"].to_list() == ["≤2010", *map(str, range(2011, 2020))]
    assert years["patients"].to_list() == years["visits"].to_list() == [30] * 10
    assert run.tables["length_of_stay"].rows() == [("1", 100), ("2", 100), ("3-4", 100)]
    assert run.tables["diagnoses"].rows() == [
        ("Heart failure, unspecified", "ICD10CM/I50.9", 199, 199),
        ("Essential (primary) hypertension", "ICD10CM/I10", None, None),  # covers for Ebola
    ]
    assert dict(run.tables["tasks"].select("task", "supported").rows()) == {
        "readmission": False,
        "mortality": True,
        "onset": False,
    }


def test_ranges_are_percentiles_of_each_unit(run):
    usual, molar = run.tables["labs"].to_dicts()
    assert (usual["name"], usual["unit"], molar["unit"]) == ("Creatinine", "mg/dL", "umol/L")
    assert usual["mixed_units"]
    expected = np.percentile(1 + np.arange(250) / 100, [5, 25, 50, 75, 95])
    assert [usual[p] for p in ("p5", "p25", "median", "p75", "p95")] == pytest.approx(
        expected, abs=0.011
    )
    # Fifty patients are enough for quartiles, but not for the tails.
    assert (molar["p5"], molar["p25"], molar["p95"]) == (None, 90, None)


def test_no_patient_can_be_picked_out(run):
    assert not list((run.folder / "patients").iterdir())
    shared = [*run.folder.glob("tables/*"), *run.folder.glob("figures/*")]
    for path in [run.folder / "report.html", *shared]:
        # Drawings hold all manner of numbers as coordinates.
        text = pl.Series([path.read_text(encoding="utf-8")]).str.replace_all("<[^>]*>", " ").item()
        assert not [word for word in ["person-", *LONER] if word in text], path.name
    assert dict(run.tables["dispositions"].rows()) == {"home": 260, "died": None, "hospice": None}
    assert run.tables["demographics"].filter(fact="Ethnicity")["patients"].count() == 0


def test_shards_make_no_difference(run, data, tmp_path):
    store = tmp_path / "store"
    whole = hospital.read(data, out=store)
    events = pl.concat(whole.shards())
    names = [f"data/part-{n}.parquet" for n in range(3)]
    for n, name in enumerate(names):
        events.filter(pl.col("subject_id") % 3 == n).write_parquet(store / name)
    info = whole.info.model_copy(update={"shards": names})
    (store / INFO).write_text(info.model_dump_json(), encoding="utf-8")
    assert cohora.inspect(store).report == run.report


def test_it_repeats_from_its_settings(run):
    assert cohora.run(run.folder).report == cohora.load(run.folder).report == run.report


def test_shifted_dates_count_from_each_first_event(tmp_path):
    run = cohora.inspect(hospital.read(hospital.write(tmp_path, **tables(year=2150))))
    days = run.tables["over_time"]
    assert days["clock"][0] == "Days since the patient's first event"
    assert days["patients"].to_list() == [300, 100, 100, 100]
    assert "2150" not in "".join(days["period"])


def test_a_handful_of_patients_is_described_only_on_request(tmp_path):
    data = hospital.write(tmp_path, **tables(n=5))
    run = cohora.inspect(data)
    assert "fewer than 11 patients" in run.headline[0]
    assert set(run.tables) <= {"input", "problems"}
    assert "Ebola" in cohora.inspect(data, set={"report.min_count": 1}).report


@pytest.mark.parametrize(
    "given",
    [
        {"events": "patient_id,time,code\n" + "".join(f"{i},2020-01-02,<b>\n" for i in range(30))},
        {"visits": tables(n=30)["visits"].replace("emergency", "outpatient")},
    ],
    ids=["events alone", "outpatient visits alone"],
)
def test_sparse_records_still_give_a_report(tmp_path, given):
    run = cohora.inspect(hospital.write(tmp_path, **given))
    assert "The records support no built-in task" in run.report
    assert "<b>" not in run.report


@pytest.mark.slow
def test_the_command_loads_no_modelling_library(data, tmp_path):
    script = (
        "import sys, cohora; cohora.inspect(*sys.argv[1:]);"
        "print({'torch', 'sklearn', 'numba', 'lightgbm'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, data, tmp_path / "run"]
    assert subprocess.check_output(command, text=True).strip() == "set()"


@pytest.mark.browser
@pytest.mark.parametrize("width", [LAPTOP, PHONE])
def test_the_page_fits(browser, run, width):  # noqa: F811
    with visit(browser, run.folder / "report.html", width) as page:
        assert page.locator("h2").first.inner_text() == "Summary"
        assert page.locator("figure > svg").count() == 4


@pytest.mark.real
def test_uci_stays_are_counted_by_their_number(data_dir):
    folder = data_dir / "uci-diabetes"
    stays = pl.read_csv(folder / "diabetic_data.csv.gz", columns=["patient_nbr"])
    each = stays["patient_nbr"].value_counts()["count"]
    shown = cohora.inspect(folder).tables["over_time"]["patients"].to_list()
    assert shown == [(each > n).sum() for n in range(len(shown))]
    assert (-np.diff([*shown, 0])).min() >= 11
