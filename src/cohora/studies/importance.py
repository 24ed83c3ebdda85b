"""What a model leans on most."""

import numpy as np
import polars as pl

from cohora.features.extraction import Extracted
from cohora.features.scaling import Scaler
from cohora.features.settings import Form
from cohora.nn.sequences import Sequences
from cohora.studies.attribution import effects, last_steps, membership, named_columns
from cohora.studies.predictor import Member
from cohora.studies.setup import Setup

_ROWS = 1500
_SHOWN = 15
_CLEAR_CORRELATION = 0.25


def top_predictors(
    members: list[Member], scalers: dict[Form, Scaler], training: Extracted, setup: Setup
) -> pl.DataFrame:
    """`name, importance, direction`: how far each thing moves training patients' log-odds.

    One that too few patients have is not named.
    """
    rng = np.random.default_rng(setup.study.seed)
    sample = training.rows(np.sort(rng.permutation(len(training.patients))[:_ROWS])).compact()
    columns = {
        form: named_columns(scalers[form], setup.records, setup.study.report.min_count)
        for form in dict.fromkeys(m.form for m in members)
    }
    names = pl.concat(columns.values())["name"].unique().sort()
    things = {
        form: membership(named, names, scalers[form].columns.height)
        for form, named in columns.items()
    }
    level = np.zeros((len(sample.patients), len(names)))
    for form in things:
        X = scalers[form].transform(sample, embed=False)
        level += ((last_steps(X) if isinstance(X, Sequences) else X) @ things[form]).toarray()
    # One fold's model stands for all of its kind.
    kinds = [
        [one for one in members if one.model == model]
        for model in dict.fromkeys(m.model for m in members)
    ]
    leaders = [kind[0]._replace(weight=sum(one.weight for one in kind)) for kind in kinds]
    effect = effects(leaders, scalers, things, sample)
    effect -= effect.mean(axis=0)
    correlation = (effect * level).mean(axis=0) / np.maximum(effect.std(0) * level.std(0), 1e-12)
    direction = np.select(
        [correlation > _CLEAR_CORRELATION, correlation < -_CLEAR_CORRELATION],
        ["raises risk", "lowers risk"],
        "mixed",
    )
    found = {
        "name": names,
        "importance": np.abs(effect).mean(axis=0).round(5),
        "direction": direction,
    }
    return (
        pl.DataFrame(found)
        .filter(pl.col("importance") > 0)
        .sort("importance", "name", descending=[True, False])
        .head(_SHOWN)
    )
