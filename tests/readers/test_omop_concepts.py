"""OMOP rows are matched and counted by standard concept, ancestors, source code and domain."""

import numpy as np
import polars as pl
import pytest
from hospital import assert_valid_store, at, events, read, write

import cohora
from cohora.cohorts.conditions import is_covered, is_withheld, named, resolved
from cohora.cohorts.onset import Onset
from cohora.features.extraction import extract
from cohora.features.naming import feature_names, get_descriptions
from cohora.features.presence import is_kind
from cohora.features.settings import FeatureSettings
from cohora.features.stay_records import chained, stay_records
from cohora.studies.sections.inspection_codes import code_counts

CONCEPTS = """concept_id,concept_name,domain_id,vocabulary_id,concept_class_id,concept_code
100,Disorder of heart muscle or valve,Condition,SNOMED,,9100
110,Heart failure,Condition,SNOMED,,9110
111,Congestive heart failure,Condition,SNOMED,,9111
112,Hypertensive heart failure,Condition,SNOMED,,9112
113,Malignant hypertensive heart failure,Condition,SNOMED,,9113
120,Bleeding gut,Condition,SNOMED,,9120
121,Diverticulitis,Condition,SNOMED,,9121
130,Gout,Condition,SNOMED,,9130
140,Family history of gout,Observation,SNOMED,,9140
200,"Heart failure, unspecified",Condition,ICD10CM,,I50.9
201,End stage heart failure,Condition,ICD10CM,,I50.84
202,Hypertensive heart disease,Condition,ICD10CM,,I11.0
203,Diverticulitis with bleeding,Condition,ICD10CM,,K57.21
204,Hemorrhage,Condition,ICD10CM,,K92.2
205,Herzinsuffizienz,Condition,ICD10GM,,I50.19
206,Gout code,Condition,ICD10CM,,M10.9
207,Family history code,Observation,ICD10CM,,Z82.69
210,Read one,Condition,Read,,G58..00
211,Read two,Condition,Read,,G580.00
300,warfarin,Drug,RxNorm,Ingredient,11289
301,warfarin Oral Tablet,Drug,RxNorm,Clinical Drug Form,374319
302,warfarin 5 MG Oral Tablet,Drug,RxNorm,Clinical Drug,855332
303,warfarin 2 MG Oral Tablet,Drug,RxNorm Extension,Clinical Drug,OMOP77
400,Removal of appendix,Procedure,SNOMED,,9400
500,Pulse rate,Measurement,SNOMED,,9500
600,Regional insurer claim line,Type Concept,Local,,c1
601,Differential diagnosis,Condition Status,Local,,c2"""
ANCESTORS = """ancestor_concept_id,descendant_concept_id
100,110\n100,111\n100,112\n100,113\n110,110\n110,111\n110,112\n110,113\n112,113
300,302\n301,302\n300,303\n999,130"""
MAPPINGS = """concept_id_1,concept_id_2,relationship_id,invalid_reason
200,110,Maps to,\n201,110,Maps to,\n202,112,Maps to,\n203,120,Maps to,\n203,121,Maps to,
204,120,Maps to,\n206,130,Maps to,\n206,121,Maps to,D\n110,200,Mapped from,"""
VISIT = "visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_end_date"
STAY = f"{VISIT}\n1,1,9201,2020-01-01,2020-01-09"
CONDITION = (
    "person_id,condition_start_date,condition_concept_id,condition_source_concept_id,"
    "condition_source_value"
)


def read_conditions(directory, rows, **tables):
    """Person n has row n of `rows`: a concept, a source concept and a source value."""
    lines = [f"{n},2020-01-01,{','.join(map(str, row))}" for n, row in enumerate(rows, 1)]
    tables = {"concept": CONCEPTS, "concept_ancestor": ANCESTORS} | tables
    tables = {name: text for name, text in tables.items() if text}
    return read(write(directory, condition_occurrence="\n".join([CONDITION, *lines]), **tables))


def find_cases(records, text):
    matches = events(records).filter(is_covered(resolved([text], records), records))
    return sorted(set(matches["patient_id"].cast(int)))


