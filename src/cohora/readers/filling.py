"""Cells that are left blank to mean "as above"."""

from collections.abc import Iterator, Sequence

import polars as pl


def filled_down(
    batches: Iterator[pl.DataFrame], columns: Sequence[str], patient: str | None, is_record: pl.Expr
) -> Iterator[pl.DataFrame]:
    """Fill `columns` from the rows above, but never from another patient's, and only in records."""
    above = None
    for batch in batches:
        carried = 0 if above is None else above.height
        rows = batch if above is None else pl.concat([above, batch], how="vertical_relaxed")
        rows = rows.with_columns(is_record.alias("#record"))
        own = {name: pl.when("#record").then(name) for name in (*columns, patient) if name}
        spell = own[patient].forward_fill().rle_id() if patient else pl.lit(0)
        rows = rows.with_columns(spell.alias("#spell")).with_columns(
            pl.when("#record")
            .then(own[name].forward_fill().over("#spell"))
            .otherwise(name)
            .alias(name)
            for name in dict.fromkeys(columns)
        )
        above = rows.filter("#record").tail(1).select(batch.columns)
        yield rows.slice(carried).select(batch.columns)
