"""A real FLARE server and three sites, through the user's own commands, with loopback alone."""

import json
import re
import signal
import zipfile
from pathlib import Path

import numpy as np
import psutil
import pytest
from federation.three_hospitals import ID, NAMES, RARE_DOSE, RARE_DRUG, VISIT, sent, write_records

import cohora
from cohora.features.extraction import extract
from cohora.federation.messages import decode
from cohora.studies.multisite.parties import Coordinator, Site

pytestmark = [pytest.mark.server, pytest.mark.filterwarnings("ignore:Some rows get no risk")]

STUDY = "federation run kits/researcher --task readmission --wait 300"
# Prints whether the coordinator answers one who trusts it and shows the given kit's certificate.
KNOCK = """
import socket, ssl, sys
tls = ssl.create_default_context(cafile="kits/researcher/startup/rootCA.pem")
tls.load_cert_chain(f"{sys.argv[1]}/startup/client.crt", f"{sys.argv[1]}/startup/client.key")
with socket.create_connection(("localhost", 8002), 120) as plain:
    try:
        with tls.wrap_socket(plain, server_hostname="localhost") as secure:
            secure.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
            print("answered" if secure.recv(4) == b"HTTP" else "refused")
    except (ssl.SSLError, ConnectionError):
        print("refused")
"""


class Federation:
    def __init__(self, namespace):
        self.namespace, self.folder, self.cohora = namespace, namespace.folder, namespace.cohora
        self.parties = {}

    def start(self, *names):
        for name in names:
            site = f"site-{name} --data records/{name} --out out/{name}"
            line = f"federation start kits/{site if name in NAMES else name}"
            self.parties[name] = self.cohora(line)
        for name in names:
            self.parties[name].says("Ctrl-C stops it")

    def studies(self, site):
        return sorted((self.folder / "out" / site).glob("study-*"))

    def learning(self, line):
        """Begin a study, and return once every site is well into it."""
        logs = [self.folder / f"out/{site}/study-{len(self.studies(site)) + 1}" for site in NAMES]
        researcher = self.cohora(line)
        researcher.until(
            lambda: all(
                (log := study / "sent.jsonl").exists() and log.read_bytes().count(b"\n") > 30
                for study in logs
            )
        )
        return researcher

    def worst_gap(self, whole):
        """The most by which a risk from a site's latest model differs from that on one machine."""
        gaps = []
        for site in NAMES:
            records = cohora.read(self.folder / "records" / site)
            own = cohora.predict(self.studies(site)[-1] / "run", records)
            gaps.append((own["risk"] - whole.predict(records)["risk"]).abs().max())
        return max(gaps)


@pytest.fixture(scope="module")
def federation(namespace):
    write_records(namespace.folder / "records", 900)
    federation = Federation(namespace)
    namespace.cohora(
        "federation provision --out kits --host localhost --sites", ",".join(NAMES)
    ).ends()
    federation.start("coordinator", *NAMES)
    return federation


@pytest.fixture
def running(federation):
    """The federation, with any party that another test ended started again."""
    parties = federation.parties
    federation.start(*(name for name in parties if parties[name].process.poll() is not None))
    return federation


@pytest.fixture(scope="module")
def whole(federation):
    return cohora.multisite(federation.folder / "records/all", task="readmission")


@pytest.fixture(scope="module")
def first(federation):
    """Each site's folder of an undisturbed study."""
    said = federation.cohora(STUDY, "--out", "first").ends()
    assert "3 of 3 sites learned together" in said
    return {site: federation.studies(site)[-1] for site in NAMES}


def test_it_learns_the_same_models_as_one_machine(federation, first, whole):
    print(gap := federation.worst_gap(whole))
    assert gap < 1e-3
    shared = cohora.load(federation.folder / "first")
    assert not shared.patients
    assert np.allclose(shared.model.models[0].weights, whole.model.models[0].weights, atol=1e-3)


