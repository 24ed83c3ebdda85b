from datetime import datetime

import numpy as np
import polars as pl
import pytest
from hospital import read
from polars.testing import assert_frame_equal

import cohora
from cohora import CohoraError, CohoraWarning, codes
from cohora.studies.phenotypes.model import PhenotypeModel
from cohora.studies.phenotypes.runs import PhenotypeRun
from cohora.studies.settings import settle

QUICK = {"phenotypes.resamples": 5, "phenotypes.branching": 4}
ID = pl.col("patient_id").cast(pl.String)


@pytest.fixture(scope="module")
def simulated():
    return cohora.simulate(3000, scenario="hierarchy")


@pytest.fixture(scope="module")
def records(simulated, tmp_path_factory):
    return read(dict(simulated), out=tmp_path_factory.mktemp("hierarchy") / "store")


@pytest.fixture(scope="module")
def run(records):
    return grow(records)


@pytest.fixture(scope="module")
def held(simulated):
    """Each patient's categories, straight from the input."""
    own = {str(patient): set() for patient in simulated["patients"]["patient_id"]}
    for patient, code in simulated["diagnoses"].select(ID, "code").rows():
        own[patient].add(f"ICD9CM/{code.partition('.')[0]}")
    return own


def grow(data, depth=2, set=(), **options):
    return cohora.phenotypes(data, depth=depth, set=QUICK | dict(set), **options)


def paths(run):
    return run.tables["phenotypes"]["path"].to_list()


def holders(held, path):
    return {patient for patient, own in held.items() if own >= set(path.split(">"))}


def as_events(simulated):
    times = simulated["visits"].select("visit_id", time="discharge_time")
    return simulated["diagnoses"].join(times, on="visit_id").select("patient_id", "time", "code")


def test_the_planted_hierarchy_is_recovered(simulated, records):
    table = cohora.phenotypes(records, set={"phenotypes.resamples": 10}).tables["phenotypes"]
    planted = table.filter(pl.col("path").is_in(simulated.truth["paths"]["path"].implode()))
    assert planted.height == 28
    assert set(table.filter(depth=1)["path"][:4]) == set(planted.filter(depth=1)["path"])
    assert planted["recurrence"].mean() > 0.95


def test_the_planted_divide_exceeds_the_negative_control(run):
    assert "the main divide is between" in run.headline[-2]
    assert "4 of the 4 first-level branches exceed the negative control" in run.headline[-1]
    assert run.tables["negative_control"]["first_level_reproduced"].item() < 0.5


