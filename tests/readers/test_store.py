"""When events are known, where rows go, and the store on disk."""

import json

import numpy as np
import polars as pl
import pytest
from hospital import VISITS, assert_valid_store, at, events, read, write

import cohora
from cohora import CohoraError, CohoraWarning
from cohora.cohorts.readmission import Readmission
from cohora.features.extraction import extract
from cohora.features.scaling import Scaler
from cohora.features.settings import FeatureSettings

STAY = f"{VISITS}\np,v,2020-01-01 10:00,2020-01-10 14:00,,"


@pytest.fixture(scope="module")
def simulated():
    return dict(cohora.simulate(120, seed=3))


@pytest.mark.parametrize(
    ("time", "known"),
    [
        ("", "2020-01-10 14:00"),
        ("2020-01-01 10:00", "2020-01-10 14:00"),
        ("2020-01-10", "2020-01-10 14:00"),
        ("2020-01-20 09:00", "2020-01-20 09:00"),
    ],
)
def test_billing_codes_are_known_at_discharge_and_no_sooner(tmp_path, time, known):
    write(tmp_path, visits=STAY, diagnoses=f"patient_id,visit_id,time,code\np,v,{time},428.0")
    assert events(read(tmp_path), "ICD")["time"].to_list() == [at(known)]


def test_dates_start_an_admission_and_a_birth_and_end_the_rest(tmp_path):
    write(
        tmp_path,
        visits=f"{VISITS}\np,v,2020-01-01,2020-01-10,Elective,Expired",
        patients="patient_id,birth_date,sex,death_time\np,1950-06-01,F,2020-01-10",
    )
    assert events(read(tmp_path)).select("code", "time").rows() == [
        ("SEX//female", None),
        ("MEDS_BIRTH", at("1950-06-01")),
        ("HOSPITAL_ADMISSION//elective", at("2020-01-01")),
        ("HOSPITAL_DISCHARGE//died", at("2020-01-10 23:59:59")),
        ("MEDS_DEATH", at("2020-01-10 23:59:59")),
    ]


def test_every_row_is_stored_or_counted_under_a_reason(tmp_path):
    write(
        tmp_path,
        visits=f"""
            {VISITS}
            p,1,2020-01-01,2020-01-10,,
            p,1,2020-01-01,2020-01-10,,
            p,2,2020-03-10,2020-03-01,,
            p,3,,2020-04-01,,
            p,4,2020-05-01,,,
        """,
        diagnoses="patient_id,visit_id,code\np,1,428.0\np,2,428.0\np,4,428.0\np,1,\np,,428.0",
    )
    with pytest.warns(CohoraWarning) as notes:
        records = cohora.read(tmp_path)
    assert "discharge before admission: 1" in str(notes[0].message)
    assert_valid_store(records)
    visits, diagnoses = records.info.tables
    assert (visits.stored, diagnoses.stored) == (2, 2)
    assert visits.excluded == {
        "repeats another row": 1,
        "discharge before admission": 1,
        "no admission time": 1,
    }
    assert sorted(diagnoses.excluded.values()) == [1, 1, 1]


def test_problems_are_counted(tmp_path):
    write(
        tmp_path,
        visits=f"{VISITS}\np,v,2020-01-01,2020-01-10,,Sunny Meadows",
        patients="patient_id,birth_date,death_time\np,1950-01-01,2020-02-01",
        diagnoses="patient_id,visit_id,code,system\np,v,428.77,9\np,gone,428.0,9",
        labs="""
            patient_id,time,code,value,unit
            p,2020-01-02,creatinine,1,mg/dL
            p,2020-01-02,creatinine,1,mg/dL
            p,2020-03-01,creatinine,88,umol/L
            p,1940-01-01,sodium,140,
        """,
    )
    found = {problem.problem: problem.count for problem in read(tmp_path).info.problems}
    expected = {
        "after the day of death": 1,
        "before birth": 1,
        "duplicates": 1,
        "Orphans": 1,
        "no official": 1,
        "more than one unit": 3,
        "no meaning of their own": 1,
    }
    assert {word: n for word in expected for name, n in found.items() if word in name} == expected


def test_one_visit_id_with_two_meanings_is_refused(tmp_path):
    write(tmp_path, visits=STAY + "\np,v,2020-02-01,2020-02-03,,")
    with pytest.raises(CohoraError, match=r"row 2, and .*row 3, give visit 'v'"):
        read(tmp_path)


def test_an_unknown_type_of_visit_is_not_guessed(tmp_path):
    write(tmp_path, visits=f"{VISITS}\np,v,2020-01-01,2020-01-01,Phone,")
    with pytest.raises(CohoraError, match="row 2, column type: 'Phone'"):
        read(tmp_path)


def test_the_kind_of_time(tmp_path):
    assert read(write(tmp_path / "a", visits=STAY)).info.end == at("2020-01-10 23:59:59")
    shifted = read(write(tmp_path / "b", visits=STAY.replace("2020", "2150"))).info
    assert (shifted.time, shifted.end) == ("shifted", None)
    assert read(tmp_path / "a", map={"time": "shifted"}).info.time == "shifted"


def test_one_slip_into_the_future_changes_nothing(simulated):
    slip = simulated["labs"].head(1).with_columns(time=at("2202-01-01 10:00"))
    info = read({**simulated, "labs": pl.concat([simulated["labs"], slip])}).info
    assert (info.time, info.end) == ("calendar", read(simulated).info.end)