def test_no_id_and_no_patients_row_is_sent(federation, first):
    coordinator = Coordinator.resume(next(federation.folder.glob("kits/coordinator/checkpoints/*")))
    private = re.compile(rf"{ID}|{VISIT}|{RARE_DRUG}|{re.escape(str(RARE_DOSE))}|records/".encode())
    for site, study in first.items():
        texts = sent(study)
        assert len(texts) >= coordinator.messages[site] > 30
        assert not private.search("".join(texts).encode())
        assert not re.search(r"\d{4}-\d\d-\d\d", "".join(texts))
        messages = [decode(text) for text in texts]
        (described,) = (one["features"] for one in messages if one["step"] == "describe")
        assert described["patients"].min() >= 11
        arrays = {key for one in messages for key in one if isinstance(one[key], np.ndarray)}
        assert arrays == {"gradient", "intercepts"}
        model = cohora.load(study / "run").model
        local = Site(site, federation.folder / "records" / site).cohort(coordinator.study)
        features = extract(local.setup.records, local.rows, model.card.features, ["matrix"])
        rows = model.scaler.transform(features).toarray()
        vectors = np.vstack([one["gradient"] for one in messages if one["step"] == "learn"])
        assert abs(unit(vectors) @ unit(rows).T).max() < 0.9
    # Nor did anything arrive by another way.
    for folder in ("kits/coordinator", "kits/researcher", "first"):
        for path in filter(Path.is_file, (federation.folder / folder).rglob("*")):
            assert not private.search(contents(path)), path


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-300)


def contents(path):
    if not zipfile.is_zipfile(path):
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def test_a_strangers_certificate_shipped_code_and_shell_commands_are_refused(running):
    folder, python = running.folder, running.namespace.python
    running.cohora("federation provision --out other --host localhost --sites north,south").ends()
    site = running.cohora("federation start other/site-north --data records/north --out strange")
    researcher = running.cohora("federation run other/researcher --task readmission --out stolen")
    assert python("-c", KNOCK, "kits/site-north").ends() == "answered\n"
    assert python("-c", KNOCK, "other/site-north").ends() == "refused\n"

    marker = folder / "marker"
    script = Path(__file__).with_name("unwanted_jobs.py")
    fates = json.loads(python(script, "kits/researcher", marker, "site-73").ends().splitlines()[-1])
    assert fates["coordinator"][0] == fates["site"][0] == "FINISHED:FAILED_TO_RUN"
    refusals = [line for line in fates["coordinator"] + fates["site"] if "carries code" in line]
    assert sorted(line.partition(":")[0] for line in refusals) == [
        "server",
        *(f"site-{name}" for name in NAMES),
    ]
    assert not marker.exists()
    assert "not authorized" in fates["shell"][0]
    assert fates["shell"][1] == "invalid_request"

    assert "No coordinator at localhost:8002 accepted this kit" in researcher.ends(2)
    site.says("has accepted this site yet")
    assert "is connected" not in site.said
    site.kill()


def test_a_study_finishes_when_a_site_is_killed(running):
    researcher = running.learning(f"{STUDY} --seed 1 --timeout 45 --out without-south")
    running.parties["south"].kill()
    said = researcher.ends()
    assert "2 of 3 sites learned together" in said
    assert "south was left out" in said
    assert [(running.studies(site)[-1] / "run").exists() for site in NAMES] == [True, True, False]


def test_a_study_resumes_after_the_coordinator_is_killed(running, whole):
    researcher = running.learning(f"{STUDY} --out resumed")
    running.parties["coordinator"].kill()
    assert "--resume" in researcher.ends(2)
    assert not (running.folder / "resumed").exists()
    running.start("coordinator")
    said = running.cohora(f"{STUDY} --out resumed --resume").ends()
    assert "3 of 3 sites learned together" in said
    assert {decode(sent(running.studies(site)[-1])[0])["step"] for site in NAMES} == {"learn"}
    print(gap := running.worst_gap(whole))
    assert gap < 1e-3


def test_ctrl_c_or_sigterm_stops_a_party_and_its_children(running):
    assert "already running" in running.cohora("federation start kits/coordinator").ends(2)
    running.learning(f"{STUDY} --seed 2 --out unfinished")
    ways = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL, signal.SIGTERM)
    families = {name: running.parties[name].family() for name in (*NAMES, "coordinator")}
    for family, way in zip(families.values(), ways, strict=True):
        assert len(family) >= 3
        family[0].send_signal(way)
    for (name, family), way in zip(families.items(), ways, strict=True):
        running.parties[name].ends(-way if way == signal.SIGKILL else 0)
        _, left = psutil.wait_procs(family[1:], timeout=10)
        assert {process.status() for process in left} <= {psutil.STATUS_ZOMBIE}
    assert not [*running.folder.glob("kits/*/scratch")]
