"""Features equal a brute-force computation, and see nothing after their index time."""

import random
from collections import defaultdict
from datetime import datetime, timedelta
from statistics import mean

import numpy as np
import polars as pl
import pytest
from hospital import VISITS, at, read, write
from hypothesis import given, settings
from hypothesis import strategies as st

from cohora.features.extraction import extract
from cohora.features.scaling import Scaler
from cohora.features.settings import FeatureSettings

SETTINGS = FeatureSettings(min_patients=2)
START = datetime(2019, 1, 1)
FAMILIES = {
    "428.0": ["428.0", "428", "420-429", "390-459"],
    "428.22": ["428.22", "428.2", "428", "420-429", "390-459"],
    "401.9": ["401.9", "401", "401-405", "390-459"],
}


def hospital(seed, patients=6, overlap=False):
    rng, tables = random.Random(seed), defaultdict(list)
    for who in map(str, range(patients)):
        tables["patients"].append(
            {
                "patient_id": who,
                "birth_date": f"19{rng.randint(30, 90)}-03-01",
                "sex": rng.choice("FM"),
                "death_time": None,
            }
        )
        time = START
        for n in range(rng.randint(1, 5)):
            time += timedelta(
                hours=rng.randint(-60, 200) if overlap else rng.randint(60, 4000), minutes=1
            )
            end = time + timedelta(hours=rng.randint(1, 200))
            visit = {"patient_id": who, "visit_id": str(n)}
            kind = rng.choice(["inpatient", "elective", "outpatient"]) if overlap else "inpatient"
            leaving = rng.choice(["home", "transfer"]) if overlap else "home"
            tables["visits"].append(
                {
                    **visit,
                    "admit_time": time,
                    "discharge_time": end,
                    "type": kind,
                    "disposition": leaving,
                }
            )
            tables["diagnoses"] += [
                {**visit, "code": code} for code in rng.sample(sorted(FAMILIES), 2)
            ]
            for hour in rng.sample(range(-48, 220), 6):
                code, unit = rng.choice([("k", "mmol/l"), ("cr", "mg/dl"), ("cr", "umol/l")])
                when = time + timedelta(hours=hour, seconds=n + 1)
                tables["labs"].append(
                    {
                        "patient_id": who,
                        "time": when,
                        "code": code,
                        "value": float(rng.randint(0, 9)),
                        "unit": unit,
                    }
                )
            time = end
    return {name: pl.DataFrame(rows) for name, rows in tables.items()}


def features(data, moments, plan=SETTINGS, form="sequences"):
    """For each (patient, time): its matrix row and its steps, as dictionaries by column name."""
    records = read(data)
    index = pl.DataFrame(moments, ["patient_id", "time"], orient="row").join(
        records.patients, on="patient_id", maintain_order="left"
    )
    found = extract(records, index, plan, ["matrix", form])
    visits = found.forms[form]

    def row(named, number):
        cells, names = named.values[[number]], named.columns.rows()
        return {
            names[column]: value
            for column, value in zip(cells.indices, cells.data.tolist(), strict=True)
        }

    def steps(n):
        rows = [
            *range(visits.first[n], visits.stop[n]),
            *[visits.tail[n]] * int(visits.tail[n] >= 0),
        ]
        return [(float(visits.gaps[step]), row(visits.steps, step)) for step in rows]

    return [(row(found.forms["matrix"], n), steps(n)) for n in range(len(moments))]


def brute_force(data, who, now):
    stays = [
        s for s in data["visits"].filter(patient_id=who).to_dicts() if s["discharge_time"] <= now
    ]
    labs = data["labs"].filter(patient_id=who).sort("time").to_dicts()
    admitted, day = stays[-1]["admit_time"], timedelta(1)
    windows = {
        "latest visit": (lambda t: t >= admitted, ["last", "mean", "min", "max", "change"]),
        "earlier": (lambda t: t < admitted, ["last", "mean", "max"]),
        "ever": (lambda t: True, ["last", "mean", "min", "max", "change"]),
        "30 days": (lambda t: t >= now - 30 * day, ["mean", "min", "max"]),
        "365 days": (lambda t: t >= now - 365 * day, ["mean", "min", "max"]),
    }
    expected = defaultdict(float)
    for window, (within, statistics) in windows.items():
        for stay in stays:
            for code in data["diagnoses"].filter(patient_id=who, visit_id=stay["visit_id"])["code"]:
                for member in FAMILIES[code] * within(stay["discharge_time"]):
                    expected[window, "count", f"ICD9CM/{member}", ""] += 1
        series = defaultdict(list)
        for lab in labs:
            if lab["time"] <= now and within(lab["time"]):
                series[f"LAB/{lab['code']}", lab["unit"]].append(lab["value"])
                expected[window, "count", f"LAB/{lab['code']}", ""] += 1
        for name, values in series.items():
            summary = {
                "last": values[-1],
                "mean": mean(values),
                "min": min(values),
                "max": max(values),
            }
            summary |= {"change": values[-1] - values[0]} if len(values) > 1 else {}
            expected |= {(window, key, *name): summary[key] for key in statistics if key in summary}
    born = at(data["patients"].filter(patient_id=who)["birth_date"].item())
    facts = {
        "AGE": (now - born) / day / 365.25,
        "DAYS_OF_THE_LATEST_STAY": (now - admitted) / day,
        "EARLIER_STAYS": len(stays) - 1,
        "EARLIER_STAYS//in the last 30 days": sum(
            now - s["discharge_time"] <= 30 * day for s in stays[:-1]
        ),
        "EARLIER_DAYS_IN_HOSPITAL": sum(
            (s["discharge_time"] - s["admit_time"]) / day for s in stays[:-1]
        ),
    }
    if len(stays) > 1:
        facts["DAYS_BETWEEN_THE_LAST_TWO_STAYS"] = (admitted - stays[-2]["discharge_time"]) / day
    return dict(expected), {("", "value", name, ""): value for name, value in facts.items()}


