"""Dispositions, visit types, priorities and diagnosis statuses."""

import polars as pl
import pytest
from hospital import VISITS, count_problem, events, get_outcomes, parse_suggested_map, read, write

import cohora
from cohora import CohoraError
from cohora.cohorts.mortality import Mortality
from cohora.cohorts.onset import Onset
from cohora.cohorts.readmission import Readmission
from cohora.readers.terminology import classify_value

LAST_VISIT = "z,z,2023-01-01,2023-01-01,outpatient,"
DISPOSITIONS = {
    "died": [
        *("Body released to family", "Did not survive", "Medical assistance in dying"),
        *("Expired in Medical Facility", "20 - Expired", "EXP", "Patient died", "Expired at home"),
        *("Died in hospice", "Deceased - to morgue", "Verstorben", "Décédé", "DOA", "Exp."),
    ],
    "transfer": [
        "Separation and transfer to other acute hospital/extended care/rehabilitation",
        *("Acute Care Hospital", "Short-term General Hospital for Inpatient Care", "Xfer"),
        *("Discharged/transferred to a critical access hospital", "Another Hospital"),
        *("Cancer Center or Children's Hospital", "Federal Health Care Facility", "VA Hospital"),
        *("Transferred to St Mary's Hospital", "NHS other hospital provider - general ward"),
    ],
    "hospice": ["Hospice - Home Care", "Hospice/Medical Facility", "Palliative care unit"],
    "against advice": [
        *("Patient discharged him/herself or was discharged by a relative", "Signed out"),
        *("Against Medical Advice (AMA)", "Eloped", "Self-discharge", "Left A.M.A."),
        "Left against medical advice or discontinued care",
    ],
    "home": [
        *("Home w/o hospice", "Home with palliative follow-up"),
        *("Home or Self Care", "Home-Health Care Svc", "Usual place of residence", "01 Home"),
        "Discharged/transferred to home under care of a home health service organization",
    ],
    "other": [
        *("Discharged from hospital", "Transferred to continuing care"),
        *("Skilled Nursing Facility", "Nursing Home", "Long Term Care Hospital", "SNF", "Unknown"),
        *(
            "Transferred to inpatient rehabilitation",
            "Psychiatric Hospital",
            "Court/Law Enforcement",
        ),
        *("Chronic/long term acute care", "Assisted living", "Alive", "Not expired", "Care home"),
    ],
    "still in hospital": ["Still a patient", "Still Patient or Expected to Return", "In house"],
    "unknown": ["Transfer to other facility", "Died or transferred", "Admitted as an inpatient"],
    None: ["Sunny Meadows", "20", "X9"],
}
VISIT_TYPES = {
    "elective": ["Elective (non-emergency)", "Planned non-urgent", "Inpatient - elective"],
    "emergency": [
        "Emergency admission via Accident and Emergency",
        "Emergency Admission: Consultant Clinic",
        "Non-elective inpatient",
        "Emergency Room and Inpatient Visit",
        "Unscheduled",
    ],
    "inpatient": [
        "Inpatient Telemetry",
        "Observation to Inpatient",
        "Direct admit from clinic",
        "Inpatient",
        "Hospital stay",
        "Intensive care",
    ],
    "outpatient": [
        *("Elective daycase", "Newborn clinic", "Scheduled visit", "Non-inpatient"),
        "Outpatient clinic",
        "Day surgery",
        "Telemedicine",
        "Urgent care",
        "Planned day case",
    ],
    "emergency room": [
        "Emergency (not admitted)",
        "Emergency Room Visit",
        "ED visit",
        "Accident and Emergency",
    ],
    "newborn": ["NEWBORN"],
    None: ["7", "Series"],
}


def read_stays(tmp_path, dispositions, **options):
    """One stay for each disposition, each of its own patient."""
    rows = [
        f'{index},{index},2021-03-01 10:00,2021-03-08 12:00,emergency,"{text}"'
        for index, text in enumerate(dispositions)
    ]
    return read(write(tmp_path, visits="\n".join([VISITS, *rows, LAST_VISIT])), **options)


def get_dispositions(records):
    ends = events(records, "HOSPITAL_DISCHARGE").sort(pl.col("visit_id").cast(int))
    return ends["code"].str.strip_prefix("HOSPITAL_DISCHARGE//").to_list()


