from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

import cohora
from cohora.errors import CohoraError, CohoraWarning
from cohora.features.courses import Courses, Reading, extents
from cohora.features.settings import FeatureSettings
from cohora.records.events import DIED_IN_HOSPITAL
from cohora.studies.discovery import Population
from cohora.studies.setup import open_study
from cohora.studies.subtypes import differences
from cohora.studies.subtypes.description import Description
from cohora.studies.subtypes.fitting import fit
from cohora.studies.subtypes.outcomes import follow

QUICK = {"subtypes.updates": 48, "subtypes.seeds": 2, "subtypes.resamples": 4}
START = date(2010, 1, 1)


def planted(kind, patients=200, seed=0, shares=(0.6, 0.4)):
    """Events with local codes, and each patient's group. Only `kind` differs between groups."""
    rng, rows = np.random.default_rng(seed), []
    groups = rng.choice(len(shares), patients, p=shares)
    orders = ["abc", "cba", "bac", "acb", "cab"]
    for patient, group in enumerate(groups):
        own = {name: group * (name == kind) for name in ("order", "pace", "lab", "length", "cycle")}
        length, level = rng.integers(6, 12) + 20 * own["length"], rng.normal(100, 8)
        length = rng.integers(2, 6) if kind == "short" else length
        days = np.cumsum(np.ceil(rng.exponential(10 * 7 ** own["pace"], length)))
        for visit, day in enumerate(days):
            stage = orders[own["order"]][3 * visit // length]
            stage = ["abc", "acb"][own["cycle"]][visit % 3] if kind == "cycle" else stage
            value = level + rng.normal(0, 4) + [0, 35, -35][own["lab"]] * visit / length
            when = START + timedelta(day)
            rows.append((patient, when, f"<b>{stage}{rng.integers(2)}", None))
            rows.append(
                (patient, when, f"noise {rng.integers(4 if kind == 'short' else 12)}", None)
            )
            rows += [(patient, when, "marker", value)] * (kind == "lab")
    schema = {"patient_id": pl.Int64, "time": pl.Date, "code": pl.String, "value": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row"), groups


def fitted_on(tables, **more):
    given = {"command": "subtypes", "data": tables}
    return fit(Population.of(open_study(given, QUICK | more, None, False)))


def agreement(found, groups):
    return adjusted_rand_score(groups[found["patient_id"].cast(pl.Int64)], found["subtype"])


@pytest.fixture(scope="module")
def tables():
    """Two orders. After their records end, the second group dies four times as fast."""
    events, groups = planted("order", 240)
    ends = events.group_by("patient_id").agg(pl.max("time")).sort("patient_id")
    wait = np.ceil(np.random.default_rng(1).exponential(2000 / 4**groups))
    death = pl.col("time") + pl.duration(days=pl.Series(wait))
    until = pl.lit(date(2012, 1, 1))
    people = ends.select(
        "patient_id", death_time=pl.when(death <= until).then(death), observed_until=until
    )
    return {"events": events, "patients": people}, groups


@pytest.fixture(scope="module")
def run(tables, tmp_path_factory):
    return cohora.subtypes(tables[0], tmp_path_factory.mktemp("subtypes") / "run", set=QUICK)


def test_finds_the_orders_and_describes_them(run, tables):
    assert run.patients["subtypes"].columns == ["patient_id", "subtype"]
    assert agreement(run.patients["subtypes"], tables[1]) > 0.95
    assert run.tables["verdict"].row(0)[:3] == ("stable", True, 2)
    assert run.headline[0] in run.report
    first = run.tables["differences"].row(0, named=True)
    assert (first["aspect"], first["feature"][:3]) == ("timing", "<b>")
    assert "<b>" not in run.report + "".join(run.figures.values())
    assert {"map", "heat-map", "course-1", "survival-1"} <= run.figures.keys()
    (control,) = run.tables["negative_control"].to_dicts()
    assert (control["grouping"], control["exceeds_control"]) == ("reported", True)
    assert control["observed"] > 0.8 > 0.2 > control["control"]


def test_a_large_effect_that_may_be_chance_gets_no_chart(tables):
    description = Description(fitted_on(tables[0], **{"subtypes.k": 2, "subtypes.updates": 8}))
    table = description.differences()
    first = table["feature"][0]
    table = table.with_columns(q=pl.when(feature=first).then(0.5).otherwise(0.001))
    charted = differences.sections(description, table)[1].blocks[1].frame["feature"]
    assert charted.n_unique() > 1
    assert first not in charted


def test_deaths_differ_as_planted(run):
    slow, fast = run.tables["outcomes"]["rate"]
    assert (slow, fast) == pytest.approx((100 * 365 / 2000, 400 * 365 / 2000), rel=0.3)
    assert run.tables["outcome_tests"]["p"][0] < 1e-6


def test_predict_repeats_the_run_for_a_crowd_or_one_patient(run, tables):
    events, own = tables[0]["events"], run.patients["subtypes"]
    shuffled = events.sample(fraction=1, shuffle=True, seed=0)
    assert cohora.predict(run.folder, {"events": shuffled}).equals(own)
    for patient in own.unique("subtype")["patient_id"]:
        alone = run.predict({"events": events.filter(patient_id=int(patient))})
        assert alone.equals(own.filter(patient_id=patient))


def test_predict_refuses_other_codes_and_counts_short_records(run, tables):
    events = tables[0]["events"]
    with pytest.raises(CohoraError, match="codes"):
        run.predict({"events": events.with_columns(code="other " + pl.col("code"))})
    one_visit = (pl.col("patient_id") > 0) | (pl.col("time") == pl.col("time").first())
    with pytest.warns(CohoraWarning, match="1 of 240 rows are left out"):
        run.predict({"events": events.filter(one_visit)})


def test_deaths_row_order_and_test_patients_change_nothing_that_is_fitted(run, tables):
    other = planted("pace", 30, seed=5)[0].with_columns(pl.col("patient_id") + 1000)
    events = pl.concat([other, tables[0]["events"].reverse()])
    split = events.select(pl.col("patient_id").unique()).with_columns(
        split=pl.when(pl.col("patient_id") < 1000).then(pl.lit("train")).otherwise(pl.lit("test"))
    )
    given = {"command": "subtypes", "data": {"events": events}, "split": split}
    again = fit(Population.of(open_study(given, QUICK, None, False)))
    assert again.patients.height == 270
    assert np.array_equal(
        again.model.clusters.partition_.centres, run.model.clusters.partition_.centres
    )


def test_the_landmark_keeps_a_record_that_ends_in_death_from_predicting_it():
    """Deaths come out of the blue, and only the visit just before each shows anything."""
    events, _ = planted("none", 200)
    rng = np.random.default_rng(2)
    last = events.group_by("patient_id").agg(pl.max("time")).sort("patient_id")
    people = last.select(
        "patient_id", death_time=pl.when(pl.Series(rng.random(200) < 0.5)).then("time")
    )
    dying = people.drop_nulls().select("patient_id", time="death_time", code=pl.lit("last rites"))
    fitted = fitted_on(
        {"events": pl.concat([events, dying], how="diagonal"), "patients": people},
        **{"subtypes.k": 2, "subtypes.seeds": 1, "subtypes.landmark_days": 70},
    )
    records = fitted.population.opened.records
    rows = follow(fitted).followed[0].patients
    assert 0 < rows["happened"].sum() < people["death_time"].count()
    assert rows["days"].min() > 0
    seen = Courses.of(records, rows, fitted.model.reading).visits.steps
    assert not seen.columns[np.unique(seen.values.indices)]["code"].str.contains("rites").any()


@pytest.mark.parametrize(
    ("kind", "k", "verdicts"),
    [
        ("short", None, {"none", "record length"}),
        ("length", None, {"record length"}),
        ("none", 2, {"unstable", "not separate", "record length"}),
    ],
)
@pytest.mark.slow
def test_one_course_has_no_stable_subtypes(kind, k, verdicts):
    fitted = fitted_on({"events": planted(kind)[0]}, **{"subtypes.k": k})
    assert fitted.verdict in verdicts
    assert fitted.patients["subtype"].n_unique() == (k or 1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_a_chance_code_in_short_records_is_no_subtype(seed):
    # Without the negative control, seeds 0 and 1 each gave four stable subtypes.
    rng, rows = np.random.default_rng(seed), []
    for patient in range(300):
        visit_count = rng.integers(2, 6)
        for visit in range(visit_count):
            code = f"stage {3 * visit // visit_count} code {rng.integers(2)}"
            rows.append((patient, START + timedelta(30 * visit), code))
    fitted = fitted_on({"events": pl.DataFrame(rows, ["patient_id", "time", "code"], orient="row")})
    assert fitted.verdict in {"none", "record length"}
    assert fitted.patients["subtype"].n_unique() == 1


@pytest.mark.slow
def test_the_coding_era_is_no_subtype():
    rng = np.random.default_rng(0)
    # Translation does not map these ICD-10 codes back to the ICD-9 codes beside them.
    eras = [
        ["ICD9CM/401.1", "ICD9CM/250.02", "ICD9CM/414.00"],
        ["ICD10CM/I10", "ICD10CM/E11.9", "ICD10CM/I25.10"],
    ]
    rows = [
        (patient, START + timedelta(30 * visit + 3000 * (patient % 2)), code)
        for patient in range(200)
        for visit in range(rng.integers(6, 12))
        for code in rng.choice(eras[patient % 2], 2).tolist()
    ]
    fitted = fitted_on({"events": pl.DataFrame(rows, ["patient_id", "time", "code"], orient="row")})
    assert fitted.verdict == "none"
    assert fitted.control.grouping == "rejected"


def test_a_sources_own_label_starts_no_clock_and_says_so():
    events, groups = planted("order", 60)
    labels = pl.DataFrame({"patient_id": range(60), "value": groups.astype(float)}).with_columns(
        time=date(2020, 1, 1), code=pl.lit(DIED_IN_HOSPITAL)
    )
    fitted = fitted_on(
        {"events": pl.concat([events, labels], how="diagonal")},
        **{"subtypes.k": 2, "subtypes.updates": 4, "subtypes.landmark_days": 30},
    )
    with pytest.warns(CohoraWarning, match="start no clock"):
        (followed,) = follow(fitted).followed
    assert followed.patients["happened"].sum() == groups.sum()


def test_a_course_holds_no_outcome_and_starts_at_the_first_diagnosis():
    visits = pl.DataFrame(
        {
            "patient_id": 1,
            "visit_id": [1, 2, 3],
            "admit_time": ["2020-01-01", "2020-02-01", "2020-03-01"],
            "discharge_time": ["2020-01-03", "2020-02-03", "2020-03-03"],
            "disposition": ["home", "hospice", "died"],
        }
    )
    diagnoses = visits.select("patient_id", "visit_id", code=pl.Series(["401.9", "428.0", "486"]))
    people = pl.DataFrame({"patient_id": [1], "sex": ["female"]})
    records = cohora.read({"visits": visits, "diagnoses": diagnoses, "patients": people})
    index = records.patients.with_columns(time=pl.datetime(2021, 1, 1))
    reading = Reading(features=FeatureSettings(), within=("ICD9CM/428",), withheld=("ICD9CM/486",))
    found = Courses.of(records, index, reading).visits
    assert found.gaps.tolist() == [0, 29]
    codes = found.steps.columns[np.unique(found.steps.values.indices)]["code"]
    assert "ICD9CM/428.0" in codes
    assert not codes.str.contains("DISCHARGE|SEX|DEATH|401|486").any()
    assert extents(records, index, reading.model_copy(update={"days": 20}))["steps"][0] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "subtypes.k is 0"),
        ({"k": 40}, "too few patients"),
        ({"within": "ICD9CM/428"}, "No patient has a code"),
        ({"set": {"subtypes.min_steps": 50}}, "fewer than 50 visits"),
        ({"set": {"subtypes.cell": "rnn"}}, "subtypes.cell"),
    ],
)
def test_bad_settings_are_named(tables, options, message):
    with pytest.raises(CohoraError, match=message):
        cohora.subtypes(tables[0], **options)


