"""Why a patient has their risk: the codes and tests in their own history that move it most."""

from collections.abc import Callable, Mapping

import numpy as np
import polars as pl
from scipy import sparse

from cohora.codes import equivalents, roll_up, translate
from cohora.cohorts.histories import histories
from cohora.features import diagnoses
from cohora.features.extraction import Extracted, extract
from cohora.features.named import COUNT, EVER, UNDATED, VALUE, Named
from cohora.features.naming import feature_names
from cohora.features.scaling import Scaler
from cohora.features.settings import FeatureSettings, Form
from cohora.models.base import Floats
from cohora.records import Records
from cohora.records.concepts import get_concept_features
from cohora.studies.attribution import Things, membership

REASONS = 5
HEADER = "".join(f",reason_{place},effect_{place}" for place in range(1, REASONS + 1))

Effects = Callable[[Things, Extracted, slice], Floats]
"""(rows, things), given each form's things, some rows' features, and which rows those are."""

_ROWS_AT_ONCE = 1000
_SMALLEST = 0.0005
_ICD = pl.col("code").str.contains("^ICD(?:9CM|10CM|9Proc|10PCS)/")
_STANDS_FOR_CODES = _ICD | pl.col("code").str.contains(
    "^(?:CONCEPT/|CCSR?/|(?:CHARLSON|ELIXHAUSER)(?:/|_SCORE$))"
)


