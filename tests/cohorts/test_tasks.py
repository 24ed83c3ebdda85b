import random
from datetime import datetime, timedelta

import polars as pl
import pytest
from hospital import VISITS, at, read, write

import cohora
from cohora import CohoraError
from cohora.cohorts.mortality import Mortality
from cohora.cohorts.onset import Onset
from cohora.cohorts.readmission import Readmission

LATER = "z,z,2023-01-01,2023-01-01,outpatient,"


def build(tmp_path, task, stays, last=LATER, **tables):
    rows = [f"p,{n},{stay}" + "," * (3 - stay.count(",")) for n, stay in enumerate(stays, 1)]
    records = read(write(tmp_path, visits="\n".join([VISITS, *rows, last]), **tables))
    task = Onset().of(task, records) if isinstance(task, str) else task
    return task.build(records)


def labels(cohort):
    return dict(cohort.labelled.filter(patient_id="p").select("visit_id", "label").rows())


@pytest.mark.parametrize(
    ("stays", "expected"),
    [
        (["2020-01-01,2020-02-10", "2020-02-15,2020-02-16"], {"1": 1, "2": 0}),
        (["2020-01-01,2020-01-20", "2020-01-05,2020-01-08"], {"1": 0}),
        (["2020-01-01,2020-01-20", "2020-01-05,2020-01-08", "2020-01-15,2020-01-25"], {"3": 0}),
        (["2020-01-01,2020-01-02 08:00", "2020-02-01 23:00,2020-02-02"], {"1": 1, "2": 0}),
        (["2020-01-01,2020-01-02 23:00", "2020-02-02 01:00,2020-02-03"], {"1": 0, "2": 0}),
        (["2020-01-01,2020-01-02 08:00", "2020-01-02 22:00,2020-01-05"], {"2": 0}),
        (["2020-01-01,2020-01-02", "2020-01-03,2020-01-05"], {"1": 1, "2": 0}),
        (["2020-01-01,2020-01-02,,transfer", "2020-01-03,2020-01-05"], {"2": 0}),
        (["2020-01-01,2020-01-02,,transfer", "2020-01-04,2020-01-05"], {"2": 0}),
        (["2020-01-01,2020-01-02", "2020-01-10,2020-01-12,elective"], {"1": 0, "2": 0}),
        (["2020-01-01,2020-01-02", "2020-01-10,2020-01-12,observation"], {"1": 0}),
        (["2020-01-01,2020-01-02", "2020-01-10,2020-01-12,emergency,died"], {"1": 1}),
        (["2020-01-01,2020-01-02", "2020-01-10,"], {"1": 1}),
        (["2020-01-01,2020-01-02,,hospice", "2020-03-01,2020-03-02,,Against Advice"], {}),
        (["2020-01-01,2020-01-02,,Rehab"], {"1": 0}),
    ],
)
def test_readmission(tmp_path, stays, expected):
    assert labels(build(tmp_path, Readmission(), stays)) == expected


@pytest.mark.parametrize(
    ("death", "expected"),
    [("2020-01-02", {}), ("2020-01-10 10:00", {"1": 0}), ("2020-01-10 10:02", {"1": 1})],
)
def test_death_and_readmission(tmp_path, death, expected):
    stays = ["2020-01-01 08:00,2020-01-02 09:00", "2020-01-10 10:01,2020-01-11 10:00"]
    cohort = build(tmp_path, Readmission(), stays, patients=f"patient_id,death_time\np,{death}")
    assert labels(cohort) == expected
    if expected == {"1": 0}:
        assert cohort.labelled["outcome"].to_list() == ["Died without readmission"]


@pytest.mark.parametrize(("end", "expected"), [("2020-01-31", {}), ("2020-02-01", {"1": 1})])
def test_short_follow_up_is_left_out_whatever_followed(tmp_path, end, expected):
    stays = ["2020-01-01,2020-01-02", "2020-01-10,2020-01-12"]
    cohort = build(tmp_path, Readmission(), stays, last=f"z,z,{end},{end},outpatient,")
    assert labels(cohort) == expected
    assert cohort.predictable["visit_id"].to_list() == ["1", "2"]


