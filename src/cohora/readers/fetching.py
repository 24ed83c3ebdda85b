"""Downloads open data sets from their publishers, and checks what came."""

import gzip
import hashlib
import sys
import tarfile
import tomllib
import zipfile
import zlib
from importlib.resources import files
from pathlib import Path

import pooch
from pydantic import BaseModel

from cohora import output
from cohora.errors import CohoraError
from cohora.progress import stage

_SECONDS = 60
_MOST_BYTES = 2**28


class OpenSet(BaseModel):
    title: str
    credit: str
    licence: str
    page: str
    address: str
    archive: str | None = None
    """A zip file that holds the `files`; without one, each has its own address."""
    files: dict[str, str]
    """Each file's `content_digest`."""

    @property
    def notice(self) -> str:
        return f"{self.title}\nCredit: {self.credit}\nLicence: {self.licence}\nTerms: {self.page}\n"


def open_sets() -> dict[str, OpenSet]:
    listed = tomllib.loads(files(__package__).joinpath("open_sets.toml").read_text("utf-8"))
    return {name: OpenSet.model_validate(entry) for name, entry in listed.items()}


def fetch(
    name: str, out: str | Path | None = None, *, mirror: str | None = None, overwrite: bool = False
) -> Path:
    """Download the open data set `name` into the folder `out`, which any command takes as records.

    `mirror` is an address to use in place of the publisher's, with the same files under it.
    """
    if name not in (known := open_sets()):
        raise CohoraError(
            f"{name!r} is not a set that can be fetched. Choose from {', '.join(known)}."
        )
    chosen, folder = known[name], Path(name if out is None else out)
    address = (mirror or chosen.address).rstrip("/")
    if not address.startswith(("https://", "http://")):
        raise CohoraError(f"--mirror is {mirror!r}. Give an address that starts with https://.")
    output.check_folder(folder, overwrite)
    print(chosen.notice, file=sys.stderr)
    with (
        output.new_folder(folder, overwrite, private=()) as draft,
        stage(f"Fetching {name}") as show,
    ):
        for file in [chosen.archive] if chosen.archive else chosen.files:
            show(file)
            _download(f"{address}/{file}", draft / file)
        for file, digest in chosen.files.items():
            if _unpacked_digest(draft, file, chosen.archive) != digest:
                raise CohoraError(
                    f"{file} from {address} is not the file that was published, so nothing was "
                    f"kept. Try again, or download it from {chosen.page}."
                )
        if chosen.archive:
            (draft / chosen.archive).unlink()
        (draft / "LICENSE.txt").write_text(chosen.notice, encoding="utf-8")
    return folder


def content_digest(path: Path) -> str:
    """SHA-256 of what a file says, whatever its compression, line ends and quoting."""
    if path.name.endswith(".tar.gz"):
        with tarfile.open(path) as archive:
            opened = (
                (one.name, archive.extractfile(one)) for one in archive if one.name.endswith(".txt")
            )
            parts = sorted(
                (Path(name).name, file.read(_MOST_BYTES)) for name, file in opened if file
            )
        content = b"".join(text for _, text in parts)
    else:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            content = file.read(_MOST_BYTES)
    return hashlib.sha256(content.translate(None, b'\r"')).hexdigest()


def _download(address: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        pooch.HTTPDownloader(timeout=_SECONDS)(address, str(path), None)
    except OSError as error:
        raise CohoraError(
            f"{address} could not be downloaded ({error}). Check the connection, or give --mirror."
        ) from None


def _unpacked_digest(folder: Path, file: str, archive: str | None) -> str | None:
    try:
        if archive:
            with zipfile.ZipFile(folder / archive) as zipped, zipped.open(file) as member:
                (folder / file).write_bytes(member.read(_MOST_BYTES))
        return content_digest(folder / file)
    except (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, KeyError):
        return None