def reasons(
    records: Records,
    index: pl.DataFrame,
    extracted: Extracted,
    scalers: Mapping[Form, Scaler],
    settings: FeatureSettings,
    effects: Effects,
) -> pl.DataFrame:
    """`reason_1, effect_1` and so on for each row of `index`, the largest effect first.

    What an ICD code's ancestors, groups and scores bring is shared among the patient's own codes
    beneath them. Otherwise one illness would fill the list under five names.
    """
    raw = (
        extracted.forms.get("matrix")
        or extract(records, index, settings, ["matrix"]).forms["matrix"]
    )
    assert isinstance(raw, Named)
    columns = {form: _things(scaler.columns) for form, scaler in scalers.items()}
    names = pl.concat(columns.values())["name"].unique().sort()
    things = {form: membership(own, names, own.height) for form, own in columns.items()}
    has, latest, labels = _recorded(raw, names, records)
    in_hierarchy = get_concept_features(records.concepts).filter(
        pl.col("member").is_in(names.implode())
    )
    is_own = _ICD | pl.col("code").is_in(in_hierarchy["code"].implode())
    own_codes, written = _own_codes(records, index, is_own)
    groups = diagnoses.groups(written, settings)
    scores = groups.with_columns(pl.col("member").str.replace("/.*", "_SCORE"))
    above = pl.concat([diagnoses.families(written, settings), groups, scores])
    above = pl.concat([above, in_hierarchy.filter(pl.col("code").is_in(written.implode()))])
    above = above.filter(pl.col("member").is_in(names.implode())).unique()
    beneath = above.select(column=written.search_sorted(above["code"]), name="member")
    families = membership(beneath, names, len(written))
    plain = ~names.to_frame("code").select(_STANDS_FOR_CODES).to_series().to_numpy()
    # An auxiliary code is reported as the code that it qualifies.
    qualified = records.concepts.filter(relation="qualifies")
    codes = written.replace(qualified["code"], qualified["target"]).to_frame("code")
    codes = codes.with_columns(statistic=pl.lit(COUNT), detail=pl.lit(""))
    labels = pl.concat([labels, feature_names(codes, records.codes)])
    links = _link_revisions(written)
    parts = []
    for start in range(0, index.height, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        effect = effects(things, extracted.rows(np.arange(index.height)[rows]).compact(), rows)
        shares = effect / np.maximum((own_codes[rows] @ families).toarray(), 1)
        moved = sparse.hstack(
            [
                (has[rows] > 0).multiply(effect * plain),
                _merge_revisions(own_codes[rows], shares @ families.T, links),
            ]
        )
        parts.append(_top(sparse.coo_array(moved), latest[rows], labels))
    return pl.concat(parts)


def _link_revisions(written: pl.Series) -> pl.DataFrame:
    """Return `column, target`: each ICD-9 code with the ICD-10 codes of its disease, best first.

    Both are indices into `written`.
    """
    indexed = written.to_frame("code").with_row_index("column")
    ninth = indexed.filter(pl.col("code").str.starts_with("ICD9CM/"))
    tenth = indexed.filter(pl.col("code").str.starts_with("ICD10CM/"))
    if ninth.is_empty() or tenth.is_empty():
        return pl.DataFrame(schema={"column": pl.UInt32, "target": pl.UInt32})
    targets = tenth.select(
        target="column", equivalent="code", category=roll_up(tenth["code"], "category")
    )
    translated = ninth.with_columns(equivalent=translate(ninth["code"], "ICD10CM"))
    # A category of symptoms or circumstances holds unrelated things.
    categories = translated.select(
        "column", category=roll_up(translated["equivalent"], "category")
    ).filter(~pl.col("category").str.contains("/[RZ]"))
    ranked = [
        translated.join(targets, on="equivalent"),
        ninth.join(equivalents(ninth["code"]), on="code").join(targets, on="equivalent"),
        categories.join(targets, on="category"),
    ]
    return pl.concat(pairs.select("column", "target").sort(pl.all()) for pairs in ranked)


def _merge_revisions(
    own_codes: sparse.csr_array, code_effects: Floats, links: pl.DataFrame
) -> sparse.coo_array:
    """Return each own code's effect; an ICD-9 code's goes to the row's ICD-10 code for it."""
    rows, columns = own_codes.nonzero()
    entries = pl.DataFrame({"row": rows, "column": columns}).cast(pl.UInt32)
    moves = (
        entries.join(links, on="column", maintain_order="right")
        .join(entries.rename({"column": "target"}), on=["row", "target"], maintain_order="left")
        .unique(["row", "column"], keep="first")
    )
    moved = entries.join(moves, on=["row", "column"], how="left", maintain_order="left")
    targets = moved["target"].fill_null(moved["column"]).to_numpy()
    merged = sparse.coo_array((code_effects[rows, columns], (rows, targets)), own_codes.shape)
    merged.sum_duplicates()
    return merged


def _things(columns: pl.DataFrame) -> pl.DataFrame:
    """`column, name`: a key for each column's thing. A code that is to be shared out is its own."""
    key = pl.concat_str("code", pl.col("statistic") == COUNT, "detail", separator="\t")
    return columns.select(
        name=pl.when(_STANDS_FOR_CODES).then("code").otherwise(key)
    ).with_row_index("column")


def _recorded(
    raw: Named, names: pl.Series, records: Records
) -> tuple[sparse.csr_array, sparse.csr_array, pl.Series]:
    """(rows, things): whether the history has the thing, and its latest value; and their labels."""
    known = raw.columns.hstack(_things(raw.columns)).filter(pl.col("name").is_in(names.implode()))
    last = (pl.col("statistic") == "last") & pl.col("window").is_in([EVER, UNDATED])
    fact = (pl.col("statistic") == VALUE) & pl.col("window").is_in(["", EVER])
    valued = (
        known.filter(last | fact)
        .sort(pl.col("window") == UNDATED, "column")
        .unique("name", keep="first")
    )
    # A stored zero is a measured zero, which a sparse product would drop.
    ones, values = raw.values.copy(), raw.values.astype(np.float64)
    ones.data[:] = 1
    values.data[values.data == 0] = np.finfo(np.float64).tiny
    width = raw.columns.height
    words = known.select("name", label=feature_names(known, records.codes)).unique("name")
    labels = names.replace_strict(
        words["name"], words["label"], default=None, return_dtype=pl.String
    )
    return ones @ membership(known, names, width), values @ membership(valued, names, width), labels


def _own_codes(
    records: Records, index: pl.DataFrame, is_own: pl.Expr
) -> tuple[sparse.csr_array, pl.Series]:
    """(rows, codes): the codes in each history that meet `is_own`, as written; and those codes."""
    pairs = [pl.DataFrame(schema={"column": pl.UInt32, "name": pl.String})]
    for cut in histories(records, index, is_own):
        seen = cut.spread(pl.struct("subject_id", "code").is_first_distinct())
        pairs.append(seen.select(column=cut.index["row"][seen["history"]], name="code"))
    written = pl.concat(pairs)["name"].unique().sort()
    return membership(pl.concat(pairs), written, index.height), written


def _top(moved: sparse.coo_array, latest: sparse.csr_array, labels: pl.Series) -> pl.DataFrame:
    size, effect = pl.col("effect").abs(), pl.col("effect")
    values = latest.tocoo()
    shown = [
        np.format_float_positional(np.round(value, 12), 3, fractional=False, trim="-")
        for value in values.data
    ]
    said = pl.DataFrame(
        {"row": values.row, "thing": values.col, "value": pl.Series(shown, dtype=pl.String)}
    )
    top = (
        pl.DataFrame({"row": moved.row, "thing": moved.col, "effect": moved.data})
        .with_columns(name=pl.lit(labels).gather(pl.col("thing")))
        # A concept's own column and its share of its ancestors' are one reason.
        .group_by("row", "name")
        .agg(pl.col("thing").min(), effect.sum())
        .filter(size >= _SMALLEST)
        .with_columns(effect.round(3))
        .sort(size, "name", descending=[True, False])
        .with_columns(place=pl.int_range(1, pl.len() + 1).over("row"))
        .filter(pl.col("place") <= REASONS)
        .cast({"row": pl.Int64, "thing": pl.Int64})
        .join(said.cast({"row": pl.Int64, "thing": pl.Int64}), on=["row", "thing"], how="left")
        .with_columns(reason=pl.concat_str("name", "value", separator=" = ", ignore_nulls=True))
    )
    table = pl.DataFrame({"row": np.arange(moved.shape[0])})
    for place in range(1, REASONS + 1):
        one = top.filter(place=place).select(
            "row", pl.col("reason", "effect").name.suffix(f"_{place}")
        )
        table = table.join(one, on="row", how="left", maintain_order="left")
    return table.drop("row")
