"""A kit: the folder that holds one party's key, and says who it is and whom it talks to."""

import json
import re
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel

from cohora.errors import CohoraError

CARD = "kit.json"
RESEARCHER = "researcher@cohora.invalid"
"""FLARE wants an e-mail address for whoever submits jobs."""

Role = Literal["coordinator", "site", "researcher"]

_SITE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,49}")


class Kit(BaseModel):
    format_version: Literal[1] = 1
    role: Role
    site: str | None = None
    sites: list[str]
    host: str
    port: int
    expires: AwareDatetime

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"


def open_kit(folder: str | Path) -> Kit:
    try:
        kit = Kit.model_validate(json.loads(Path(folder, CARD).read_bytes()))
    except (OSError, ValueError):
        raise CohoraError(
            f"{folder} is not a kit. Give one of the folders that `cohora federation provision` "
            "wrote, such as kits/coordinator."
        ) from None
    if kit.expires < datetime.now(UTC):
        raise CohoraError(
            f"The certificates in {folder} expired on {kit.expires:%Y-%m-%d}. Provision new kits "
            "for every party."
        )
    return kit


def site_names(sites: str | Sequence[str] | None) -> list[str]:
    listed = sites.split(",") if isinstance(sites, str) else sites or []
    names = [name for item in listed if (name := str(item).strip())]
    seen = set()
    for name in names:
        if not _SITE.fullmatch(name):
            raise CohoraError(
                f"{name!r} cannot name a site. Use up to 50 letters, digits, - and _, starting "
                "with a letter or a digit."
            )
        # Two kits' folders must differ on a file system that ignores case.
        if name.lower() in seen:
            raise CohoraError(f"The site {name} is named twice. Give each its own name.")
        seen.add(name.lower())
    if len(names) < 2:
        raise CohoraError("Name at least two sites, as in --sites north,south.")
    return sorted(names)


def client_name(site: str) -> str:
    """What FLARE calls a site. It would read `73` as a number, and keeps `server` for itself."""
    return f"site-{site}"


def need_flare() -> None:
    if sys.platform == "win32":
        raise CohoraError("Federation needs Linux: NVIDIA FLARE does not run on Windows. Use WSL.")
    if find_spec("nvflare") is None:
        raise CohoraError(
            "Federation needs NVIDIA FLARE, which is not installed. In cohora's source folder, "
            'run: pip install ".[federation]"'
        )
