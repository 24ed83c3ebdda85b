"""FHIR's data types as plain cells: references, dates, codes and values."""

from urllib.parse import quote

import polars as pl

from cohora.errors import CohoraError
from cohora.readers.sources.fhir.parsing import place

_VOCABULARIES = {
    "icd10": r"icd-?10|113883\.6\.(?:90|4|3)$",
    "icd9": r"icd-?9|113883\.6\.(?:103|104|2)$",
    "LOINC": r"loinc|113883\.6\.1$",
    "RXNORM": r"rxnorm|113883\.6\.88$",
    "SNOMED": r"snomed|113883\.6\.96$",
    "CPT4": r"\bcpt\b|113883\.6\.12$",
    "HCPCS": "hcpcs",
    "NDC": r"\bndc\b",
    "ATC": r"\batc\b",
}
"""Each vocabulary's names as a `system`, in the order of preference among a concept's codings."""

_PERCENT_ESCAPES = {
    escape: chr(point) for point in range(0x20, 0x250) if "%" in (escape := quote(chr(point), ""))
}
_PADDING = " \0"
_CLOCK = r"[T ](?:[01]\d|2[0-3]):[0-5]\d(?::(?:[0-5]\d|60)(?:\.\d+)?)?(?:Z|[-+]\d\d:?\d\d)?"
_DATE = rf"^\d\d\d\d(?:-\d\d(?:-\d\d(?:{_CLOCK})?)?)?$"


def at(path: str) -> pl.Expr:
    """An element by its path, such as `period.start`."""
    column, *steps = path.split(".")
    found = pl.col(column)
    for step in steps:
        found = found.struct.field(step)
    return found


def identified(identifier: pl.Expr) -> pl.Expr:
    """An identifier, as `target` gives a reference that is made through it."""
    system, value = identifier.struct.field("system"), identifier.struct.field("value")
    return "?" + system.fill_null("") + "|" + value


def target(reference: pl.Expr, kind: str) -> pl.Expr:
    """The id, URN or identifier by which a reference names a resource of this kind."""
    text = reference.struct.field("reference").str.strip_chars()
    return pl.coalesce(
        parse_reference(text, kind),
        pl.when(text.is_null()).then(identified(reference.struct.field("identifier"))),
    )


def parse_reference(text: pl.Expr, kind: str) -> pl.Expr:
    """`target` for the text of a literal or conditional reference."""
    query = rf"(?:^|/){kind}/?\?(?:.*&)?"
    identifier = text.str.extract(rf"{query}identifier=([^&]+)").str.replace_many(
        list(_PERCENT_ESCAPES), list(_PERCENT_ESCAPES.values()), ascii_case_insensitive=True
    )
    return pl.coalesce(
        "?" + identifier,
        text.str.extract(rf"(?:^|/){kind}/([^/?]+)(?:/_history/[^/]*)?$"),
        text.str.extract(r"^(urn:.+|[^/?#:]+)$"),
        text.str.extract(rf"{query}_id=([^&,]+)"),
    )


def parse_server(url: pl.Expr) -> pl.Expr:
    """The base of an absolute resource or export URL, without its scheme and in lower case."""
    export = r"(?:/Patient(?:/[^/]+)?|/Group/[^/]+)?/(?:\$|%24)export"
    search = r"/[A-Z][A-Za-z]+\?"
    resource = r"/[A-Z][A-Za-z]+/[^/?]+(?:/_history/[^/]*)?$"
    base = pl.coalesce(
        url.str.extract(rf"^https?://([^?]+?){path}") for path in (export, search, resource)
    )
    return base.str.to_lowercase()


def parse_instant(text: pl.Expr) -> pl.Expr:
    """A date or a time in UTC, for comparison; null if malformed. No offset means UTC."""
    clock = text.str.replace(r"^(\d{4}-\d\d-\d\d)$", "${1}T00:00:00").str.replace(" ", "T")
    zoned = clock.str.replace(r"(T[\d:.]+)Z?$", "${1}+00:00")
    instant = zoned.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%z", time_unit="us", strict=False)
    return instant.dt.replace_time_zone(None)