@pytest.mark.parametrize("seed", range(3))
def test_the_matrix_equals_brute_force(seed):
    data = hospital(seed)
    moments = data["visits"].select("patient_id", "discharge_time").rows()
    for moment, (row, _) in zip(moments, features(data, moments), strict=True):
        clinical, facts = brute_force(data, *moment)
        found = {key: value for key, value in row.items() if key[2].startswith(("ICD", "LAB"))}
        assert found == pytest.approx(clinical, rel=1e-5)
        assert {key: row[key] for key in facts} == pytest.approx(facts, rel=1e-5)


def as_known_at(data, now):
    """The records that an extract made at `now` would have held."""
    visits = data["visits"].filter(pl.col("admit_time") <= now)
    ended = pl.col("discharge_time") <= now
    # An outpatient visit with no end is read as ending with its day, so it keeps a later one.
    later = pl.when(pl.col("type") == "outpatient").then(pl.lit(now + timedelta(days=9)))
    return {
        "patients": data["patients"],
        "visits": visits.with_columns(
            discharge_time=pl.when(ended).then("discharge_time").otherwise(later),
            disposition=pl.when(ended).then("disposition"),
        ),
        "diagnoses": data["diagnoses"].join(
            visits.filter(ended), on=["patient_id", "visit_id"], how="semi"
        ),
        "labs": data["labs"].filter(pl.col("time") <= now),
    }


@settings(max_examples=24)
@given(
    st.integers(0, 10_000),
    st.integers(0, 700),
    st.booleans(),
    st.sampled_from([(0, "sequences"), (4, "sequences"), (0, "encounters")]),
)
def test_nothing_after_the_index_time_changes_its_features(seed, hours, at_a_discharge, way):
    plan = FeatureSettings(step_hours=way[0], encounter_days=9), way[1]
    data = hospital(seed, overlap=True)
    ends = data["visits"].select("patient_id", "discharge_time").rows()
    now = ends[hours % len(ends)][1] if at_a_discharge else START + timedelta(hours=hours + 100)
    moments = [(who, now) for who in data["patients"]["patient_id"]]
    then = features(as_known_at(data, now), moments, *plan)
    # With the whole record, a death, and other index times whose passes these must share.
    data["patients"] = data["patients"].with_columns(death_time=pl.lit(now + timedelta(minutes=1)))
    assert features(data, moments + ends, *plan)[: len(moments)] == then


def test_steps_are_visits_and_days_with_their_gaps(tmp_path):
    write(
        tmp_path,
        visits=f"""
            {VISITS}
            p,1,2020-01-01 12:00,2020-01-05 12:00,,
            p,2,2020-02-01 12:00,2020-02-10 12:00,,
        """,
        diagnoses="patient_id,visit_id,code\np,1,401.9\np,2,428.0",
        labs="""
            patient_id,time,code,value
            p,2020-01-02 12:00,k,1
            p,2020-01-04 12:00,k,2
            p,2020-01-15 12:00,k,3
            p,2020-02-02 06:00,k,4
            p,2020-02-02,k,5
        """,
    )
    ((row, steps),) = features(tmp_path, [("p", at("2020-02-02 08:00"))])
    assert [(gap, step["", "last", "LAB/k", ""]) for gap, step in steps] == [
        (0, 2),
        (10, 3),
        (17, 4),
    ]
    assert row["latest visit", "max", "LAB/k", ""] == 4, "a dated fact is hidden until its day ends"
    codes = {key[2] for key in row}
    assert "ICD9CM/401.9" in codes
    assert "ICD9CM/428.0" not in codes, "a stay's billing codes are hidden until discharge"


