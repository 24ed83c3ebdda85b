"""Kits, their lock-down, and bad input. Only provisioning touches FLARE, in the namespace."""

import inspect
import json
import shutil
import sys

import pytest

import cohora
from cohora import CohoraError
from cohora.cli.federation import app
from cohora.federation import policy, provision, run, start
from cohora.federation.leading import Order
from cohora.federation.running import write_job

PARTIES = ["coordinator", "researcher", "site-73", "site-server"]


@pytest.fixture(scope="module")
def kits(namespace):
    line = "federation provision --out kits --host localhost --port 8443 --sites server,73"
    said = namespace.cohora(line).ends()
    assert said.splitlines()[1:] == [f"kits/{party}" for party in PARTIES]
    return namespace.folder / "kits"


@pytest.fixture(autouse=True)
def no_flare(monkeypatch):
    """A function that got past its checks would fail here, and not start FLARE in this process."""
    monkeypatch.setattr("cohora.federation.provisioning._issue", None)
    monkeypatch.setattr("cohora.federation.starting._supervise", None)
    monkeypatch.setitem(sys.modules, "cohora.federation.session", None)


def config(path):
    return json.loads(path.read_bytes())


def test_each_command_has_a_function_with_the_same_options():
    for command in app.registered_commands:
        function = getattr(cohora.federation, command.callback.__name__)
        assert {*inspect.signature(command.callback).parameters} == {
            *inspect.signature(function).parameters
        }


def test_a_kit_holds_its_own_key_and_no_other_is_kept(kits):
    keys = {
        path.relative_to(kits).as_posix(): path.read_bytes()
        for path in kits.rglob("*")
        if path.is_file() and b"PRIVATE KEY" in path.read_bytes()
    }
    assert sorted(keys) == [
        "coordinator/startup/server.key",
        *(f"{party}/startup/client.key" for party in PARTIES[1:]),
    ]
    assert len({*keys.values()}) == len(PARTIES)
    assert all(text.count(b"BEGIN") == 1 for text in keys.values())


def test_only_its_owner_can_read_a_kit(kits):
    for party in PARTIES:
        for path in (kits / party, *(kits / party).rglob("*")):
            assert path.stat().st_mode & 0o077 == 0, path


def test_kits_are_locked_down(kits):
    assert not [path for path in kits.rglob("*") if path.suffix in (".sh", ".default")]
    for party, role in (("coordinator", "coordinator"), ("site-73", "site")):
        roles = config(kits / party / "local/authorization.json")["permissions"]
        assert [*roles] == ["lead"]
        assert {roles["lead"][right] for right in ("byoc", "shell_commands", "operate")} == {"none"}
        resources = config(kits / party / "local/resources.json")
        assert resources["class_allow_list"] == [policy.CLASSES[role]]
        assert resources["class_list_enforcement_mode"] == "enforce"
        text = json.dumps(resources)
        assert "/tmp" not in text
        assert "app_common.logging" not in text
    assert resources["allow_log_streaming"] is False
    site = config(kits / "site-73/startup/fed_client.json")
    assert site["require_signed_jobs"] is True
    assert site["client"]["connection_security"] == "mtls"
    assert site["servers"][0]["service"]["target"] == "localhost:8443"
    server = config(kits / "coordinator/startup/fed_server.json")["servers"][0]
    assert (server["connection_security"], server["admin_port"]) == ("mtls", 8443)


def test_a_site_has_no_handler_for_shell_commands_or_logs(namespace):
    listing = (
        "from cohora.federation import party; party.keep_only_job_handlers(); "
        "print(*(type(one).__name__ for one in party.ClientRequestProcessors.request_processors))"
    )
    kept = namespace.python("-c", listing).ends().replace("Processor", "").split()
    assert sorted(kept) == [
        "AbortApp",
        "CancelResource",
        "CheckResource",
        "Deploy",
        "NotifyJobStatus",
        "StartJob",
    ]


