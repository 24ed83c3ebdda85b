"""Patients: who is one person, and who is not."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations
from typing import Any

import polars as pl

from cohora.errors import CohoraError
from cohora.readers.declared import Feed, Part
from cohora.readers.sources.fhir import links
from cohora.readers.sources.fhir.versions import DELETED, VersionIndex
from cohora.records import Problem

_MERGED = "merged into another Patient, which takes its facts"
_DEMOGRAPHICS = ("gender", "born", "died", "dead", "ethnicity")
_IDENTITY = ("id", "born", "gender", "family", "identifiers")
_ADVICE = (
    "Give each Patient an id of its own, or import each server's export separately. Servers are "
    "kept apart if their bundles have fullUrls, or each bulk export has its manifest.json."
)


class PatientIndex:
    """Resolves a reference to the id under which a person is stored."""

    def __init__(self, rows: pl.DataFrame | None, versions: VersionIndex) -> None:
        """`rows` are the flat Patients, or None if the export has none."""
        self.feeds: list[Feed] = []
        self.problems: list[Problem] = []
        self._survivors: dict[str, str] = {}
        self._servers: list[str] = []
        deletions = list(versions.iter_deletions("Patient"))
        self._deleted = {id for batch in deletions for id in batch["id"].drop_nulls()}
        if rows is None:
            self._index_names(
                pl.DataFrame(schema=dict.fromkeys(["name", "server", "patient"], pl.String))
            )
            return
        copies = _qualify_ids(links.append_deletions("Patient", rows, deletions))
        rows = copies.filter(~pl.col("is_deletion"))
        _check_one_person_per_id(rows.with_columns(id="patient"))
        versions.resolve_rows(
            "Patient", copies.drop("server", "patient").with_columns(id=copies["patient"])
        )
        rows = versions.add_state(rows)
        current = rows.filter(pl.col("state").is_null())
        self._deleted = set(copies.filter("is_deletion")["patient"].drop_nulls())
        self._deleted -= set(current["patient"])
        if len(servers := rows["server"].drop_nulls().unique()) > 1:
            self._servers = servers.to_list()
        names = _list_patient_names(rows)
        self._index_names(names)
        self._survivors = self._find_survivors(rows)
        self._index_names(names.with_columns(pl.col("patient").replace(self._survivors)))
        self._build_feed(rows)

    def add_patient(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add `patient` and `patient_is_deleted`, from `subject`, `subject_server` and `server`."""
        rows = links.join_names(rows, "subject", self._names)
        literal = links.get_literal_id("subject")
        patient = pl.coalesce("patient", literal)
        if self._servers:
            server = pl.coalesce(
                pl.when(pl.col(name).is_in(self._servers)).then(name)
                for name in ("subject_server", "server")
            )
            rows = rows.with_columns(scope=server)
            rows = links.join_names(rows, "subject", self._scoped_names, "scope")
            # An id names a resource on one server only, unlike a URN or an identifier.
            is_foreign = pl.col("has_server") & (pl.col("subject") == literal)
            rows = rows.with_columns(
                patient=pl.coalesce(
                    "scoped_patient",
                    pl.when(is_foreign).then(_qualify(pl.col("scope"), literal)),
                    "patient",
                )
            ).drop("scope", "scoped_patient")
            self._check_unambiguous(rows)
        patient = patient.replace(self._survivors)
        return rows.with_columns(
            patient=patient, patient_is_deleted=patient.is_in(list(self._deleted)).fill_null(False)
        ).drop("has_server")

    def _index_names(self, names: pl.DataFrame) -> None:
        patient = pl.col("patient")
        self._names = names.group_by("name").agg(
            patient=pl.when(patient.n_unique() == 1).then(patient.first()),
            has_server=pl.col("server").is_not_null().all(),
        )
        scoped = names.select("name", scope="server", scoped_patient="patient").drop_nulls()
        self._scoped_names = links.drop_ambiguous(scoped, "name", "scope")

    def _check_unambiguous(self, rows: pl.DataFrame) -> None:
        is_shared_id = pl.col("has_server").is_not_null() & ~pl.col("subject").str.starts_with("?")
        if (ambiguous := rows.filter(is_shared_id & pl.col("patient").is_null())).height:
            row = ambiguous.row(0, named=True)
            raise CohoraError(
                f"{row['file']} refers to Patient/{row['subject']} and names no server, but "
                f"different people have that id on different servers. {_ADVICE}"
            )

    def _find_survivors(self, rows: pl.DataFrame) -> dict[str, str]:
        # A server may delete the merged record, whose last version still says where it went.
        last_deleted = (
            rows.filter(state=DELETED)
            .sort("version", "updated", "sequence")
            .unique("patient", keep="last")
        )
        current = rows.filter(pl.col("state").is_null())
        linked = (
            pl.concat([current, last_deleted])
            .select("server", "file", "links", origin="patient")
            .explode("links")
            .unnest("links")
            .filter(pl.col("link_type").is_in(["replaced-by", "replaces", "replace"]))
        )
        linked = self.add_patient(linked).drop_nulls(["origin", "patient"])
        edges = [
            (other, origin) if link_type == "replaces" else (origin, other)
            for origin, link_type, other in linked["origin", "link_type", "patient"].rows()
        ]
        preferred = current.drop_nulls("patient").sort(
            pl.col("active").ne_missing("false"),
            "updated",
            "patient",
            descending=[True, True, False],
            nulls_last=True,
        )
        return _resolve_merges(edges, preferred["patient"])

    def _build_feed(self, rows: pl.DataFrame) -> None:
        survivor = pl.col("patient").replace(self._survivors)
        rows = rows.with_columns(patient=survivor, is_merged=survivor != pl.col("patient")).sort(
            pl.col("state").is_not_null(), "is_merged", "patient", "sequence"
        )
        is_current, has_id = pl.col("state").is_null(), pl.col("patient").is_not_null()
        rows = rows.with_columns(
            # The surviving record has priority. A merged one fills its gaps, such as a death.
            *(
                pl.col(name).filter(is_current).drop_nulls().first().over("patient")
                for name in _DEMOGRAPHICS
            ),
            reason=pl.coalesce(
                "state",
                pl.when(pl.col("patient").is_in(list(self._deleted))).then(
                    pl.lit(links.PATIENT_DELETED)
                ),
                pl.when(has_id & ~pl.col("patient").is_first_distinct()).then(pl.lit(_MERGED)),
            ),
        )
        part = Part(
            "patients",
            patient_id="patient",
            sex="gender",
            birth_date="born",
            death_time="died",
            ethnicity="ethnicity",
        )
        self.feeds.append(links.build_frame_feed("Patient", rows.sort("sequence"), [part]))
        kept = rows.filter(pl.col("reason").is_null())
        for problem, selected, action in (
            (
                "Patients marked as deceased without a date",
                kept.filter(pl.col("died").is_null(), dead="true"),
                "no death is stored for them",
            ),
            (
                "Patients whose id belongs to another person on another server",
                kept.filter(pl.col("patient").str.contains("/Patient/")),
                "kept apart, with the server in their id",
            ),
        ):
            if selected.height:
                self.problems.append(Problem(problem=problem, count=selected.height, action=action))


