"""All that a site's operator sets, and no job can."""

import tempfile
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from cohora.checks import checked
from cohora.errors import CohoraError

CHOICES = "COHORA_SITE"
"""The environment variable that takes them to the process that runs a job."""


class Choices(BaseModel):
    name: str
    data: str
    out: Path
    map: str | None = None
    split: str | None = None
    labels: str | None = None
    min_count: Annotated[int, Field(ge=1)] = 11


def chosen(site: str, stated: dict[str, Any]) -> Choices:
    """Checked now, while the operator is watching, and not when a study arrives."""
    from cohora.readers import read
    from cohora.readers.lists import read_labels, read_split
    from cohora.readers.maps import load_map

    if not {"data", "out"} <= {*stated}:
        raise CohoraError("A site needs --data, its records, and --out, a folder for its results.")
    paths = {key: value for key, value in stated.items() if key != "min_count"}
    if wrong := [key for key, value in paths.items() if not isinstance(value, str | Path)]:
        raise CohoraError(f"{wrong[0]} must be a path: another process reads it for each study.")
    whole = {key: _absolute(str(value)) for key, value in paths.items()}
    choices = checked(Choices, {"name": site, **stated, **whole})
    if choices.out.is_relative_to(choices.data):
        raise CohoraError(f"{choices.out} is among the records. Choose another --out.")
    records = read(choices.data, map=choices.map)
    if choices.labels is not None:
        read_labels(choices.labels, records, load_map(choices.map).conventions)
    if choices.split is not None:
        read_split(choices.split, records)
    choices.out.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=choices.out).close()
    return choices


def _absolute(place: str) -> str:
    from cohora.readers.tables.addresses import is_address

    return place if is_address(place) else str(Path(place).resolve())
