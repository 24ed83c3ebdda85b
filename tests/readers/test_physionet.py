import csv
import io
import tarfile

import pytest
from hospital import assert_valid_store, at, events, read

import cohora
from cohora.cohorts.mortality import Mortality
from cohora.readers.sources import physionet_files
from cohora.readers.tables import limits

OUTCOMES = (
    "RecordID,SAPS-I,SOFA,Length_of_stay,Survival,In-hospital_death\n"
    "1,20,9,4,3,1\n2,5,1,-1,-1,0\n3,5,1,9,-1,0\n"
)


def record(number):
    return (
        f"Time,Parameter,Value\n00:00,RecordID,{number}\n00:00,Age,6{number}\n"
        f"00:00,Gender,{number % 2}\n00:00,Height,-1\n00:00,ICUType,{number}\n"
        "07:35,Temp,37.5\n48:00,HR,88\n"
    )


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "set-a").mkdir()
    for number in (1, 2):
        (tmp_path / f"set-a/{number}.txt").write_text(record(number))
    (tmp_path / "Outcomes-a.txt").write_text(OUTCOMES)
    return tmp_path


def pack(folder):
    with tarfile.open(folder / "set-a.tar.gz", "w:gz") as archive:
        archive.add(folder / "set-a", "set-a")
    return folder / "set-a.tar.gz"


def test_readings_and_outcomes(folder):
    records = read(folder)
    assert_valid_store(records)
    first = events(records).filter(patient_id="1")
    assert first.select("time", "code", "numeric_value").rows() == [
        (at("2000-01-01"), "AGE", 61),
        (at("2000-01-01"), "HOSPITAL_ADMISSION//inpatient", None),
        (at("2000-01-01"), "ICU_ADMISSION//coronary care", None),
        (at("2000-01-01"), "SEX//male", None),
        (at("2000-01-01"), "SITE//1", None),
        (at("2000-01-01 07:35"), "LAB/Temp", 37.5),
        (at("2000-01-03"), "LAB/HR", 88),
        (at("2000-01-03 00:00:01"), "OUTCOME//died in hospital", 1),
    ]
    assert ("LAB/HR", "Heart rate") in records.codes.rows()
    assert records.info.tables[1].excluded == {"its record is in none of the sets": 1}
    cohort = Mortality().build(records).labelled
    assert cohort.select("patient_id", "label").rows() == [("1", 1), ("2", 0)]


def test_every_way_to_name_a_set_gives_the_same_store(folder, monkeypatch):
    expected = read(folder).fingerprint
    monkeypatch.setattr(physionet_files, "_BATCH_CHARACTERS", 10)
    for data in (folder / "set-a", pack(folder), folder):
        assert read(data).fingerprint == expected
    (folder / "set-a").rename(folder / "elsewhere")
    assert read(folder).fingerprint == expected


def test_new_stays_need_no_outcomes(folder):
    records = read((folder / "set-a").rename(folder / "new"))
    assert records.info.visits == 2
    assert events(records, "OUTCOME").is_empty()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: text.replace(",", ";").replace(".", ",").encode(),
        lambda text: ("Stay\n\n" + text.upper().replace("\n", "\n\n")).encode(),
        lambda text: text.replace("07:35", "7:35:00").replace(",-1", ",NA").rstrip().encode(),
    ],
)
def test_files_as_people_save_them(folder, saved):
    expected = read(folder).fingerprint
    (folder / "set-a/1.txt").write_bytes(saved(record(1)))
    assert read(folder).fingerprint == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("07:35", "7.35", r"2\.txt, line 7: '7\.35,Temp,37\.5' is not a time"),
        ("37.5", "37,5", r"2\.txt, line 7: '07:35,Temp,37,5'"),
        ("Time,", "When,", r"2\.txt has no header"),
        ("RecordID", "Record", r"2\.txt has no RecordID"),
        ("RecordID,2", "RecordID,1", r"1\.txt and .*2\.txt both have RecordID 1"),
    ],
)
def test_a_fault_names_its_file(folder, old, new, message):
    (folder / "set-a/2.txt").write_text(record(2).replace(old, new))
    with pytest.raises(cohora.CohoraError, match=message):
        read(folder)


def test_damaged_and_oversized_archives_are_refused(folder, monkeypatch):
    archive = pack(folder)
    archive.write_bytes(archive.read_bytes()[:100])
    with pytest.raises(cohora.CohoraError, match=r"set-a\.tar\.gz cannot be read"):
        read(archive)
    monkeypatch.setattr(limits, "UNPACKED_FLOOR", 1 << 20)
    with tarfile.open(archive, "w:gz") as packed:
        member = tarfile.TarInfo("set-a/1.txt")
        member.size = 2 << 20
        packed.addfile(member, io.BytesIO(bytes(member.size)))
    with pytest.raises(cohora.CohoraError, match="past the limit"):
        read(archive)


@pytest.mark.real
def test_sets_a_and_b(data_dir):
    folder = data_dir / "physionet-2012"
    records = read(folder)
    assert_valid_store(records)
    labels, heart_rates = {}, 0
    for name in "ab":
        rows = csv.DictReader((folder / f"Outcomes-{name}.txt").read_text().splitlines())
        labels |= {row["RecordID"]: int(row["In-hospital_death"]) for row in rows}
        with tarfile.open(folder / f"set-{name}.tar.gz") as archive:
            files = (archive.extractfile(member) for member in archive if member.isfile())
            heart_rates += sum(file.read().count(b",HR,") for file in files)
    cohort = Mortality().build(records).labelled
    assert len(labels) == 8000
    assert dict(cohort.select("patient_id", "label").rows()) == labels
    assert events(records, "LAB/HR").height == heart_rates
    assert set(events(records, "HOSPITAL_ADMISSION")["site"]) == set("1234")
