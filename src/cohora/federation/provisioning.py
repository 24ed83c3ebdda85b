"""Making the kits."""

import logging
import re
import secrets
import shutil
import tempfile
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from cohora import output
from cohora.errors import CohoraError
from cohora.federation.kits import CARD, RESEARCHER, Kit, Role, client_name, need_flare, site_names
from cohora.federation.policy import lock_down

PORT = 8002

_log = logging.getLogger(__name__)

_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_HOST = re.compile(rf"{_LABEL}(\.{_LABEL})*")
_LONGEST_HOST = 63  # What a certificate's name can hold.
_NEEDED = {".key", ".crt", ".pem", ".json"}


def provision(
    out: str | Path,
    *,
    host: str,
    sites: str | Sequence[str],
    port: int | None = None,
    overwrite: bool = False,
) -> dict[str, Path]:
    """Write a kit for the coordinator at `host`, the researcher and each site. Gives their folders.

    The key that signs their certificates is discarded, so nobody can add a party afterwards.
    """
    need_flare()
    names, port = site_names(sites), PORT if port is None else port
    host = _checked_host(host, names)
    if isinstance(port, bool) or not isinstance(port, int) or not 0 < port < 2**16:
        raise CohoraError(f"--port is {port!r}. Give a number from 1 to 65535.")
    parties: dict[str, tuple[Role, str, str | None]] = {
        "coordinator": ("coordinator", host, None),
        "researcher": ("researcher", RESEARCHER, None),
        **{client_name(name): ("site", client_name(name), name) for name in names},
    }
    with (
        output.new_folder(Path(out), overwrite) as draft,
        tempfile.TemporaryDirectory(dir=draft) as authority,
    ):
        issued, expires = _issue(Path(authority), host, port, names)
        for name, (role, subject, site) in parties.items():
            kit = draft / name
            _copy_keys(issued / subject, kit)
            card = Kit(role=role, site=site, sites=names, host=host, port=port, expires=expires)
            (kit / CARD).write_text(card.model_dump_json(indent=1), encoding="utf-8")
            if role != "researcher":
                lock_down(kit, role)
            for path in (kit, *kit.rglob("*")):
                path.chmod(0o700 if path.is_dir() else 0o600)
    return {name: Path(out, name) for name in parties}


def _checked_host(host: str, sites: list[str]) -> str:
    name = str(host).strip().lower()
    if len(name) > _LONGEST_HOST or not _HOST.fullmatch(name):
        raise CohoraError(
            f"{host!r} is not a host name. Give the coordinator's name or IPv4 address alone, in "
            f"at most {_LONGEST_HOST} characters, as in --host hub.example.org."
        )
    if name in {client_name(site).lower() for site in sites}:
        raise CohoraError(f"{name} is also a site's name in its certificate. Rename the site.")
    return name


def _issue(authority: Path, host: str, port: int, sites: list[str]) -> tuple[Path, datetime]:
    """Have FLARE make an authority and every party's certificate; gives where, and their end."""
    from nvflare.lighter.constants import CtxKey
    from nvflare.lighter.entity import Project
    from nvflare.lighter.impl.cert import CertBuilder
    from nvflare.lighter.impl.static_file import StaticFileBuilder
    from nvflare.lighter.impl.workspace import WorkspaceBuilder
    from nvflare.lighter.provisioner import Provisioner

    project = Project(f"cohora-{secrets.token_hex(4)}", "", props={"connection_security": "mtls"})
    project.set_server(host, "cohora", {"fed_learn_port": port})
    project.add_admin(RESEARCHER, "cohora", {"role": "lead"})
    for site in sites:
        project.add_client(client_name(site), "cohora", {})
    builders = [
        WorkspaceBuilder(["master_template.yml"]),
        StaticFileBuilder(config_folder="config", require_signed_jobs=True),
        CertBuilder(),
    ]
    made = Provisioner(str(authority), builders).provision(project, logger=_log)
    if made.get(CtxKey.BUILD_ERROR):
        raise CohoraError(f"FLARE could not make the kits: {' '.join(made[CtxKey.ERRORS])}")
    return Path(made[CtxKey.CURRENT_PROD_DIR]), made[CtxKey.ROOT_CERT].not_valid_after_utc


def _copy_keys(issued: Path, kit: Path) -> None:
    """FLARE's start scripts and default policies are left behind: they would undo the lock-down."""
    for folder in ("startup", "local"):
        (kit / folder).mkdir(parents=True)
    for path in (issued / "startup").iterdir():
        if path.suffix in _NEEDED:
            shutil.copy(path, kit / "startup")
