"""What a range of events holds: its codes with their ancestors, and its measurements."""

import numpy as np
import polars as pl
from scipy import sparse

from cohora.cohorts.histories import Positions
from cohora.features import diagnoses
from cohora.features.named import COUNT, KEY, Named, feature_code
from cohora.features.ranges import Readings, summarise
from cohora.features.settings import FeatureSettings
from cohora.records import events as ev
from cohora.records.concepts import CONCEPT

_LONGEST_RESULT = 40


class Summaries:
    def __init__(
        self, events: pl.DataFrame, settings: FeatureSettings, concepts: pl.DataFrame | None = None
    ) -> None:
        """With `concepts`, the relations of `Records.concepts`, concepts are counted too."""
        described = events.select(
            "code", "text_value", "unit", measured=pl.col("numeric_value").is_not_null()
        )
        kinds = described.unique(maintain_order=True).with_row_index("kind")
        kind = (
            described.join(kinds, on=described.columns, nulls_equal=True, maintain_order="left")
            .get_column("kind")
            .cast(pl.Int32)
            .to_numpy()
        )
        kinds = kinds.with_columns(code=feature_code(pl.col("code")), unit=ev.unit_key())
        written = kinds["code"].unique()
        families = diagnoses.families(written, settings)
        if concepts is not None and concepts.height:
            families = pl.concat([families, diagnoses.get_concept_members(written, concepts)])
        self._tokens = {
            False: _tokens(kinds, families),
            True: _tokens(kinds, pl.concat([families, diagnoses.groups(written, settings)])),
        }
        series = kinds.filter("measured").select("code", "unit").unique().sort("code", "unit")
        self._series_names = series.rename({"unit": "detail"})
        number = kinds.join(
            series.with_row_index("series").with_columns(measured=True),
            on=["code", "unit", "measured"],
            how="left",
            maintain_order="left",
        )["series"]
        values = events["numeric_value"].fill_null(0).to_numpy().copy()
        days = events["time"].dt.epoch("s").fill_null(0).to_numpy() / 86_400
        self._kinds = Readings(kind.copy(), values, days)
        self._series = Readings(number.cast(pl.Int32).fill_null(-1).to_numpy()[kind], values, days)

    def counts(self, start: Positions, stop: Positions, grouped: bool = False) -> Named:
        """How often each code, ancestor, text result and, if asked, group is in each range."""
        tokens, columns = self._tokens[grouped]
        return Named(
            summarise(start, stop, self._kinds, tokens.shape[0], (COUNT,)) @ tokens, columns
        )

    def measurements(self, start: Positions, stop: Positions, statistics: tuple[str, ...]) -> Named:
        """The `statistics` of each test in each range, each unit apart."""
        names = self._series_names
        values = summarise(start, stop, self._series, names.height, statistics)
        columns = names.join(
            pl.DataFrame({"statistic": statistics}), how="cross", maintain_order="left_right"
        )
        return Named(values, columns.with_columns(window=pl.lit("")).select(KEY.names()))


def _tokens(kinds: pl.DataFrame, families: pl.DataFrame) -> tuple[sparse.csr_array, pl.DataFrame]:
    """Which columns each kind of event counts towards: (kinds, columns), and those columns."""
    result = pl.col("text_value").str.to_lowercase().str.strip_chars_end(". ")
    # A long text is a comment, which no other patient shares.
    result = pl.when(result.str.len_chars() <= _LONGEST_RESULT).then(result)
    family = kinds.join(families, on="code").select("kind", code="member", detail=result)
    has_result = (pl.col("detail") != "") & ~pl.col("code").str.starts_with(CONCEPT)
    pairs = pl.concat([family.with_columns(detail=pl.lit("")), family.filter(has_result)])
    columns = pairs.select("code", "detail").unique().sort("code", "detail")
    pairs = pairs.join(columns.with_row_index("column"), on=["code", "detail"])
    at = pairs["kind"].cast(pl.Int32).to_numpy(), pairs["column"].cast(pl.Int32).to_numpy()
    ones = np.ones(pairs.height, dtype=np.float32)
    matrix = sparse.csr_array((ones, at), shape=(kinds.height, columns.height))
    named = columns.with_columns(window=pl.lit(""), statistic=pl.lit(COUNT))
    return matrix, named.select(KEY.names())
