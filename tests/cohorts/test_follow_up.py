"""The end of follow-up, and its independence of stray rows."""

from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hospital import VISITS, count_problem, get_outcomes, read, write
from hypothesis import given, settings
from hypothesis import strategies as st

import cohora
from cohora.cohorts.mortality import Mortality
from cohora.cohorts.onset import Onset
from cohora.cohorts.readmission import Readmission
from cohora.features.extraction import extract
from cohora.features.settings import FeatureSettings
from cohora.records.coverage import find_last_day

ONSET = Onset(history_days=0, codes=("ICD10CM/I50",))
END = datetime(2019, 12, 31)


@pytest.fixture(scope="module")
def tables():
    simulated = cohora.simulate(200, seed=5)
    labs = simulated["labs"].filter(code="LOINC/2160-0")
    return {name: simulated[name] for name in ("visits", "patients", "diagnoses")} | {"labs": labs}


def list_labels(records, task):
    return task.build(records).labelled.select("patient_id", "time", "label")


def describe_others(records, patient):
    """The labels and the features of every patient but one."""
    cohorts = [task.build(records).labelled for task in (Readmission(), Mortality(), ONSET)]
    cohorts = [cohort.filter(pl.col("patient_id") != str(patient)) for cohort in cohorts]
    matrix = extract(records, cohorts[0], FeatureSettings(), ["matrix"]).forms["matrix"]
    entries, names = matrix.values.tocoo(), matrix.columns.rows()
    features = set(zip(entries.row, (names[n] for n in entries.col), entries.data, strict=True))
    return [cohort.select("patient_id", "time", "label").rows() for cohort in cohorts], features


@pytest.fixture(scope="module")
def clean_results(tables):
    return describe_others(read(tables), 1)


@settings(max_examples=8)
@given(
    table=st.sampled_from(["labs", "visits", "diagnoses"]),
    time=st.datetimes(END + timedelta(45), datetime(2300, 1, 1))
    | st.datetimes(datetime(1850, 1, 1), END - timedelta(45)),
    value=st.sampled_from([1.0, 9999999.0, -3e9]),
    disposition=st.sampled_from(["home", "Q7", "Expired", "Transfer elsewhere"]),
)
def test_one_stray_row_changes_no_other_patient(
    tables, clean_results, table, time, value, disposition
):
    row = {"patient_id": 1, "visit_id": 10**6, "time": time, "value": value, "system": "icd10"}
    row |= {"admit_time": time, "discharge_time": time + timedelta(3), "disposition": disposition}
    row |= {"code": "I50.9" if table == "diagnoses" else "LOINC/2160-0", "type": "emergency"}
    if table == "diagnoses":
        del row["visit_id"]
    columns = [
        name for name in row if name in tables[table] or (name, table) == ("time", "diagnoses")
    ]
    extended = pl.concat([tables[table], pl.DataFrame([row])[columns]], how="diagonal_relaxed")
    assert describe_others(read(tables | {table: extended}), 1) == clean_results


def test_booked_visits_do_not_extend_follow_up(tables):
    booked = tables["visits"].filter(type="outpatient").unique("patient_id", keep="first").head(30)
    time = pl.lit(END) + pl.duration(days=40 + 11 * pl.int_range(pl.len()))
    booked = booked.with_columns(visit_id=-pl.col("visit_id"), admit_time=time, discharge_time=time)
    clean = read(tables)
    records = read(
        tables | {"visits": pl.concat([tables["visits"], booked], how="vertical_relaxed")}
    )
    assert records.info.end == clean.info.end
    assert count_problem(records, "after the rest of the extract") == 30
    assert list_labels(records, Readmission()).equals(list_labels(clean, Readmission()))


def test_follow_up_ends_with_the_table_that_carries_the_outcome(tables):
    stop = END - timedelta(540)
    early = tables["visits"].filter(pl.col("discharge_time") <= stop)
    records = read(
        tables | {"diagnoses": tables["diagnoses"].join(early, on="visit_id", how="semi")}
    )
    labels, complete = list_labels(records, ONSET), list_labels(read(tables), ONSET)
    assert stop - timedelta(375) < labels["time"].max() < stop - timedelta(364)
    assert labels.equals(complete.filter(pl.col("time") <= labels["time"].max()))
    assert "Follow-up ends on 2018-0" in ONSET.wording(records).definition
    assert list_labels(records, Readmission())["time"].max() > END - timedelta(90)