@pytest.mark.parametrize("role", ["coordinator", "site"])
def test_a_party_runs_our_job_and_nothing_that_differs_from_it(tmp_path, role):
    def app(name):
        order = Order(settings={}, sites=["a", "b"], timeout=1)
        return write_job(tmp_path / name, order) / role

    assert policy.refusal(app("ours"), role) is None
    for number, extra in enumerate(["custom/code.py", "config/log_config.json", "other.txt"]):
        path = app(f"more{number}") / extra
        path.parent.mkdir(exist_ok=True)
        path.touch()
        assert "code or files" in policy.refusal(tmp_path / f"more{number}" / role, role)
    for number, change in enumerate([', "args": {"data": "/elsewhere"}', ', "id": "x"']):
        path = app(f"changed{number}") / policy.APPS[role][0]
        ours = f'{policy.CLASSES[role]}"'
        path.write_text(path.read_text("utf-8").replace(ours, ours + change), "utf-8")
        assert "not the study" in policy.refusal(path.parents[1], role)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sites": "alone"}, "at least two sites"),
        ({"sites": "a,../b"}, "cannot name a site"),
        ({"sites": ["a", "b\nc"]}, "cannot name a site"),
        ({"sites": "a,<script>"}, "cannot name a site"),
        ({"sites": "a,A"}, "named twice"),
        ({"host": "https://localhost"}, "not a host name"),
        ({"host": "localhost:8002"}, "not a host name"),
        ({"host": 'a", "b'}, "not a host name"),
        ({"host": "site-a"}, "Rename the site"),
        ({"port": 70_000}, "1 to 65535"),
    ],
)
def test_bad_names_are_refused_before_anything_is_made(tmp_path, options, message):
    with pytest.raises(CohoraError, match=message):
        provision(tmp_path / "kits", **{"host": "localhost", "sites": "a,b", **options})
    assert not [*tmp_path.iterdir()]


def test_kits_are_not_replaced_unasked(kits):
    with pytest.raises(CohoraError, match="--overwrite"):
        provision(kits, host="localhost", sites="a,b")


@pytest.mark.parametrize(
    ("command", "kit", "options", "message"),
    [
        (start, ".", {}, "is not a kit"),
        (start, "researcher", {}, "federation run"),
        (start, "coordinator", {"min_count": 5}, "--min-count is for a site"),
        (start, "site-73", {"out": "out"}, "needs --data"),
        (start, "site-73", {"data": "nowhere", "out": "out"}, "nowhere does not exist"),
        (start, "site-73", {"data": "d", "out": "d/out"}, "among the records"),
        (start, "site-73", {"data": "d", "out": "out", "min_count": 0}, "min_count is 0"),
        (start, "site-73", {"data": {}, "out": "out"}, "data must be a path"),
        (run, "site-73", {}, "needs the researcher's"),
        (run, "researcher", {"sites": "73,74"}, "74 has no kit"),
        (run, "researcher", {"task": "sepsis"}, "not a task"),
        (run, "researcher", {"timeout": 0}, "timeout is 0"),
        (run, "researcher", {"wait": float("nan")}, "wait is nan"),
        (run, "researcher", {"set": ["labels=other.csv"]}, "sets labels"),
        (run, "researcher", {"set": ["multisite.nonsense=1"]}, "not a setting"),
    ],
)
def test_bad_input_is_refused(kits, tmp_path, monkeypatch, command, kit, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CohoraError, match=message):
        command(kits / kit, **options)
    assert not [*tmp_path.iterdir()]


def test_an_expired_kit_says_so(kits, tmp_path):
    kit = shutil.copytree(kits / "coordinator", tmp_path / "kit")
    card = config(kit / "kit.json") | {"expires": "2020-01-01T00:00:00Z"}
    (kit / "kit.json").write_text(json.dumps(card), encoding="utf-8")
    with pytest.raises(CohoraError, match="expired on 2020-01-01"):
        start(kit)


def test_windows_is_told_that_it_needs_linux(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(CohoraError, match="needs Linux"):
        start("kit")


def test_without_flare_each_command_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "nvflare", None)
    for command in (start, run, lambda out: provision(out, host="localhost", sites="a,b")):
        with pytest.raises(CohoraError, match=r"pip install .\.\[federation\]"):
            command("kit")
