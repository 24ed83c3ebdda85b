import os
import shutil
import socket
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from urllib.parse import quote

import pytest
from hospital import assert_valid_store, events, read, write

import cohora
from cohora.readers.tables.addresses import passwords, without_password
from cohora.readers.tables.database import Database

PASSWORD = "tq7@zk/9?w:%xv"
SCHEMA = 'Our "CDM"; x'
TABLES = {
    "person": (
        "person_id bigint, gender_concept_id int, year_of_birth int",
        [(-(2**63), 8532, 1950), (2**63 - 1, 8507, 1961)],
    ),
    "VISIT_OCCURRENCE": (
        "visit_occurrence_id bigint, person_id bigint, visit_concept_id int, "
        "visit_start_date date, visit_start_datetime timestamp, visit_end_date date",
        [
            (1, -(2**63), 9201, "2020-01-02", "2020-01-02 08:30:00", "2020-01-09"),
            (2, -(2**63), 9201, "2020-01-20", None, "2020-01-22"),
            (3, 2**63 - 1, 9202, "2020-06-01", "2020-06-01 00:00:00", "2020-06-01"),
        ],
    ),
    "condition_occurrence": (
        "person_id bigint, visit_occurrence_id bigint, condition_start_date date, "
        "condition_concept_id int, condition_source_value char(9)",
        [(-(2**63), 1, "2020-01-02", 0, "4280"), (2**63 - 1, 3, "2020-06-01", 7, None)],
    ),
    "measurement": (
        "person_id bigint, measurement_date date, measurement_concept_id int, "
        "value_as_number numeric",
        [(2**63 - 1, "2020-06-01", 5, 1.125)],
    ),
    "death": ("person_id bigint, death_date date", []),
    "concept": (
        "concept_id int, concept_name text, vocabulary_id text, concept_code text",
        [
            (5, "Créatinine", "LOINC", "2160-0"),
            (6, "Gout", "SNOMED", "96"),
            (9, "", "ICD9CM", "274"),
        ],
    ),
    "concept_ancestor": ("ancestor_concept_id int, descendant_concept_id int", [(6, 7), (6, 8)]),
    "concept_relationship": (
        "concept_id_1 numeric, concept_id_2 int, relationship_id text",
        [(9, 6, "Maps to")],
    ),
}


@pytest.fixture(scope="module")
def server():
    """`host:port/database` of a server of our own, which holds `TABLES`."""
    places = [*sorted(Path("/usr/lib/postgresql").glob("*/bin")), os.environ["PATH"]]
    initdb = shutil.which("initdb", path=os.pathsep.join(map(str, places)))
    if initdb is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        Path(folder, "secret").write_text(PASSWORD, encoding="utf-8")
        if as_root:  # PostgreSQL refuses to run as root.
            for path in (folder, Path(folder, "secret")):
                shutil.chown(path, "nobody")

        def run(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, check=True, user="nobody" if as_root else None)

        run(
            "initdb",
            "-U",
            "ada",
            "-A",
            "scram-sha-256",
            "--pwfile=secret",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        )
        options = f"-p {port} -h 127.0.0.1 -c unix_socket_directories= -c datestyle=SQL,DMY"
        run("pg_ctl", "-w", "-l", "log", "-o", options, "start")
        try:
            fill(address(f"127.0.0.1:{port}/postgres"))
            yield f"127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-w", "-m", "immediate", "stop")


def address(server, password=PASSWORD):
    return f"postgresql://ada:{quote(password, safe='')}@{server}"