@pytest.mark.real
def test_longer_training_finds_codes_that_take_turns():
    events, groups = planted("cycle", 500, seed=3)
    found = cohora.subtypes({"events": events}, set={"subtypes.updates": 400})
    assert agreement(found.patients["subtypes"], groups) >= 0.9


@pytest.mark.real
@pytest.mark.parametrize(("patients", "seed"), [(500, 0), (500, 1), (1000, 3)])
def test_records_too_short_to_reach_the_last_stage_are_no_subtype(patients, seed):
    found = cohora.subtypes({"events": planted("short", patients, seed)[0]})
    assert found.tables["verdict"][0, 0] in {"none", "record length"}


@pytest.mark.real
@pytest.mark.parametrize(
    ("kind", "shares"),
    [
        ("order", (0.35, 0.25, 0.2, 0.12, 0.08)),
        ("pace", (0.7, 0.3)),
        ("lab", (0.5, 0.3, 0.2)),
        ("none", (1,)),
    ],
)
def test_defaults_find_what_was_planted(kind, shares):
    events, groups = planted(kind, 500, seed=3, shares=shares)
    found = cohora.subtypes({"events": events})
    assert found.tables["verdict"]["stable"][0] == (len(shares) > 1)
    assert agreement(found.patients["subtypes"], groups) >= 0.9
