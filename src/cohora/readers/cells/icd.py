"""Columns of diagnosis and procedure codes."""

import re
from collections.abc import Callable
from typing import Literal

import polars as pl

from cohora import codes
from cohora.codes import qualifiers
from cohora.codes.lookalikes import classify_bare_codes
from cohora.codes.systems import Edition, get_edition
from cohora.errors import CohoraError
from cohora.readers.cells.column import Column, is_missing

Kind = Literal["diagnosis", "procedure"]

_ONE = r"(?:D?[A-Za-z])?\d[\dA-Za-z]*\.?[\dA-Za-z]*"
_PREFIXED = r"^(?<prefix>[A-Za-z][\w -]*?)\s*(?:/+|:)\s*(?<bare>.+)$"
# Nothing but a diagnosis is written like I50.9, even if a value stands beside it.
_LETTER_AND_DOT = r"^[A-Za-z]\d\w\w?\.\w+$"
# Claims write 0 for the tenth revision, and many countries have their own edition of it.
_SOME_ICD = r"0|0?9|ICD(?:(?:0?9|10).*)?"
# "I50.9 Heart failure" and "I10 - Hypertension", but not "B12 deficiency" or a list of codes.
_WITH_NAME = r"^(?:([A-Z]?\d{2,3}\.\w+)\s*[-:]?|([A-Z\d]\d\w{1,5})\s*(?: -|:)) +\pL(?:\D|\b\d\b)*$"
_MAY_BE_MARKED = r"(?i)^D[A-Z]\d\d|^[A-Z]\d\d\.?\d{0,2}X?-?[*!+†]?[A-Z]{1,2}$"
_STATUS_PROBLEMS = {
    qualifiers.SUSPECTED: "Diagnosis codes marked as suspected",
    qualifiers.RULED_OUT: "Diagnosis codes marked as ruled out",
    qualifiers.FAMILY_HISTORY: "Diagnosis codes marked as a relative's",
}
_LOCAL = {"diagnosis": "DIAGNOSIS/", "procedure": "PROCEDURE/"}


def code_text(values: pl.Series) -> pl.Series:
    """Cells as text. `4280.0` is a whole number that became a float, but `428.0` is a code."""
    return values.cast(pl.String).str.replace(r"^(\d{4,})\.0$", "$1")


def icd_codes(column: Column, system: pl.Series, kind: Kind) -> pl.Series:
    """For each cell, the list of full codes in it. `system` is null where the table has none."""
    cells = pl.DataFrame({"cell": code_text(column.values), "system": system})
    pieces = _pieces(column, cells.unique(), kind, named=True)
    if pieces["code"].has_nulls():
        systems = column.judged("systems", lambda: _judge(column, kind, pieces, system))
        if unseen := set(pieces.filter(pl.col("code").is_null())["bare"]) - systems.keys():
            systems |= _systems(column, pl.Series(sorted(unseen)), kind)
        judged = pl.col("bare").replace_strict(systems, default=None, return_dtype=pl.String)
        pieces = pieces.with_columns(
            code=pl.coalesce(
                "code", normalised(pieces.with_columns(icd=judged)), _LOCAL[kind] + pl.col("bare")
            )
        )
    if kind == "diagnosis":
        _note_lost_zeros(column, pieces)
    return _with_statuses(column, cells, pieces)


def _note_lost_zeros(column: Column, pieces: pl.DataFrame) -> None:
    """Once a spreadsheet has made 389 of 0389, sepsis reads as hearing loss."""
    ninth = pieces.filter(pl.col("code").str.starts_with("ICD9CM/"))
    bare = ninth["bare"]
    if bare.str.contains(r"^0|[.,]").any() or not bare.str.contains(r"^\d{4}").any():
        return
    billable = codes.billable().implode()
    padded = [codes.normalise(zeros + bare, "ICD9CM").is_in(billable) for zeros in ("0", "00")]
    suspects = ninth.filter(~ninth["code"].is_in(billable) & (padded[0] | padded[1]))["cell"]
    column.note(
        "ICD-9 codes that may have lost their leading zeros, as 0389 does in becoming 389",
        int(code_text(column.values).is_in(suspects.implode()).sum()),
        "read as written; export the codes again, as text",
    )