def count_features(records):
    """The count of each code in each patient's whole record."""
    index = records.patients.with_columns(time=at("2021-01-01"))
    matrix = extract(records, index, FeatureSettings(), ["matrix"]).forms["matrix"]
    counts = matrix.only(
        (pl.col("window") == "ever") & (pl.col("statistic") == "count") & (pl.col("detail") == "")
    )
    return dict(zip(counts.columns["code"], counts.values.toarray().T.tolist(), strict=True))


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    rows = [
        (110, 200, "I50.9"),
        (110, 201, "I50.84"),
        (110, 0, ""),
        (111, 0, ""),
        (110, 205, "I50.19"),
        (113, 0, ""),
        (112, 202, "I11.0"),
        (130, 0, "gouty toe"),
    ]
    return read_conditions(tmp_path_factory.mktemp("mixed"), rows)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("SNOMED/9110", [1, 2, 3, 4, 5, 6, 7]),
        ("omop/110", [1, 2, 3, 4, 5, 6, 7]),
        ("OMOP/111", [4]),
        ("SNOMED/9112", [6, 7]),
        ("hypertensive heart failure", [6, 7]),
        ("Disorder of heart muscle or valve", [1, 2, 3, 4, 5, 6, 7]),
        ("OMOP/999", [8]),
        ("OMOP/200", [1]),
        ("DIAGNOSIS/gouty toe", [8]),
        ("ICD10CM/I50", [1, 2, 3, 4, 5]),
        ("ICD10CM/I50.84", [2, 3, 4]),
        ("ICD10CM/I11", [6, 7]),
    ],
)
def test_condition_matches_concept_ancestors_and_source_code(mixed, text, expected):
    assert find_cases(mixed, text) == expected


def test_condition_is_named_by_its_concept(mixed):
    assert named(["OMOP/100"], mixed) == "disorder of heart muscle or valve"
    assert named(["OMOP/999"], mixed) == "OMOP/999"


def test_onset_excludes_a_prevalent_case_recorded_only_as_a_concept(tmp_path):
    conditions = f"{CONDITION}\n1,2020-06-01,110,200,\n2,2020-06-01,111,0,\n3,2019-01-01,110,0,"
    visits = [f"{n},{n},9202,2020-01-01,2020-01-01" for n in (1, 2, 3, 4)]
    directory = write(
        tmp_path,
        condition_occurrence=f"{conditions}\n5,2022-01-01,130,0,",
        visit_occurrence="\n".join([VISIT, *visits]),
        concept=CONCEPTS,
        concept_ancestor=ANCESTORS,
    )
    records = read(directory)
    labelled = Onset(history_days=0).of("ICD10CM/I50", records).build(records).labelled
    assert dict(labelled.select("subject_id", "label").rows()) == {1: 1, 2: 1, 4: 0}


def test_maps_to_links_icd_codes_that_no_row_has(tmp_path):
    rows = [(111, 0, ""), (120, 0, ""), (121, 0, ""), (113, 0, ""), (0, 206, ""), (0, 0, "K92.2")]
    records = read_conditions(tmp_path, rows, concept_relationship=MAPPINGS)
    assert find_cases(records, "ICD10CM/I50") == [1]
    assert find_cases(records, "ICD9CM/428") == [1]
    assert find_cases(records, "ICD10CM/I11.0") == [4]
    # K57.21 also maps to the bleeding, but that has a code of its own.
    assert find_cases(records, "ICD10CM/K57") == [3]
    assert find_cases(records, "ICD10CM/M10") == [5]
    assert find_cases(records, "SNOMED/9130") == [5]
    assert find_cases(records, "SNOMED/9120") == [2, 6]


def test_rows_with_one_code_keep_their_own_concepts(tmp_path):
    rows = [(110, 200, ""), (111, 200, ""), (110, 210, ""), (110, 211, "")]
    records = read_conditions(tmp_path, rows)
    assert find_cases(records, "SNOMED/9111") == [2]
    assert find_cases(records, "SNOMED/9110") == [1, 2, 3, 4]
    assert find_cases(records, "READ/G580.00") == [4]
    counts = count_features(records)
    assert (counts["CONCEPT/111"], counts["CONCEPT/110"]) == ([0, 1, 0, 0], [1, 1, 1, 1])
    assert not [code for code in counts if code.startswith("CODING")]
    assert set(code_counts(records)["code"]) == {"ICD10CM/I50.9", "SNOMED/9110"}
    assert_valid_store(records)