@pytest.fixture(scope="module")
def simulated():
    tables = cohora.simulate(600, seed=4)
    return {name: tables[name] for name in ("visits", "patients")}


@pytest.mark.parametrize(
    ("field", "table"), [("disposition", DISPOSITIONS), ("visit_type", VISIT_TYPES)]
)
def test_hospital_wording_is_classified(field, table):
    expected = {text: meaning for meaning, texts in table.items() for text in texts}
    assert {text: classify_value(field, text) for text in expected} == expected


def test_wording_decides_labels_and_is_reported(tmp_path):
    texts = [
        "Home or Self Care",
        "EXP",
        "Acute Care Hospital",
        "Eloped",
        "Hospice - Home",
        "",
        "Unknown",
    ]
    records = read_stays(tmp_path, texts)
    assert list(get_outcomes(records, Mortality()).values()) == [0, 1, 0, 0, 0, 0, 0]
    assert list(get_outcomes(records, Readmission()).values()) == [
        *(0, "Died in hospital", "Transferred to another hospital", "Left against advice"),
        *("Discharged to hospice", 0, 0),
    ]
    reported = {one.action: one.values for one in records.info.problems}
    assert reported["read as died"] == {"exp": 1}


@pytest.mark.parametrize("codes", [["01", "20", "02", "07", "50"], ["1", "20", "2", "7", "50"]])
def test_ub04_codes_are_recognised(tmp_path, codes):
    records = read_stays(tmp_path, codes)
    assert get_dispositions(records) == ["home", "died", "transfer", "against advice", "hospice"]


@pytest.mark.parametrize(
    "codes",
    [
        ["1", "2", "4"],
        ["01", "06", "07"],
        ["19", "51", "79"],
        ["10", "20"],
        ["05", "04", "10", "20", "72"],
        ["H", "D"],
    ],
)
def test_other_bare_codes_stop_a_task_until_a_map_defines_them(tmp_path, codes):
    records = read_stays(tmp_path, codes)
    with pytest.raises(CohoraError, match="may mean death or transfer") as error:
        Mortality().build(records)
    listed = parse_suggested_map(error)["dispositions"]
    assert sorted(listed) == sorted(code.lower() for code in codes)
    meanings = dict.fromkeys(listed, "home") | {codes[-1].lower(): "died"}
    mapped = read_stays(tmp_path, codes, map={"dispositions": meanings})
    assert list(get_outcomes(mapped, Mortality()).values()) == [0] * (len(codes) - 1) + [1]


def test_map_overrides_a_standard_meaning_and_rejects_an_unknown_one(tmp_path):
    records = read_stays(tmp_path, ["Transferred"], map={"dispositions": {"TRANSFERRED": "other"}})
    assert get_dispositions(records) == ["other"]
    with pytest.raises(CohoraError, match=r"dispositions gives 'x' the meaning '\?'"):
        read_stays(tmp_path, ["x"], map={"dispositions": {"x": "?"}})


@pytest.mark.parametrize(
    ("replaced", "with_deaths", "cause"),
    [("died", False, "hardly ever seen again"), ("transfer", True, "again by the next day")],
)
def test_unrecognised_value_is_judged_by_what_follows(simulated, replaced, with_deaths, cause):
    visits = simulated["visits"].with_columns(
        pl.col("disposition").replace(replaced, "Blue folder")
    )
    tables = simulated | {"visits": visits} if with_deaths else {"visits": visits}
    with pytest.raises(CohoraError, match=cause) as error:
        Readmission().build(read(tables))
    assert parse_suggested_map(error) == {"dispositions": {"blue folder": "?"}}


def test_harmless_and_stray_values_stop_nothing(simulated):
    expected = get_outcomes(read(simulated), Readmission())
    stray = next(visit for visit, outcome in expected.items() if outcome == 0)
    visit, is_home = pl.col("visit_id").cast(pl.Int64), pl.col("disposition") == "home"
    disposition = (
        pl.when(visit == int(stray))
        .then(pl.lit("X9"))
        .when(is_home & (visit % 3 == 0))
        .then(pl.lit("Sunny Meadows"))
        .otherwise("disposition")
    )
    records = read(
        simulated | {"visits": simulated["visits"].with_columns(disposition=disposition)}
    )
    expected[stray] = "The disposition is not understood"
    assert get_outcomes(records, Readmission()) == expected


