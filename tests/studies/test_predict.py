"""Predictions are right or refused where the new records differ from the training records."""

import warnings
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hospital import read
from planted import QUICK, clinic
from polars.testing import assert_frame_equal

import cohora
from cohora import CohoraError, CohoraWarning
from cohora.features.billing import get_billing_status
from cohora.readers.map_reuse import adapt_map
from cohora.readers.maps import load_map
from cohora.studies.billing import compute_unbilled_risks

pytestmark = pytest.mark.filterwarnings("ignore::cohora.CohoraWarning")

BILLED = ("diagnoses", "procedures")


@pytest.fixture(scope="module")
def run():
    return cohora.train(cohora.simulate(1000), task="readmission", models="logistic", set=QUICK)


@pytest.fixture(scope="module")
def tables():
    return dict(cohora.simulate(400, seed=7))


@pytest.fixture(scope="module")
def few_patients(tables):
    return {name: table.filter(pl.col("patient_id") <= 100) for name, table in tables.items()}


@pytest.fixture(scope="module")
def records(tables):
    return read(tables)


@pytest.fixture(scope="module")
def risks(run, records):
    return run.predict(records)


def select_stays(risks, keep):
    return risks.sort("time").unique("patient_id", keep=keep)["visit_id"].cast(int).implode()


def remove_codes(tables, visit_ids, names=BILLED):
    return tables | {n: tables[n].filter(~pl.col("visit_id").is_in(visit_ids)) for n in names}


def keep_visits(tables, visit_ids):
    return {
        name: table.filter(pl.col("visit_id").is_in(visit_ids)) if "visit_id" in table else table
        for name, table in tables.items()
    }


def test_mean_risk_holds_before_billing_and_other_rows_are_unchanged(run, tables, records, risks):
    last_stays = select_stays(risks, "last")
    unbilled = read(remove_codes(tables, last_stays))
    result = run.predict(unbilled, explain=True)
    is_last = risks["visit_id"].cast(int).is_in(last_stays).to_numpy()
    assert result["risk"].filter(is_last).mean() == pytest.approx(
        risks["risk"].filter(is_last).mean(), rel=0.05
    )
    assert result["risk"].filter(~is_last).equals(risks["risk"].filter(~is_last))

    index = run.model.index(records, None)
    uncalibrated = run.model.compute_billed_risks(unbilled, index)[is_last]
    assert uncalibrated.mean() < 0.9 * risks["risk"].filter(is_last).mean()
    # Masking in memory, as the report does, equals deleting the rows.
    masked = compute_unbilled_risks(run.model.risks, records, index, risks["risk"].to_numpy())
    assert masked[is_last] == pytest.approx(result["risk"].filter(is_last).to_numpy(), abs=1e-6)

    partly_billed = run.predict(remove_codes(tables, last_stays, ["diagnoses"]), explain=True)
    assert_frame_equal(partly_billed, result, abs_tol=2e-3)


def test_first_stays_are_scored_even_with_no_billing_table(run, tables, risks):
    first_stays = keep_visits(tables, select_stays(risks, "first"))
    unbilled = {name: table for name, table in first_stays.items() if name not in BILLED}
    expected = run.predict(first_stays)["risk"].mean()
    assert run.predict(unbilled)["risk"].mean() == pytest.approx(expected, rel=0.05)


def test_the_report_gives_performance_with_and_without_billing_codes(run):
    aurocs = dict(run.tables["billing"].filter(metric="auroc")["model", "value"].rows())
    assert aurocs["logistic"] == run.tables["metrics"].filter(metric="auroc")["value"].item()
    assert 0.55 < aurocs["without billing codes"] != aurocs["logistic"]


def test_there_is_no_index_visit_during_a_stay_or_long_after_one():
    tables, labels = clinic(30)
    records = read(tables)
    index = labels.join(records.patients, on="patient_id").with_columns(
        pl.col("time").cast(pl.Datetime)
    )
    for days, expected_count in ((-2, 0), (0, 30), (60, 0)):
        status = get_billing_status(records, index.with_columns(pl.col("time") + timedelta(days)))
        assert status["billed_from"].count() == expected_count


