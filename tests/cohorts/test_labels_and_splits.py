import numpy as np
import polars as pl
import pytest
from hospital import VISITS, at, read, write
from hypothesis import given, settings
from hypothesis import strategies as st

from cohora import CohoraError
from cohora.cohorts.labels import given_cohort
from cohora.cohorts.splits import SplitSettings, split_patients
from cohora.readers.cells.column import Conventions
from cohora.readers.lists import read_labels, read_split


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    stays = [f"{who},v{who},2020-01-01 10:00,2020-01-05 10:00,," for who in "abcdef"]
    folder = write(
        tmp_path_factory.mktemp("records"),
        visits="\n".join([VISITS, *stays]),
        patients="patient_id,death_time\na,2021-01-01",
    )
    return read(folder)


def cohort_of(records, labels):
    return given_cohort(records, read_labels(labels, records, Conventions()))


def test_labels_as_people_write_them(records, tmp_path):
    write(
        tmp_path, labels='Patient ID,Label\na,"1"\nb,yes\nc,TRUE\nd,\ne,0.0\nf,No\nf,no\nstranger,1'
    )
    cohort = cohort_of(records, tmp_path / "labels.csv")
    assert cohort.labelled.select("patient_id", "label").rows() == [
        ("a", 1),
        ("b", 1),
        ("c", 1),
        ("e", 0),
        ("f", 0),
    ]
    assert cohort.attrition()["removed"].to_list() == [0, 1, 1, 0, 0, 1]
    assert set(cohort.labelled["time"]) == {at("2020-01-05 10:00")}, "a death does not end a record"


def test_times_and_visits_as_index_times(records):
    timed = pl.DataFrame(
        {"patient_id": "a", "time": ["2020-01-02 08:00", "2020-03-01"], "label": [0, 1]}
    )
    assert cohort_of(records, timed).labelled.select("visit_id", "time").rows() == [
        ("va", at("2020-01-02 08:00")),
        (None, at("2020-03-01 23:59:59")),
    ]
    by_visit = pl.DataFrame({"patient_id": ["b"], "visit_id": ["vb"], "label": [1]})
    assert cohort_of(records, by_visit).labelled["time"].to_list() == [at("2020-01-05 10:00")]


def test_meds_labels_use_the_stores_numbers(records, tmp_path):
    pl.DataFrame(
        {
            "subject_id": records.patients.filter(patient_id="c")["subject_id"],
            "prediction_time": [at("2020-01-03")],
            "integer_value": pl.Series([None], dtype=pl.Int64),
            "boolean_value": [True],
        }
    ).write_parquet(tmp_path / "0.parquet")
    assert cohort_of(records, tmp_path).labelled.select("patient_id", "time", "label").rows() == [
        ("c", at("2020-01-03"), 1)
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("patient_id,label\na,2", "row 2, column label: '2' is neither"),
        ("patient_id,label\na,-1", "'-1' is neither"),
        ("patient_id,label\na,1\na,0", "labelled both 0 and 1"),
        ("patient_id,label\nA,1", "No patient"),
        ("patient_id,outcome\na,1", "no column label"),
        ("patient_id,label", "no rows"),
        ("patient_id,index_date,label\na,2020-01-02,1", "index_date but none named time"),
        ("patient_id,time,label\na,2020-01-02,1\nb,,0", "row 3, column time"),
    ],
)
def test_bad_labels(records, tmp_path, text, message):
    with pytest.raises(CohoraError, match=message):
        cohort_of(records, write(tmp_path, labels=text) / "labels.csv")


@pytest.mark.parametrize(
    ("rows", "message"), [("a,train\na,test", "two splits"), ("a,dev", "'dev' is not a split")]
)
def test_bad_splits(records, tmp_path, rows, message):
    with pytest.raises(CohoraError, match=message):
        read_split(write(tmp_path, split=f"patient_id,split\n{rows}") / "split.csv", records)


def people(extra=()):
    rows = [(n, int(n % 4 == 0)) for n in range(40)] + list(extra)
    return pl.DataFrame(rows, ["patient_id", "label"], orient="row").cast({"patient_id": pl.String})


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 80), st.integers(0, 1)), max_size=25),
    st.integers(0, 99),
    st.sampled_from([1, 2, 5]),
    st.sampled_from([1, 2]),
)
def test_no_patient_is_in_two_splits_whatever_the_row_order(extra, seed, folds, repeats):
    cohort, plan = people(extra), SplitSettings(folds=folds, repeats=repeats)
    split, backwards = (split_patients(rows, plan, seed) for rows in (cohort, cohort.reverse()))
    assert len(split.validations) == folds * repeats
    for rows, same in zip(
        [split.test, *split.validations], [backwards.test, *backwards.validations], strict=True
    ):
        assert set(cohort["patient_id"].filter(rows)).isdisjoint(cohort["patient_id"].filter(~rows))
        assert set(cohort["label"].filter(rows)) == {0, 1}
        assert (rows == same[::-1]).all()
    held = sum(split.validations)
    assert not held[split.test].any()
    assert folds == 1 or (held[~split.test] == repeats).all()


def test_test_patients_labels_have_no_say_in_the_other_splits():
    cohort = people()
    is_test = pl.col("patient_id").cast(int) >= 30
    part = pl.when(is_test).then(pl.lit("test")).otherwise(pl.lit("train"))
    fixed = cohort.select("patient_id", split=part)
    flipped = cohort.with_columns(
        pl.when(is_test).then(1 - pl.col("label")).otherwise("label").alias("label")
    )
    one, other = (split_patients(rows, SplitSettings(), 0, fixed) for rows in (cohort, flipped))
    assert np.array_equal(one.validations, other.validations)
    assert one.parts.equals(fixed["split"])


def test_the_stores_numbers_are_never_taken_for_ids_that_look_like_them():
    ids = [*map(str, range(30)), "A1"]
    records = read(pl.DataFrame({"patient_id": ids, "time": "2020-01-01", "code": "k"}))
    numbered = records.patients.filter(patient_id="10").select("subject_id", boolean_value=True)
    timed = numbered.with_columns(prediction_time=at("2020-02-01"))
    assert cohort_of(records, timed).labelled["patient_id"].to_list() == ["10"]
    with pytest.raises(CohoraError, match="rename the column to patient_id"):
        cohort_of(records, numbered)


@pytest.mark.parametrize(
    ("cohort", "message"),
    [
        (people().with_columns(label=0), "only one class"),
        (people().head(10), "too few patients: 10"),
        (
            people().with_columns(label=(pl.col("patient_id") == "0").cast(int)),
            "with the outcome: 1",
        ),
    ],
)
def test_too_little_to_train_on(cohort, message):
    with pytest.raises(CohoraError, match=message):
        split_patients(cohort, SplitSettings(), 0)


def test_a_time_after_death_or_among_undated_visits(records, tmp_path):
    late = pl.DataFrame({"patient_id": ["a", "b"], "time": "2021-06-01", "label": 1})
    assert cohort_of(records, late).labelled["patient_id"].to_list() == ["b"]
    write(tmp_path, visits=f"{VISITS}\na,1,2020-01-01,2020-01-02,,")
    with pytest.raises(CohoraError, match="give the visit_id"):
        cohort_of(read(tmp_path, map={"time": "order"}), late)