@pytest.mark.parametrize(
    ("until", "death", "expected"),
    [("2020-01-20", "", {}), ("2020-03-01", "", {"1": 0}), ("2020-01-20", "2020-01-20", {"1": 0})],
)
def test_observation_periods_and_death_bound_follow_up(tmp_path, until, death, expected):
    patients = f"patient_id,observed_until,death_time\np,{until},{death}"
    assert (
        labels(build(tmp_path, Readmission(), ["2020-01-01,2020-01-02"], patients=patients))
        == expected
    )


def by_the_rule(stays, death, end):
    """The readmission rule, one stay at a time."""
    episodes = []
    for stay in sorted(
        stays, key=lambda stay: (stay["admit_time"], stay["discharge_time"], stay["visit_id"])
    ):
        if stay["type"] == "outpatient" or (death and stay["admit_time"] > death):
            continue
        day = stay["admit_time"].date()
        if episodes and any(
            day <= s["discharge_time"].date() + timedelta(s["disposition"] == "transfer")
            for s in episodes[-1]
        ):
            episodes[-1].append(stay)
        else:
            episodes.append([stay])
    for episode, following in zip(episodes, [*episodes[1:], None], strict=False):
        last = max(reversed(episode), key=lambda stay: stay["discharge_time"])
        left = last["discharge_time"].date()
        if (
            last["disposition"] == "home"
            and not (death and death.date() <= left)
            and (end - left).days >= 30
        ):
            back = following and following[0]
            soon = back and (back["admit_time"].date() - left).days <= 30
            yield (
                last["patient_id"],
                last["visit_id"],
                int(bool(soon and back["type"] != "elective")),
            )


@pytest.mark.parametrize("seed", range(3))
def test_readmission_equals_the_rule_applied_by_hand(seed):
    rng, stays, deaths = random.Random(seed), {}, {}
    for patient in map(str, range(300)):
        deaths[patient] = rng.choice(
            [None, None, datetime(2020, 1, 1, 9) + timedelta(rng.randrange(150))]
        )
        starts = [
            datetime(2020, 1, 1) + timedelta(hours=rng.randrange(3600))
            for _ in range(rng.randint(1, 7))
        ]
        stays[patient] = [
            {
                "patient_id": patient,
                "visit_id": str(n),
                "admit_time": start,
                "discharge_time": start + timedelta(hours=rng.randrange(300)),
                "type": rng.choice(["inpatient", "emergency", "elective", "outpatient"]),
                "disposition": rng.choice(["home"] * 4 + ["transfer", "hospice", "against advice"]),
            }
            for n, start in enumerate(starts)
        ]
    visits = pl.DataFrame([stay for own in stays.values() for stay in own])
    patients = pl.DataFrame({"patient_id": list(deaths), "death_time": list(deaths.values())})
    end = visits["admit_time"].max().date()
    records = read({"visits": visits, "patients": patients}, map={"end": end})
    cohort = Readmission().build(records)
    expected = sorted(row for who in stays for row in by_the_rule(stays[who], deaths[who], end))
    assert len(expected) > 100
    assert sorted(cohort.labelled.select("patient_id", "visit_id", "label").rows()) == expected
    attrition = cohort.attrition()
    assert attrition["remaining"][0] == visits.filter(pl.col("type") != "outpatient").height
    assert attrition["remaining"][-1] == len(expected)


def test_the_planted_risks_are_calibrated_for_our_labels():
    simulated = cohora.simulate(2500, seed=1)
    records = read(simulated)
    for task in (Readmission(), Mortality()):
        labelled = task.build(records).labelled
        both = labelled.join(
            simulated.truth[task.name].cast({"patient_id": pl.String, "visit_id": pl.String}),
            on=["patient_id", "visit_id"],
        )
        assert both.height > 0.95 * labelled.height
        assert both["label"].mean() == pytest.approx(both["risk"].mean(), abs=0.015)