def test_stay_under_way_has_no_discharge_unless_another_continues_it(tmp_path):
    visits = f"""
        {VISITS}
        a,1,2022-12-20,2022-12-31,emergency,Still a patient
        b,2,2021-03-01,2021-03-31,emergency,Still a patient
        b,3,2021-04-01,2021-04-09,emergency,home
    """
    records = read(write(tmp_path, visits=visits))
    assert events(records, "HOSPITAL_DISCHARGE")["visit_id"].to_list() == ["2", "3"]
    unlabelled = dict.fromkeys("12", "No discharge is recorded")
    assert get_outcomes(records, Mortality()) == unlabelled | {"3": 0}
    assert Mortality().build(records).predictable.height == 3
    assert get_outcomes(records, Readmission()) == {
        "1": "No discharge time",
        "2": "Merged with a stay that continues it",
        "3": 0,
    }


def test_untyped_visits_are_not_all_admissions(simulated):
    typed = Readmission().build(read(simulated)).labelled
    records = read(simulated | {"visits": simulated["visits"].drop("type")})
    untyped = Readmission().build(records).labelled
    assert typed.height <= untyped.height < 1.15 * typed.height
    assert untyped["label"].sum() < 1.4 * typed["label"].sum()
    assert count_problem(records, "Visits with no type") == simulated["visits"].height
    assert Readmission().wording(records).outcome == "readmission within 30 days"
    assert "Unplanned readmission" not in untyped["outcome"]


def test_type_that_its_visits_contradict_stops_the_import(simulated):
    renamed = {"emergency": "inpatient", "outpatient": "Emergency"}
    tables = {"visits": simulated["visits"].with_columns(pl.col("type").replace(renamed))}
    with pytest.raises(CohoraError, match="end on the day they begin") as error:
        read(tables)
    assert parse_suggested_map(error) == {"visit_types": {"emergency": "?"}}
    records = read(tables, map={"visit_types": {"emergency": "emergency room"}})
    assert "HOSPITAL_ADMISSION//emergency" not in records.codes["code"]


def test_one_unlisted_number_among_ub04_codes_costs_only_its_own_label(simulated):
    expected = get_outcomes(read(simulated), Readmission())
    stray = next(visit for visit, outcome in expected.items() if outcome == 0)
    codes = {"home": "01", "transfer": "02", "against advice": "07", "died": "20", "hospice": "50"}
    is_stray = pl.col("visit_id").cast(pl.String) == stray
    disposition = (
        pl.when(is_stray).then(pl.lit("99")).otherwise(pl.col("disposition").replace(codes))
    )
    records = read(
        simulated | {"visits": simulated["visits"].with_columns(disposition=disposition)}
    )
    expected[stray] = "The disposition is not understood"
    assert get_outcomes(records, Readmission()) == expected


def test_unknown_type_prints_a_map_with_every_unknown_value(tmp_path):
    write(
        tmp_path,
        visits=f"{VISITS}\np,1,2021-03-01,2021-03-05,7,\np,2,2021-04-01,2021-04-01,Series,",
    )
    with pytest.raises(CohoraError, match="row 2, column type: '7'") as error:
        read(tmp_path)
    assert parse_suggested_map(error) == {"visit_types": {"7": "?", "series": "?"}}
    records = read(tmp_path, map={"visit_types": {7: "elective", "series": "outpatient"}})
    assert {"HOSPITAL_ADMISSION//elective", "VISIT_START//outpatient"} < set(records.codes["code"])


