"""Results: numbers as people write them, or else text."""

import polars as pl

from cohora.readers.cells.column import Column, by_distinct, is_missing
from cohora.readers.cells.suffixes import parse_suffix

_RESULT = (
    r"^(?:[<>≤≥~]=?|=)?\s*(?<sign>[-+]?)\s*"
    r"(?<digits>\d{1,3}(?:[ ']\d{3})+(?:[.,]\d+)?|\d[\d.,]*|[.,]\d+)"
    r"(?<power>[eE][-+]?\d+)?(?<suffix>\s*[%\pL°/(\[{*!↑↓\u00d7].*|\s+10[\^*eE].*)?\s*$"
)
# Only one reading fits these; 1.234 and 1,234 fit both.
_EITHER = r"^[1-9]\d{0,2}[.,]\d{3}$"
_WITH = {
    ".": r"^(?:\d*|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d*)?$",
    ",": r"^(?:\d*|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d*)?$",
}
_SPREADSHEET_ERROR = r"^#(?:VALUE!|DIV/0!|REF!|NUM!|NAME\?|NULL!|#+)$"
_INFINITY = r"(?i)^[-+\u2212]?(?:inf|infinity|∞|1\.#INF0*)$"
_MAX_MAGNITUDE = 1e38  # The store holds 32-bit floats.
_SUFFIX = pl.Schema(dict.fromkeys(["suffix", "unit", "flag"], pl.String()))


def results(column: Column) -> pl.DataFrame:
    """Parse each cell as a `number` with any `unit` and `flag` after it, or else as `text`."""
    values = column.values
    if values.dtype.is_numeric():
        number = pl.first().cast(pl.Float64)
        nothing = pl.lit(None, pl.String)
        parsed = values.to_frame().select(
            number=pl.when(number.abs() < _MAX_MAGNITUDE).then(number),
            text=nothing,
            unit=nothing,
            flag=nothing,
            overflow=(number.abs() >= _MAX_MAGNITUDE) & number.is_not_nan(),
        )
        return _count_overflows(parsed, column)

    def parse(distinct: pl.DataFrame) -> pl.DataFrame:
        parts = _split(distinct)
        digits = pl.col("digits")
        undecided = _fit_both(parts["digits"], column)
        mark = column.judged("decimal", lambda: _decimal_mark(column)) if undecided.any() else "."
        with_comma = digits.str.contains(_WITH[","])
        with_point = digits.str.contains(_WITH["."])
        plain = (
            pl.when(with_comma & (~with_point | (undecided & (mark == ","))))
            .then(digits.str.replace_all(".", "", literal=True).str.replace(",", "."))
            .when(with_point)
            .then(digits.str.replace_all(",", ""))
        )
        number = (pl.col("sign") + plain + pl.col("power").fill_null("")).cast(
            pl.Float64, strict=False
        )
        text = pl.col("text")
        overflow = (number.abs() >= _MAX_MAGNITUDE).fill_null(False) | text.str.contains(_INFINITY)
        number = pl.when(~overflow).then(number)
        nothing = is_missing(text) | text.str.contains(_SPREADSHEET_ERROR) | overflow
        return parts.select(
            number=number,
            text=pl.when(number.is_null() & ~nothing).then(text),
            unit=pl.when(number.is_not_null()).then("unit"),
            flag=pl.when(number.is_not_null()).then("flag"),
            overflow=overflow,
            undecided=undecided & (mark is None),
        )

    parsed = by_distinct(values.cast(pl.String), parse)
    column.refuse(
        parsed["undecided"],
        "may have a decimal mark or a thousands mark, and the rest of the column does not settle "
        'which. Say which is the decimal mark in a --map file: decimal = "." or decimal = ",".',
    )
    return _count_overflows(parsed.drop("undecided"), column)


def _count_overflows(parsed: pl.DataFrame, column: Column) -> pl.DataFrame:
    if count := int(parsed["overflow"].sum()):
        column.note("Values that are infinite, or too large to be real", count, "read as missing")
    return parsed.drop("overflow")


def numbers(column: Column) -> pl.Series:
    """A column in which text is a mistake."""
    parsed = results(column)
    column.refuse(parsed["text"].is_not_null(), "is not a number. Correct it, or leave it blank.")
    return parsed["number"]


def _split(distinct: pl.DataFrame) -> pl.DataFrame:
    """Add `sign, digits, power, unit, flag`; `digits` is null unless the cell is one number."""
    tidy = (
        pl.col("text")
        .str.replace("10([⁰¹²³⁴-⁹])", "10^$1")
        .str.normalize("NFKC")
        .str.replace(r"^[\u2212\u2013]", "-")
        .str.replace_all("\u2019", "'")
        # In "250 109/L" a superscript was lost: the space does not group thousands.
        .str.replace(r" 10(3|6|9|12)/", " 10^$1/")
    )
    parts = distinct.with_columns(parts=tidy.str.extract_groups(_RESULT)).unnest("parts")
    suffixes = parts["suffix"].drop_nulls().unique()
    rows = [(suffix, *parsed) for suffix in suffixes if (parsed := parse_suffix(suffix))]
    understood = pl.DataFrame(rows, _SUFFIX, orient="row")
    is_number = pl.col("suffix").is_null() | pl.col("suffix").is_in(understood["suffix"].implode())
    return parts.join(understood, on="suffix", how="left", maintain_order="left").with_columns(
        digits=pl.when(is_number).then(pl.col("digits").str.replace_all("[ ']", ""))
    )


def _fit_both(digits: pl.Series, column: Column) -> pl.Series:
    either = digits.str.contains(_EITHER)
    return either & digits.str.contains(",") if column.table.numbers_as_text else either


def _decimal_mark(column: Column) -> str | None:
    """The mark that nearly all the column's unambiguous numbers use."""
    if column.conventions.decimal:
        return column.conventions.decimal
    points = commas = 0
    unsettled: set[str] = set()
    for values in column.whole():
        digits = _split(values.cast(pl.String).unique().to_frame("text"))["digits"]
        point, comma = digits.str.contains(_WITH["."]), digits.str.contains(_WITH[","])
        # A sheet's own numbers say nothing of how its text was typed.
        points += 0 if column.table.numbers_as_text else int((point & ~comma).sum())
        commas += int((comma & ~point).sum())
        unsettled |= set(digits.filter(_fit_both(digits, column)).str.extract("([.,])").unique())
        if points + commas >= 100:
            break
    if points + commas:
        return "." if points > 4 * commas else "," if commas > 4 * points else None
    usual = "," if column.table.decimal_comma_likely else "."
    return usual if unsettled == {usual} else None