def test_one_miscoded_row_changes_no_other_patient(tmp_path):
    rows = [(110, 200, "")] * 3 + [(130, 0, "")]
    clean = read_conditions(tmp_path / "clean", rows)
    stray = read_conditions(tmp_path / "stray", [*rows, (130, 200, "")])
    assert find_cases(stray, "ICD10CM/I50") == [1, 2, 3, 5]
    assert find_cases(stray, "SNOMED/9130") == [4, 5]
    assert {code: row[:4] for code, row in count_features(stray).items()} == count_features(clean)


def test_ancestors_and_ingredients_are_named_features(tmp_path):
    drugs = "person_id,drug_exposure_start_date,drug_concept_id\n1,2020-01-01,302\n2,2020-01-01,303"
    ancestors = f"{ANCESTORS}\n998,111"
    rows = [(110, 200, ""), (111, 0, "")]
    records = read_conditions(tmp_path, rows, drug_exposure=drugs, concept_ancestor=ancestors)
    counts = count_features(records)
    assert counts["ICD10CM/I50.9"] == counts["RXNORM/855332"] == [1, 0]
    assert counts["CONCEPT/110"] == counts["CONCEPT/100"] == counts["CONCEPT/300"] == [1, 1]
    assert not {"CONCEPT/301", "CONCEPT/998"} & set(counts)
    assert find_cases(records, "warfarin") == find_cases(records, "RxNorm/11289") == [1, 2]
    columns = pl.DataFrame(
        {"code": ["CONCEPT/300", "CONCEPT/7"], "statistic": "count", "detail": ""}
    )
    assert feature_names(columns, get_descriptions(records)).to_list() == [
        "warfarin [concept 300]",
        "OMOP concept 7",
    ]


def test_drug_strength_gives_ingredients_without_concept_ancestor(tmp_path):
    directory = write(
        tmp_path,
        drug_exposure="person_id,drug_exposure_start_date,drug_concept_id\n1,2020-01-01,302",
        drug_strength="drug_concept_id,ingredient_concept_id\n302,300\n303,300",
        concept=CONCEPTS,
    )
    assert find_cases(read(directory), "warfarin") == [1]


@pytest.mark.parametrize("condition", ["ICD10CM/I50", "SNOMED/9111", "OMOP/110"])
def test_withheld_condition_leaves_no_concept_of_its_rows(tmp_path, condition):
    records = read_conditions(tmp_path, [(111, 200, ""), (120, 200, ""), (130, 206, "")])
    remaining = events(records).filter(~is_withheld([condition], records))
    assert remaining["code"].to_list() == ["ICD10CM/M10.9"]
    index = records.patients.with_columns(time=at("2021-01-01"))
    stays = stay_records(records, chained(index, index.clear()), "both", [condition], True)
    assert stays.codes.to_list() == ["ICD10CM/M10.9"]


@pytest.mark.parametrize(
    ("vocabulary", "code", "expected"),
    [
        ("ICD10", "I50.0", "I50.0"),
        ("ICD10GM", "I50.19", "I50.19"),
        ("ICD10CN", "I50.900x001", "I50.9"),
        ("KCD7", "I50.9", "I50.9"),
        ("CIM10", "I50.1", "I50.1"),
    ],
)
def test_national_source_concepts_are_icd(tmp_path, vocabulary, code, expected):
    concepts = f"{CONCEPTS}\n700,National,Condition,{vocabulary},,{code}"
    records = read_conditions(tmp_path, [(110, 700, "")], concept=concepts)
    assert events(records)["code"].item().startswith(f"ICD10CM/{expected}")
    # Models of store format 1 know such a row by its standard concept.
    assert ("SNOMED/9110" in count_features(records)) == (vocabulary != "ICD10")