def test_mortality(tmp_path):
    stays = [
        "2020-01-01 10:00,2020-01-03 10:00",
        "2020-02-01 10:00,2020-02-03 10:01",
        "2020-03-01 10:00,",
        "2020-04-01 10:00,2020-04-09 10:00",
    ]
    cohort = build(tmp_path, Mortality(), stays, patients="patient_id,death_time\np,2020-04-09")
    assert labels(cohort) == {"2": 0, "4": 1}
    assert cohort.labelled["time"][0] == at("2020-02-03 10:00")
    assert cohort.predictable["visit_id"].to_list() == ["2", "3", "4"]


@pytest.mark.parametrize("asked", ["ICD9CM/428", "I50", "ICD10CM/I50, ICD9CM/250"])
def test_onset_covers_descendants_and_the_other_icd(tmp_path, asked):
    days = ["2015-01-01", "2016-06-01", "2017-06-01", "2018-03-01", "2019-01-01"]
    visits = [f"{day},{day},outpatient" for day in days]
    cohort = build(
        tmp_path, asked, visits, diagnoses="patient_id,visit_id,code\np,4,I50.22\np,5,I50.9"
    )
    assert labels(cohort) == {"2": 0, "3": 1}
    assert cohort.attrition().filter(step="Already diagnosed")["removed"].item() == 2


def test_events_alone_have_a_visit_each_day_but_no_stays(tmp_path):
    text = """
        patient_id,time,code
        p,2015-01-01,401.9
        p,2016-06-01 08:00,401.9
        p,2016-06-01 09:00,272.4
        p,2016-09-01,428.0
        z,2020-01-01,401.9
    """
    records = read(write(tmp_path, events=text))
    cohort = Onset().of("428", records).build(records)
    assert cohort.labelled.select("time", "label").rows() == [(at("2016-06-01 23:59:59"), 1)]
    with pytest.raises(CohoraError, match="needs hospital stays"):
        Readmission().build(records)


def test_tasks_that_need_gaps_are_refused_without_them(tmp_path):
    records = read(
        write(tmp_path, visits=f"{VISITS}\np,1,2020-01-01,2020-01-09,,"), map={"time": "order"}
    )
    with pytest.raises(CohoraError, match="only the order of visits"):
        Mortality().build(records)


@pytest.mark.parametrize(
    ("periods", "followed"),
    [
        (["2019-01-01,2020-01-10", "2020-01-11,2021-01-01"], True),
        (["2019-01-01,2020-01-10", "2020-01-12,2021-01-01"], False),
        (["2019-01-01,2021-01-01", "2019-06-01,2020-01-10"], True),
        (["2015-01-01,2016-01-01", "2020-06-01,2021-01-01"], False),
        (["2019-01-01,2099-12-31"], True),
        (["2019-01-01,"], True),
    ],
)
def test_follow_up_is_the_period_that_holds_the_index_time(tmp_path, periods, followed):
    patients = "\n".join(["patient_id,observed_from,observed_until", *(f"p,{p}" for p in periods)])
    stays = ["2020-01-01,2020-01-02"]
    assert bool(labels(build(tmp_path, Readmission(), stays, patients=patients))) == followed
    early_end = "z,z,2020-01-20,2020-01-20,outpatient,"
    assert not labels(build(tmp_path, Readmission(), stays, early_end, patients=patients))


def test_the_diagnosing_visit_is_no_index_for_onset(tmp_path):
    visits = ["2015-01-01,,outpatient", "2020-03-01 09:00,2020-03-01 10:00,outpatient"]
    cohort = build(tmp_path, "I50", visits, diagnoses="patient_id,time,code\np,2020-03-01,I50.9")
    assert labels(cohort) == {}