@pytest.mark.slow
def test_a_run_and_its_edits_cannot_be_subtracted(records):
    labels = records.patients.select("patient_id", label=pl.int_range(pl.len()) % 9 // 8)
    run = grow(records, 3, labels=labels)
    versions = [
        run,
        run.prune("428").prune("250>585"),
        run.expand(""),
        grow(records, labels=labels),
    ]
    tables = pl.concat(version.tables["phenotypes"] for version in versions)
    assert tables["patients"].has_nulls()
    assert tables.n_unique() == tables["path"].n_unique()
    for column in ("patients", "cases", "at_risk"):
        rows = tables.select("path", column).drop_nulls().rows()
        counts = {frozenset(path.split(">")): count for path, count in rows}
        assert not [a for a in counts for b in counts if a < b and 0 < counts[a] - counts[b] < 11]


def test_predict_refuses_records_that_lack_many_common_codes(run, simulated):
    kept = simulated["diagnoses"].filter(~pl.col("code").is_in(["428.0", "250.00", "496"]))
    with pytest.raises(CohoraError, match="lack common codes of the tree"):
        run.predict(read({**simulated, "diagnoses": kept}))
    few = {
        name: simulated[name].filter(pl.col("patient_id") < 19) for name in ("patients", "visits")
    }
    with pytest.warns(CohoraWarning), pytest.raises(CohoraError, match="lack common codes"):
        run.predict(read(few))


def test_counts_and_phenotypes_match_the_input(run, held):
    table = run.tables["phenotypes"]
    assert table.columns[:4] == ["path", "name", "patients", "loading"]
    for row in table.drop_nulls("patients").to_dicts():
        above, _, code = row["path"].rpartition(">")
        assert row["patients"] == len(holders(held, row["path"]))
        if row["prevalence_above"] is not None:
            share = row["patients"] / len(holders(held, above))
            assert row["prevalence"] == pytest.approx(share, abs=1e-4)
            assert row["prevalence_above"] == pytest.approx(
                len(holders(held, code)) / 3000, abs=1e-4
            )
    tree = [(path, set(path.split(">"))) for path in paths(run)]
    expected = {
        patient: max(
            [one for one in tree if one[1] <= own] or [("", ())], key=lambda one: len(one[1])
        )[0]
        for patient, own in held.items()
    }
    assert dict(run.patients["phenotypes"].select("patient_id", "path").rows()) == expected


def test_a_saved_run_predicts_and_repeats(run, records, simulated, tmp_path):
    run.save(tmp_path / "run")
    own = run.patients["phenotypes"]
    assert_frame_equal(cohora.load(tmp_path / "run").patients["phenotypes"], own)
    assert_frame_equal(cohora.predict(tmp_path / "run", records, tmp_path / "out.csv"), own)
    assert cohora.run(tmp_path / "run").report == run.report
    for patient in own.sort("depth")["patient_id"].gather([0, -1]):
        alone = {name: table.filter(ID.eq(patient)) for name, table in simulated.items()}
        alone = read({name: table for name, table in alone.items() if table.height})
        assert_frame_equal(run.predict(alone), own.filter(patient_id=patient))


def test_row_order_has_no_say(run, simulated):
    shuffled = {name: t.sample(fraction=1, shuffle=True, seed=1) for name, t in simulated.items()}
    assert grow(read(shuffled)).report == run.report


def test_within_grows_that_nodes_own_branches(run, records, held):
    inner = grow(records, 1, within="428")
    assert [f"ICD9CM/428>{path}" for path in paths(inner)] == [
        path for path in paths(run) if path.startswith("ICD9CM/428>")
    ]
    assert set(inner.patients["phenotypes"]["patient_id"]) == holders(held, "ICD9CM/428")
    with pytest.warns(CohoraWarning, match="left out"):
        assert_frame_equal(inner.predict(records), inner.patients["phenotypes"])
    both = grow(records, 1, within="ICD9CM/390-459,250")
    assert not [path for path in paths(both) if "390" <= path[7:] <= "459" or path[7:] == "250"]


@pytest.mark.slow
def test_edits_are_saved_repeated_and_possible_after_loading(run, records, tmp_path):
    deeper = grow(records, 3)
    assert_frame_equal(run.expand("").tables["phenotypes"], deeper.tables["phenotypes"])
    edited = run.expand("428>427").prune("ICD9CM/250")
    kept = [p for p in paths(deeper) if p.count(">") < 2 or p.startswith("ICD9CM/428>ICD9CM/427")]
    assert paths(edited) == [path for path in kept if not path.startswith("ICD9CM/250")]
    assert set(edited.patients["phenotypes"]["path"]) <= {"", *paths(edited)}
    assert run.settings["phenotypes"]["edits"] == []
    edited.save(tmp_path / "run")
    assert cohora.run(tmp_path / "run").report == edited.report
    assert_frame_equal(cohora.predict(tmp_path / "run", records), edited.patients["phenotypes"])
    loaded = PhenotypeRun.of(cohora.load(tmp_path / "run"))
    assert loaded.prune("428").report == edited.prune("428").report
    with pytest.raises(CohoraError, match="not the records"):
        loaded.prune("428", read(dict(cohora.simulate(2500, scenario="hierarchy"))))
    with pytest.raises(CohoraError, match="has the children"):
        run.expand("428>999")
    with pytest.raises(CohoraError, match="no tree"):
        run.prune("")


def test_test_patients_are_assigned_but_never_fitted_on(simulated, records):
    part = pl.when(pl.col("patient_id") <= 2000).then(pl.lit("train")).otherwise(pl.lit("test"))
    split = grow(records, split=simulated["patients"].select("patient_id", split=part))
    alone = grow(
        read({name: t.filter(pl.col("patient_id") <= 2000) for name, t in simulated.items()})
    )
    assert_frame_equal(split.tables["phenotypes"], alone.tables["phenotypes"])
    assert split.patients["phenotypes"].height == 3000


def test_a_small_test_set_cannot_be_subtracted(simulated, records):
    part = pl.when(pl.col("patient_id") > 4).then(pl.lit("train")).otherwise(pl.lit("test"))
    split = grow(records, 1, split=simulated["patients"].select("patient_id", split=part), by="sex")
    assert "2,996" not in split.report
    assert split.tables["phenotypes"]["prevalence"].count() == 0
    assert split.tables["groups"]["patients"].count() == 0


def test_the_coding_era_does_not_split_the_tree(run, simulated):
    diagnoses = simulated["diagnoses"]
    tens = codes.translate("ICD9CM/" + diagnoses["code"], "ICD10CM").str.strip_prefix("ICD10CM/")
    late = pl.col("patient_id") % 5 < 2
    mixed = diagnoses.with_columns(
        code=pl.when(late).then(tens).otherwise("code"),
        system=pl.when(late).then(pl.lit("icd10")).otherwise("system"),
    )
    mixed = read({**simulated, "diagnoses": mixed})
    first, expected = grow(mixed, 1).tables["phenotypes"], run.tables["phenotypes"].filter(depth=1)
    assert set(first["path"]) == set(expected["path"])
    assert first["loading"].min() > 0
    assert (run.predict(mixed)["path"] == run.patients["phenotypes"]["path"]).mean() > 0.95


def test_a_hospitals_own_codes_work_and_stay_text(run, simulated):
    events = as_events(simulated).with_columns(code="=<b>" + pl.col("code") + " x")
    own = grow(records := read({"events": events}), 1)
    assert set(own.tables["phenotypes"]["name"]) == {
        f"=<b>{code} x" for code in ("250.00", "428.0", "496", "571.5")
    }
    assert "<b>" not in own.report
    assert all(">" not in path for path in paths(own))
    with pytest.raises(CohoraError, match="these records have none"):
        run.predict(records)
    snomed = events.with_columns(code="SNOMED/" + pl.col("code").str.replace_all(r"\D", ""))
    with pytest.raises(CohoraError, match="codes like SNOMED"):
        run.predict(read({"events": snomed}))


def test_an_outcome_rate_uses_only_codes_known_before_it(simulated, records):
    first = simulated["visits"].unique("patient_id", keep="first", maintain_order=True)
    labels = first.select("patient_id", "visit_id", label=pl.col("patient_id") % 3 % 2)
    early = simulated["diagnoses"].join(labels, on=["patient_id", "visit_id"])
    for by in (None, "outcome"):
        run = grow(records, 1, labels=labels, by=by)
        row = run.tables["phenotypes"].filter(path="ICD9CM/428").row(0, named=True)
        had = early.filter(code="428.0")["label"]
        assert (row["at_risk"], row["cases"]) == (len(had), had.sum())
        assert row["low"] < had.mean() < row["high"]
        assert row["patients"] > 2 * row["at_risk"]
    cases = (
        run.tables["phenotypes-by-group"].filter(group="with the outcome").drop_nulls("patients")
    )
    assert cases.height
    for path, patients in cases.select("path", "patients").rows():
        assert patients == early.filter(pl.col("code").str.starts_with(path[7:]), label=1).height


def test_groups_have_their_own_trees_and_a_few_others_leave_no_trace(simulated, held):
    people = simulated["patients"].with_columns(pl.when(pl.col("patient_id") > 3).then("sex"))
    run = grow(records := read({**simulated, "patients": people}), by="sex")
    assert run.patients["excluded"].height == 3
    assert "3,000" not in run.report
    assert_frame_equal(run.predict(records), run.patients["phenotypes"])
    table = run.tables["phenotypes-by-group"].drop_nulls("patients")
    assert table.height > 20
    for path, patients, sex in table.select("path", "patients", "group").rows():
        assert patients == len(holders(held, path) & set(people.filter(sex=sex).select(ID)[:, 0]))
    ages = grow(records, 1, by="age", set={"phenotypes.age_bands": "60"})
    assert ages.tables["groups"]["group"].to_list() == ["under 60", "60 and over"]
    assert list(ages.figures) == ["tree", "tree-age-1", "tree-age-2"]


def test_no_small_count_follows_from_two_nodes(records):
    labels = records.patients.select("patient_id", label=pl.int_range(pl.len()) % 9 // 8)
    run = grow(records, 3, labels=labels, by="sex")
    whole, groups = run.tables["phenotypes"], run.tables["phenotypes-by-group"]
    assert whole["patients"].has_nulls()
    counts = [(whole, name) for name in ("patients", "cases", "at_risk")]
    for table, name in counts + [(one, "patients") for one in groups.partition_by("group")]:
        shown = {
            frozenset(p.split(">")): n for p, n in table.select("path", name).drop_nulls().rows()
        }
        assert not [n for n in shown.values() if 0 < n < 11]
        assert not [1 for a in shown for b in shown if a < b and 0 < shown[a] - shown[b] < 11]
    assert whole.filter(pl.col("patients").is_null())[["prevalence", "rate"]].count().row(0) == (
        0,
        0,
    )


def test_drugs_abnormal_labs_and_demographics(simulated, held):
    ill = sorted(map(int, holders(held, "ICD9CM/428")))
    when = {"time": pl.lit(datetime(2011, 1, 1, 12))}
    results = simulated["patients"].select(
        "patient_id", **when, code=pl.lit("BNP"), unit=pl.lit("ng/L")
    )
    high = pl.col("patient_id").is_in(ill[:140])
    tables = {
        **simulated,
        "labs": results.with_columns(value=pl.when(high).then(900).otherwise(50)),
        "medications": pl.select(patient_id=pl.Series(ill), **when, code=pl.lit("Furosemide")),
    }
    include = {"phenotypes.include": "drugs,labs,demographics", "phenotypes.branching": 10}
    run = grow(records := read(tables), 1, include)
    found = dict(run.tables["phenotypes"].select("name", "patients").rows())
    assert (found["Medicine: Furosemide"], found["BNP: high"]) == (len(ill), 140)
    assert found["Sex: female"] == simulated["patients"].filter(sex="female").height
    assert "Age: 45 to 64" in found
    assert_frame_equal(run.predict(records), run.patients["phenotypes"])
    other_unit = tables["labs"].with_columns(unit=pl.lit("pmol/L"))
    with pytest.raises(CohoraError, match="another unit"):
        run.predict(read({**tables, "labs": other_unit}))
    other_name = tables["labs"].with_columns(code=pl.lit("Natriuretic peptide"))
    with pytest.raises(CohoraError, match="LAB/bnp"):
        run.predict(read({**tables, "labs": other_name}))


def test_features_come_from_each_history_alone(simulated, records):
    study = settle({"command": "train", "learned": ["phenotypes"]}, {"phenotypes.depth": 2})
    visits = simulated["visits"].select("visit_id", subject_id="patient_id", time="discharge_time")
    model = PhenotypeModel.learn(records, visits.unique("subject_id", keep="last"), study)
    features = model.features(records, visits)
    onsets = as_events(simulated).filter(code="428.0").select(subject_id="patient_id", onset="time")
    known = visits.join(onsets, on="subject_id", how="left", maintain_order="left")
    expected = (known["onset"] <= known["time"]).fill_null(False)
    assert np.array_equal(features["Phenotype: Heart failure [ICD9CM/428]"], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": 0}, "depth is 0"),
        ({"by": "height"}, "by is 'height'"),
        ({"by": "outcome"}, "needs an outcome"),
        ({"within": "ICD9CM/042"}, "No patient has"),
        ({"within": "428,250,496,571,285,434"}, "too few patients"),
        ({"set": {"phenotypes.min_patients": 2000}}, "No tree can grow"),
        ({"set": {"phenotypes.include": "drugs"}}, "hold no drugs"),
        ({"set": {"phenotypes.age_bands": [120]}, "by": "age"}, "two groups"),
    ],
)
def test_bad_requests_are_refused(records, options, message):
    with pytest.raises(CohoraError, match=message):
        grow(records, **options)


@pytest.mark.real
def test_uci_has_a_strong_and_stable_first_level(data_dir):
    records = read(data_dir / "uci-diabetes")
    run = cohora.phenotypes(records, depth=1)
    assert float(run.report.partition("%</strong> <span>Of the main")[0].rpartition(">")[2]) >= 95
    for half in (0, 1):
        part = pl.when(pl.int_range(pl.len()) % 2 == half).then(pl.lit("train"))
        split = records.patients.select("patient_id", split=part.otherwise(pl.lit("test")))
        own = cohora.phenotypes(records, depth=1, split=split, seed=half + 1)
        assert len(set(paths(own)) & set(paths(run))) >= 8