def among_events(
    column: Column, system: pl.Series, unmeasured: Callable[[str], pl.Series]
) -> pl.Series:
    """For each cell of a column of all sorts of codes, its list of full ICD codes; else null."""

    def judge() -> dict[str, str]:
        cells = code_text(unmeasured(_LETTER_AND_DOT)).to_frame("cell")
        pieces = _pieces(column, cells.with_columns(system=pl.lit(None, pl.String)), "diagnosis")
        bare = _likely_diagnoses(
            column, pieces.filter(pl.col("code").is_null())["bare"].unique().sort()
        )
        systems = pl.Series(list(_systems(column, bare, "diagnosis").values()), dtype=pl.String)
        full = normalised(pl.DataFrame({"bare": bare, "icd": systems}))
        return {code: full_code for code, full_code in zip(bare, full, strict=True) if full_code}

    cells = pl.DataFrame({"cell": code_text(column.values), "system": system})
    pieces, code = _pieces(column, cells.unique(), "diagnosis"), pl.col("code")
    if pieces.filter(code.is_null())["bare"].str.contains(r"^[A-Za-z]?\d").any():
        judged = column.judged("bare codes", judge)
        bare = pl.col("bare").replace_strict(judged, default=None, return_dtype=pl.String)
        pieces = pieces.with_columns(code.fill_null(bare))
    return _with_statuses(
        column, cells, pieces.filter(code.is_not_null().all().over("cell", "system"))
    )


def _likely_diagnoses(column: Column, bare: pl.Series) -> pl.Series:
    """Return the bare codes to read as diagnoses, and count those that are left in doubt."""
    classified = classify_bare_codes(bare)
    column.note(
        "Kinds of code among events that may or may not be ICD codes",
        int(classified["doubtful"].sum()),
        "kept as written; a column named system would settle it",
    )
    return classified.filter("diagnosis")["bare"]


def _with_statuses(column: Column, cells: pl.DataFrame, pieces: pl.DataFrame) -> pl.Series:
    """Return each cell's list of codes, each under its status prefix, and count those prefixes."""
    lists = _for_each(cells, pieces.with_columns(code=pl.col("status") + pl.col("code")))
    for status in pieces["status"].unique().sort():
        if status:
            column.note(
                _STATUS_PROBLEMS[status],
                int(lists.explode().str.starts_with(status).sum()),
                f"stored under {status}, which no condition covers",
            )
    return lists


def _for_each(cells: pl.DataFrame, pieces: pl.DataFrame) -> pl.Series:
    on = ["cell", "system"]
    lists = pieces.group_by(on).agg("code")
    return cells.join(lists, on=on, how="left", nulls_equal=True, maintain_order="left")["code"]


def normalised(pieces: pl.DataFrame) -> pl.Series:
    """The full code of each `bare` code in its `icd` system; null if it has none or fits none."""
    full = pl.repeat(None, pieces.height, dtype=pl.String, eager=True)
    for system in pieces["icd"].drop_nulls().unique():
        rows = (pieces["icd"] == system).arg_true()
        full = full.scatter(rows, codes.normalise(pieces["bare"].gather(rows), system))
    return full


def _split_cells(cells: pl.DataFrame, kind: Kind, named: bool) -> pl.DataFrame:
    """Return a row for each `piece` of each cell, with the `status` that the cell gives it."""
    cell = pl.col("cell")
    if named:
        cell = cell.str.replace(_WITH_NAME, "$1$2")
    parts = cell.str.extract_all(r"[^\s,;|]+")
    each_a_code = parts.list.eval(
        pl.element().str.contains(f"^{_ONE}$") & (pl.element().str.len_chars() >= 3)
    ).list.all()
    pieces = (
        cells.filter(~is_missing(cell) & (cell != "None"))
        .with_columns(
            piece=pl.when(each_a_code).then(parts).otherwise(pl.concat_list(cell)),
            status=pl.lit(""),
        )
        .explode("piece")
    )
    if kind != "diagnosis":
        return pieces
    candidates = cells.filter(
        pl.col("cell").str.contains(r"[\s?(*+†/:]"), pl.col("cell").str.contains(r"\d\d")
    )
    rows = [
        (text, system, *mention)
        for text, system in candidates.iter_rows()
        for mention in qualifiers.split_mentions(text, get_edition(system or ""))
    ]
    qualified = pl.DataFrame(rows, pieces.schema, orient="row")
    if not named:
        # Among events, a number before words is a dose or an item rather than a named code.
        qualified = qualified.filter(
            (pl.col("status") != "") | ~pl.col("cell").str.contains(r"\s\pL{3}")
        )
    others = pieces.join(qualified, on=["cell", "system"], how="anti", nulls_equal=True)
    return pl.concat([others, qualified])