def test_duplicates_and_the_case_of_a_name_change_nothing():
    data = hospital(0)
    moments = data["visits"].select("patient_id", "discharge_time").rows()
    labs = data["labs"].with_columns(pl.col("code", "unit").str.to_uppercase())
    twice = {name: pl.concat([table, table]) for name, table in {**data, "labs": labs}.items()}
    assert features(twice, moments) == features(data, moments)


@pytest.mark.parametrize("form", ["matrix", "sequences"])
def test_the_scaler_sees_training_patients_only(form):
    def fitted(data):
        records = read(data)
        index = (
            data["visits"]
            .select("patient_id", time="discharge_time")
            .join(records.patients, on="patient_id", maintain_order="left")
        )
        training = (index["subject_id"] < 15).to_numpy()
        found = extract(records, index, SETTINGS, [form]).rows(training)
        scaler = Scaler.fit(form, found, SETTINGS)
        return scaler, scaler.transform(found)

    data = hospital(1, patients=20)
    other = pl.col("patient_id").cast(int) >= 15
    labs = data["labs"].with_columns(
        value=pl.when(other).then(1e6).otherwise("value"),
        code=pl.when(other & (pl.col("code") == "k")).then(pl.lit("new")).otherwise("code"),
    )
    scaler, X = fitted(data)
    assert fitted({**data, "labs": labs})[0].columns.equals(scaler.columns)
    assert scaler.columns["patients"].is_between(2, 15).all()
    if form == "matrix":
        ages = X[:, [scaler.columns["code"].index_of("AGE")]].toarray()
        assert (ages.mean(), ages.std()) == pytest.approx((0, 1), abs=1e-4)
        assert np.unique(X.toarray(), axis=1).shape == X.shape


def test_inside_a_stay_steps_are_hours_and_results_are_carried_forward(tmp_path):
    readings = [(0, 4.0), (3, 8.0), (4, 3.0), (13, 5.0), (15, 9.0)]
    labs = [f"p,{START + timedelta(hours=hour)},k,{value}" for hour, value in readings]
    write(
        tmp_path,
        visits=f"{VISITS}\np,1,{START},,,",
        labs="\n".join(["patient_id,time,code,value", *labs, "p,2019-01-01 06:00,na,140"]),
    )
    plan = FeatureSettings(step_hours=4)
    ((row, steps),) = features(tmp_path, [("p", START + timedelta(hours=14))], plan)
    assert [
        (gap, step.get(("", "last", "LAB/k", "")), step["so far", "last", "LAB/k", ""])
        for gap, step in steps
    ] == [(0, 3, 3), (2, None, 3), (7, 5, 5)]
    hours, values = np.array(readings[:4]).T
    expected = {
        "first": 4,
        "sum": 20,
        "sd": values.std(),
        "slope": 24 * np.polyfit(hours, values, 1)[0],
    }
    assert {name: row["latest visit", name, "LAB/k", ""] for name in expected} == pytest.approx(
        expected
    )
    assert row["8 hours", "mean", "LAB/k", ""] == 5


def diagnosed(*cells, **options):
    frame = pl.DataFrame(
        {"patient_id": list("ab")[: len(cells)], "time": "2020-01-01", "code": cells}
    )
    moments = [(who, at("2020-02-01")) for who in frame["patient_id"]]
    found = features({"diagnoses": frame}, moments, FeatureSettings(**options))
    return [{key[2]: value for key, value in row.items() if key[0] == "ever"} for row, _ in found]


@pytest.mark.parametrize("icd", ["icd9", "icd10"])
def test_one_disease_is_one_feature_in_either_icd(icd):
    nine, ten = diagnosed("427.31, 401.9", "I48.91, I10", icd=icd, groups=["ccs", "ccsr"])
    assert nine == ten
    assert {"CCS/106", "CCSR/CIR017"} < set(nine)


def test_comorbidity_scores_count_only_the_severer_form():
    (row,) = diagnosed("428.0, 153.9, 197.7")
    assert (row["CHARLSON_SCORE"], row["ELIXHAUSER_SCORE"]) == (1 + 6, 7 + 12)


def test_codes_roll_up():
    (row,) = diagnosed("428.22", finest="category", groups=[])
    assert set(row) == {"ICD9CM/428", "ICD9CM/420-429", "ICD9CM/390-459"}


def test_stays_of_unknown_order_see_nothing_of_one_another():
    data = hospital(2, patients=1)
    far = pl.selectors.datetime() + timedelta(3000)
    both = {
        name: pl.concat([table, table.with_columns(far, pl.selectors.matches("visit_id") + "b")])
        for name, table in data.items()
    }
    now = data["visits"]["discharge_time"].max()
    records = read(both)
    records.info = records.info.model_copy(update={"separate_days": 3000})
    # The spans are centred on 2000, so 2019 and 2027 are in different ones.
    first, second = features(records, [("0", now), ("0", now + timedelta(3000))])
    assert len(first[1]) == len(second[1])
    assert first[0]["ever", "count", "LAB/cr", ""] == second[0]["ever", "count", "LAB/cr", ""]