def test_visits_that_often_have_no_codes_count_as_unbilled_only_if_recent():
    tables, labels = clinic(400)
    tables["diagnoses"] = tables["diagnoses"].filter(code="428.0")
    model = cohora.train(tables, labels=labels, models="logistic", set=QUICK).model
    records = read(tables)
    index = model.index(records, labels.select("patient_id", pl.col("time").cast(pl.Datetime)))
    unbilled = model.card.billing.find_unbilled(records, index)
    assert unbilled.height > 0
    assert unbilled["time"].min() > records.info.end - timedelta(31)


COMMON_DRUG = pl.col("code").is_in(
    pl.col("code").value_counts(sort=True).struct[0].head(8).implode()
)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("medications", pl.col("code") + " oral tablet", "not recognise the medicines"),
        (
            "medications",
            pl.when(COMMON_DRUG).then(pl.col("code") + " HCl").otherwise("code").alias("code"),
            "not recognise the medicines",
        ),
        ("medications", pl.lit("tablet").alias("unit"), "not recognise the medicine doses"),
        ("medications", pl.lit(None).alias("value"), "with medicine doses, and these have none"),
        ("medications", None, "with medicines, and these have none"),
        ("diagnoses", None, "with diagnoses, and these have none"),
    ],
)
def test_a_family_that_is_no_longer_recognised_stops(run, few_patients, name, change, message):
    changed = {key: table for key, table in few_patients.items() if key != name}
    if change is not None:
        changed[name] = few_patients[name].with_columns(change)
    with pytest.raises(CohoraError, match=message):
        run.predict(changed)


@pytest.fixture(scope="module")
def categorical_run():
    tables, labels = make_categorical_clinic(500)
    return cohora.train(tables, labels=labels, models="logistic", set=QUICK)


def make_categorical_clinic(patients, seed=0):
    """Every category, and age, is associated with the label."""
    tables, labels = clinic(patients, seed)
    rng = np.random.default_rng(seed)

    def draw(*values):
        is_flipped = rng.random(patients) < 0.3
        return pl.Series(np.array(values)[labels["label"].to_numpy() ^ is_flipped])

    tables["visits"] = tables["visits"].with_columns(
        type=draw("elective", "emergency"), disposition=draw("home", "against advice")
    )
    tables["patients"] = tables["patients"].with_columns(
        pl.col("birth_date").dt.offset_by(draw("0y", "-15y")),
        sex=draw("female", "male"),
        ethnicity=draw("Sami", "Maori"),
    )
    culture = (
        tables["labs"]
        .filter(code="sodium")
        .with_columns(code=pl.lit("culture"), value=draw("no growth", "growth"))
    )
    tables["labs"] = pl.concat([tables["labs"].cast({"value": pl.String}), culture])
    return tables, labels


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("patients", pl.col("ethnicity").replace("Sami", "S"), "not recognise the ethnicities"),
        ("patients", pl.col("sex").replace({"male": "H", "female": "D"}), "the sexes"),
        ("patients", pl.lit(None, pl.Date).alias("birth_date"), "with ages, and these have none"),
        ("visits", pl.lit("inpatient").alias("type"), "not recognise the admission types"),
        ("visits", pl.lit(None, pl.String).alias("disposition"), "the discharge dispositions"),
        ("labs", pl.col("value").replace("growth", "POS"), "not recognise the text results"),
    ],
)
def test_categories_that_are_no_longer_recognised_stop(categorical_run, name, change, message):
    tables, labels = make_categorical_clinic(60, seed=1)
    with pytest.raises(CohoraError, match=message):
        categorical_run.predict(tables | {name: tables[name].with_columns(change)}, at=labels)


def test_a_subpopulation_at_a_new_site_gives_no_diagnostic(run, tables):
    women = tables["patients"].filter(sex="female").select("patient_id")
    subset = {name: table.join(women, on="patient_id") for name, table in tables.items()}
    records = read(subset | {"visits": subset["visits"].with_columns(site=pl.lit("New"))})
    assert run.model.check(records) == []
    assert run.model.score(records, run.model.index(records, None)).mismatches == []


def test_a_family_that_the_model_does_not_rely_on_only_warns(run, tables):
    model = run.model
    card = model.card.model_copy(update={"reliance": model.card.reliance | {"medicines": 0.0}})
    records = read({name: table for name, table in tables.items() if name != "medications"})
    model = type(model)(card, model.scalers, model.members)
    (mismatch,) = model.score(records, model.index(records, None)).mismatches
    assert "with medicines" in mismatch.message
    assert not mismatch.is_fatal