def test_admissions_that_stop_early_end_readmission_follow_up(tables):
    stop = END - timedelta(540)
    visits = tables["visits"].filter(
        (pl.col("type") == "outpatient") | (pl.col("admit_time") < stop)
    )
    labels = list_labels(read({"visits": visits}), Readmission())
    assert stop - timedelta(90) < labels["time"].max() < stop - timedelta(29)


@pytest.mark.parametrize("lag", [None, 0, 60, "month"])
def test_periods_that_say_nothing_of_follow_up_change_no_label(tables, lag):
    last = tables["visits"].group_by("patient_id").agg(last=pl.max("discharge_time").dt.date())
    until = {None: pl.lit(date(2025, 12, 31)), "month": pl.col("last").dt.month_end()}.get(lag)
    until = pl.col("last") + timedelta(lag) if until is None else until
    patients = tables["patients"].join(last, on="patient_id").with_columns(observed_until=until)
    given_tables = {"visits": tables["visits"], "patients": patients.drop("last")}
    records = read(given_tables)
    assert bool(count_problem(records, "Observation periods")) == (lag is not None)
    expected = read(given_tables | {"patients": tables["patients"]})
    task = Readmission(days=90)
    assert list_labels(records, task).equals(list_labels(expected, task))


def test_real_periods_bound_follow_up(tables):
    rng = np.random.default_rng(0)
    days = pl.Series(rng.integers(0, 2500, tables["patients"].height))
    patients = tables["patients"].with_columns(observed_until=END - pl.duration(days=days))
    visits = tables["visits"].join(patients["patient_id", "observed_until"], on="patient_id")
    visits = visits.filter(pl.col("discharge_time") <= pl.col("observed_until"))
    records = read({"visits": visits, "patients": patients})
    rows = Readmission().build(records).labelled.filter(outcome="No readmission")
    rows = rows.join(patients.with_columns(pl.col("patient_id").cast(pl.String)), on="patient_id")
    assert not records.info.derived_periods
    assert (rows["observed_until"] - rows["time"]).min() >= timedelta(29)


def test_derived_periods_of_a_few_patients(tmp_path):
    stays = [
        "a,1,2021-03-01,2021-03-05,,",
        "a,2,2021-05-01,2021-05-05,,",
        "b,3,2021-03-01,2021-03-05,,",
    ]
    stays += ["c,4,2021-04-01,2021-04-05,,", "z,5,2023-01-01,2023-01-01,outpatient,"]
    patients = "patient_id,observed_until\na,2021-07-04\nb,2021-05-04\nc,2021-06-04"
    records = read(write(tmp_path, visits="\n".join([VISITS, *stays]), patients=patients))
    assert get_outcomes(records, Readmission(days=90)) == {"1": 1, "2": 0, "3": 0, "4": 0}


@pytest.mark.parametrize("daily_rate", [0.3, 5, 2000])
def test_last_day_of_planted_counts(daily_rate):
    for seed in range(20):
        days = np.arange(1500)
        is_weekday = (days + seed) % 7 < 5
        counts = np.random.default_rng(seed).poisson(daily_rate * is_weekday)
        table = pl.DataFrame({"day": days, "patient_count": counts}).filter(counts > 0)
        expected = table["day"].max()
        assert find_last_day(table) == expected
        strays = pl.DataFrame({"day": [1700, 1701, 4000], "patient_count": 1})
        assert find_last_day(pl.concat([table, strays], how="vertical_relaxed")) == expected
        assert expected <= find_last_day(table, expected + 2) <= expected + 2
        assert find_last_day(table, expected + 200) == expected


def test_no_result_depends_on_the_clock():
    source = Path(cohora.__file__).parent
    files = [
        path for name in ("readers", "records", "cohorts") for path in (source / name).rglob("*.py")
    ]
    texts = {path.name: path.read_text(encoding="utf-8") for path in files}
    assert [name for name, text in texts.items() if ".today(" in text or ".now(" in text] == []
