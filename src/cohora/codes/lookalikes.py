"""Which bare codes, in a column of all sorts of codes, are diagnoses."""

import polars as pl

from cohora.codes.hierarchy import is_who_code, is_who_edition, known
from cohora.codes.spelling import normalise

# The ranges of HCPCS Level II and dental codes, which look like undotted ICD-10 codes.
_HCPCS = (
    r"^(?:A[024-9]|B[459]|C[125-9]|D\d|E[0-28]|G[0-2689]|H[0-2]|J[0-378]|K[01]|L\d|M[01]|P[2379]"
    r"|Q\d|R0|S\d|T[1245]|U0|V[25])\d{3}$|^J9[0-4]\d\d$|^J9999$"
)
_MIN_LISTED_FRACTION = 0.8
# Fewer unlisted codes than this do not show a whole other vocabulary, such as OPCS-4 or ICPC.
_MIN_FOREIGN_CODES = 5


def classify_bare_codes(bare: pl.Series) -> pl.DataFrame:
    """Return `bare, diagnosis, doubtful` for each distinct code with the shape of an ICD code.

    A code is read on its own, whatever the size of the column, unless another vocabulary has codes
    of its form. It then counts only if it is listed, as most of the column's codes of that form
    must be. A `doubtful` code fits ICD but is not read as a diagnosis.
    """
    ninth, tenth = (normalise(bare, system) for system in ("ICD9CM", "ICD10CM"))
    text = bare.str.to_uppercase()
    hcpcs = text.str.contains(_HCPCS)
    # National editions subdivide WHO's codes, as I50.13 does I50.1.
    subdivision = is_who_code(tenth.str.extract(r"^(.*\.\d)\d\w?$")) | (
        tenth.str.contains(r"\.\d\d$") & is_who_code(tenth.str.extract(r"^([^.]*)")) & ~hcpcs
    )
    shapes = pl.DataFrame(
        {
            "bare": bare,
            "tenth": tenth,
            "listed": known(ninth) | known(tenth),
            "in_category": known(tenth.str.extract(r"^([^.]*)")),
            "subdivision": subdivision.fill_null(False),
            "dotted": bare.str.contains(r"\w\.\w"),
            "hcpcs": hcpcs,
            "lettered": text.str.contains("^[A-Z]"),
        }
    ).filter(ninth.is_not_null() | tenth.is_not_null())
    listed, dotted, lettered = pl.col("listed"), pl.col("dotted"), pl.col("lettered")
    fits = listed | pl.col("subdivision")
    # HCPCS is not used beside the editions of other countries.
    if is_who_edition(shapes.filter(fits & ~pl.col("hcpcs"))["tenth"]):
        shapes = shapes.with_columns(hcpcs=False)
    fits = listed | (pl.col("subdivision") & ~pl.col("hcpcs"))
    form = (
        pl.when("hcpcs")
        .then("HCPCS " + pl.col("bare").str.head(1).str.to_uppercase())
        .when(lettered)
        .then(pl.lit("lettered"))
        .when(pl.col("bare").str.contains(r"^\d{5}$"))
        .then(pl.lit("CPT"))
        .otherwise(pl.lit("number"))
    )
    shapes = shapes.with_columns(form=form, fits=fits)
    fits = pl.col("fits")
    mostly = fits.mean().over("form", "dotted") > _MIN_LISTED_FRACTION
    few_foreign = (~fits).sum().over("form", "dotted") < _MIN_FOREIGN_CODES
    diagnosis = (
        pl.when(dotted)
        .then(listed | pl.col("in_category") | (mostly & ~lettered))
        .otherwise(fits & (mostly | (few_foreign & (pl.col("form") == "lettered"))))
    )
    return shapes.select("bare", diagnosis=diagnosis, doubtful=fits & ~diagnosis)