def fill(uri):
    from adbc_driver_postgresql import dbapi

    schema = '"' + SCHEMA.replace('"', '""') + '"'
    with dbapi.connect(uri, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.execute(f"CREATE SCHEMA {schema}")
        cursor.execute("CREATE SCHEMA vocabulary")
        for name, (columns, rows) in TABLES.items():
            table = f'{"vocabulary" if name.startswith("concept") else schema}."{name}"'
            cursor.execute(f"CREATE TABLE {table} ({columns})")
            for row in rows:
                cells = ", ".join("NULL" if cell is None else f"'{cell}'" for cell in row)
                cursor.execute(f"INSERT INTO {table} VALUES ({cells})")


def assert_no_password(text):
    assert not [piece for piece in ("tq7", "zk/9", "zk%2F9", "%xv", "%25xv") if piece in text]


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        (f"postgresql://ada:{PASSWORD}@db:5432/cdm", "postgresql://ada@db:5432/cdm"),
        (f"postgresql://ada@corp:{PASSWORD}@db/cdm", "postgresql://ada@corp@db/cdm"),
        (address("db/cdm?sslmode=require"), "postgresql://ada@db/cdm?sslmode=require"),
        (f"postgres://db:5432/cdm?password={PASSWORD}&user=a@b", "postgres://db:5432/cdm?user=a@b"),
    ],
)
def test_the_password_is_told_from_the_address(written, shown):
    assert (without_password(written), passwords(written)) == (shown, {"password": PASSWORD})


@pytest.mark.parametrize("written", [f"mysql://a:{PASSWORD}@db/x", f"host=db password={PASSWORD}"])
def test_other_addresses_are_refused_unshown(written):
    with pytest.raises(cohora.CohoraError, match="postgresql://user@host") as refused:
        read(written)
    assert_no_password(str(refused.value))


@pytest.mark.server
def test_the_database_gives_the_same_events_as_files(server, tmp_path):
    texts = {
        name: "\n".join(
            ",".join("" if cell is None else str(cell) for cell in row)
            for row in [[column.split()[0] for column in columns.split(",")], *rows]
        )
        for name, (columns, rows) in TABLES.items()
    }
    files = read(write(tmp_path, **texts))
    from_files = events(files)
    assert {"ICD9CM/428.0", "LOINC/2160-0"} < set(from_files["code"])
    records = read(f"postgresql://ada:{PASSWORD}@{server}")
    assert events(records).equals(from_files)
    assert records.concepts.drop("name").equals(files.concepts.drop("name"))
    relations = records.concepts.filter(code="OMOP/7").select("relation", "target").rows()
    assert {("ancestor", "CONCEPT/6"), ("mapped", "ICD9CM/274")} < set(relations)
    assert_valid_store(records)
    assert events(read(address(server), map={"omop": {"schema": SCHEMA}})).equals(from_files)


@pytest.mark.server
def test_transactions_are_read_only(server):
    query = "SELECT current_setting('transaction_read_only')"
    assert [batch.item() for batch in Database(address(server)).query(query, "it")] == ["on"]


@pytest.mark.server
@pytest.mark.parametrize(
    ("more", "password", "layout", "message"),
    [
        ("", PASSWORD + "!", None, "Cannot connect .* password authentication failed"),
        ("_absent", PASSWORD, None, 'database "postgres_absent" does not exist'),
        ("?odd=%zz", PASSWORD, None, "Cannot connect"),
        ("", PASSWORD, {"omop": {"schema": "absent"}}, "no tables in a schema named absent"),
    ],
)
def test_failures_are_one_message_without_the_password(server, more, password, layout, message):
    with pytest.raises(cohora.CohoraError, match=message) as failure:
        read(address(server + more, password), map=layout)
    assert failure.value.__context__ is None
    assert_no_password("".join(traceback.format_exception(failure.value)))


@pytest.mark.server
def test_no_command_writes_the_password(server, tmp_path):
    def command(*arguments, **environment):
        done = subprocess.run(
            [sys.executable, "-m", "cohora", *arguments],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )
        assert_no_password(done.stdout + done.stderr)
        assert done.returncode == 0, done.stderr

    command("import", address(server), "--out", "store")
    command("cohort", address(server), "--task", "readmission", "--out", "first")
    command("run", "first/study.toml", "--out", "again", PGPASSWORD=PASSWORD)
    first, again = (tmp_path / run / "patients/cohort.csv" for run in ("first", "again"))
    assert first.read_bytes() == again.read_bytes()
    for file in filter(Path.is_file, tmp_path.rglob("*")):
        assert not [
            s for s in (PASSWORD, quote(PASSWORD, safe="")) if s.encode() in file.read_bytes()
        ]
