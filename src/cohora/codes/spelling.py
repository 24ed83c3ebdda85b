"""From a code as somebody typed it to its one full spelling."""

import polars as pl

from cohora.codes.hierarchy import is_us_code, known
from cohora.codes.systems import SYSTEMS
from cohora.errors import CohoraError

# Each shape captures the category, then what follows the dot. A category may be short of its
# leading zeros only when a dot or the end of the text shows where it stops.
_SHAPES = {
    "ICD9CM": [
        r"^([0-9]{3}|V[0-9]{2})\.?([0-9]{0,2})$",
        r"^(E[0-9]{3})\.?([0-9]?)$",
        r"^([0-9]{1,2})(?:\.([0-9]{1,2}))?$",
        r"^([0-9]{3})([0-9]{1,2})\.0$",  # 4280 after a trip through floating point
    ],
    "ICD9Proc": [
        r"^([0-9]{2})\.?([0-9]{0,2})$",
        r"^([0-9])(?:\.([0-9]{1,2}))?$",
        r"^([0-9]{2})([0-9]{2})\.0$",
    ],
    "ICD10CM": [r"^([A-Z][0-9A-Z]{2})\.?([0-9A-Z]{0,4})$"],
}
_CATEGORY_WIDTH = {"ICD9CM": 3, "ICD9Proc": 2, "ICD10CM": 3}


def normalise(codes: pl.Series, system: str) -> pl.Series:
    """Full codes for the bare `codes` of `system`; null where the text cannot be one."""
    if system not in SYSTEMS:
        raise CohoraError(f"system must be one of {', '.join(SYSTEMS)}; got {system!r}.")
    text = (
        codes.cast(pl.String)
        .alias("code")
        .str.to_uppercase()
        .str.replace_all(r"""^[\s'"]+|[\s'".*†‡+!-]+$""", "")
        .str.replace(",", ".", literal=True)
        # CIM-10 fills an absent fourth character with a plus sign, as in R53.+0.
        .str.replace(r"^([A-Z][0-9]{2})\.?\+([0-9]{1,2})$", "${1}.X${2}")
    )
    full = _pcs(text) if system == "ICD10PCS" else _dotted(text, system)
    return full.alias(codes.name)


def _dotted(text: pl.Series, system: str) -> pl.Series:
    category, detail = (
        pl.select(pl.coalesce(text.str.extract(s, group) for s in _SHAPES[system])).to_series()
        for group in (1, 2)
    )
    stem = f"{system}/" + category.str.pad_start(_CATEGORY_WIDTH[system], "0")
    full = (stem + "." + detail.fill_null("")).str.strip_suffix(".")
    if system == "ICD10CM":
        # The UK pads a code with X, as in I10X. A few ICD-10-CM headings end in one too.
        if full.str.ends_with("X").any():
            unpadded = full.str.replace(r"(\.\w*?)X+$", "${1}").str.strip_suffix(".")
            full = full.zip_with(is_us_code(full), unpadded)
        # A few categories hold a second letter (C7A, O9A), but so do most words.
        return _where(full, stem.str.contains("[0-9]{2}$") | known(stem))
    # Zeros are filler for "no diagnosis": the classification starts at 001.
    return _where(full, stem != "ICD9CM/000")


def _pcs(text: pl.Series) -> pl.Series:
    text = text.str.replace_all(".", "", literal=True)
    full = "ICD10PCS/" + text
    whole = text.str.contains("^[0-9A-HJ-NP-Z]{7}$") & known("ICD10PCS/" + text.str.head(2))
    table = (text.str.len_chars() == 3) & known(full)
    # A spreadsheet reads an all-digit code as a number, and drops its leading zero.
    padded = "ICD10PCS/0" + text.str.extract("^([0-9]{6})$")
    return _where(full, whole | table).fill_null(_where(padded, known(padded)))


def _where(values: pl.Series, keep: pl.Series) -> pl.Series:
    return pl.select(pl.when(keep).then(values)).to_series()