def select_date(rows: pl.DataFrame, *paths: str) -> pl.Expr:
    """The first of the dates at `paths`. A malformed one raises, while its file is still known."""
    for path in paths:
        cells = rows.select("file", "line", "entry", "resourceType", date=at(path))
        if (malformed := cells.drop_nulls("date").filter(~is_date(pl.col("date")))).height:
            row = malformed.row(0, named=True)
            raise CohoraError(
                f"{place(row)}, {row['resourceType']}.{path}: {row['date'][:80]!r} is not a FHIR "
                "date. Write it like 2021-03-31 or 2021-03-31T14:05:00+01:00."
            )
    return pl.coalesce(at(path) for path in paths)


def extract_strings(json: pl.Expr, *keys: str) -> pl.Expr:
    """The list of the string values under `keys`, at any depth of an element's JSON."""
    values = json.str.extract_all(rf'"(?:{"|".join(keys)})": ?"(?:[^"\\]|\\.)*"')
    return values.list.eval(pl.element().str.extract(r': ?"(.*)"$'))


def is_date(text: pl.Expr) -> pl.Expr:
    day = (text + "-01-01").str.head(10).str.to_date("%Y-%m-%d", strict=False)
    return text.str.contains(_DATE) & day.is_not_null()


def known_by(text: pl.Expr) -> pl.Expr:
    """A date, or a time in whole seconds. A year or a month becomes its last day."""
    month = pl.when(text.str.len_bytes() <= 7).then((text + "-12").str.head(7) + "-01")
    last = month.str.to_date("%Y-%m-%d", strict=False).dt.month_end().cast(pl.String)
    return pl.coalesce(last, text.str.replace(r"\.\d+", ""))


def first_code(concept: pl.Expr) -> pl.Expr:
    return concept.struct.field("coding").list.first().struct.field("code")


def wording(concept: pl.Expr) -> pl.Expr:
    display = concept.struct.field("coding").list.first().struct.field("display")
    return pl.coalesce(display, concept.struct.field("text"), first_code(concept))


def with_coding(rows: pl.DataFrame, concept: pl.Expr) -> pl.DataFrame:
    """Add the `system` (null if local), `code` and `description` of a concept's best coding.

    `codings` has a line `system/code` for each coding in a known vocabulary, if there are several.
    """
    rows = rows.with_columns(concept=concept)
    codings = (
        rows.select(coding=at("concept.coding"))
        .with_row_index()
        .explode("coding")
        .unnest("coding")
        .drop_nulls("code")
    )
    system = pl.col("system")
    ranks = codings.select(system.unique()).with_columns(
        rank=pl.coalesce(
            pl.when(system.str.contains(f"(?i){names}")).then(rank)
            for rank, names in enumerate(_VOCABULARIES.values())
        )
    )
    codings = codings.join(ranks, on="system", how="left", maintain_order="left").with_columns(
        code=pl.col("code").str.strip_chars(_PADDING),
        system=pl.col("rank").replace_strict(dict(enumerate(_VOCABULARIES)), default=None),
    )
    best = (
        codings.sort("rank", nulls_last=True, maintain_order=True)
        .unique("index", keep="first")
        .select("index", "display", "system", chosen="code")
    )
    standard = (
        codings.drop_nulls("system")
        .filter(pl.col("index").is_duplicated())
        .group_by("index")
        .agg(codings=pl.format("{}/{}", "system", "code").sort().str.join("\n"))
    )
    text = at("concept.text").str.strip_chars(_PADDING)
    return (
        rows.with_row_index()
        .join(best, on="index", how="left", maintain_order="left")
        .join(standard, on="index", how="left", maintain_order="left")
        .with_columns(code=pl.coalesce("chosen", text), description=pl.coalesce("display", text))
        .drop("index", "concept", "chosen", "display")
    )


def full_code() -> pl.Expr:
    """After `with_coding`: a test's or a drug's code, behind its vocabulary if that is known."""
    return pl.coalesce(pl.col("system").str.to_uppercase() + "/" + pl.col("code"), "code")