@pytest.mark.parametrize("concepts", [CONCEPTS, None])
def test_kind_goes_by_table(tmp_path, concepts):
    records = read_conditions(
        tmp_path,
        [(130, 0, "")],
        concept=concepts,
        procedure_occurrence="person_id,procedure_date,procedure_concept_id\n1,2020-01-01,400",
        drug_exposure="person_id,drug_exposure_start_date,drug_concept_id\n1,2020-01-01,303",
        measurement="person_id,measurement_date,measurement_concept_id,value_as_number\n"
        "1,2020-01-01,500,72",
        observation="person_id,observation_date,observation_concept_id\n1,2020-01-01,140",
    )
    expected = ["OMOP/130", "OMOP/400", "OMOP/303", "OMOP/500", "OMOP/140"]
    if concepts:
        expected = ["SNOMED/9130", "SNOMED/9400", "RXNORMEXTENSION/OMOP77", "SNOMED/9500"]
        expected.append("SNOMED/9140")
    kinds = ["diagnoses", "procedures", "drugs", "labs", "other"]
    selected = [records.codes.filter(is_kind(kind, records.concepts)) for kind in kinds]
    assert [frame["code"].item() for frame in selected] == expected
    listed = dict(code_counts(records).select("kind", "code").rows())
    titles = ["diagnoses", "procedures", "medicines", "labs", "other codes"]
    assert [listed[title] for title in titles] == expected


@pytest.mark.parametrize(
    ("table", "stem", "date"),
    [
        ("observation", "observation", "observation_date"),
        ("measurement", "measurement", "measurement_date"),
        ("drug_exposure", "drug", "drug_exposure_start_date"),
        ("device_exposure", "device", "device_exposure_start_date"),
    ],
)
def test_claim_rows_are_known_at_discharge(tmp_path, table, stem, date):
    claims = [32810, 32821, 32844, 32853, 32855, 32871, 600]
    header = f"person_id,visit_occurrence_id,{date},{stem}_concept_id,{stem}_type_concept_id"
    rows = [f"1,1,2020-01-02,{7000 + n},{kind},2.5" for n, kind in enumerate([32817, *claims])]
    text = "\n".join([f"{header},value_as_number", *rows])
    records = read(write(tmp_path, visit_occurrence=STAY, concept=CONCEPTS, **{table: text}))
    stored = events(records, "OMOP/")
    assert stored["time"].dt.day().to_list() == [2] + [9] * len(claims)
    assert set(stored["numeric_value"]) == {2.5 if stem == table else None}
    assert [p.count for p in records.info.problems if "claim" in p.problem] == [len(claims)]


def test_retired_claim_types_wait_for_discharge_unless_their_rows_are_results(tmp_path):
    measurements = (
        "person_id,visit_occurrence_id,measurement_date,measurement_concept_id,"
        "measurement_type_concept_id,value_as_number\n"
        "1,1,2020-01-02,1,38000200,\n1,1,2020-01-02,2,38000251,\n1,1,2020-01-02,3,38000267,5"
    )
    records = read(write(tmp_path, visit_occurrence=STAY, measurement=measurements))
    assert events(records, "OMOP/").sort("code")["time"].dt.day().to_list() == [9, 9, 2]


@pytest.mark.parametrize(
    ("status", "source_value", "expected"),
    [
        ("32899,", "M10.9", "SUSPECTED//ICD10CM/M10.9"),
        ("32892,", "", "SUSPECTED//SNOMED/9130"),
        ("601,", "", "SUSPECTED//SNOMED/9130"),
        ("0,Ruled out", "M10.9", "RULED_OUT//ICD10CM/M10.9"),
        ("32902,Family history", "", "FAMILY_HISTORY//SNOMED/9130"),
        ("0,", "M10.9 V", "SUSPECTED//SNOMED/9130"),
        ("32893,FINAL", "M10.9", "ICD10CM/M10.9"),
        ("32890,POA-Y", "M10.9 G", "SNOMED/9130"),
    ],
)
def test_condition_status_decides_whether_a_row_is_a_diagnosis(
    tmp_path, status, source_value, expected
):
    header = f"{CONDITION},condition_status_concept_id,condition_status_source_value"
    conditions = f"{header}\n1,2020-01-01,130,0,{source_value},{status}\n2,2020-01-01,130,206,,,"
    records = read(write(tmp_path, condition_occurrence=conditions, concept=CONCEPTS))
    assert events(records).filter(patient_id="1")["code"].to_list() == [expected]
    for text in ("SNOMED/9130", "ICD10CM/M10"):
        assert find_cases(records, text) == ([2] if "//" in expected else [1, 2])