def _strip_attached_marks(column: Column, pieces: pl.DataFrame) -> pl.DataFrame:
    """Move the national marks of each ICD-10 code from `bare` to `status`."""
    bare = pl.col("bare")
    may_be_marked = bare.str.contains(_MAY_BE_MARKED) & (
        (pl.col("icd") == "ICD10CM") | (pl.col("icd").is_null() & pl.col("vocabulary").is_null())
    ).fill_null(False)
    indices = pieces.select(may_be_marked).to_series().arg_true()
    if indices.is_empty():
        return pieces

    def infer_edition() -> Edition | None:
        texts = pl.concat([code_text(values).unique() for values in column.whole()]).unique()
        return qualifiers.infer_edition(texts.filter(texts.str.contains(r"\d\d.*[A-Za-z]")))

    mentions = []
    for code, prefix, system in pieces[indices].select("bare", "prefix", "system").iter_rows():
        edition = get_edition(prefix or system or "")
        mention = qualifiers.strip_attached(code, edition)
        if edition is None and qualifiers.depends_on_edition(code):
            mention = qualifiers.strip_attached(code, column.judged("edition", infer_edition))
        mentions.append(mention)
    stripped, statuses = zip(*mentions, strict=True)
    attached = pl.repeat("", pieces.height, eager=True).scatter(indices, statuses)
    return pieces.with_columns(
        bare=pieces["bare"].scatter(indices, stripped),
        status=pl.when(pl.col("status") == "").then(attached).otherwise("status"),
    )


def _pieces(column: Column, cells: pl.DataFrame, kind: Kind, named: bool = False) -> pl.DataFrame:
    """A row for each code in each cell, with its full `code` where its system is stated.

    With `named`, a code may have its name after it.
    """
    pieces = _split_cells(cells, kind, named)
    pieces = pieces.with_columns(split=pl.col("piece").str.extract_groups(_PREFIXED)).unnest(
        "split"
    )
    systems = {
        text: text if text in codes.SYSTEMS else codes.system_named(text, kind)
        for text in pl.concat([pieces["prefix"], pieces["system"]]).drop_nulls().unique()
    }
    own, stated = (
        pl.col(name).replace_strict(systems, default=None, return_dtype=pl.String)
        for name in ("prefix", "system")
    )
    pieces = pieces.with_columns(
        icd=pl.coalesce(own, stated), bare=pl.when(own.is_null()).then("piece").otherwise("bare")
    )
    others = {text: _vocabulary(text) for text, system in systems.items() if system is None}
    vocabulary = pl.col("system").replace_strict(others, default=None, return_dtype=pl.String)
    pieces = pieces.with_columns(vocabulary=vocabulary)
    if kind == "diagnosis":
        pieces = _strip_attached_marks(column, pieces)
    in_vocabulary = pl.col("vocabulary") + pl.col("bare")
    return pieces.with_columns(code=pl.coalesce(normalised(pieces), in_vocabulary))


def _vocabulary(system: str) -> str | None:
    """The prefix for a code system other than ICD; None to leave it to the codes themselves."""
    name = re.sub(r"[^A-Z0-9]", "", system.upper())
    if not name or name in ("NA", "NULL", "NONE", "UNKNOWN") or re.fullmatch(_SOME_ICD, name):
        return None
    return ("SNOMED" if name.startswith("SNOMED") else name) + "/"


def _judge(
    column: Column, kind: Kind, pieces: pl.DataFrame, system: pl.Series
) -> dict[str, str | None]:
    if system.null_count() == len(system):
        cells = pl.concat([code_text(values).unique() for values in column.whole()]).unique()
        pieces = _pieces(
            column,
            cells.to_frame("cell").with_columns(system=pl.lit(None, pl.String)),
            kind,
            named=True,
        )
    return _systems(column, pieces["bare"].unique().sort(), kind)


def _systems(column: Column, bare: pl.Series, kind: Kind) -> dict[str, str | None]:
    try:
        return dict(zip(bare, codes.judge(bare, kind), strict=True))
    except codes.AmbiguousCodes as error:
        raise CohoraError(
            f"{column.table.name}, column {column.name}: {error.code!r} could be ICD-9 or ICD-10, "
            "and the rest of the column does not settle which. Add a column named system, holding "
            "icd9 or icd10."
        ) from None
