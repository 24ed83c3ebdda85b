"""The one CSV writer, whose files are safe to open in a spreadsheet, and its inverse."""

from collections.abc import Callable, Mapping
from pathlib import Path

import polars as pl

from cohora.errors import CohoraError

# Text that already starts with apostrophes gets one more, or reading could not tell the two apart.
_FORMULA = r"'*[=+\-@\t\r]"
_NEGATIVE_NUMBER = r"^-([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
_CLOCK = "%H:%M:%S%.f"


def write_csv(frame: pl.DataFrame, path: str | Path) -> None:
    """Write UTF-8 CSV. A null is an empty cell, and empty text is ``""``."""
    for name, dtype in frame.schema.items():
        if dtype.is_nested() or isinstance(dtype, pl.Duration | pl.Binary | pl.Object):
            raise CohoraError(
                f"Column {name!r} is {dtype}, which CSV cannot hold. Make it text or numbers."
            )
    encoded = _convert(frame, frame.dtypes, _encode, _headings(frame.columns))
    with Path(path).open("wb") as file:
        encoded.write_csv(file)


def read_csv(path: str | Path, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """The frame that ``write_csv`` wrote, given that frame's schema."""
    wanted = pl.Schema(schema)
    try:
        # The headings are read as a row, since Polars leaves quotes doubled in a header.
        text = pl.read_csv(Path(path), has_header=False, infer_schema=False, glob=False)
        if list(text.row(0)) != _headings(wanted.names()):
            raise CohoraError(
                f"{path} has the columns {', '.join(map(str, text.row(0)))}, "
                f"not {', '.join(wanted)}. Restore the file as it was written."
            )
        return _convert(text.slice(1), wanted.dtypes(), _decode, wanted.names())
    except (OSError, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise CohoraError(
            f"{path} could not be read: {cause}. Restore the file as it was written."
        ) from error


def _convert(
    frame: pl.DataFrame,
    dtypes: list[pl.DataType],
    cells: Callable[[pl.Expr, pl.DataType], pl.Expr],
    names: list[str],
) -> pl.DataFrame:
    # By position, because Polars takes a name such as "*" or "^a$" for a pattern.
    converted = frame.select(
        cells(pl.nth(n), dtype).alias(str(n)) for n, dtype in enumerate(dtypes)
    )
    converted.columns = names
    return converted


def _headings(names: list[str]) -> list[str]:
    return pl.select(_escape(pl.lit(pl.Series(names, dtype=pl.String)))).to_series().to_list()


def _escape(text: pl.Expr) -> pl.Expr:
    formula = text.str.contains(f"^{_FORMULA}") & ~text.str.contains(_NEGATIVE_NUMBER)
    return pl.when(formula).then("'" + text).otherwise(text)


def _is_text(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def _moment(dtype: pl.Datetime) -> str:
    return f"%Y-%m-%d {_CLOCK}" + ("%:z" if dtype.time_zone else "")


def _encode(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if _is_text(dtype):
        return _escape(column.cast(pl.String))
    if isinstance(dtype, pl.Datetime):
        return column.dt.to_string(_moment(dtype))
    if isinstance(dtype, pl.Time):
        return column.dt.to_string(_CLOCK)
    return column


def _decode(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if _is_text(dtype):
        return column.str.replace(f"^'({_FORMULA})", "${1}").cast(dtype)
    if isinstance(dtype, pl.Datetime):
        return column.str.to_datetime(
            _moment(dtype), time_unit=dtype.time_unit, time_zone=dtype.time_zone
        )
    if isinstance(dtype, pl.Date):
        return column.str.to_date("%Y-%m-%d")
    if isinstance(dtype, pl.Time):
        return column.str.to_time(_CLOCK)
    if isinstance(dtype, pl.Boolean):
        return column.replace_strict({"true": True, "false": False}, return_dtype=pl.Boolean)
    return column.cast(dtype)