def test_local_and_german_status_values(tmp_path):
    rows = [f"{n},2020-01-01,130,0,,{status}" for n, status in enumerate(["G", "A", "V", "X7"])]
    conditions = "\n".join([f"{CONDITION},condition_status_source_value", *rows])
    directory = write(tmp_path, condition_occurrence=conditions)
    records = read(directory, map={"diagnosis_statuses": {"x7": "family history"}})
    prefixes = events(records)["code"].str.strip_suffix("OMOP/130").to_list()
    assert prefixes == ["", "RULED_OUT//", "SUSPECTED//", "FAMILY_HISTORY//"]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("4167217,206,130,", "FAMILY_HISTORY//ICD10CM/M10.9"),
        ("140,206,0,", "FAMILY_HISTORY//ICD10CM/M10.9"),
        ("130,0,0,Family history", "FAMILY_HISTORY//SNOMED/9130"),
        ("130,206,0,suspected", "SUSPECTED//ICD10CM/M10.9"),
        ("4167217,207,130,", "ICD10CM/Z82.69"),
        ("4167217,0,130,", "OMOP/4167217"),
    ],
)
def test_a_relatives_disease_in_observation_is_not_the_patients(tmp_path, row, expected):
    observations = (
        "person_id,observation_date,observation_concept_id,observation_source_concept_id,"
        f"value_as_concept_id,qualifier_source_value\n2,2020-01-01,{row}"
    )
    records = read_conditions(tmp_path, [(130, 206, "")], observation=observations)
    assert events(records).filter(patient_id="2")["code"].to_list() == [expected]
    assert find_cases(records, "SNOMED/9130") == find_cases(records, "ICD10CM/M10") == [1]


def test_diagnosis_with_a_placeholder_date_stays_undated(tmp_path):
    conditions = f"{CONDITION},condition_type_concept_id\n1,1900-01-01,111,200,,32840\n"
    conditions += "2,2020-01-01,110,200,,32840"
    tables = {"concept": CONCEPTS, "person": "person_id,year_of_birth\n1,1950\n2,1950"}
    records = read(write(tmp_path, condition_occurrence=conditions, **tables))
    matches = events(records).filter(is_covered(["SNOMED/9111"], records))
    assert matches.select("patient_id", "time").rows() == [("1", None)]


def test_operators_and_ranges(tmp_path):
    cells = [
        "4171756,0.04,0,0.04",
        ",9,0,0.04",
        "4172704,50,1,5",
        ",1,2,",
        "4171756,9,1,5",
        ",3,0,0",
    ]
    measurements = "\n".join(
        [
            "person_id,measurement_date,measurement_concept_id,"
            "operator_concept_id,value_as_number,range_low,range_high",
            *(f"1,2020-01-0{day},500,{row}" for day, row in enumerate(cells, 1)),
        ]
    )
    records = read(write(tmp_path, visit_occurrence=STAY, measurement=measurements))
    stored = events(records, "OMOP/")
    assert stored["numeric_value"].to_list() == pytest.approx([0.04, 9, 50, 1, 9, 3])
    flags = [text if text in ("low", "high") else None for text in stored["text_value"]]
    assert flags == [None, "high", "high", "low", None, None]
    assert [p.count for p in records.info.problems if p.problem.startswith("Results")] == [3, 3]


def test_rows_of_unlisted_persons_are_left_out_and_counted(tmp_path):
    records = read_conditions(
        tmp_path,
        [(110, 0, ""), (111, 0, "")],
        person="person_id,year_of_birth\n1.0,1950\n3.0,1960",
        death="person_id,death_date\n4,2020-02-01",
        visit_occurrence=f"{STAY}\n2,5,9201,2020-01-01,2020-01-09",
    )
    assert records.patients["patient_id"].to_list() == ["1", "3"]
    excluded = [table.excluded for table in records.info.tables if table.excluded]
    assert excluded == [{"its person_id is not in person": 1}] * 3
    assert_valid_store(records)