def test_row_order_batches_and_shards_change_nothing(simulated, monkeypatch):
    whole = read(simulated)
    monkeypatch.setattr("cohora.records.buckets._HELD_EVENTS", 3000)
    monkeypatch.setattr("cohora.records.buckets._SHARD_EVENTS", 2000)
    monkeypatch.setattr("cohora.readers.tables.typed.BATCH_ROWS", 1000)
    monkeypatch.setattr("cohora.records.store.EVENTS_AT_ONCE", 5000)
    pieces = read(
        {name: table.sample(fraction=1, shuffle=True, seed=1) for name, table in simulated.items()}
    )
    assert len(pieces.info.shards) > 2
    assert_valid_store(pieces)
    assert events(pieces).equals(events(whole))
    assert pieces.fingerprint == whole.fingerprint
    index = Readmission().build(whole).labelled
    assert Readmission().build(pieces).labelled.equals(index)
    for form in ("matrix", "sequences"):
        inputs = []
        for records in (whole, pieces):
            found = extract(records, index, FeatureSettings(), [form])
            X = Scaler.fit(form, found, FeatureSettings()).transform(found)
            inputs.append((X if form == "matrix" else X.steps[X.stop - 1]).toarray())
            monkeypatch.setattr("cohora.records.store.EVENTS_AT_ONCE", 2000)
        assert np.array_equal(*inputs)
    assert read({**simulated, "labs": simulated["labs"][1:]}).fingerprint != whole.fingerprint


def test_a_store_reads_back_also_as_plain_meds(simulated, tmp_path):
    records = read(simulated, out=tmp_path / "store")
    assert read(tmp_path / "store").fingerprint == records.fingerprint
    before = records.events().drop("patient_id").collect()
    (tmp_path / "store/metadata/cohora.json").unlink()
    assert read(tmp_path / "store").events().drop("patient_id").collect().equals(before)


def test_kept_sums_are_used_only_for_unchanged_shards(simulated, tmp_path, monkeypatch):
    expected, store = read(simulated).fingerprint, read(simulated, out=tmp_path / "store").folder
    with monkeypatch.context() as patch:
        patch.delattr("cohora.records.store.shard_sum")
        assert read(store).fingerprint == expected
    shard = store / "data/0.parquet"
    pl.read_parquet(shard).reverse().write_parquet(shard)
    assert read(store).fingerprint == expected
    pl.read_parquet(shard).with_columns(site=pl.lit("moved")).write_parquet(shard)
    assert read(store).fingerprint != expected


def test_store_with_missing_rows_is_refused(tmp_path, simulated):
    shard = read(simulated, out=tmp_path / "store").folder / "data/0.parquet"
    pl.read_parquet(shard).filter(pl.col("subject_id") % 2 == 0).write_parquet(shard)
    with pytest.raises(CohoraError, match=r"is damaged: its shards hold [\d,]+ events"):
        read(tmp_path / "store")


def test_only_rows_that_add_nothing_are_exact_duplicates(tmp_path):
    wide = """
        patient_id,visit_id,time,sex,Na,K
        p,1,2020-01-02 08:00,F,140,4.1
        p,1,2020-01-02 08:00,F,140,4.4
        p,1,2020-01-03 08:00,F,141,4.0
        p,1,2020-01-03 08:00,F,141,4.0
    """
    layout = {"patients": {"file": "wide"}, "labs": {"file": "wide", "columns": ["Na", "K"]}}
    problems = read(write(tmp_path, wide=wide), map=layout).info.problems
    assert [(one.problem, one.count) for one in problems] == [("Exact duplicates", 1)]


def test_a_newer_or_damaged_store_is_refused_by_name(tmp_path):
    records = read(write(tmp_path / "in", visits=STAY), out=tmp_path / "store")
    (tmp_path / "store/data/0.parquet").write_bytes(b"oops")
    with pytest.raises(CohoraError, match=r"0\.parquet is missing or damaged"):
        list(records.shards())
    (tmp_path / "store/metadata/cohora.json").write_text(
        json.dumps({"format_version": 99}), encoding="utf-8"
    )
    with pytest.raises(CohoraError, match="format 99"):
        read(tmp_path / "store")


def test_meds_without_visit_ids(tmp_path):
    rows = [
        (None, "GENDER//M"),
        ("1950-01-01", "MEDS_BIRTH//year"),
        ("2020-01-01 10:00", "HOSPITAL_ADMISSION//EW EMER.//EMERGENCY ROOM"),
        ("2020-01-02 00:00", "LAB//50912//mg/dL"),
        ("2020-01-05 12:00", "DIAGNOSIS//ICD//9//4280"),
        ("2020-01-05 12:00", "HOSPITAL_DISCHARGE//HOME"),
        ("2020-01-20 12:00", "HOSPITAL_ADMISSION//URGENT//UNK"),
        ("2020-01-22 12:00", "HOSPITAL_DISCHARGE//DIED"),
        ("2020-01-22 12:00", "HOSPITAL_ADMISSION//ELECTIVE//UNK"),
    ]
    (tmp_path / "data/train").mkdir(parents=True)
    pl.DataFrame(
        [(7, time and at(time), code) for time, code in rows],
        ["subject_id", "time", "code"],
        orient="row",
    ).write_parquet(tmp_path / "data/train/0.parquet")
    records = read(tmp_path)
    stays = cohora.records.events.visits(next(records.shards()))
    assert stays.select("type", "disposition").rows() == [
        ("emergency", "home"),
        ("emergency", "died"),
        ("elective", None),
    ]
    assert {"SEX//male", "MEDS_BIRTH", "ICD9CM/428.0"} < set(records.codes["code"])
    assert events(records, "LAB/").select("code", "unit", "time").row(0) == (
        "LAB/50912",
        "mg/dL",
        at("2020-01-02"),
    )
