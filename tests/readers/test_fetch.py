"""`fetch`, against a server of the test's own on loopback."""

import gzip
import shutil
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hospital import VISITS, read

import cohora
from cohora import CohoraError
from cohora.readers import fetching

TABLE = f"{VISITS}\np,1,2020-01-01,2020-01-02,,\n"


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """A folder, and the address that serves it."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (folder := tmp_path / "published").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def tiny(publisher, monkeypatch):
    folder, address = publisher
    (served := folder / "visits.csv.gz").write_bytes(gzip.compress(TABLE.encode()))
    about = {"title": "Tiny", "credit": "A test", "licence": "CC0", "page": "its page"}
    listed = fetching.OpenSet(
        **about, address=address, files={served.name: fetching.content_digest(served)}
    )
    monkeypatch.setattr(fetching, "open_sets", lambda: {"tiny": listed})
    return served


def test_a_set_arrives_with_its_licence(tiny, tmp_path, capsys):
    folder = cohora.fetch("tiny", tmp_path / "out")
    assert "Licence: CC0" in capsys.readouterr().err
    assert "Credit: A test" in (folder / "LICENSE.txt").read_text(encoding="utf-8")
    assert read(folder).info.visits == 1
    with pytest.raises(CohoraError, match="--overwrite"):
        cohora.fetch("tiny", folder)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            gzip.compress(TABLE.replace("01-02", "01-03").encode(), mtime=0),
            "not the file that was published",
        ),
        (gzip.compress(TABLE.encode(), mtime=0)[:30], "not the file that was published"),
        (b"<html>Please sign in</html>", "not the file that was published"),
        (None, "could not be downloaded .404"),
    ],
    ids=["changed", "cut short", "a web page", "absent"],
)
def test_a_bad_download_leaves_the_earlier_one(tiny, tmp_path, content, message):
    folder = cohora.fetch("tiny", tmp_path / "out")
    tiny.write_bytes(content) if content else tiny.unlink()
    with pytest.raises(CohoraError, match=message):
        cohora.fetch("tiny", folder, overwrite=True)
    assert read(folder).info.visits == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "published"]


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(CohoraError, match="uci-diabetes, mimic-iv-demo"):
        cohora.fetch("mimic")


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "patients"),
    [
        ("uci-diabetes", 71_518),
        ("mimic-iv-demo", 100),
        ("mimic-iii-demo", 100),
        ("physionet-2012", 8000),
    ],
)
def test_the_real_sets_as_their_publishers_lay_them_out(
    data_dir, publisher, tmp_path, name, patients
):
    (folder, address), listed = publisher, fetching.open_sets()[name]
    for file in listed.files:
        (folder / file).parent.mkdir(exist_ok=True)
        if (source := data_dir / name / file).exists():
            shutil.copyfile(source, folder / file)
        else:
            (folder / file).write_bytes(
                gzip.decompress((data_dir / name / f"{file}.gz").read_bytes())
            )
        if listed.archive:
            with zipfile.ZipFile(folder / listed.archive, "a") as archive:
                archive.write(folder / file, file)
    assert read(cohora.fetch(name, tmp_path / "out", mirror=address)).info.patients == patients