def _qualify(server: pl.Expr, id: pl.Expr) -> pl.Expr:
    return server + "/Patient/" + id


def _qualify_ids(copies: pl.DataFrame) -> pl.DataFrame:
    """Add `patient`: the id, behind its server where two servers use it for different people."""
    server_count = pl.col("server").drop_nulls().n_unique()
    shared = copies.filter(server_count.over("id") > 1).drop_nulls("id")
    # A copy on every server with the same identifier and birth date is one person.
    mirrored = (
        shared.select("id", "server", "born", "identifiers", expected=server_count.over("id"))
        .explode("identifiers")
        .filter(pl.col("identifiers").str.contains(r"^\?[^|]"))
        .filter(server_count.over("id", "born", "identifiers") == pl.col("expected"))
    )
    is_shared = pl.col("id").is_in(list(set(shared["id"]) - set(mirrored["id"])))
    if (unscoped := copies.filter(is_shared & pl.col("server").is_null())).height:
        row = unscoped.row(0, named=True)
        raise CohoraError(
            f"{row['file']} has Patient/{row['id']} and names no server, but different people "
            f"have that id on different servers. {_ADVICE}"
        )
    qualified = _qualify(pl.col("server"), pl.col("id"))
    return copies.with_columns(patient=pl.when(is_shared).then(qualified).otherwise("id"))


