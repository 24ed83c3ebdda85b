"""The LACE index, against points added up by hand."""

from hospital import VISITS, read, write

from cohora.cohorts.readmission import Readmission
from cohora.features.lace import lace, lace_lacks

STAYS = f"""{VISITS}
well,1,2020-01-01 08:00,2020-01-01 17:00,elective,home
ill,2,2019-05-01,2019-05-04,emergency,home
ill,3,2020-01-10 09:00,2020-01-10 15:00,emergency room,
ill,4,2020-02-01 22:00,2020-02-02 01:00,emergency room,
ill,5,2020-02-02 01:00,2020-02-07 12:00,emergency,home
ill,6,2020-03-31 23:00,2020-04-01 02:00,emergency room,
ill,7,2020-04-01 02:00,2020-04-09 12:00,emergency,transfer
ill,8,2020-04-09 14:00,2020-04-15 12:00,inpatient,home
late,9,2021-01-01,2021-01-03,inpatient,home"""
DIAGNOSES = """patient_id,visit_id,code,system
ill,2,428.0,icd9
ill,5,J44.9,icd10
ill,8,C78.7,icd10
well,1,K40.90,icd10"""


def test_points(tmp_path):
    records = read(write(tmp_path, visits=STAYS, diagnoses=DIAGNOSES))
    index = Readmission().build(records).predictable
    assert dict(zip(index["visit_id"], lace(records, index).rows(), strict=True)) == {
        "1": (0, 0, 0, 0, 0),
        "2": (3, 3, 1, 0, 7),
        # The visit that led to the stay is not an earlier one, and last May is too long ago.
        "5": (4, 3, 2, 1, 10),
        # One episode of 14 nights. February's visit and its admission are one attendance.
        "8": (7, 3, 5, 2, 17),
        "9": (2, 3, 0, 0, 5),
    }


def test_what_records_lack(tmp_path):
    assert lace_lacks(read(write(tmp_path / "a", visits=STAYS))) == "ICD diagnoses"
    untyped = STAYS.replace("elective", "").replace("emergency,", ",")
    assert "type" in lace_lacks(read(write(tmp_path / "b", visits=untyped, diagnoses=DIAGNOSES)))
