"""What the manifests of bulk exports say about the files beside them."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

import polars as pl

from cohora.readers.sources.fhir.elements import parse_instant, parse_server

_SCHEMA = {"file": pl.String, "transactionTime": pl.String, "request": pl.String}


def match_manifests(files: Iterable[str], manifests: list[dict[str, Any]]) -> pl.DataFrame:
    """Return the `manifest_time` and `manifest_server` of each `file` that a manifest covers.

    A manifest covers its directory and those below. Where a directory has several manifests, each
    covers the file names that it alone lists.
    """
    by_directory = defaultdict(list)
    for manifest in manifests:
        by_directory[PurePath(manifest["file"]).parent].append(manifest)
    matched = []
    for file in files if manifests else ():
        path = PurePath(file)
        nearest = next((by_directory[name] for name in path.parents if name in by_directory), [])
        if len(nearest) > 1:
            name = path.name.removesuffix(".gz")
            nearest = [manifest for manifest in nearest if name in _list_file_names(manifest)]
        if len(nearest) == 1:
            matched.append((file, nearest[0]["transactionTime"], nearest[0]["request"]))
    return pl.DataFrame(matched, schema=_SCHEMA, orient="row").select(
        "file",
        manifest_time=parse_instant(pl.col("transactionTime")),
        manifest_server=parse_server(pl.col("request")),
    )


def _list_file_names(manifest: dict[str, Any]) -> set[str]:
    entries = [*(manifest["output"] or []), *(manifest["deleted"] or [])]
    urls = (entry["url"] for entry in entries if entry and entry["url"])
    return {url.partition("?")[0].rpartition("/")[2].removesuffix(".gz") for url in urls}