def _list_patient_names(rows: pl.DataFrame) -> pl.DataFrame:
    """`name, server, patient`. An identifier of an old version yields to a current one."""
    is_current = pl.col("is_current")
    names = links.list_names(
        rows.drop_nulls("patient").with_columns(is_current=pl.col("state").is_null()),
        *("server", "patient", "is_current"),
    )
    is_reassigned = pl.col("name").str.starts_with("?") & is_current.any().over("name")
    return names.filter(is_current | ~is_reassigned).drop("is_current")


def _check_one_person_per_id(rows: pl.DataFrame) -> None:
    distinct = rows.drop_nulls("id").unique(_IDENTITY, keep="first", maintain_order=True)
    by_id = defaultdict(list)
    for row in distinct.filter(pl.col("id").is_duplicated()).iter_rows(named=True):
        by_id[row["id"]].append(row)
    for id, copies in by_id.items():
        for first, second in combinations(copies, 2):
            if differences := _find_conflicts(first, second):
                raise CohoraError(
                    f"Patients with different {' and '.join(differences)} share the id {id!r}, in "
                    f"{first['file']} and {second['file']}, and do not appear to be versions of "
                    f"one record. {_ADVICE}"
                )


def _find_conflicts(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    """The differences between two copies, or none if a correction can explain them."""

    def differs(column: str) -> bool:
        return None not in (first[column], second[column]) and first[column] != second[column]

    identifiers = [set(copy["identifiers"] or []) for copy in (first, second)]
    shares_identifier = bool(identifiers[0] & identifiers[1])
    birth_parts = zip(
        *((copy["born"] or "")[:10].split("-") for copy in (first, second)), strict=False
    )
    birth_distance = sum(one != other for one, other in birth_parts) if differs("born") else 0
    evidence = {
        "birth dates": birth_distance > 0,
        "identifiers": all(identifiers) and not shares_identifier,
        "sexes": differs("gender") and "unknown" not in (first["gender"], second["gender"]),
        "names": differs("family"),
    }
    differences = [name for name, is_different in evidence.items() if is_different]
    has_same_url = first["server"] is not None and first["server"] == second["server"]
    has_same_version = first["version"] is not None and first["version"] == second["version"]
    is_dated = differs("updated") or differs("exported") or first["in_history"]
    if differs("urn") and evidence["birth dates"] and not differs("version"):
        is_conflict = not (shares_identifier and is_dated)
    elif differs("version") or (is_dated and not has_same_version):
        # A correction changes one attribute. Without versionIds, a wholly new birth date is two.
        weight = len(differences) + (birth_distance > 1 and not differs("version"))
        is_conflict = weight > 1 and not (shares_identifier or has_same_url)
    else:
        is_conflict = evidence["birth dates"] or evidence["identifiers"] or len(differences) > 1
    return differences if is_conflict else []


def _resolve_merges(edges: list[tuple[str, str]], preferred: Iterable[str]) -> dict[str, str]:
    """Map each merged id to its survivor. `edges` lead from a replaced id to its replacement.

    A cycle has no last record, so its survivor is the member that comes first in `preferred`.
    """
    edges = [(old, new) for old, new in edges if old != new]
    neighbors = defaultdict(set)
    for old, new in edges:
        neighbors[old].add(new)
        neighbors[new].add(old)
    replaced, replacements = {old for old, _ in edges}, {new for _, new in edges}
    ranks = {id: rank for rank, id in enumerate(preferred) if id in neighbors}
    survivors: dict[str, str] = {}
    for start in sorted(neighbors):
        if start in survivors:
            continue
        component, pending = {start}, [start]
        while pending:
            unseen = neighbors[pending.pop()] - component
            component |= unseen
            pending += unseen
        if len(ends := sorted(component - replaced)) > 1:
            raise CohoraError(
                f"Patient.link replaces one record by both Patient/{ends[0]} and "
                f"Patient/{ends[1]}, so its facts cannot be assigned. Remove one of the links, or "
                "link the two if they are one person."
            )
        candidates = ends or sorted(component & replacements)
        survivor = min(candidates, key=lambda id: ranks.get(id, math.inf))
        survivors |= dict.fromkeys(component, survivor)
    return survivors