def test_athena_download_in_a_subdirectory(tmp_path):
    (athena := tmp_path / "vocabulary_download_v5").mkdir()
    header = (
        "concept_id concept_name domain_id vocabulary_id concept_class_id standard_concept "
        "concept_code valid_start_date valid_end_date invalid_reason"
    )
    names = {1: '"Stiff man" syndrome', 2: 'Needle 1/2", sterile', 3: '"Unclosed, quote', 4: "Top"}
    rows = [
        f"{n}\t{name}\tCondition\tSNOMED\tX\tS\t9{n}\t19700101\t20991231\t"
        for n, name in names.items()
    ]
    (athena / "CONCEPT.csv").write_text("\n".join([header.replace(" ", "\t"), *rows]) + "\n")
    (athena / "CONCEPT_ANCESTOR.csv").write_text(
        "ancestor_concept_id\tdescendant_concept_id\tmin_levels_of_separation\n4\t3\t1\n"
    )
    (athena / "CONCEPT_RELATIONSHIP.csv").write_text(
        "concept_id_1\tconcept_id_2\trelationship_id\n"
    )
    (tmp_path / "death.csv").touch()
    (tmp_path / "measurement").mkdir()
    rows = [(1, 0, ""), (2, 0, ""), (3, 0, "")]
    records = read_conditions(
        tmp_path, rows, concept=None, concept_ancestor=None, person="person_id"
    )
    assert records.codes["description"].to_list() == list(names.values())[:3]
    assert find_cases(records, "SNOMED/94") == [3]


def write_planted_hierarchy(directory, patient_count=400):
    """The label is having any of 100 rare descendants of one concept, each too rare to learn."""
    rng = np.random.default_rng(0)
    is_case = rng.random(patient_count) < 0.4
    concept_ids = np.where(is_case, 1000, 2000) + rng.integers(100, size=patient_count)
    leaves = [*range(1000, 1100), *range(2000, 2100)]
    names = "".join(f"\n{n},Disease {n},Condition,SNOMED,,9{n}" for n in leaves)
    ancestors = "".join(f"\n110,{n}\n100,{n}" for n in leaves[:100])
    rows = [(concept, 0, "") for concept in concept_ids]
    records = read_conditions(
        directory, rows, concept=CONCEPTS + names, concept_ancestor=ANCESTORS + ancestors
    )
    labels = pl.DataFrame(
        {"patient_id": np.arange(1, patient_count + 1), "label": is_case.astype(int)}
    )
    return records, labels, concept_ids


@pytest.mark.real
def test_gibleed(data_dir):
    directory = data_dir / "omop-gibleed"
    records = read(directory)
    assert records.info.patients == 2694
    rows = pl.read_csv(directory / "CONDITION_OCCURRENCE.csv.gz", infer_schema=False)
    expected = sorted(set(rows.filter(CONDITION_CONCEPT_ID="192671")["PERSON_ID"].cast(int)))
    for text in ("OMOP/192671", "SNOMED/74474003", "Gastrointestinal hemorrhage"):
        assert find_cases(records, text) == expected
    assert code_counts(records).filter(kind="diagnoses")["code"][0].startswith("SNOMED/")


@pytest.mark.slow
def test_a_model_learns_an_ancestor_and_explains_it_by_the_patients_own_code(tmp_path):
    records, labels, concept_ids = write_planted_hierarchy(tmp_path / "cdm")
    with pytest.warns(cohora.CohoraWarning, match="suspiciously well"):
        run = cohora.train(records, labels=labels, models="logistic", out=tmp_path / "run")
    importance = pl.read_csv(next((tmp_path / "run/tables").glob("*predictors*.csv")))
    assert importance["name"][0].endswith(("[concept 110]", "[concept 100]"))
    scored = run.predict(records, explain=True).sort(pl.col("patient_id").cast(int))
    is_case = labels["label"] == 1
    assert scored.filter(is_case)["risk"].min() > scored.filter(~is_case)["risk"].max()
    expected = [f"Disease {concept}" for concept in concept_ids[is_case.to_numpy()]]
    assert scored.filter(is_case)["reason_1"].to_list() == expected
    assert scored["reason_2"].ne_missing(scored["reason_1"]).filter(is_case).all()
