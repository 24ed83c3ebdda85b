"""The planted risks, against labels and terms worked out afresh from the plain tables."""

import math
from collections import defaultdict
from datetime import date, datetime, time, timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from cohora.simulation import simulate
from cohora.simulation.planted import MORTALITY, READMISSION

PREFIXES = {
    "heart failure": ("428", "I50"),
    "kidney disease": ("585", "N18"),
    "copd": ("496", "492", "J44", "J43"),
    "diabetes": ("250", "E11"),
    "cirrhosis": ("571", "K74"),
    "depression": ("311", "296", "F32", "F33"),
}


@pytest.fixture(scope="module")
def sim():
    return simulate(8000, seed=1)


@pytest.fixture(scope="module")
def episodes(sim):
    """For each patient, a list of episodes, each a list of stays."""
    found = defaultdict(list)
    stays = sim["visits"].filter(~pl.col("type").is_in(["outpatient", "observation"]))
    for stay in stays.sort("admit_time").iter_rows(named=True):
        mine = found[stay["patient_id"]]
        if mine:
            last = mine[-1][-1]
            gap = (stay["admit_time"].date() - last["discharge_time"].date()).days
            if gap <= (last["disposition"] == "transfer"):
                mine[-1].append(stay)
                continue
        mine.append([stay])
    return found


def risks(sim, name):
    return dict(sim.truth[name].select("visit_id", "risk").iter_rows())


def by_visit(table, column):
    return dict(table.group_by("visit_id").agg(column).iter_rows())


def lab(sim, loinc):
    return by_visit(sim["labs"].filter(code=f"LOINC/{loinc}").sort("time"), "value")


def decades_over_65(sim):
    born = dict(sim["patients"].select("patient_id", "birth_date").iter_rows())

    def at(stay):
        lived = stay["admit_time"] - datetime.combine(born[stay["patient_id"]], time())
        return (lived / timedelta(days=365.25) - 65) / 10

    return at


def logistic(coefficients, terms):
    return 1 / (1 + math.exp(-sum(b * terms[name] for name, b in coefficients.items())))


def assert_calibrated(pairs):
    risk, label = np.array(sorted(pairs, key=lambda pair: pair[0])).T
    for part in [slice(None), *np.array_split(np.arange(len(risk)), 5)]:
        spread = np.sqrt(np.sum(risk[part] * (1 - risk[part])))
        assert abs(label[part].sum() - risk[part].sum()) < 3.5 * spread
    return label.mean(), roc_auc_score(label, risk)


def test_readmission_risk_is_the_probability_of_the_label(sim, episodes):
    truth, indexed, pairs = risks(sim, "readmission"), set(), []
    for mine in episodes.values():
        for episode, following in zip(mine, [*mine[1:], None], strict=True):
            last = episode[-1]
            if last["disposition"] != "home":
                continue
            indexed.add(last["visit_id"])
            closes = last["discharge_time"].date() + timedelta(days=30)
            back = following and following[0]["admit_time"].date() <= closes
            if closes <= date(2019, 12, 31):
                label = bool(back and following[0]["type"] != "elective")
                pairs.append((truth[last["visit_id"]], label))
    assert indexed == set(truth)
    rate, auroc = assert_calibrated(pairs)
    assert 0.12 < rate < 0.18
    assert 0.75 < auroc < 0.81


def test_readmission_risk_can_be_recomputed_from_the_record(sim, episodes):
    truth, codes = risks(sim, "readmission"), by_visit(sim["diagnoses"], "code")
    hemoglobin, age = lab(sim, "718-7"), decades_over_65(sim)
    for mine in episodes.values():
        for number, episode in enumerate(mine):
            if (visit := episode[-1]["visit_id"]) not in truth:
                continue
            admitted = episode[0]["admit_time"]
            days = [(admitted - e[-1]["discharge_time"]) / timedelta(1) for e in mine[:number]]
            has = {n: any(c.startswith(p) for c in codes[visit]) for n, p in PREFIXES.items()}
            terms = {
                **has,
                "intercept": 1,
                "decades over 65": age(episode[0]),
                "heart failure and kidney disease": has["heart failure"] and has["kidney disease"],
                "last hemoglobin, g/dL under 12": 12 - hemoglobin[visit][-1],
                "discharges in the 365 days before admission, up to 3": min(
                    3, sum(d <= 365 for d in days)
                ),
                "exp(-days from last discharge to admission / 60)": math.exp(
                    -min(days, default=math.inf) / 60
                ),
            }
            assert math.isclose(truth[visit], logistic(READMISSION, terms))


def test_mortality_risk_is_visible_and_true(sim, episodes):
    truth, age, pairs = risks(sim, "mortality"), decades_over_65(sim), []
    lactate, urea, albumin = (lab(sim, loinc) for loinc in ("2524-7", "3094-0", "1751-7"))
    for episode in (episode for mine in episodes.values() for episode in mine):
        first, last = episode[0], episode[-1]
        if last["discharge_time"] - first["admit_time"] > timedelta(hours=48):
            terms = {
                "intercept": 1,
                "decades over 65": age(first),
                "log first lactate": math.log(lactate[first["visit_id"]][0]),
                "log(first urea nitrogen / 20)": math.log(urea[first["visit_id"]][0] / 20),
                "first albumin, g/dL under 3.5": 3.5 - albumin[first["visit_id"]][0],
            }
            assert math.isclose(truth[last["visit_id"]], logistic(MORTALITY, terms))
            pairs.append((truth[last["visit_id"]], last["disposition"] == "died"))
    assert len(pairs) == len(truth)
    rate, auroc = assert_calibrated(pairs)
    assert 0.02 < rate < 0.07
    assert auroc > 0.78


def test_heart_failure_follows_coronary_disease_and_is_never_coded_early(sim):
    onsets = sim.truth["conditions"].pivot("condition", index="patient_id", values="onset")
    start = datetime(2012, 1, 1)
    at_risk = onsets.filter((pl.col("heart failure") > start).fill_null(True))
    new = at_risk["heart failure"].is_not_null()
    exposed = (at_risk["coronary disease"] < start).fill_null(False)
    assert new.filter(exposed).mean() > 2 * new.filter(~exposed).mean()

    coded = sim["diagnoses"].filter(pl.col("code").str.contains("^(428|I50)"))
    coded = coded.join(sim["visits"], on="visit_id").join(onsets, on="patient_id")
    assert (coded["heart failure"] <= coded["admit_time"]).all(ignore_nulls=False)


def test_sites_differ_in_case_mix(sim):
    home = sim["visits"].unique("patient_id", keep="first").join(sim["patients"], on="patient_id")
    born = home.group_by("site").agg(pl.col("birth_date").dt.year().mean())["birth_date"]
    assert len(born) == 4
    assert born.max() - born.min() > 5