def test_priority_birth_and_site_shape_the_readmission_cohort(tmp_path):
    visits = """
        patient_id,visit_id,admit_time,discharge_time,type,priority,site
        a,a1,2021-03-01,2021-03-05,inpatient,Emergency,A
        a,a2,2021-03-15,2021-03-18,inpatient,Waiting list,A
        b,b1,2021-03-01 08:00,2021-03-05 23:00,inpatient,Urgent,A
        b,b2,2021-03-06 01:00,2021-03-12 11:00,inpatient,Urgent,B
        c,c1,2021-03-01,2021-03-05,inpatient,Urgent,A
        c,c2,2021-03-06,2021-03-12,inpatient,Urgent,A
        d,d1,2021-03-02,2021-03-05,inpatient,Newborn,A
        e,e1,2021-03-01 04:00,2021-03-05,inpatient,,A
        e,e2,2021-03-12,2021-03-15,inpatient,Urgent,A
        z,z1,2023-01-01,2023-01-01,outpatient,Elective,A
    """
    records = read(write(tmp_path, visits=visits, patients="patient_id,birth_date\ne,2021-03-01"))
    assert get_outcomes(records, Readmission()) == {
        **dict.fromkeys(["a1", "a2", "b2", "c2", "e2"], 0),
        "b1": "Merged with a stay that continues it",
        "c1": 1,
        **dict.fromkeys(["d1", "e1"], "The patient's birth"),
    }
    assert Readmission().wording(records).outcome.startswith("unplanned")


@pytest.mark.parametrize(
    ("column", "statuses", "labels"),
    [
        (
            "status",
            ["Active", "Ruled out", "suspected", "Family history", "", "A"],
            [1, 0, 0, 0, 1, 1],
        ),
        ("certainty", ["G", "A", "V", "Z"], [1, 0, 0, 1]),
        ("status", [*"AAAAA", "G", "Not present", "Unverified", "Voided"], [1] * 6 + [0] * 3),
    ],
)
def test_status_decides_whether_a_row_is_a_diagnosis(tmp_path, column, statuses, labels):
    patients = range(len(statuses))
    visits = [VISITS, *(f"{p},{p},2020-01-10,,outpatient," for p in patients), LAST_VISIT]
    diagnoses = [f"{p},2020-06-10,I50.9,{status}" for p, status in enumerate(statuses)]
    diagnoses = [f"patient_id,time,code,{column}", *diagnoses, "z,2023-01-01,I10,"]
    records = read(write(tmp_path, visits="\n".join(visits), diagnoses="\n".join(diagnoses)))
    outcomes = get_outcomes(records, Onset(history_days=0).of("I50", records))
    assert [outcomes[str(patient)] for patient in patients] == labels
    assert count_problem(records, "with the status") == labels.count(0)


def test_omop_concepts_for_dispositions_and_types(tmp_path):
    header = (
        "visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_end_date,"
        "visit_type_concept_id,visit_source_value,discharged_to_concept_id,discharged_to_source_value"
    )
    visits = f"""{header}
1,1,9201,2021-03-01,2021-03-08,32817,,4306655,
2,2,9201,2021-03-01,2021-03-08,32817,,32218,
3,3,9201,2021-03-01,2021-03-08,32817,,44814692,
4,4,9201,2021-03-01,2021-03-08,32817,,0,20
5,5,9201,2021-03-01,2021-03-08,32817,,0,02
6,6,8717,2021-03-01,2021-03-08,32817,,8863,
7,6,32037,2021-03-15,2021-03-18,32817,,,
8,6,581379,2021-03-25,2021-03-28,32817,Elective (non-emergency),,
9,7,9201,2022-12-01,2022-12-10,32220,,,
10,8,9201,2022-12-01,2022-12-31,32817,,,
12,10,9201,2021-03-01,2021-03-08,32817,,8863,Expired
13,11,9201,2021-03-01,2021-03-08,32817,,44814653,
11,9,9201,2021-03-01,2021-03-08,32817,,2000000001,"""
    write(tmp_path, visit_occurrence=visits, cdm_source="source_release_date\n2022-12-31")
    with pytest.raises(CohoraError, match='"2000000001" = '):
        Readmission().build(read(tmp_path))
    records = read(tmp_path, map={"dispositions": {"2000000001": "hospice"}})
    assert get_outcomes(records, Readmission()) == {
        **dict.fromkeys("124", "Died in hospital"),
        "3": "Left against advice",
        "5": "Transferred to another hospital",
        **{"6": 1, "7": 0, "8": 0},
        **dict.fromkeys(["9", "10"], "No discharge time"),
        **{"11": "Discharged to hospice", "12": "Died in hospital", "13": 0},
    }