@pytest.mark.parametrize("days", [90, 540])
def test_a_cut_extract_stops(run, tables, days):
    is_recent = pl.col("admit_time") > datetime(2020, 1, 1) - timedelta(days)
    cut = keep_visits(tables, tables["visits"].filter(is_recent)["visit_id"].implode())
    with pytest.raises(CohoraError, match="The extract seems to be cut"):
        run.predict(cut)
    first_visits = (
        cut["visits"].group_by("patient_id").agg(observed_from=pl.col("admit_time").min())
    )
    registered = cut | {"patients": cut["patients"].join(first_visits, on="patient_id")}
    assert run.model.check(read(registered)) == []


def test_an_extract_that_only_ends_early_is_not_cut(run, tables):
    early = tables["visits"].filter(pl.col("admit_time") < datetime(2013, 1, 1))
    assert run.model.check(read(keep_visits(tables, early["visit_id"].implode()))) == []


def test_a_year_of_first_stays_is_not_cut(run):
    tables = dict(cohora.simulate(1500, seed=8))
    first_stays = tables["visits"].sort("admit_time").unique("patient_id", keep="first")
    year = first_stays["admit_time"].dt.year()
    visit_ids = first_stays.filter(year == year.mode().min())["visit_id"].implode()
    messages = [m.message for m in run.model.check(read(keep_visits(tables, visit_ids)))]
    assert not any("seems to be cut" in message for message in messages)


def test_a_mortality_model_scores_first_stays(tables, risks):
    run = cohora.train(tables, task="mortality", models="logistic", set=QUICK)
    first_stays = keep_visits(tables, select_stays(risks, "first"))
    scored = run.predict(first_stays)
    assert scored.height > 100
    assert scored["risk"].is_between(0, 1).all()


def test_a_cut_table_stops(run, tables):
    labs = tables["labs"].filter(pl.col("time") > datetime(2019, 1, 1))
    with pytest.raises(CohoraError, match="The lab results in these records span"):
        run.predict(tables | {"labs": labs})


@pytest.mark.parametrize("are_new", [False, True])
def test_new_patients_are_told_from_a_cut_by_when_they_first_appear(run, are_new):
    rng = np.random.default_rng(0)
    entry = rng.uniform(0, 600, 200) * are_new
    days = entry[:, None] + np.c_[np.zeros(200), rng.exponential(100, (200, 12)).cumsum(axis=1)]
    days = days if are_new else days - 300
    patient, visit = np.nonzero((days >= 0) & (days < 600))
    day = np.datetime64("2018-01-01") + days[patient, visit].astype(int)
    visits = pl.DataFrame({"patient_id": patient, "visit_id": visit, "admit_time": day})
    records = read(
        {"visits": visits.with_columns(discharge_time="admit_time", type=pl.lit("outpatient"))}
    )
    messages = [mismatch.message for mismatch in run.model.check(records)]
    assert any("seems to be cut" in message for message in messages) != are_new


def test_mortality_is_not_scored_after_the_end_of_the_extract(tables):
    run = cohora.train(tables, task="mortality", models="logistic", set=QUICK)
    stay = (
        run.patients["cohort"]
        .filter(pl.col("time").dt.hour() > 12)
        .sort("time")
        .row(-1, named=True)
    )
    end = stay["time"] - timedelta(hours=1)
    is_over = pl.col("discharge_time") <= end
    visits = tables["visits"].filter(pl.col("admit_time") <= end)
    extract = keep_visits(tables, visits.filter(is_over)["visit_id"].implode()) | {
        "visits": visits.with_columns(
            pl.when(is_over).then(pl.col("discharge_time", "disposition"))
        ),
        "labs": tables["labs"].filter(pl.col("time") <= end),
        "patients": tables["patients"].drop("death_time"),
    }
    records = read(extract)
    assert run.predict(records)["time"].max() <= end
    times = [end - timedelta(1), stay["time"], end + timedelta(30)]
    at = pl.DataFrame({"patient_id": stay["patient_id"], "time": times})
    with pytest.warns(CohoraWarning, match="after the end of the extract: 2"):
        assert run.predict(records, at=at)["time"].to_list() == times[:1]


MAP = {
    "end": "2019-06-30",
    "missing": "-1",
    "labs": {
        "file": "chemistry_2019",
        "code": {"column": "test", "values": {"CREA": "creatinine"}},
    },
}


def export_labs(tables, name):
    labs = tables["labs"].select(
        pl.exclude("code"), test=pl.col("code").replace("creatinine", "CREA")
    )
    return {key: table for key, table in tables.items() if key != "labs"} | {name: labs}


@pytest.fixture(scope="module")
def mapped_run(tmp_path_factory):
    tables, labels = clinic(500)
    out, data = tmp_path_factory.mktemp("mapped") / "run", export_labs(tables, "chemistry_2019")
    settings = QUICK | {"logistic.penalty": 10, "logistic.patience": 0}
    cohora.train(data, out, labels=labels, map=MAP, models="logistic", set=settings)
    return cohora.load(out)


@pytest.mark.parametrize("name", ["chemistry_2019", "chemistry_2020", "labs", "results"])
def test_the_training_map_is_reused_whatever_the_file_name(mapped_run, name):
    tables, labels = clinic(40, seed=1, prefix="q")
    is_blank = (pl.col("patient_id") == "q0") & (pl.col("code") == "creatinine")
    plain = tables | {"labs": tables["labs"].with_columns(pl.when(~is_blank).then("value"))}
    exported = export_labs(plain | {"labs": plain["labs"].fill_null(-1)}, name)
    expected = mapped_run.predict(plain, at=labels, map={})
    assert_frame_equal(mapped_run.predict(exported, at=labels), expected)
    assert_frame_equal(mapped_run.predict(plain, at=labels), expected)


def test_validate_reuses_the_map_and_a_store_without_one_is_named(mapped_run):
    tables, labels = clinic(200, seed=1, prefix="q")
    data, settings = export_labs(tables, "chemistry_2020"), {"evaluation.resamples": 50}
    with warnings.catch_warnings():
        warnings.simplefilter("error", CohoraWarning)
        result = cohora.validate(mapped_run, data, labels=labels, set=settings)
    assert "read with the map of the training records" in result.report
    with pytest.warns(CohoraWarning, match="this store was imported without"):
        mapped_run.predict(read(tables), at=labels)


def test_a_map_is_adapted_section_by_section():
    tables, _ = clinic(5)
    sexes = {"column": ["sex"], "values": {"1": "male"}}
    saved = {
        "decimal": ",",
        "patients": [{"patient_id": {"column": ["mrn"]}, "sex": sexes}],
        "diagnoses": [{"file": "dx", "code": {"column": ["icd"]}}],
        "procedures": [{"file": "px", "code": {"column": ["icd"]}}],
    }
    assert load_map(saved).names_tables
    assert adapt_map(saved, tables) == {"patients": [{"sex": sexes}]}
    coded = tables.pop("diagnoses").rename({"code": "icd"})
    adapted = adapt_map(saved, tables | {"dx2": coded, "px2": coded})
    assert [adapted[kind][0]["file"] for kind in BILLED] == ["dx2", "px2"]
    with pytest.raises(CohoraError, match="codes may or may not replace it"):
        adapt_map(saved, tables | {"codes": coded})


def test_a_model_of_timed_labels_asks_for_index_times(mapped_run):
    tables, labels = clinic(30, seed=1)
    for at in (None, labels.select("patient_id")):
        with pytest.raises(CohoraError, match="--at FILE"):
            mapped_run.predict(tables, at=at)


@pytest.mark.parametrize("is_converted", [False, True])
def test_the_loss_of_a_key_test_stops(mapped_run, is_converted):
    tables, labels = clinic(60, seed=1)
    is_creatinine = pl.col("code") == "creatinine"
    in_half = pl.Series(np.arange(tables["labs"].height) % 2 == 0)
    labs = (
        tables["labs"].with_columns(unit=pl.when(is_creatinine & in_half).then(pl.lit("umol/L")))
        if is_converted
        else tables["labs"].filter(~is_creatinine)
    )
    with pytest.raises(CohoraError, match="creatinine"):
        mapped_run.predict(tables | {"labs": labs}, at=labels)
